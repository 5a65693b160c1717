"""The verdict and the picture of a calibration's ranks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from ..plots.style import NotebookFigure, plain_text

RANKS = 20
_FALSE_ALARM_RATE = 0.01
_NULL_SIMULATIONS = 100_000
_SHARES = np.arange(1, RANKS) / RANKS


def _surprise(counts: np.ndarray, total: int) -> np.ndarray:
    """The least binomial tail along the ranks' distribution function (Säilynoja et al. 2022)."""
    every = np.arange(total + 1)[:, None]
    distribution = stats.binom(total, _SHARES)
    tails = np.minimum(distribution.cdf(every), distribution.sf(every - 1))
    return tails[counts.cumsum(-1)[..., :-1], np.arange(RANKS - 1)].min(-1)


def uniformity(ranks: np.ndarray) -> float:
    """The p-value of the ranks under a uniform distribution, by simulation."""
    rng, total = np.random.default_rng(0), len(ranks)
    uniform = _surprise(rng.multinomial(total, np.full(RANKS, 1 / RANKS), _NULL_SIMULATIONS), total)
    found = _surprise(np.bincount(ranks, minlength=RANKS), total)
    return float(np.sum(uniform <= found) + 1) / (_NULL_SIMULATIONS + 1)


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """`ranks` has a row for each replicate. `table` has one for each quantity.

    Its `p_value` is from the test of uniformity. `unmixed` is the share of replicates whose chain
    had fewer effective draws than ranks: many such would bend the ranks of a correct sampler too.
    `left_out` counts the simulated data sets at which no chain could start.
    """

    subject: str
    ranks: pd.DataFrame
    table: pd.DataFrame
    left_out: int = 0

    @classmethod
    def of(
        cls, subject: str, ranks: pd.DataFrame, effective: pd.DataFrame, left_out: int = 0
    ) -> "Calibration":
        ranks = ranks.dropna(axis=1, how="all").astype("Int64")
        table = pd.DataFrame(
            {
                "p_value": {n: uniformity(r.dropna().to_numpy(int)) for n, r in ranks.items()},
                "median_ess": effective[ranks.columns].median(),
                "unmixed": (effective[ranks.columns] < RANKS).mean(),
            }
        )
        return cls(subject, ranks, table, left_out)

    @property
    def _failed(self) -> list[str]:
        return list(self.table.index[self.table["p_value"] < _FALSE_ALARM_RATE / len(self.table)])

    @property
    def ok(self) -> bool:
        """A correct sampler that mixes fails at most one time in a hundred."""
        return not self._failed

    def __repr__(self) -> str:
        verdict = "passes" if self.ok else f"fails on {', '.join(self._failed)}"
        lines = [f"{self.subject} {verdict}, over {len(self.ranks)} replicates."]
        if self.left_out:
            lines.append(f"{self.left_out} more had data so extreme that no chain could start.")
        if (share := self.table["unmixed"].max()) > 0.1:
            lines.append(f"{share:.0%} of the chains mixed too little to rank by: raise draws.")
        return "\n".join([*lines, self.table.round(3).to_string()])

    @plain_text
    def plot(self) -> Figure:
        """A histogram for each quantity, over the band that holds 99% of uniform bars."""
        down = -(-len(self.table) // 4)
        figure = NotebookFigure((9, 0.6 + 1.7 * down), layout="constrained")
        panels = figure.subplots(down, 4, sharey=True, squeeze=False).ravel()
        for axes, (name, ranks) in zip(panels, self.ranks.items(), strict=False):
            axes.axhspan(*stats.binom.interval(0.99, ranks.count(), 1 / RANKS), color="0.88")
            colour = "C3" if name in self._failed else "C0"
            axes.hist(ranks.dropna(), np.arange(RANKS + 1) - 0.5, color=colour, rwidth=0.85)
            axes.set_title(f"{name}, p = {self.table['p_value'][name]:.2g}", fontsize="small")
        for unused in panels[len(self.table) :]:
            unused.remove()
        figure.supxlabel(f"rank of the truth: {self.subject}", fontsize="medium")
        return figure
