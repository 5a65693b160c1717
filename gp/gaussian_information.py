"""The Fisher information of a Gaussian whose mean and covariance both vary:

    dmᵀ C⁻¹ dm + ½ tr(C⁻¹ dC C⁻¹ dC).

It serves a centered latent, an integrated one, and a multivariate normal site.
"""

from typing import NamedTuple

import jax
from jax import Array
from jax import numpy as jnp

from .sites import inverse, solve_lower, solve_upper, upper_factor


class Gaussian(NamedTuple):
    """Groups of independent columns, where the columns of a group share a covariance.

    `slopes` is for a GPLVM. Under the name of the site that holds the inputs z, entry [g, a, i, j]
    is the derivative of C[g, i, j] in z[i, a], through the kernel's first argument only.
    """

    residual: Array  # (groups, rows, columns): the value less its mean
    covariance: Array  # (groups, rows, rows)
    count: Array  # (groups, columns): how many times each column is seen
    slopes: dict[str, Array]

    def whiten(self, change: Array) -> Array:
        """L⁻¹ `change`, for each group."""
        return jax.vmap(solve_lower)(upper_factor(self.covariance), change)

    def relative(self, change: Array) -> Array:
        """L⁻¹ dC L⁻ᵀ. The information in the covariance is a weighted sum of its squares."""
        return self.whiten(self.whiten(change).mT)

    @property
    def covariance_weight(self) -> Array:
        return self.count.sum(1)[:, None, None] / 2

    def input_blocks(self, site: str, relatives: Array) -> tuple[Array, Array]:
        """The information between inputs, and between them and the directions in `relatives`.

        The derivative of C in one input has one row and one column, so these take O(n³d²).
        """

        def blocks(upper: Array, slopes: Array, others: Array, weight: Array) -> tuple[Array, ...]:
            precision = inverse(upper)
            solved = slopes @ precision
            own = precision[:, None, :, None] * jnp.einsum("aik,bjk->iajb", solved, slopes)
            own += jnp.einsum("aij,bji->iajb", solved, solved)
            between = jax.vmap(lambda m: solve_upper(upper, solve_upper(upper, m).T))(others)
            cross = jnp.einsum("aij,kij->iak", slopes, between)
            size = own.shape[0] * own.shape[1]
            return 2 * weight * own.reshape(size, size), 2 * weight * cross.reshape(
                size, len(others)
            )

        factors, weight = upper_factor(self.covariance), self.covariance_weight
        own, cross = jax.vmap(blocks, (0, 0, 1, 0))(factors, self.slopes[site], relatives, weight)
        return own.sum(0), cross.sum(0)
