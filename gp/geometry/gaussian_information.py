"""The Fisher information of a Gaussian whose mean and covariance both vary:

    dmᵀ C⁻¹ dm + ½ tr(C⁻¹ dC C⁻¹ dC).

It serves a centered latent, an integrated one, and a multivariate normal site.
"""

from typing import NamedTuple

import jax
from jax import Array
from jax import numpy as jnp

from ..linalg.cholesky import factor_and_inverse, product, whitened


class Gaussian(NamedTuple):
    """Groups of independent columns, where the columns of a group share a covariance.

    `slopes` is for a GPLVM. Under the name of the site that holds the inputs z, entry [g, a, i, j]
    is the derivative of C[g, i, j] in z[i, a], through the kernel's first argument only.
    """

    residual: Array  # (groups, rows, columns): the value less its mean
    covariance: Array  # (groups, rows, rows)
    repeats: Array  # (groups, columns): how many times each column is seen
    slopes: dict[str, Array]

    @property
    def inverse_factor(self) -> Array:
        """L⁻ᵀ, where C = LLᵀ."""
        return factor_and_inverse(self.covariance)[1]

    def whiten(self, change: Array) -> Array:
        """L⁻¹ `change`, for each group."""
        return (change.mT @ self.inverse_factor).mT

    def relative(self, change: Array) -> Array:
        """L⁻¹ dC L⁻ᵀ. The information in the covariance is a weighted sum of its squares."""
        return whitened(change, self.inverse_factor)

    @property
    def covariance_weight(self) -> Array:
        return self.repeats.sum(1)[:, None, None] / 2

    def input_blocks(self, site: str, relatives: Array) -> tuple[Array, Array]:
        """The information between inputs, and between them and the directions in `relatives`.

        The derivative of C in one input has one row and one column, so these take O(n³d²).
        """

        def blocks(half: Array, slopes: Array, others: Array, weight: Array) -> tuple[Array, ...]:
            precision = product(half, half.T)
            solved = slopes @ precision
            own = precision[:, None, :, None] * jnp.einsum("aik,bjk->iajb", solved, slopes)
            own += jnp.einsum("aij,bji->iajb", solved, solved)
            between = jax.vmap(whitened, (0, None))(others, half.T)
            cross = jnp.einsum("aij,kij->iak", slopes, between)
            size = own.shape[0] * own.shape[1]
            own, cross = own.reshape(size, size), cross.reshape(size, len(others))
            return 2 * weight * own, 2 * weight * cross

        factors, weight = self.inverse_factor, self.covariance_weight
        own, cross = jax.vmap(blocks, (0, 0, 1, 0))(factors, self.slopes[site], relatives, weight)
        return own.sum(0), cross.sum(0)
