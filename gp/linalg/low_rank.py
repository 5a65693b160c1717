"""Covariances of the form K = diag(λ) + Φ Φᵀ, for n by m features Φ, in O(n m²) time.

The functions mirror those of `gaussian_sites`: with s = √R, B = I + s K s has the same form as K.
"""

from typing import NamedTuple

import jax
from jax import Array
from jax import numpy as jnp

from .cholesky import (
    half_log_det,
    in_turn,
    inverse,
    per_output,
    product,
    solve,
    solve_lower,
    solve_upper,
    upper_factor,
)
from .gaussian_sites import Sites, Whitening, along, by_column, standard_normal_log_density


class Factor(NamedTuple):
    """L = diag(root) (I + W (I + Uᵀ)⁻¹ Wᵀ), where W = Φ / root and UᵀU = I + WᵀW.

    It is square with L Lᵀ = K, and unlike an eigendecomposition it is safe to differentiate.
    """

    root: Array  # (rows, 1)
    scaled: Array  # W
    upper: Array  # U

    def _shifted(self) -> Array:
        return self.upper + jnp.eye(len(self.upper))

    def draw(self, white: Array) -> Array:
        """L white."""
        inner = solve_lower(self._shifted(), self.scaled.T @ white)
        return self.root * (white + self.scaled @ inner)

    def whiten(self, field: Array) -> Array:
        """L⁻¹ field."""
        field = field / self.root
        inner = solve_upper(self._shifted(), solve_lower(self.upper, self.scaled.T @ field))
        return field - self.scaled @ inner

    def solve(self, right: Array) -> Array:
        """K⁻¹ right."""
        right = right / self.root
        return (right - self.scaled @ solve(self.upper, self.scaled.T @ right)) / self.root

    def half_log_det(self) -> Array:
        """Summed over the factors, if several are stacked."""
        return jnp.sum(jnp.log(self.root)) + half_log_det(self.upper)

    def log_density(self, field: Array) -> Array:
        volume = field.shape[1] * self.half_log_det()
        return standard_normal_log_density(self.whiten(field)) - volume


class WeightPosterior(NamedTuple):
    """The distribution of the features' weights v, which are N(0, I) a priori."""

    mean: Array  # (m, outputs)
    factors: Array  # of its precision: (outputs, m, m), or (1, m, m) if the outputs share it

    @classmethod
    def given(cls, gram: Array, shift: Array) -> "WeightPosterior":
        """From a likelihood exp(vᵀ shift - ½ vᵀ gram v), with `gram` stacked like `factors`."""
        factors = upper_factor(gram + jnp.eye(len(shift)))
        return cls(per_output(solve, factors, shift), factors)

    def draw(self, white: Array) -> Array:
        return self.mean + per_output(solve_upper, self.factors, white)

    def mean_covariance(self) -> Array:
        return jnp.mean(inverse(self.factors), 0)


class SharedAxes(NamedTuple):
    """A distribution of those weights, whose outputs differ only in their sds along common axes."""

    mean: Array  # (m, outputs)
    lower: Array  # (m, m): the axes are its part below the diagonal, plus the identity
    log_sds: Array  # (m, outputs)

    @property
    def axes(self) -> Array:
        return jnp.tril(self.lower, -1) + jnp.eye(len(self.lower))

    def draw(self, white: Array) -> Array:
        return self.mean + self.axes @ (jnp.exp(self.log_sds) * white)

    def mean_covariance(self) -> Array:
        return self.axes * jnp.mean(jnp.exp(2 * self.log_sds), 1) @ self.axes.T

    def moments(self, covariance: "LowRank") -> tuple[Array, Array]:
        """The mean and variance of each value of the field."""
        left, features = covariance
        unknown = (features @ self.axes) ** 2 @ jnp.exp(2 * self.log_sds)
        return features @ self.mean, left[:, None] + unknown

    def divergence(self) -> Array:
        """Kullback-Leibler's, from the weights' prior."""
        trace = self.mean.shape[1] * jnp.trace(self.mean_covariance())
        return (trace + jnp.sum(self.mean**2) - self.mean.size) / 2 - jnp.sum(self.log_sds)


