"""Factors of many small matrices at once, in plain arithmetic that JAX differentiates to any order.

A batched LAPACK call can deadlock (see `cholesky.in_turn`), and one call for each matrix is slow.
So these step through the columns, and treat the whole stack in each step.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax import numpy as jnp

_MOST_UNROLLED = 3  # columns; with more, a loop is quicker to compile


def _by_column(step: Callable[[Array, Array], tuple[Array, Any]], stack: Array) -> Array:
    size = stack.shape[-1]
    return jax.lax.scan(step, stack, jnp.arange(size), unroll=size <= _MOST_UNROLLED)[1]


def lower_factors(stack: Array) -> Array:
    """Each lower triangular L with L Lᵀ = matrix. Its diagonal holds NaN if there is none."""
    index = jnp.arange(stack.shape[-1])

    def eliminate(rest: Array, k: Array) -> tuple[Array, Array]:
        column = jnp.where(index >= k, rest[..., k, :] / jnp.sqrt(rest[..., k, k, None]), 0)
        return rest - column[..., :, None] * column[..., None, :], column

    return jnp.moveaxis(_by_column(eliminate, (stack + stack.mT) / 2), 0, -1)


def half_log_dets(lowers: Array) -> Array:
    """½ log det (L Lᵀ) for each L."""
    return jnp.sum(jnp.log(jnp.diagonal(lowers, 0, -2, -1)), -1)


def invert_lower(lowers: Array) -> Array:
    """Each L⁻¹, by forward substitution."""

    def substitute(rest: Array, k: Array) -> tuple[Array, Array]:
        row = rest[..., k, :] / lowers[..., k, k, None]
        return rest - lowers[..., :, k, None] * row[..., None, :], row

    identity = jnp.broadcast_to(jnp.eye(lowers.shape[-1], dtype=lowers.dtype), lowers.shape)
    return jnp.moveaxis(_by_column(substitute, identity), 0, -2)


def qr_diagonals(stack: Array) -> Array:
    """The size of each diagonal entry of R in matrix = QR, by modified Gram-Schmidt."""

    def project_out(rest: Array, k: Array) -> tuple[Array, Array]:
        column = rest[..., :, k, None]
        square = jnp.sum(column**2, -2, keepdims=True)
        shares = jnp.sum(column * rest, -2, keepdims=True) / jnp.where(square > 0, square, 1)
        return rest - column * shares, jnp.sqrt(square[..., 0, 0])

    return jnp.moveaxis(_by_column(project_out, stack), 0, -1)
