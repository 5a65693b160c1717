"""The numbers that say whether a run can be trusted."""

import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from latentzoo.gp.support.advice import Advice

from ..core import arviz_compat
from .gplvm_invariants import monitored
from .groups import FAULT, FLAWS, Run, flaws, group, is_optimised, with_role

MOST_RHAT = 1.01
LEAST_ESS = 400
ROUGH_RHAT, ROUGH_ESS = 1.05, 100  # enough for a rough answer
LEAST_DRAWS = 8  # ArviZ splits chains in two, and needs four draws in each half
_STUCK_SHARE = 0.01  # a chain that moves in fewer of its iterations than this is stuck
_BATCH_NUMBERS = 2**20


@functools.lru_cache(256)
def _remembered(shape: tuple[int, ...], digest: bytes) -> list[np.ndarray]:
    """A batch's measures, once known: printing, diagnosing and comparing all take them."""
    return []


def entries(site: xr.DataArray) -> np.ndarray:
    """A site's draws with shape (chain, draw, entry)."""
    return site.values.reshape(*site.shape[:2], -1)


def as_draws(values: np.ndarray) -> xr.Dataset:
    return xr.Dataset({"value": (("chain", "draw", "entry"), values)})


def _in_batches(values: np.ndarray) -> Iterator[np.ndarray]:
    """A few entries at a time, so that the copies made in measuring them stay small."""
    step = max(_BATCH_NUMBERS // (values.shape[0] * values.shape[1]), 1)
    for first in range(0, values.shape[2], step):
        yield np.ascontiguousarray(values[..., first : first + step])


def _measure(values: np.ndarray) -> np.ndarray:
    """R-hat, bulk ESS and tail ESS, with a column for each entry that varies."""
    if not np.isfinite(values).all():
        return np.full((3, 1), np.nan)
    values = values[..., np.ptp(values, axis=(0, 1)) > 0]
    if not values.size:
        return np.zeros((3, 0))
    values = (values - values.mean((0, 1))) / values.std((0, 1))  # ArviZ rounds tiny ranges to 0
    half = values.shape[1] // 2
    halves = np.concatenate([values[:, :half], values[:, -half:]]) if len(values) == 1 else values
    with np.errstate(all="ignore"):
        measures = (
            arviz_compat.rhat(as_draws(halves)),
            arviz_compat.bulk_ess(as_draws(values)),
            arviz_compat.tail_ess(as_draws(values)),
        )
    return np.stack([each["value"].values for each in measures])


def _summarise(values: np.ndarray) -> list[float] | None:
    """The worst R-hat, bulk ESS and tail ESS among a site's entries, or None for a constant."""
    if values.shape[1] < LEAST_DRAWS:
        return [np.nan] * 3
    found = [np.zeros((3, 0))]
    for batch in _in_batches(values):
        known = _remembered(batch.shape, hashlib.sha1(batch.data, usedforsecurity=False).digest())
        known[:] = known or [_measure(batch)]
        found.append(known[0])
    r_hat, bulk, tail = (pd.Series(row) for row in np.hstack(found))
    return [r_hat.max(), bulk.min(skipna=False), tail.min(skipna=False)] if len(bulk) else None


def _stuck_chains(fit: Run) -> list[int]:
    draws = group(fit, "posterior")
    stuck = np.zeros(draws.sizes["chain"], bool)
    for role in ("parameter", "latent", "embedding", "auxiliary"):
        for name in with_role(fit, role) if draws.sizes["draw"] >= LEAST_DRAWS else []:
            values = entries(draws[name])
            stuck |= (values[:, 1:] != values[:, :-1]).any(2).mean(1) < _STUCK_SHARE
    return draws["chain"].values[stuck].tolist()


@dataclass(frozen=True)
class Convergence:
    table: pd.DataFrame  # by site: the largest R-hat, and the smallest bulk and tail ESS
    stuck_chains: list[int]
    divergences: int
    failures: dict[str, int]  # rejected proposals, by the name of their statistic
    flaws: dict[str, list[Advice]]
    unfinished: bool = False  # an optimiser stopped before it converged
    own_fault: str = ""

    @classmethod
    def of(cls, fit: Run) -> "Convergence":
        rows = {name: _summarise(entries(site)) for name, site in monitored(fit).items()}
        table = pd.DataFrame.from_dict(
            {name: row for name, row in rows.items() if row},
            orient="index",
            columns=["r_hat", "ess_bulk", "ess_tail"],
        )
        stats = group(fit, "sample_stats")
        failures = {str(n): int(s.sum()) for n, s in stats.items() if str(n).startswith("failed_")}
        divergences = int(stats["diverging"].sum()) if "diverging" in stats else 0
        attrs = fit.idata.attrs
        if is_optimised(fit):
            unfinished = not attrs["converged"]
            return cls(table.astype(float), [], 0, {}, flaws(fit), unfinished, attrs.get(FAULT, ""))
        return cls(table, _stuck_chains(fit), divergences, failures, flaws(fit))

    @property
    def unmixed(self) -> pd.Series:
        return self.table["r_hat"][self.table["r_hat"] > MOST_RHAT]

    @property
    def scarce(self) -> pd.Series:
        ess = self.table[["ess_bulk", "ess_tail"]].min(axis=1)
        return ess[ess < LEAST_ESS]

    @property
    def unmeasured(self) -> list[str]:
        return list(self.table.index[self.table.isna().any(axis=1)])

    @property
    def faults(self) -> list[str]:
        """A few words on each check that failed."""
        checks = {
            "stuck chains": self.stuck_chains,
            "divergences": self.divergences,
            f"R-hat above {MOST_RHAT}": len(self.unmixed),
            f"ESS below {LEAST_ESS}": len(self.scarce),
            "draws that cannot be checked": self.unmeasured,
            "an objective that was still rising": self.unfinished,
            self.own_fault: self.own_fault,
        }
        checks |= {FLAWS[kind]: True for kind in self.flaws}
        return [fault for fault, found in checks.items() if found]
