"""The evidence of columns that share their precision, apart from a few missing cells in each.

Each column then needs only a small correction to one shared factorisation.
"""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from .cholesky import half_log_det, inverse, product, upper_factor
from .gaussian_sites import Sites
from .low_rank import LowRank

_MOST_MISSING = 0.4  # of a column; past this, factorising each column costs no more


class Gaps(NamedTuple):
    """For each column, its missing rows. `real` is False for padding."""

    rows: np.ndarray
    real: np.ndarray

    @classmethod
    def find(cls, precision: np.ndarray) -> "Gaps | None":
        """From the precision at a generic point. None if there are no gaps, or they do not suit."""
        missing = precision.T == 0
        count, shared = missing.sum(1).max(), precision.max(1, keepdims=True) * ~missing.T
        if not (0 < count <= _MOST_MISSING * len(precision) and len(missing) > 2):
            return None
        if not np.allclose(precision, shared, rtol=1e-12, atol=0):
            return None
        rows = np.argsort(~missing, axis=1, kind="stable")[:, :count]
        return cls(rows, np.take_along_axis(missing, rows, 1))

    def of(self, matrix: Array) -> Array:
        """Each column's missing rows of the matrix, padded with zeros."""
        return matrix[self.rows] * self.real[..., None]


@jax.custom_jvp
def _inverse_and_log_det(matrix: Array) -> tuple[Array, Array]:
    upper = upper_factor(matrix)
    return inverse(upper), 2 * half_log_det(upper)


@_inverse_and_log_det.defjvp
def _inverse_and_log_det_jvp(values: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    found, (change,) = _inverse_and_log_det(*values), tangents
    return found, (-product(product(change, found[0]).mT, found[0]), jnp.vdot(found[0], change))


@jax.custom_jvp
def _integrals(matrices: Array, shifts: Array) -> Array:
    """Σ ½ (bᵀM⁻¹b - log det M) over stacks of M and b."""
    return _integrals_jvp((matrices, shifts), (matrices, shifts))[0]


@_integrals.defjvp
def _integrals_jvp(values: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    (inverses, log_det), shifts = _inverse_and_log_det(values[0]), values[1]
    solved = jnp.sum(inverses * shifts[:, None], 2)
    by_matrix = -(solved[:, :, None] * solved[:, None] + inverses) / 2
    grad = jnp.vdot(by_matrix, tangents[0]) + jnp.vdot(solved, tangents[1])
    return (jnp.vdot(solved, shifts) - log_det) / 2, grad


def _shared(sites: Sites) -> Sites:
    return Sites(jnp.max(sites.precision, 1, keepdims=True), sites.target)


def dense_evidence(covariance: Array, sites: Sites, gaps: Gaps) -> Array:
    """The missing cells are integrated out of the Gaussian of a whole column."""
    root, scaled = _shared(sites).root, sites.root * sites.target
    precision, log_det = _inverse_and_log_det(root * covariance * root.T + jnp.eye(len(root)))
    pulls, columns = precision @ scaled, np.arange(scaled.shape[1])[:, None]
    both = gaps.real[:, :, None] & gaps.real[:, None]
    blocks = precision[gaps.rows[:, :, None], gaps.rows[:, None]]
    blocks = jnp.where(both, blocks, jnp.eye(gaps.rows.shape[1]))
    whole = -(jnp.vdot(scaled, pulls) + len(columns) * log_det) / 2
    return whole + _integrals(blocks, pulls[gaps.rows, columns] * gaps.real)


def low_rank_evidence(covariance: LowRank, sites: Sites, gaps: Gaps) -> Array:
    """The missing rows' features are taken back out of the Gram matrix of a whole column."""
    own, shared = covariance.diagonal[:, None], _shared(sites)
    weights = sites.precision / (1 + sites.precision * own)
    scaled = covariance.features * shared.root / jnp.sqrt(1 + shared.precision * own)
    lost = gaps.of(scaled)
    grams = jnp.eye(scaled.shape[1]) + product(scaled.T, scaled) - product(lost.mT, lost)
    alone = jnp.sum(weights * sites.target**2 + jnp.log1p(sites.precision * own))
    return _integrals(grams, product((weights * sites.target).T, covariance.features)) - alone / 2
