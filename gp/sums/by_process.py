"""A sum given sites, around one large process that has its own way of taking them.

An effect for each row folds into the sites. All other terms are dense columns, whose weights are
drawn first, with the process integrated out. The cost is linear in the rows and in those columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from ..linalg.cholesky import half_log_det, product, solve, solve_upper, upper_factor
from ..linalg.gaussian_sites import Sites
from ..priors.base import Posterior, Scalable
from .by_levels import Pieces, proper_columns, totals_by_name
from .components import Features, Precision
from .design import Design
from .processes import GaussianProcess
from .term import Term

MOST_COLUMNS = 300


class Parts(NamedTuple):
    process: GaussianProcess
    own: list[tuple[Term, Precision]]  # independent, with no level that two rows read
    others: list[tuple[Term, Precision | Features]]

    @classmethod
    def of(cls, terms: Sequence[Term]) -> "Parts | None":
        """None unless the sum has one such process, and little else."""
        large = [
            t for t in terms if any(isinstance(s.prior, Scalable) for s in t.smooths().values())
        ]
        return cls.around(max(large, key=lambda term: term.size), terms) if large else None

    @classmethod
    def around(cls, process: Term, terms: Sequence[Term]) -> "Parts | None":
        rest = [term for term in terms if term is not process]
        plain = isinstance(process, GaussianProcess) and process.design.weights.shape[1] == 1
        if not plain or any(_is_costly(term) for term in rest):
            return None
        pieces = Pieces.of(rest)
        own = [(term, piece) for term, piece in pieces.sparse if _is_own(term, piece)]
        shared = [(term, piece) for term, piece in pieces.sparse if not _is_own(term, piece)]
        parts = cls(process, own, [*shared, *pieces.dense])  # type: ignore[arg-type]
        return parts if parts.columns <= MOST_COLUMNS else None

    @property
    def columns(self) -> int:
        return sum(
            p.size if isinstance(p, Precision) else p.matrix.shape[1] for _, p in self.others
        )

    @property
    def noise(self) -> list[int]:
        """Its lengths: for the process, the columns, and any effects by row and their sites."""
        rows = [len(self.process.design.weights)] if self.own else []
        return [self.process.size, self.columns, *(piece.size for _, piece in self.own), *rows]


def _is_costly(term: Term) -> bool:
    """Known without building its pieces, which might not fit in memory."""
    large = any(isinstance(each.prior, Scalable) for each in term.smooths().values())
    return large and term.size > MOST_COLUMNS


def _is_own(term: Term, piece: Precision) -> bool:
    codes, diagonal = term.design.levels_read, np.arange(piece.size)
    is_diagonal = np.array_equal(piece.rows, diagonal) and not len(piece.pins)
    return is_diagonal and len(np.unique(codes)) == codes.size


class _Own(NamedTuple):
    design: Design
    variances: Array  # a column, by level


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GivenByProcess:
    names: tuple[str, ...] = field(metadata={"static": True})  # of the process, columns and own
    noise: tuple[int, ...] = field(metadata={"static": True})
    design: Design  # of the process
    posterior: Posterior
    pulled: Array  # its mean, were the target and then each column the data
    columns: Array  # at the rows
    features: list[Array]  # the same at their terms' levels
    proper: Array  # 1 for each column, or 0 if its prior is flat
    border: Array  # the factor of their weights' precision
    centre: Array  # and their mean
    own: list[_Own]
    sites: Sites  # with the effects by row folded in
    kept: Array  # the share of each site's precision that this leaves

    @classmethod
    def of(cls, parts: Parts, sites: Sites) -> "GivenByProcess":
        (precision, target), process = map(jnp.asarray, sites), parts.process
        own = [_Own(t.design, (p.sd**2 / jnp.asarray(p.values))[:, None]) for t, p in parts.own]
        spread = sum(d._replace(weights=d.weights**2).times(variances) for d, variances in own)
        precision = precision * (kept := 1 / (1 + precision * spread))

        dense = [p if isinstance(p, Features) else Features(p.root()) for _, p in parts.others]
        by_row = (
            term.design.times(p.matrix) for (term, _), p in zip(parts.others, dense, strict=True)
        )
        known, design = jnp.hstack([target, *by_row]), process.design
        proper = proper_columns(dense)

        assert isinstance(process.prior, Scalable)
        by_level = design.against(precision * design.weights, process.size)
        posterior = process.prior.given_precision(by_level[:, 0])
        pulled = posterior.solve(design.against(precision * known, process.size))
        # From residuals, because the usual difference of squares cancels under precise sites.
        left, white = known - design.times(pulled), posterior.whiten(pulled)
        gram = product(left.T, precision * left) + product(white.T, white)
        border = upper_factor(gram[1:, 1:] + jnp.diag(proper))
        return cls(
            tuple(term.name for term, _ in [(process, None), *parts.others, *parts.own]),
            tuple(parts.noise),
            design,
            posterior,
            pulled,
            known[:, 1:],
            [jnp.asarray(piece.matrix) for piece in dense],
            jnp.asarray(proper),
            border,
            solve(border, gram[1:, :1]),
            own,
            Sites(precision, target),
            kept,
        )

    def _mean_given(self, weights: Array) -> Array:
        return self.pulled[:, :1] - self.pulled[:, 1:] @ weights

    def _at_rows(self, values: Array, weights: Array) -> Array:
        return self.design.times(values) + self.columns @ weights

    def _misfit(self, values: Array, weights: Array) -> Array:
        prior = jnp.sum(self.posterior.whiten(values) ** 2) + self.proper @ weights[:, 0] ** 2
        return prior / 2 - self.sites.log_density(self._at_rows(values, weights))

    def _least_misfit(self) -> Array:
        return self._misfit(self._mean_given(self.centre), self.centre)

    def log_evidence(self) -> Array:
        volume = self.posterior.half_log_det() + half_log_det(self.border)
        return jnp.sum(jnp.log(self.kept)) / 2 - volume - self._least_misfit()

    def _effects(self, white: Array) -> tuple[Array, Array, list[Array]]:
        """The process, the columns' weights, and the effects by row (by Matheron's rule)."""
        for_process, for_columns, *rest = jnp.split(white, np.cumsum(self.noise)[:-1])
        weights = self.centre + solve_upper(self.border, for_columns)
        values = self._mean_given(weights) + self.posterior.deviation(for_process)
        if not self.own:
            return values, weights, []
        drawn = [jnp.sqrt(own.variances) * each for own, each in zip(self.own, rest, strict=False)]
        gap = self.sites.target - self._whole(values, weights, drawn)
        pull = self.sites.times(gap) - self.sites.root * jnp.sqrt(self.kept) * rest[-1]
        moves = (variances * design.against(pull, len(variances)) for design, variances in self.own)
        return values, weights, [each + move for each, move in zip(drawn, moves, strict=True)]

    def _whole(self, values: Array, weights: Array, by_row: list[Array]) -> Array:
        effects = (own.design.times(each) for own, each in zip(self.own, by_row, strict=True))
        return sum(effects, self._at_rows(values, weights))

    def field(self, white: Array) -> Array:
        return self._whole(*self._effects(white))

    def weighted(self, white: Array) -> tuple[Array, Array]:
        effects, used = self._effects(white), white[: sum(self.noise[:2])]
        excess = jnp.sum(used**2) / 2 + self._least_misfit() - self._misfit(*effects[:2])
        return self._whole(*effects), excess

    def terms(self, white: Array) -> dict[str, Array]:
        values, weights, by_row = self._effects(white)
        ends = np.cumsum([matrix.shape[1] for matrix in self.features], dtype=int)
        shared = (
            m @ each for m, each in zip(self.features, jnp.split(weights, ends), strict=False)
        )
        return totals_by_name(self.names, [values, *shared, *by_row])
