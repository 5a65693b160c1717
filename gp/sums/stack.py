"""Several latents, or the outputs of one, as a single field that takes sites in blocks.

A row's site with precision L Lᵀ is a unit site on each entry of Lᵀf. Those entries are sums of the
latents' values, so a stack is conditioned as a sum with more rows.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax import numpy as jnp

from ..linalg.cholesky import half_log_det, product, solve, solve_lower, upper_factor
from ..linalg.gaussian_sites import Sites, log_evidence, site_factor
from ..linalg.sparse_cholesky import take
from ..priors.base import Prior, weighted_field
from ..priors.dense import DensePrior, row_limit
from .design import Design
from .prior import SumPrior, Terms
from .term import Term


class GivenStack(NamedTuple):
    given: Any
    designs: dict[str, Design]
    columns: dict[str, Any]

    def log_evidence(self) -> Array:
        return self.given.log_evidence()

    def terms(self, white: Array) -> Terms:
        return self.given.terms(white)

    def weighted(self, white: Array) -> tuple[Array, Any]:
        return self.field(white), weighted_field(self.given, white)[1]

    def field(self, white: Array) -> Array:
        def share(name: str, values: Array) -> Array:
            index, weights = self.designs[name]
            return (weights * (values if index is None else take(values, index))) @ self.columns[
                name
            ]

        return sum((share(n, each[:, 0]) for n, each in self.terms(white).items()), jnp.zeros(()))


class GivenDense(NamedTuple):
    """For dense processes alone, whose outputs share a factor. Its noise has a column for each."""

    factors: dict[str, Array]
    columns: dict[str, Any]
    roots: Array
    upper: Array
    target: Array

    def log_evidence(self) -> Array:
        return -jnp.sum(solve_lower(self.upper, self.target) ** 2) / 2 - half_log_det(self.upper)

    def terms(self, white: Array) -> Terms:
        """A draw from the prior, moved to meet the sites (Matheron's rule)."""
        own = {name: white[0] @ columns.T for name, columns in self.columns.items()}
        drawn = self._stacked({n: (each.T @ self.factors[n]).T for n, each in own.items()})
        seen = jnp.sum(self.roots * drawn[..., None], 1) + white[1, :, : self.roots.shape[2]]
        pull = solve(self.upper, self.target - seen.reshape(-1, 1)).reshape(len(seen), 1, -1)
        pull = jnp.sum(self.roots * pull, 2)
        return {
            name: ((own[name] + factor @ (pull @ self.columns[name].T)).T @ factor).T
            for name, factor in self.factors.items()
        }

    def _stacked(self, values: Terms) -> Array:
        return sum((each @ self.columns[name] for name, each in values.items()), jnp.zeros(()))

    def field(self, white: Array) -> Array:
        return self._stacked(self.terms(white))


@dataclass(frozen=True, eq=False)
class StackPrior(Prior):
    terms: tuple[Term, ...]
    columns: dict[str, np.ndarray]  # for each level that a term's row reads, its column, one-hot
    dense: dict[str, DensePrior] | None  # the latents' priors, if they all are so
    rank: int  # of each row's site

    @property
    def rows(self) -> int:
        return len(self.terms[0].design.weights)

    def variances(self) -> Array:
        return SumPrior(self.terms).variances() / self.columns[self.terms[0].name].shape[1]

    def _as_sum(self, roots: Array) -> SumPrior:
        def turned(term: Term) -> Term:
            index, weights = term.design
            weights = weights[:, None] * (roots.mT @ self.columns[term.name].T)
            index = None if index is None else np.repeat(index, self.rank, 0)
            return replace(term, design=Design(index, weights.reshape(-1, weights.shape[2])))

        return SumPrior(tuple(map(turned, self.terms)))

    def noise_shape(self, outputs: int) -> tuple[int, ...]:
        if not self.dense:
            return self._as_sum(jnp.ones((self.rows, outputs, self.rank))).noise_shape(1)
        if self.rows * self.rank > row_limit():
            raise ValueError("the covariance between all values does not fit in memory")
        return 2, self.rows, outputs

    def _covariance(self, roots: Array) -> Array:
        """Between the entries of each row's Lᵀf, for dense processes."""
        rows, outputs, rank = roots.shape
        total = jnp.zeros(())
        for name, prior in (self.dense or {}).items():
            reads = roots.mT.reshape(-1, outputs) @ self.columns[name].T
            shared = product(reads, reads.T).reshape(rows, rank, rows, rank)
            total += shared * prior.covariance()[:, None, :, None]
        return total.reshape(rows * rank, -1)

    def condition(self, sites: Sites) -> GivenStack | GivenDense:
        roots, units = _unit_sites(sites)
        if self.dense:
            factors = {name: upper_factor(each.covariance()) for name, each in self.dense.items()}
            upper = site_factor(self._covariance(roots), units.precision[:, 0])
            return GivenDense(factors, self.columns, roots, upper, units.target)
        designs = {term.name: term.design for term in self.terms}
        return GivenStack(self._as_sum(roots).condition(units), designs, self.columns)

    def log_evidence(self, sites: Sites, gaps: Any = None) -> Array:
        roots, units = _unit_sites(sites)
        if self.dense:
            return log_evidence(self._covariance(roots), *units)
        return self._as_sum(roots).log_evidence(units)


def _unit_sites(sites: Any) -> tuple[Array, Sites]:
    """Each row's L, and the sites on the entries of Lᵀf."""
    roots = sites.roots()
    target = jnp.sum(roots * sites.target[..., None], 1).reshape(-1, 1)
    return roots, Sites(jnp.ones_like(target), target)
