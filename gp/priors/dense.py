"""The exact Gaussian process prior, through a Cholesky factor of its covariance."""

import math
from dataclasses import dataclass, replace
from functools import partial

import jax
from jax import Array
from jax import numpy as jnp
from jax.typing import ArrayLike

from ..kernels.base import Kernel
from ..linalg import gaussian_sites as algebra
from ..linalg.cholesky import (
    half_log_det,
    in_turn,
    invert,
    per_output,
    product,
    semidefinite_root,
    solve,
    solve_lower,
    solve_upper,
    upper_factor,
)
from ..linalg.gaussian_sites import Conditioned, Sites, Whitening, standard_normal_log_density
from ..linalg.missing_cells import Gaps, dense_evidence
from ..linalg.moving_rows import MovingRows, dense_rows
from ..linalg.pivoted import Completed, Leading, Pivots
from ..support.memory import device_memory_limit
from .base import Decoder, Differentiable, KernelPrior, Weights

_MATRICES_IN_USE = 40  # n by n arrays that four chains and their gradients hold at once


def row_limit() -> int:
    """The most rows that a dense prior may have in this machine's memory."""
    return math.isqrt(device_memory_limit() // (8 * _MATRICES_IN_USE))


@dataclass(frozen=True, eq=False)
class DensePrior(Differentiable):
    """Independent N(0, K) columns at the points `x`. Fields have shape (rows, outputs)."""

    kernel: Kernel
    x: Array
    jitter: ArrayLike | None = None

    def covariance(self) -> Array:
        if self.rows > row_limit():
            raise ValueError(
                f"a dense Gaussian process on {self.rows:,} rows does not fit in this machine's "
                f"memory, where the limit is {row_limit():,} rows: pass inducing=100"
            )
        return self.kernel.matrix(self.x) + self.added_variance() * jnp.eye(self.rows)

    def noise_shape(self, outputs: int) -> tuple[int, ...]:
        return 2, self.rows, outputs

    def draw(self, white: Array) -> Array:
        return upper_factor(self.covariance()).T @ white

    def log_density(self, field: Array) -> Array:
        upper = upper_factor(self.covariance())
        white = solve_lower(upper, field)
        return standard_normal_log_density(white) - field.shape[1] * half_log_det(upper)

    def log_evidence(self, sites: Sites, gaps: Gaps | None = None) -> Array:
        if gaps is not None:
            return dense_evidence(self.covariance(), sites, gaps)
        return algebra.log_evidence(self.covariance(), sites.root, sites.root * sites.target)

    def mean_given(self, sites: Sites) -> tuple[Array, Array]:
        covariance = self.covariance()
        weights = algebra.weights(covariance, sites.root, sites.root * sites.target)
        return covariance @ weights, weights

    def draw_given(self, sites: Sites, key: Array) -> Array:
        white, noise = jax.random.normal(key, (2, *sites.target.shape))
        covariance = self.covariance()
        prior_draw = semidefinite_root(covariance) @ white
        residual = sites.root * (sites.target - prior_draw) - noise
        return prior_draw + covariance @ algebra.weights(covariance, sites.root, residual)

    def condition(self, sites: Sites) -> Conditioned:
        covariance, root = self.covariance(), sites.root
        factor = partial(algebra.site_factor, covariance)
        factors = factor(root[:, 0]) if root.shape[1] == 1 else in_turn(factor, root.T)
        return Conditioned(upper_factor(covariance), factors, root, sites.target)

    def whitened(self, sites: Sites, white: Array) -> tuple[Array, Array]:
        if sites.target.shape[1] > 1:
            return super().whitened(sites, white)
        return algebra.whitened_draw(self.covariance(), sites.root, sites.target, white)

    def _jitters(self) -> Array:
        return jnp.broadcast_to(jnp.ravel(self.added_variance()), self.rows)

    def leading(self, sites: Sites, pivots: Pivots) -> Leading:
        """The part of low rank, which costs rows times rank squared."""
        own = jnp.arange(self.rows)[:, None] == pivots.leading
        cross = self.kernel.matrix(self.x, jnp.asarray(self.x)[pivots.leading])
        return Leading.given(cross + self._jitters()[:, None] * own, pivots, sites)

    def completed(self, leading: Leading, sites: Sites, pivots: Pivots) -> Completed:
        x, covariance = jnp.asarray(self.x)[pivots.rest], jnp.zeros((0, 0))
        if len(x):
            covariance = replace(self, x=x, jitter=self._jitters()[pivots.rest]).covariance()
        return Completed.given(leading, covariance, pivots, sites)

    def whitening(self, sites: Sites) -> Whitening:
        """By the metric G = I + LᵀRL."""
        upper, outputs = upper_factor(self.covariance()), sites.target.shape[1]
        metrics = jax.vmap(lambda r: product(upper * r, upper.T) + jnp.eye(self.rows), 1)(
            sites.precision
        )
        factors = upper_factor(metrics)
        shift = per_output(solve_lower, factors, upper @ (sites.precision * sites.target))
        return Whitening(
            to_white=lambda xi: per_output(solve_upper, factors, shift + xi),
            from_white=lambda white: per_output(jnp.matmul, factors, white) - shift,
            log_det=-half_log_det(factors) * outputs / len(factors),
            draw=lambda white: upper.T @ white,
        )

    def decoder(self, field: Array) -> Decoder:
        upper = upper_factor(self.covariance())
        half, weights = invert(upper), solve(upper, field)

        def moments(points: Array) -> tuple[Array, Array]:
            cross = self.kernel.matrix(points, self.x)
            left = jax.vmap(self.kernel.evaluate)(points, points) - jnp.sum((cross @ half) ** 2, 1)
            return cross @ weights, jnp.maximum(left, 0) + self.added_variance()

        return moments

    def predict(self, field: Array, new: KernelPrior, key: Array, joint: bool) -> Array:
        upper = upper_factor(self.covariance())
        cross = solve_lower(upper, self.kernel.matrix(new.x, self.x).T)
        mean = cross.T @ solve_lower(upper, field)
        white = jax.random.normal(key, mean.shape)
        if joint:
            left = (
                self.kernel.matrix(new.x)
                - cross.T @ cross
                + self.added_variance() * jnp.eye(new.rows)
            )
            return mean + semidefinite_root(left) @ white
        variance = jnp.maximum(new.variances() - jnp.sum(cross**2, 0), 0) + self.added_variance()
        return mean + jnp.sqrt(variance)[:, None] * white

    def weights_given(self, sites: Sites) -> Weights:
        each = in_turn(partial(algebra.target_precision, self.covariance()), sites.root.T)
        return Weights(self.x, per_output(jnp.matmul, each, sites.target), jnp.mean(each, 0))

    def jacobian_moments(
        self, given: Array | Sites, points: Array | None = None
    ) -> tuple[Array, Array]:
        points = self.x if points is None else points
        if isinstance(given, Sites):
            return self.weights_given(given).jacobian_moments(self.kernel, points)
        # Without noise K is nearly singular, and its inverse would lose the covariance to rounding.
        upper, slopes = upper_factor(self.covariance()), self.kernel.slopes(points, self.x)
        cross = solve_lower(upper, slopes.reshape(-1, self.rows).T).T.reshape(slopes.shape)
        prior = jax.vmap(self.kernel.derivative_covariance)(points)
        return (cross @ solve_lower(upper, given)).mT, prior - cross @ cross.mT

    def moving_rows(self, x: Array, sites: Sites) -> MovingRows:
        jitter = self.added_variance()

        def variances(points: Array) -> Array:
            return jax.vmap(self.kernel.evaluate)(points, points) + jitter

        covariance = replace(self, x=x, jitter=jitter).covariance()
        return dense_rows(covariance, x, sites, self.kernel.matrix, variances)
