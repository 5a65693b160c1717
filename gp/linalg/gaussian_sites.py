"""Gaussian sites on a dense prior: the linear algebra that the fast routes share.

A field g has shape (rows, outputs), and its columns are independent N(0, K) under the prior.
Sites stand in for a likelihood as t(g) = exp(-½ Σ R (g - ỹ)²). With s = √R, everything goes
through B = I + s K s, which is well conditioned and allows R = 0.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jaxtyping import Float

from .cholesky import half_log_det, in_turn, inverse, solve, solve_lower, solve_upper, upper_factor


class Sites(NamedTuple):
    precision: Float[Array, "rows outputs"]  # R, or one column that all outputs share
    target: Float[Array, "rows outputs"]  # ỹ

    @classmethod
    def independent(cls, precision: Any, target: Any) -> "Sites":
        return cls(precision, target)

    @classmethod
    def derivatives(cls, grad: Callable[[Array], Array], field: Array) -> tuple[Array, Array]:
        """∂ log p, and -∂² log p in the form of a precision, if the likelihood has that form."""
        return jax.jvp(grad, (field,), (-jnp.ones_like(field),))

    @classmethod
    def matching(
        cls, field: Any, grad: Any, curvature: Any, cross: Any, floor: Any
    ) -> tuple["Sites", Any]:
        """Sites with these derivatives at `field`, and the slope of their target in θ.

        `cross` is that of `grad`. No precision is under the `floor`.
        """
        precision: Any = np.maximum(curvature, floor)
        drift = cross * ((curvature > floor) / precision)[..., None]
        return cls(precision, field + grad / precision), drift

    @property
    def diagonal(self) -> Any:
        return self.precision

    def times(self, field: Any) -> Any:
        return self.precision * field

    @property
    def root(self) -> Array:
        informed = self.precision > 0
        return jnp.where(informed, jnp.sqrt(jnp.where(informed, self.precision, 1)), 0)

    def shared(self) -> bool:
        """Whether all outputs have one precision, but for rounding. It needs concrete values."""
        return np.allclose(self.precision, self.precision[:, :1], rtol=1e-12, atol=0)

    def slim(self, shared: bool) -> "Sites":
        """With one column of precision, if it is `shared`, so that one factorisation serves all."""
        return Sites(self.precision[:, :1], self.target) if shared else self

    def log_density(self, field: Array) -> Array:
        return -jnp.sum(self.times(gap := field - self.target) * gap) / 2


def site_factor(covariance: Array, root: Array) -> Array:
    """The factor of B for one column of s."""
    return upper_factor(root[:, None] * covariance * root + jnp.eye(len(root), dtype=bool))


def target_precision(covariance: Array, root: Array) -> Array:
    """(K + R⁻¹)⁻¹, for one column of s."""
    return root[:, None] * inverse(site_factor(covariance, root)) * root


def by_column(
    compute: Callable[[Array, Array], tuple[Any, Any]], root: Array, right: Array
) -> tuple[Any, Any]:
    """Run `compute(s, columns) -> (totals, per-column results)` on every column.

    Columns with the same s, such as the outputs of a GPLVM, share one factorisation.
    """

    def together() -> tuple[Any, Any]:
        return compute(root[:, 0], right)

    def add_column(totals: Any, column: tuple[Array, Array]) -> tuple[Any, Any]:
        more, results = compute(column[0], column[1][:, None])
        return jax.tree.map(jnp.add, totals, more), results

    def apart() -> tuple[Any, Any]:
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(together)[0])
        totals, results = jax.lax.scan(add_column, zeros, (root.T, right.T))
        return totals, jax.tree.map(lambda stacked: stacked[..., 0].T, results)

    if root.shape[1] == 1:
        return together()
    shared = jnp.all(jnp.abs(root - root[:, :1]) <= 1e-14 * root)  # equal but for rounding
    return jax.lax.cond(shared, together, apart)


@jax.custom_jvp
def log_evidence(covariance: Array, root: Array, scaled: Array) -> Array:
    """log ∫ t(g) N(g | 0, K) dg, given s and `scaled` = s ỹ."""

    def compute(s: Array, columns: Array) -> tuple[Array, tuple[()]]:
        upper = site_factor(covariance, s)
        fit = jnp.sum(solve_lower(upper, columns) ** 2) / 2
        return -fit - columns.shape[1] * half_log_det(upper), ()

    return by_column(compute, root, scaled)[0]


@log_evidence.defjvp
def _log_evidence_jvp(
    values: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    """The closed form ∂/∂B = ½ (ααᵀ - B⁻¹), which avoids differentiating a factorisation."""
    covariance, root, scaled = values

    def compute(s: Array, columns: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        upper, count = site_factor(covariance, s), columns.shape[1]
        precision, alpha = inverse(upper), solve(upper, columns)
        value = -jnp.sum(alpha * columns) / 2 - count * half_log_det(upper)
        by_covariance = s[:, None] * (alpha @ alpha.T - count * precision) * s / 2
        by_log_root = alpha * (columns - alpha) - 1 + jnp.diag(precision)[:, None]
        return (value, by_covariance), (by_log_root, -alpha)

    (value, by_covariance), (by_log_root, by_scaled) = by_column(compute, root, scaled)
    grads = by_covariance, by_log_root / jnp.where(root > 0, root, jnp.inf), by_scaled
    return value, along(grads, tangents)


def along(grads: Sequence[Array], tangents: Sequence[Array]) -> Array:
    """The directional derivative. A shared column of s moves the sites of every output."""
    pairs = zip(grads, tangents, strict=True)
    return sum((jnp.vdot(*jnp.broadcast_arrays(*pair)) for pair in pairs), jnp.zeros(()))


def weights(covariance: Array, root: Array, scaled: Array) -> Array:
    """s B⁻¹ `scaled`. With `scaled` = s ỹ, K times this is the mean of g given the sites."""

    def compute(s: Array, columns: Array) -> tuple[tuple[()], Array]:
        return (), s[:, None] * solve(site_factor(covariance, s), columns)

    return by_column(compute, root, scaled)[1]


class Conditioned(NamedTuple):
    """A dense prior times sites with R > 0, factorised so that each draw costs O(n²)."""

    prior_factor: Array  # (rows, rows)
    site_factors: Array  # (outputs, rows, rows), but unstacked if single: XLA copies a slice
    root: Array
    target: Array
    site_inverse: Array | None = None  # B⁻¹, where it is worth making

    def for_many_draws(self) -> "Conditioned":
        """A product with a vector is several times quicker than a solve."""
        single = self.site_factors.ndim == 2
        return self._replace(site_inverse=inverse(self.site_factors)) if single else self

    def _solve(self, method: Callable[[Array, Array], Array], right: Array) -> Array:
        if self.site_factors.ndim == 2:
            return method(self.site_factors, right)
        return in_turn(method, self.site_factors, right.T).T

    def log_evidence(self) -> Array:
        fit = jnp.sum(self._solve(solve_lower, self.root * self.target) ** 2) / 2
        return -fit - half_log_det(self.site_factors)

    def field(self, white: Array) -> Array:
        """Map two standard normal fields, stacked, to a draw given the sites (Matheron's rule)."""
        prior_draw = (white[0].T @ self.prior_factor).T
        residual = self.root * (self.target - prior_draw) - white[1]
        if self.site_inverse is None:
            solved = self._solve(solve, residual)
        else:
            solved = (residual.T @ self.site_inverse).T
        return self.target - (white[1] + solved) / self.root


def _conditioned(covariance: Array, root: Array, target: Array) -> Conditioned:
    return Conditioned(upper_factor(covariance), site_factor(covariance, root[:, 0]), root, target)


@jax.custom_vjp
def whitened_draw(
    covariance: Array, root: Array, target: Array, white: Array
) -> tuple[Array, Array]:
    """The field and the log evidence of `Conditioned`, for one output.

    Its derivative costs four triangular solves, and no product of matrices.
    """
    return _whitened_draw(covariance, root, target, white)[0]


def _whitened_draw(covariance: Array, root: Array, target: Array, white: Array) -> Any:
    given = _conditioned(covariance, root, target)
    field = given.field(white)
    return (field, given.log_evidence()), (given, white, field)


def _whitened_draw_vjp(kept: Any, cotangents: tuple[Array, Array]) -> tuple[Array, ...]:
    ((prior, upper, root, target, _), white, field), (by_field, by_evidence) = kept, cotangents
    identity = jnp.eye(len(root))
    # The field is ν's draw plus K s β, where β = B⁻¹ (s ỹ - s draw - ε) = s (ỹ - field) - ε.
    beta, alpha = root * (target - field) - white[1], solve(upper, root * target)
    back = solve(upper, by_field / root)
    by_draw, by_noise = root * back, back - by_field / root
    by_white, precision = prior @ by_draw, solve(upper, identity)
    lower = jnp.tril(by_white * white[0].T) * (1 - identity / 2)
    by_covariance = (
        solve_upper(prior, solve_upper(prior, lower).T)
        + by_draw * (root * beta).T
        + by_evidence / 2 * root * (alpha * alpha.T - precision) * root.T
    )
    by_log_root = alpha * (root * target - alpha) - 1 + jnp.diag(precision)[:, None]
    by_log_root = by_evidence * (by_log_root - alpha * root * target)
    by_log_root -= by_noise * (2 * beta + white[1])
    by_target = -root * (by_noise + by_evidence * alpha)
    return by_covariance, by_log_root / root, by_target, jnp.stack([by_white, by_noise])


whitened_draw.defvjp(_whitened_draw, _whitened_draw_vjp)


class Whitening(NamedTuple):
    """An affine change between the prior's standard normal ν and coordinates ξ."""

    to_white: Callable[[Array], Array]
    from_white: Callable[[Array], Array]
    log_det: Array  # of dν/dξ
    draw: Callable[[Array], Array]  # the prior's own, with its factorisation already made


def standard_normal_log_density(white: Array) -> Array:
    return -(jnp.sum(white**2) + white.size * math.log(2 * math.pi)) / 2
