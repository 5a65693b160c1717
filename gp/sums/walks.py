"""Random walks of order 1 and 2, on uneven times, and on a cycle."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array
from jax import numpy as jnp
from scipy import sparse

from ..linalg.sparse_cholesky import times as sparse_times
from ..support.validation import check_room
from . import structures
from .components import Component, Direction, Precision
from .term import Extension, Factor

DIGITS = 9  # times that agree to so many decimals of a cycle, or of their range, are one


def merged_times(times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct ones, the first row of each, and each row's place among them."""
    distinct, firsts, codes = np.unique(times, return_index=True, return_inverse=True)
    apart = np.append(True, np.diff(distinct) > 10.0**-DIGITS * np.ptp(distinct))
    return distinct[apart], firsts[apart], (np.cumsum(apart) - 1)[codes]


@dataclass(frozen=True, eq=False, kw_only=True)
class Walk(Factor):
    times: np.ndarray  # distinct and increasing
    order: int
    cyclic: bool | float  # True if one more typical gap closes the cycle, or else its length
    sd: Any
    slope_sd: Any

    @property
    def has_flat_prior(self) -> bool:
        return self.order == 2 and not self.cyclic and self.slope_sd is None

    def _gap(self) -> float:
        return float(np.median(np.diff(self.times))) if len(self.times) > 1 else 1.0

    def _steps(self, times: np.ndarray) -> np.ndarray:
        """In typical gaps, since the first time."""
        return np.round((times - self.times[0]) / self._gap(), DIGITS)

    def _period(self) -> float | None:
        if self.cyclic is True:
            return float(self._steps(self.times)[-1] + 1)
        return self.cyclic / self._gap() or None

    def _structure(self) -> structures.Structure:
        return structures.walk(
            (self.times - self.times[0]) / self._gap(), self.order, self._period()
        )

    def components(self) -> list[Component]:
        bends = Precision.intrinsic(self._structure()).scaled(self.sd)
        if self.cyclic or self.order == 1:
            return [bends]
        return [bends, Direction(self.times - self.times.mean(), self.slope_sd)]

    def extension(self, new: "Walk") -> Extension:
        """The same walk on more times, given the fitted ones."""
        fitted, wanted, period = self._steps(self.times), self._steps(new.times), self._period()
        if period:
            wanted = np.round(wanted % period, DIGITS) % round(period, DIGITS)
        grid = np.union1d(fitted, wanted if self.order == 1 else _filling(fitted, wanted, period))
        known = np.isin(grid, fitted)
        place = np.interp(wanted, *_closed(grid, period))
        below, share = place.astype(int), (place % 1)[:, None]
        order = np.argsort(np.argsort(~known, kind="stable"))

        def at_wanted(at_fitted: Array, elsewhere: Array) -> Array:
            values = jnp.vstack([at_fitted, elsewhere])[order]
            return (1 - share) * values[below % len(grid)] + share * values[(below + 1) % len(grid)]

        if known.all():
            return Extension(
                lambda x: at_wanted(x, x[:0]), lambda z: jnp.zeros((new.size, z.shape[1])), 0
            )
        structures.require_accuracy(grid, self.order)
        steps = structures.increments(grid, self.order, period)
        rows = sparse.csr_array(steps.T @ steps)[~known]
        own, links = rows[:, ~known].tocoo(), rows[:, known].tocoo()
        size, sd = own.shape[0], self.sd / np.sqrt(self._structure().scales[0])
        factor = Precision.proper(size, own.row, own.col, own.data, 0.0).factor()

        def carry(x: Array) -> Array:
            pull = sparse_times(size, links.row, links.col, -links.data, x)
            return at_wanted(x, factor.solve_upper(factor.solve_lower(pull)))

        def fresh(z: Array) -> Array:
            return at_wanted(jnp.zeros((self.size, z.shape[1])), sd * factor.solve_upper(z))

        return Extension(carry, fresh, size)


def _closed(grid: np.ndarray, period: float | None) -> tuple[np.ndarray, np.ndarray]:
    nodes = np.append(grid, period) if period else grid
    return nodes, np.arange(len(nodes))


def _filling(fitted: np.ndarray, wanted: np.ndarray, period: float | None) -> np.ndarray:
    """Times about one typical gap apart, across each stretch in which a time is wanted.

    A walk of order 2 is straight between its times, so its bends would otherwise fall wherever a
    prediction happened to be asked for.
    """
    before, after = np.ceil(fitted[0] - wanted.min()), np.ceil(wanted.max() - fitted[-1])
    beyond = [] if period else [fitted[0] - max(before, 0), fitted[-1] + max(after, 0)]
    nodes = np.union1d(_closed(fitted, period)[0], beyond)
    stretches = np.unique(np.searchsorted(nodes, wanted[~np.isin(wanted, fitted)]).clip(1))
    counts = np.round(np.diff(nodes)[stretches - 1]).clip(1)
    check_room("the steps to the new times", 100 * int(counts.sum()))
    lines = (
        np.linspace(nodes[i - 1], nodes[i], int(n) + 1)
        for i, n in zip(stretches, counts, strict=True)
    )
    filled = np.concatenate([fitted, *lines])
    return filled[filled < period] if period else filled
