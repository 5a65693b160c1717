"""Riemannian metrics on a model's unconstrained values, and what samplers need from them."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax import Array
from jax import numpy as jnp
from jax.flatten_util import ravel_pytree

MOST_COORDINATES = 2500  # one factorisation is then 5 GFLOP, and a draw takes many
INSTEAD = 'use sampler="nuts", or sampler="block" for a latent_gp with few hyperparameters'
_MOST_CHRISTOFFEL_COORDINATES = 256
_DIRECTIONS_AT_ONCE = 8


def require_small(size: int) -> None:
    if size > MOST_COORDINATES:
        raise ValueError(
            f"this problem has {size:,} coordinates, and a dense metric is limited to "
            f"{MOST_COORDINATES:,}: {INSTEAD}"
        )


def sum_over(term: Callable[..., Array], *rows: Array) -> Array:
    """Σ term(row, ...), a few rows at a time so that memory does not grow with their number."""
    batch = min(len(rows[0]), _DIRECTIONS_AT_ONCE)
    return jax.lax.map(lambda row: term(*row), rows, batch_size=batch).sum(0)


class Metric:
    """A metric G(q) on flat positions. A subclass that knows its structure overrides the rest."""

    def matrix(self, q: Array) -> Array:
        raise NotImplementedError

    def laid_out_as(self, values: Any) -> "Metric":
        """Itself, after any check that it can make of the unflattened values' names and shapes."""
        return self

    def squared_length(self, q: Array, velocity: Array) -> Array:
        """vᵀ G v."""
        return velocity @ self.matrix(q) @ velocity

    def divergence(self, q: Array, inverse: Array) -> Array:
        """The vector Σⱼₗ ∂ⱼGₖₗ (G⁻¹)ₗⱼ, given G⁻¹."""

        def term(direction: Array, column: Array) -> Array:
            return jax.jvp(lambda at: self.matrix(at) @ column, (q,), (direction,))[1]

        return sum_over(term, jnp.eye(len(q)), inverse)


class GivenMetric(Metric):
    """The user's constant, or function of unflattened values. A vector stands for a diagonal."""

    def __init__(self, given: Any, unravel: Callable[[Array], Any], size: int) -> None:
        require_small(size)
        self.given, self.unravel, self.size = given, unravel, size

    def matrix(self, q: Array) -> Array:
        given = self.given(self.unravel(q)) if callable(self.given) else self.given
        matrix = jnp.asarray(given, q.dtype)
        if matrix.shape not in ((self.size,), (self.size, self.size)):
            raise ValueError(
                f"the metric has shape {matrix.shape}, but there are {self.size} unconstrained "
                f"coordinates: give a {self.size} by {self.size} matrix, or its diagonal"
            )
        return jnp.diag(matrix) if matrix.ndim == 1 else (matrix + matrix.T) / 2


def as_metric(given: Any, unravel: Callable[[Array], Any], size: int) -> Metric:
    """`given` on flat positions. The result of `fisher_metric` keeps its structure."""
    if not isinstance(given, Metric):
        if isinstance(given, str | Mapping):
            raise TypeError(f"the metric must be a function or a matrix, not {given!r}")
        return GivenMetric(given, unravel, size)
    return given.laid_out_as(jax.eval_shape(unravel, jnp.zeros(size)))


def christoffel_symbols(metric: Callable[[Any], Array], values: Any) -> Array:
    """The array Γ[i, k, l] = ½ Σₘ gⁱᵐ (∂ₗ gₘₖ + ∂ₖ gₘₗ - ∂ₘ gₖₗ), for at most 256 coordinates.

    Args:
        metric: from `fisher_metric`, or any function from `values` to a matrix.
        values: unconstrained values. The indices follow their `ravel_pytree` order.

    Returns:
        Γ, of shape (n, n, n) for n coordinates.
    """
    q, unravel = ravel_pytree(jax.tree.map(lambda leaf: jnp.asarray(leaf, float), values))
    if q.size > _MOST_CHRISTOFFEL_COORDINATES:
        raise ValueError(
            f"the Christoffel symbols of {q.size:,} coordinates are {q.size**3:,} numbers: the "
            f"limit is {_MOST_CHRISTOFFEL_COORDINATES} coordinates. No sampler needs them"
        )
    matrix = as_metric(metric, unravel, q.size).matrix
    grads = jax.lax.map(lambda along: jax.jvp(matrix, (q,), (along,))[1], jnp.eye(q.size))
    lowered = (grads.transpose(1, 2, 0) + grads.transpose(1, 0, 2) - grads) / 2
    return jnp.linalg.solve(matrix(q), lowered.reshape(q.size, -1)).reshape(lowered.shape)
