"""The exact Gaussian process prior, through a Cholesky factor of its covariance."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import psutil
from jax import Array
from jax import numpy as jnp
from jax.typing import ArrayLike

from . import sites as algebra
from .cholesky import product
from .kernels import Kernel
from .sites import Conditioned, Sites, half_log_det, solve_lower, solve_upper, upper_factor

RELATIVE_JITTER = 1e-6
_MATRICES_IN_USE = 40  # n by n arrays that four chains and their gradients hold at once


class Whitening(NamedTuple):
    """An affine change between the prior's standard normal ν and coordinates ξ."""

    to_white: Callable[[Array], Array]
    from_white: Callable[[Array], Array]
    log_det: Array  # of dν/dξ


def standard_normal_log_density(white: Array) -> Array:
    return -(jnp.sum(white**2) + white.size * math.log(2 * math.pi)) / 2


def row_limit() -> int:
    """The most rows that a dense prior may have in this machine's memory."""
    return math.isqrt(psutil.virtual_memory().total // (8 * _MATRICES_IN_USE))


@dataclass(frozen=True, eq=False)
class DensePrior:
    """Independent N(0, K) columns at the points `x`. Fields have shape (rows, outputs)."""

    kernel: Kernel
    x: Array
    jitter: ArrayLike | None = None

    @property
    def rows(self) -> int:
        return len(self.x)

    def variances(self) -> Array:
        return jax.vmap(self.kernel.evaluate)(self.x, self.x)

    def _jitter(self) -> ArrayLike:
        return RELATIVE_JITTER * jnp.mean(self.variances()) if self.jitter is None else self.jitter

    def covariance(self) -> Array:
        if self.rows > row_limit():
            raise ValueError(
                f"a dense Gaussian process on {self.rows:,} rows does not fit in this machine's "
                f"memory, where the limit is {row_limit():,} rows: use fewer rows"
            )
        return self.kernel.matrix(self.x) + self._jitter() * jnp.eye(self.rows)

    def colour(self, white: Array) -> Array:
        """The field L ν."""
        return upper_factor(self.covariance()).T @ white

    def log_density(self, field: Array) -> Array:
        upper = upper_factor(self.covariance())
        white = solve_lower(upper, field)
        return standard_normal_log_density(white) - field.shape[1] * half_log_det(upper)

    def log_evidence(self, sites: Sites) -> Array:
        """log ∫ t(g) p(g) dg."""
        return algebra.log_evidence(self.covariance(), sites.root, sites.root * sites.target)

    def mean_given(self, sites: Sites) -> tuple[Array, Array]:
        """The mean of the field given the sites, and K⁻¹ times it."""
        covariance = self.covariance()
        weights = algebra.weights(covariance, sites.root, sites.root * sites.target)
        return covariance @ weights, weights

    def draw_given(self, sites: Sites, key: Array) -> Array:
        """One draw of the field given the sites, any of which may have zero precision."""
        white, noise = jax.random.normal(key, (2, *sites.target.shape))
        covariance = self.covariance()
        prior_draw = algebra.semidefinite_root(covariance) @ white
        residual = sites.root * (sites.target - prior_draw) - noise
        return prior_draw + covariance @ algebra.weights(covariance, sites.root, residual)

    def condition(self, sites: Sites) -> Conditioned:
        covariance, root = self.covariance(), sites.root
        factors = jax.vmap(algebra.site_factor, (None, 1))(covariance, root)
        return Conditioned(upper_factor(covariance), factors, root, sites.target)

    def whitening(self, sites: Sites) -> Whitening:
        """Coordinates that are standard normal given the sites, by the metric G = I + LᵀRL.

        A precision with one column is shared by all outputs.
        """
        upper, outputs = upper_factor(self.covariance()), sites.target.shape[1]
        metrics = jax.vmap(lambda r: product(upper * r, upper.T) + jnp.eye(self.rows), 1)(sites.precision)
        factors = upper_factor(metrics)

        def each(operation: Callable[[Array, Array], Array], right: Array) -> Array:
            if len(factors) == 1:
                return operation(factors[0], right)
            return jax.vmap(operation, (0, 1), 1)(factors, right)

        shift = each(solve_lower, upper @ (sites.precision * sites.target))
        return Whitening(
            to_white=lambda xi: each(solve_upper, shift + xi),
            from_white=lambda white: each(jnp.matmul, white) - shift,
            log_det=-half_log_det(factors) * outputs / len(factors),
        )

    def predict(self, field: Array, new: "DensePrior", key: Array, joint: bool) -> Array:
        """Draw the field at `new`'s points given its values here, jointly or one by one."""
        upper = upper_factor(self.covariance())
        cross = solve_lower(upper, self.kernel.matrix(new.x, self.x).T)
        mean = cross.T @ solve_lower(upper, field)
        white = jax.random.normal(key, mean.shape)
        if joint:
            left = self.kernel.matrix(new.x) - cross.T @ cross + self._jitter() * jnp.eye(new.rows)
            return mean + upper_factor(left).T @ white
        variance = jnp.maximum(new.variances() - jnp.sum(cross**2, 0), 0) + self._jitter()
        return mean + jnp.sqrt(variance)[:, None] * white

    def jacobian_moments(self, field: Array, points: Array | None = None) -> tuple[Array, Array]:
        """The law of the Jacobian at `points` (by default, the rows), given the field.

        Returns its mean (points, outputs, d), and each output's covariance (points, d, d).
        """
        points = self.x if points is None else points
        slope = jax.grad(self.kernel.evaluate)
        slopes = jax.vmap(jax.vmap(slope, (0, None)), (None, 0))(points, self.x)
        upper = upper_factor(self.covariance())
        cross = solve_lower(upper, slopes.reshape(self.rows, -1)).reshape(slopes.shape)
        prior = jax.vmap(jax.jacfwd(slope, 1))(points, points)
        mean = jnp.einsum("npd,no->pod", cross, solve_lower(upper, field))
        return mean, prior - jnp.einsum("npd,npe->pde", cross, cross)
