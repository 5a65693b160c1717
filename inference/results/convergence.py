"""The numbers that say whether a run can be trusted."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentzoo.gp.support.advice import Advice

from ..core.thinning import monitored_name
from .groups import FLAWS, SAMPLED, Run, flaws, group, is_optimised, with_role
from .kinds import results_of
from .measures import LEAST_DRAWS, entries, worst_measures

MOST_RHAT = 1.01
LEAST_ESS = 400
_STUCK_SHARE = 0.01  # a chain that moves in fewer of its iterations than this is stuck


def _stuck_chains(fit: Run) -> list[int]:
    draws = group(fit, "posterior")
    stuck = np.zeros(draws.sizes["chain"], bool)
    moving = with_role(fit, *SAMPLED, "latent", "term", "auxiliary")
    moving = [name if name in draws else monitored_name(name) for name in moving]
    for name in moving if draws.sizes["draw"] >= LEAST_DRAWS else []:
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

    @classmethod
    def of(cls, fit: Run) -> "Convergence":
        sites = results_of(fit).monitored()
        rows = {name: worst_measures(entries(site)) for name, site in sites.items()}
        table = pd.DataFrame.from_dict(
            {name: row for name, row in rows.items() if row},
            orient="index",
            columns=["r_hat", "ess_bulk", "ess_tail"],
        )
        stats = group(fit, "sample_stats")
        failures = {str(n): int(s.sum()) for n, s in stats.items() if str(n).startswith("failed_")}
        divergences = int(stats["diverging"].sum()) if "diverging" in stats else 0
        if is_optimised(fit):
            return cls(table.astype(float), [], 0, {}, flaws(fit), not fit.idata.attrs["converged"])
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
        }
        checks |= {FLAWS[kind]: True for kind in self.flaws}
        return [fault for fault, found in checks.items() if found]
