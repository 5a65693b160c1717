"""A dense prior as a part of low rank and a remainder, where only the first takes the sites.

The first part is the process given its values at a few rows, as in a pivoted Cholesky factor. Under
a smooth kernel the data hardly see the remainder, so that part alone can stand in for the prior.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax import numpy as jnp
from jaxtyping import Float
from scipy.linalg.lapack import dpstrf

from .cholesky import factor_and_inverse, half_log_det, product, solve_lower, upper_factor
from .gaussian_sites import Sites


class Pivots(NamedTuple):
    """Row numbers. All are None where a prior is not split."""

    leading: Any = None
    rest: Any = None
    places: Any = None  # of each row, among the leading ones and then the rest

    @classmethod
    def first(cls, rank: int, order: np.ndarray) -> "Pivots":
        return cls(order[:rank], order[rank:], np.argsort(order))

    @property
    def chosen(self) -> bool:
        return self.leading is not None


def ranked_rows(matrix: np.ndarray, tolerance: float) -> tuple[np.ndarray, int]:
    """The rows, most telling first, and how many leave a remainder whose trace is `tolerance`."""
    factor, order, found, _ = dpstrf(matrix, tol=tolerance / len(matrix))
    left = np.trace(matrix) - np.cumsum(np.sum(np.triu(factor[:found]) ** 2, 1))
    return order.astype(int) - 1, 1 + int(np.sum(left > tolerance))


class Leading(NamedTuple):
    """The part of low rank, times sites on one output. It reads the first rows of the noise."""

    basis: Float[Array, "rows rank"]  # times the root of the sites' precision
    root: Float[Array, "rows 1"]
    spread: Float[Array, "rank rank"]  # a root of the covariance of the basis's weights
    shift: Float[Array, " rank"]
    evidence: Array

    @classmethod
    def given(cls, cross: Float[Array, "rows rank"], pivots: Pivots, sites: Sites) -> "Leading":
        """`cross` holds the covariance's leading columns."""
        root = sites.root
        basis = solve_lower(upper_factor(cross[pivots.leading]), (root * cross).T).T
        upper, spread = factor_and_inverse(product(basis.T, basis) + jnp.eye(basis.shape[1]))
        scaled = (root * sites.target)[:, 0]
        shift = scaled @ basis @ spread
        # From residuals, because the usual difference of squares cancels under precise sites.
        misfit = jnp.sum((basis @ (mean := spread @ shift) - scaled) ** 2) + jnp.sum(mean**2)
        return cls(basis, root, spread, shift, -misfit / 2 - half_log_det(upper))

    def log_evidence(self) -> Array:
        return self.evidence

    def field(self, white: Array) -> Array:
        weights = self.spread @ (self.shift + white[: len(self.shift), 0])
        return (self.basis @ weights)[:, None] / self.root


class Completed(NamedTuple):
    """With the remainder added from its prior, so that the draws and their weights are exact."""

    leading: Leading
    remainder: Float[Array, "rest rest"]  # the lower factor of its covariance
    places: Array
    sites: Sites

    @classmethod
    def given(
        cls, leading: Leading, covariance: Float[Array, "rest rest"], pivots: Pivots, sites: Sites
    ) -> "Completed":
        basis = (leading.basis / leading.root)[pivots.rest]
        remainder = upper_factor(covariance - product(basis, basis.T)).T
        return cls(leading, remainder, pivots.places, sites)

    def log_evidence(self) -> Array:
        return self.leading.evidence

    def weighted(self, white: Array) -> tuple[Array, Array]:
        smooth, rank = self.leading.field(white), len(self.leading.shift)
        rough = jnp.pad(self.remainder @ white[rank:, 0], (rank, 0))
        field = smooth + rough[self.places, None]
        return field, self.sites.log_density(field) - self.sites.log_density(smooth)

    def field(self, white: Array) -> Array:
        return self.weighted(white)[0]