class LowRank(NamedTuple):
    diagonal: Array  # λ, of shape (rows,)
    features: Array  # Φ

    def times(self, right: Array) -> Array:
        return self.diagonal[:, None] * right + self.features @ (self.features.T @ right)

    def factor(self) -> Factor:
        root = jnp.sqrt(self.diagonal)[:, None]
        scaled = self.features / root
        gram = product(scaled.T, scaled)
        return Factor(root, scaled, upper_factor(gram + jnp.eye(len(gram))))

    def site_factor(self, root: Array) -> Factor:
        """The factor of B for one column of s."""
        return LowRank(1 + root**2 * self.diagonal, root[:, None] * self.features).factor()

    def given(self, root: Array) -> "LowRank":
        """The covariance given one column of sites."""
        kept = 1 / (1 + root**2 * self.diagonal)
        features = solve_lower(self.site_factor(root).upper, self.features.T).T
        return LowRank(kept * self.diagonal, kept[:, None] * features)

    def whitening(self, sites: Sites) -> Whitening:
        prior, given = self.factor(), in_turn(self.given, sites.root.T)
        factors, outputs = in_turn(LowRank.factor, given), sites.target.shape[1]
        mean = per_output(LowRank.times, given, sites.precision * sites.target)
        return Whitening(
            to_white=lambda xi: prior.whiten(mean + per_output(Factor.draw, factors, xi)),
            from_white=lambda nu: per_output(Factor.whiten, factors, prior.draw(nu) - mean),
            log_det=outputs * (factors.half_log_det() / len(factors.root) - prior.half_log_det()),
            draw=prior.draw,
        )


def weights(covariance: LowRank, root: Array, scaled: Array) -> Array:
    """s B⁻¹ `scaled`. With `scaled` = s ỹ, K times this is the mean of g given the sites."""

    def solved(s: Array, columns: Array) -> tuple[tuple[()], Array]:
        return (), s[:, None] * covariance.site_factor(s).solve(columns)

    return by_column(solved, root, scaled)[1]


@jax.custom_jvp
def log_evidence(covariance: LowRank, root: Array, scaled: Array) -> Array:
    """log ∫ t(g) N(g | 0, K) dg, given s and `scaled` = s ỹ."""

    def evidence(s: Array, columns: Array) -> tuple[Array, tuple[()]]:
        factor = covariance.site_factor(s)
        fit = jnp.vdot(columns, factor.solve(columns)) / 2
        return -fit - columns.shape[1] * factor.half_log_det(), ()

    return by_column(evidence, root, scaled)[0]


@log_evidence.defjvp
def _log_evidence_jvp(values: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The closed form ∂/∂B = ½ (ααᵀ - B⁻¹), multiplied out so that nothing is n by n."""
    covariance, root, scaled = values

    def grads(s: Array, columns: Array) -> tuple[tuple[Array, LowRank], tuple[Array, Array]]:
        factor, count, s = covariance.site_factor(s), columns.shape[1], s[:, None]
        alpha, reduced = factor.solve(columns), factor.scaled @ inverse(factor.upper)
        own = (1 - jnp.sum(reduced * factor.scaled, 1, keepdims=True)) / factor.root**2  # of B⁻¹
        value = -jnp.vdot(alpha, columns) / 2 - count * factor.half_log_det()
        by_covariance = LowRank(
            jnp.sum(s**2 * (alpha**2 - own), 1) / 2,
            s * (alpha @ ((s * alpha).T @ covariance.features) - count * reduced / factor.root),
        )
        return (value, by_covariance), (alpha * (columns - alpha) - 1 + own, -alpha)

    (value, by_covariance), (by_log_root, by_scaled) = by_column(grads, root, scaled)
    gradient = *by_covariance, by_log_root / jnp.where(root > 0, root, jnp.inf), by_scaled
    return value, along(gradient, jax.tree.leaves(tangents))


class Conditioned(NamedTuple):
    """A low-rank prior times sites with R > 0, factorised so that each draw costs O(n m)."""

    prior_factor: Factor
    site_factors: Factor  # stacked, one for each output
    root: Array
    target: Array

    def log_evidence(self) -> Array:
        white = per_output(Factor.whiten, self.site_factors, self.root * self.target)
        return -jnp.sum(white**2) / 2 - self.site_factors.half_log_det()

    def field(self, white: Array) -> Array:
        residual = self.root * (self.target - self.prior_factor.draw(white[0])) - white[1]
        pull = per_output(Factor.solve, self.site_factors, residual)
        return self.target - (white[1] + pull) / self.root
