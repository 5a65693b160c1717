"""A Gaussian process prior that passes through m inducing points, at O(n m²) cost."""

from dataclasses import dataclass, replace
from functools import partial

import jax
from jax import Array
from jax import numpy as jnp
from jax.typing import ArrayLike

from ..kernels.base import Kernel
from ..linalg import low_rank
from ..linalg.cholesky import in_turn, product, semidefinite_root, solve_lower, upper_factor
from ..linalg.gaussian_sites import Sites, Whitening
from ..linalg.low_rank import Conditioned, LowRank, SharedAxes, WeightPosterior
from ..linalg.missing_cells import Gaps, low_rank_evidence
from ..linalg.moving_rows import MovingRows, low_rank_rows
from .approximation import Shortfall
from .base import Approximate, Decoder, Differentiable, KernelPrior, Weights

_MOST_VARIANCE_LEFT = 0.05  # as a share, to the independent terms
_COLUMNS_AT_ONCE = 32
Beliefs = WeightPosterior | SharedAxes  # about the whitened inducing values


@dataclass(frozen=True, eq=False)
class InducingPrior(Differentiable, Approximate):
    """The fully independent conditional (FITC) prior: K is Q + diag(kernel - Q).

    Q is the covariance that the values at `locations` explain. What they leave over is kept, as
    independent terms, so each row has the kernel's own variance and the field has a density.
    """

    kernel: Kernel
    x: Array
    locations: Array
    jitter: ArrayLike | None = None

    def projection(self) -> Array:
        """P such that k(x, locations) P are the features of the whitened inducing values."""
        identity = jnp.eye(len(self.locations))
        upper = upper_factor(self.kernel.matrix(self.locations) + self.added_variance() * identity)
        return solve_lower(upper, identity).T

    def covariance_at(self, points: Array) -> LowRank:
        return self._covariance(self.projection(), self.added_variance(), points)

    def low_rank(self) -> LowRank:
        return self.covariance_at(self.x)

    def _covariance(self, projection: Array, jitter: ArrayLike, points: Array) -> LowRank:
        features = product(self.kernel.matrix(points, self.locations), projection)
        left = jax.vmap(self.kernel.evaluate)(points, points) - jnp.sum(features**2, 1)
        return LowRank(jnp.maximum(left, 0) + jitter, features)

    def noise_shape(self, outputs: int) -> tuple[int, ...]:
        return 2, self.rows, outputs

    def draw(self, white: Array) -> Array:
        return self.low_rank().factor().draw(white)

    def log_density(self, field: Array) -> Array:
        return self.low_rank().factor().log_density(field)

    def log_evidence(self, sites: Sites, gaps: Gaps | None = None) -> Array:
        covariance = self.low_rank()
        if gaps is not None:
            return low_rank_evidence(covariance, sites, gaps)
        return low_rank.log_evidence(covariance, sites.root, sites.root * sites.target)

    def mean_given(self, sites: Sites) -> tuple[Array, Array]:
        covariance = self.low_rank()
        weights = low_rank.weights(covariance, sites.root, sites.root * sites.target)
        return covariance.times(weights), weights

    def draw_given(self, sites: Sites, key: Array) -> Array:
        white, noise = jax.random.normal(key, (2, *sites.target.shape))
        covariance = self.low_rank()
        prior_draw = covariance.factor().draw(white)
        residual = sites.root * (sites.target - prior_draw) - noise
        return prior_draw + covariance.times(low_rank.weights(covariance, sites.root, residual))

    def condition(self, sites: Sites) -> Conditioned:
        covariance = self.low_rank()
        factors = in_turn(covariance.site_factor, sites.root.T)
        return Conditioned(covariance.factor(), factors, sites.root, sites.target)

    def whitening(self, sites: Sites) -> Whitening:
        return self.low_rank().whitening(sites)

    def shortfalls(self) -> dict[Shortfall, Array]:
        left = jnp.mean(self.low_rank().diagonal - self.added_variance())
        return {Shortfall.TOO_SHORT: left > _MOST_VARIANCE_LEFT * jnp.mean(self.variances())}

    def _posterior(self, given: Array | Sites) -> WeightPosterior:
        left, features = self.low_rank()
        if isinstance(given, Sites):
            precision, given = given.precision / (1 + given.precision * left[:, None]), given.target
        else:
            precision = 1 / left[:, None]
        gram = jax.lax.map(
            lambda weights: (features.T * weights) @ features,
            precision.T,
            batch_size=_COLUMNS_AT_ONCE,
        )
        return WeightPosterior.given(gram, features.T @ (precision * given))

    def draw_at(self, points: Array, posterior: Beliefs, key: Array, joint: bool = False) -> Array:
        count, outputs = posterior.mean.shape
        white = jax.random.normal(key, (count + len(points), outputs))
        left, features = self.covariance_at(points)
        mean = features @ posterior.draw(white[:count])
        if not joint:
            return mean + jnp.sqrt(left)[:, None] * white[count:]
        rest = self.kernel.matrix(points) - features @ features.T
        return (
            mean
            + semidefinite_root(rest + self.added_variance() * jnp.eye(len(rest))) @ white[count:]
        )

    def decoder(self, field: Array) -> Decoder:
        posterior, projection = self._posterior(field), self.projection()
        weights = projection @ posterior.mean
        unknown = solve_lower(posterior.factors[0], projection.T).T

        def moments(points: Array) -> tuple[Array, Array]:
            cross = self.kernel.matrix(points, self.locations)
            explained = jnp.sum((cross @ projection) ** 2 - (cross @ unknown) ** 2, 1)
            left = jax.vmap(self.kernel.evaluate)(points, points) - explained
            return cross @ weights, jnp.maximum(left, 0) + self.added_variance()

        return moments

    def predict(self, field: Array, new: KernelPrior, key: Array, joint: bool) -> Array:
        return self.draw_at(new.x, self._posterior(field), key, joint)

    def weights_given(self, sites: Array | Sites | Beliefs) -> Weights:
        beliefs = sites if isinstance(sites, Beliefs) else self._posterior(sites)
        projection = self.projection()
        learnt = jnp.eye(len(projection)) - beliefs.mean_covariance()
        return Weights(
            self.locations, projection @ beliefs.mean, projection @ learnt @ projection.T
        )

    def jacobian_moments(
        self, given: Array | Sites | Beliefs, points: Array | None = None
    ) -> tuple[Array, Array]:
        points = self.x if points is None else points
        return self.weights_given(given).jacobian_moments(self.kernel, points)

    def moving_rows(self, x: Array, sites: Sites) -> MovingRows:
        covariance_at = partial(self._covariance, self.projection(), self.added_variance())
        posterior = replace(self, x=x, jitter=self.added_variance())._posterior(sites)
        return low_rank_rows(posterior, sites, covariance_at)

    def anchored_rows(self) -> Array:
        return jnp.all(self.x[:, None] == self.locations, 2).any(1)
