"""Several latents, or the outputs of one, as a single field that takes sites in blocks.

A row's site with precision L Lᵀ is a unit site on each entry of Lᵀf. Those entries are sums of the
latents' values, so a stack is conditioned as a sum with more rows.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax import numpy as jnp

from ..linalg.gaussian_sites import Sites
from ..linalg.small_matrices import lower_factors
from ..linalg.sparse_cholesky import take
from ..priors.base import Prior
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

    def field(self, white: Array) -> Array:
        def share(name: str, values: Array) -> Array:
            index, weights = self.designs[name]
            return (weights * (values if index is None else take(values, index))) @ self.columns[
                name
            ]

        return sum((share(n, each[:, 0]) for n, each in self.terms(white).items()), jnp.zeros(()))


@dataclass(frozen=True, eq=False)
class StackPrior(Prior):
    terms: tuple[Term, ...]
    columns: dict[str, np.ndarray]  # for each level that a term's row reads, its column, one-hot

    @property
    def rows(self) -> int:
        return len(self.terms[0].design.weights)

    def variances(self) -> Array:
        return SumPrior(self.terms).variances() / self.columns[self.terms[0].name].shape[1]

    def fingerprint(self) -> Any:
        return SumPrior(self.terms).fingerprint()

    def _as_sum(self, roots: Array) -> SumPrior:
        def turned(term: Term) -> Term:
            index, weights = term.design
            weights = weights[:, None] * (roots.mT @ self.columns[term.name].T)
            index = None if index is None else np.repeat(index, roots.shape[1], 0)
            return replace(term, design=Design(index, weights.reshape(-1, weights.shape[2])))

        return SumPrior(tuple(map(turned, self.terms)))

    def noise_shape(self, outputs: int) -> tuple[int, ...]:
        return self._as_sum(jnp.ones((self.rows, outputs, outputs))).noise_shape(1)

    def _unit_sites(self, sites: Sites) -> tuple[SumPrior, Sites]:
        roots = lower_factors(jnp.asarray(sites.precision))
        target = jnp.sum(roots * sites.target[..., None], 1).reshape(-1, 1)
        return self._as_sum(roots), Sites(jnp.ones_like(target), target)

    def condition(self, sites: Sites) -> GivenStack:
        prior, units = self._unit_sites(sites)
        return GivenStack(
            prior.condition(units), {t.name: t.design for t in self.terms}, self.columns
        )

    def log_evidence(self, sites: Sites, gaps: Any = None) -> Array:
        prior, units = self._unit_sites(sites)
        return prior.log_evidence(units)
