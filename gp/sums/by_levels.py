"""A sum given sites, through the precision between its levels. It is linear in the rows.

The precision is [[S, B], [Bᵀ, D]], where S is sparse and the border belongs to dense columns. With
S = L Lᵀ and z = Lᵀx, the sparse effects are N(L⁻¹(b - B d), I) given the border's d. Constraints
project that Gaussian, and what is left for d is a small dense problem.

Two intrinsic terms would leave S singular. So each pin ties its level to a variable of the border
with a flat prior, which makes S definite, and integrates out to a constant.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from scipy import sparse

from ..linalg.cholesky import half_log_det, product, solve, solve_lower, solve_upper, upper_factor
from ..linalg.elimination import Plan, plan_for
from ..linalg.gaussian_sites import Sites
from ..linalg.sparse_cholesky import SparseFactor
from ..support.remembering import remembered
from .components import Features, Precision, orthonormal
from .design import Design
from .term import Term, about


def proper_columns(features: Sequence[Features]) -> np.ndarray:
    """The prior precision of each column's weight: 1, or 0 if it is flat."""
    return np.hstack([[], *([not each.flat] * each.matrix.shape[1] for each in features)])


def totals_by_name(names: Sequence[str], parts: Sequence[Array]) -> dict[str, Array]:
    totals: dict[str, Array] = {}
    for name, part in zip(names, parts, strict=True):
        totals[name] = totals.get(name, 0) + part
    return totals


class Pieces(NamedTuple):
    """A sum's pieces by their form, each with its term."""

    sparse: list[tuple[Term, Precision]]
    dense: list[tuple[Term, Features]]

    @classmethod
    def of(cls, terms: Sequence[Term]) -> "Pieces":
        found = cls([], [])
        for term in terms:
            with about(term.name):
                pieces = [piece for each in term.components() for piece in each.pieces()]
            for piece in pieces:
                if isinstance(piece, Features):
                    found.dense.append((term, piece))
                elif term.design.codes is None:
                    found.dense.append((term, Features(piece.root())))
                else:
                    found.sparse.append((term, piece))
        return found

    @property
    def columns(self) -> int:
        return sum(piece.matrix.shape[1] for _, piece in self.dense)

    @property
    def effects(self) -> int:
        return sum(piece.size for _, piece in self.sparse)

    @property
    def pins(self) -> int:
        return sum(len(piece.pins) for _, piece in self.sparse)

    def arrangement(self, rows: int) -> "Arrangement":
        starts = np.cumsum([0, *(piece.size for _, piece in self.sparse)])
        index, entries, pins = [np.zeros((rows, 0), int)], [np.zeros((2, 0), int)], [starts[:0]]
        for (term, piece), start in zip(self.sparse, starts, strict=False):
            index.append(start + term.design.levels_read)
            entries.append(start + np.stack(piece.lower_entries()))
            pins.append(start + piece.pins)
        nulls = [sparse.csc_array((0, 0)), *(piece.null for _, piece in self.sparse)]
        owners = tuple((term.name, piece.size) for term, piece in self.sparse)
        owners += tuple((term.name, piece.matrix.shape[1]) for term, piece in self.dense)
        arrays = np.hstack(index), np.hstack(entries), np.concatenate(pins)
        return _arranged(*arrays, sparse.block_diag(nulls, "csc"), owners)


@dataclass(frozen=True, eq=False)
class Arrangement:
    """What the sites and the parameters leave alone."""

    plan: Plan
    index: np.ndarray  # the sparse effects that each row reads
    pins: np.ndarray
    constraints: np.ndarray
    owners: tuple[tuple[str, int], ...]  # the term and size of each piece, the sparse ones first


@remembered(16)
def _arranged(
    index: np.ndarray, entries: np.ndarray, pins: np.ndarray, null: sparse.csc_array, owners: Any
) -> Arrangement:
    pairs = (index[:, each].ravel() for each in np.triu_indices(index.shape[1]))
    rows, columns = (np.append(*both) for both in zip(entries, pairs, strict=True))
    return Arrangement(
        plan_for(null.shape[0], rows, columns), index, pins, orthonormal(null), owners
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GivenByLevels:
    """The noise is that of the sparse effects, and then that of the border."""

    arrangement: Arrangement = field(metadata={"static": True})
    weights: Any  # with which the rows read the sparse effects
    columns: Array  # the dense ones, at the rows
    features: list[Array]  # the same at their terms' levels
    factor: SparseFactor
    fixed: Array  # an orthonormal basis of the directions of z that are constrained
    links: Array  # L⁻¹B, projected
    border: Array  # the factor of its precision
    means: tuple[Array, Array]  # of z given a border of zero, and of the border
    evidence: Array

    @classmethod
    def of(cls, pieces: Pieces, sites: Sites) -> "GivenByLevels":
        precision, target = map(jnp.asarray, sites)
        rows, size, count = len(target), pieces.effects, pieces.columns
        arrangement, none = pieces.arrangement(rows), np.zeros((rows, 0))
        weights = jnp.hstack([none, *(term.design.weights for term, _ in pieces.sparse)])
        columns = jnp.hstack([none, *(t.design.times(piece.matrix) for t, piece in pieces.dense)])
        priors = [piece for _, piece in pieces.sparse]

        first, second = np.triu_indices(weights.shape[1])
        values = [piece.pinned_values() / piece.sd**2 for piece in priors]
        values.append((precision * weights[:, first] * weights[:, second]).ravel())
        factor = SparseFactor.of(arrangement.plan, jnp.concatenate(values))

        strengths = jnp.hstack([np.zeros(0), *(p.pin_strengths() / p.sd**2 for p in priors)])
        ties = (np.arange(size)[:, None] == arrangement.pins) * -strengths
        known = jnp.hstack([target, columns])
        pulls = Design(arrangement.index, weights).against(precision * known, size)
        solved = factor.solve_lower(jnp.hstack([pulls, ties, arrangement.constraints]))
        solved, fixed = jnp.split(solved, [1 + count + pieces.pins], 1)
        volume = factor.half_log_det()
        if pieces.pins:
            upper = upper_factor(product(fixed.T, fixed))
            fixed, volume = solve_lower(upper, fixed.T).T, volume + half_log_det(upper)
            solved -= fixed @ product(fixed.T, solved)

        gram = jnp.pad(product(known.T, precision * known), (0, pieces.pins))
        gram -= product(solved.T, solved)
        proper = proper_columns([piece for _, piece in pieces.dense])
        border = upper_factor(gram[1:, 1:] + jnp.diag(jnp.append(proper, strengths)))
        means = solved[:, :1], solve(border, gram[1:, :1])
        features = [jnp.asarray(piece.matrix) for _, piece in pieces.dense]
        parts = arrangement, weights, columns, features, factor, fixed, solved[:, 1:], border, means

        # From residuals, because the usual difference of squares cancels under precise sites.
        unscored = cls(*parts, jnp.zeros(()))
        x, d = unscored._effects(jnp.zeros((size + len(border), 1)))
        misfit = (
            jnp.sum(precision * (target - unscored._at_rows(x, d)) ** 2) + proper @ d[:, 0] ** 2
        )
        ends = np.cumsum([piece.size for piece in priors], dtype=int)
        for piece, own in zip(priors, jnp.split(x, ends), strict=False):
            misfit += piece.quadratic(own) - piece.log_det()
        volume += half_log_det(border) - jnp.log(strengths).sum() / 2
        return cls(*parts, -misfit / 2 - volume)

    def _effects(self, white: Array) -> tuple[Array, Array]:
        """The sparse effects, and the dense columns' weights."""
        own, shared = jnp.split(white, [len(self.links)])
        d = self.means[1] + solve_upper(self.border, shared)
        z = self.means[0] + own - self.fixed @ (own.T @ self.fixed).T - self.links @ d
        return self.factor.solve_upper(z), d[: self.columns.shape[1]]

    def _at_rows(self, x: Array, d: Array) -> Array:
        return Design(self.arrangement.index, self.weights).times(x) + self.columns @ d

    def log_evidence(self) -> Array:
        return self.evidence

    def field(self, white: Array) -> Array:
        return self._at_rows(*self._effects(white))

    def terms(self, white: Array) -> dict[str, Array]:
        names, sizes = zip(*self.arrangement.owners, strict=True)
        parts = jnp.split(jnp.vstack(self._effects(white)), np.cumsum(sizes)[:-1])
        for number, matrix in enumerate(self.features, len(parts) - len(self.features)):
            parts[number] = matrix @ parts[number]
        return totals_by_name(names, parts)
