"""Cholesky factors, whose derivatives of any order are matrix products, and solves with them.

JAX's own rule makes two triangular solves for each derivative. On a CPU one such solve takes as
long as three products, and the manifold samplers need second derivatives many times in each step.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax import numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.scipy.linalg import solve_triangular

_LARGEST_UNSPLIT = 64


@jax.custom_jvp
def product(left: Array, right: Array) -> Array:
    """left @ right, kept off XLA's path for a transposed left factor, which is much slower."""
    return jax.lax.optimization_barrier(jax.lax.optimization_barrier(left) @ right)


def _product_jvp(values: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    # Each tangent is a left factor, so that reverse mode transposes only right ones.
    (left, right), (by_left, by_right) = values, tangents
    terms = [] if isinstance(by_left, SymbolicZero) else [product(by_left, right)]
    terms += [] if isinstance(by_right, SymbolicZero) else [product(by_right.mT, left.mT).mT]
    return product(left, right), sum(terms[1:], terms[0])


product.defjvp(_product_jvp, symbolic_zeros=True)


def in_turn(function: Callable[..., Any], *stacks: Any) -> Any:
    """`jax.vmap` for a function that factorises or solves.

    On a CPU, a batched LAPACK call waits for XLA's other threads, so two at once can deadlock.
    """
    if len(jax.tree.leaves(stacks)[0]) == 1:
        only = function(*jax.tree.map(lambda stack: stack[0], stacks))
        return jax.tree.map(lambda result: result[None], only)
    return jax.lax.map(lambda each: function(*each), stacks)


def invert(upper: Array, splits: int = 2) -> Array:
    """U⁻¹, by halves, because products are quicker than triangular solves."""
    if upper.ndim > 2:
        return in_turn(lambda each: invert(each, splits), upper)
    size = len(upper)
    if size <= _LARGEST_UNSPLIT or not splits:
        identity = jnp.eye(size, dtype=upper.dtype)
        return jax.lax.linalg.triangular_solve(upper.mT, identity, lower=True).mT
    half = size // 2
    top = invert(upper[:half, :half], splits - 1)
    bottom = invert(upper[half:, half:], splits - 1)
    corner = -product(product(top, upper[:half, half:]), bottom)
    return jnp.block([[top, corner], [jnp.zeros_like(corner.mT), bottom]])


def _factorise(matrix: Array) -> Array:
    """LAPACK is column-major, so the upper form needs no transposed copies."""
    if matrix.ndim > 2:
        return in_turn(_factorise, matrix)
    return jax.lax.linalg.cholesky(matrix.mT, symmetrize_input=False).mT


@jax.custom_jvp
def factor_and_inverse(matrix: Array) -> tuple[Array, Array]:
    """The upper triangular U with UᵀU = matrix, and U⁻¹."""
    upper = _factorise(matrix)
    return upper, invert(upper)


def whitened(change: Array, inverse: Array) -> Array:
    """U⁻ᵀ change U⁻¹, for a symmetric change."""
    return product(product(change, inverse).mT, inverse)


@factor_and_inverse.defjvp
def _factor_and_inverse_jvp(values: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    upper, inverse = factor_and_inverse(*values)
    index = jnp.arange(upper.shape[-1], dtype=upper.dtype)
    relative = whitened(*tangents, inverse) * jnp.clip(index - index[:, None] + 0.5, 0, 1)
    return (upper, inverse), (product(relative, upper), -product(relative.mT, inverse.mT).mT)


@jax.custom_jvp
def upper_factor(matrix: Array) -> Array:
    """The upper triangular U with UᵀU = matrix. It is NaN if there is none."""
    return _factorise(matrix)


@upper_factor.defjvp
def _upper_factor_jvp(values: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (upper, _), (change, _) = _factor_and_inverse_jvp(values, tangents)
    return upper, change


def semidefinite_root(matrix: Array) -> Array:
    """A with A Aᵀ = matrix. The evidence exists for a singular K, so its draws must too."""

    def by_eigenvalues() -> Array:
        values, vectors = jnp.linalg.eigh(matrix)
        return vectors * jnp.sqrt(jnp.maximum(values, 0))

    lower = upper_factor(matrix).T
    return jax.lax.cond(jnp.isfinite(lower[-1, -1]), lambda: lower, by_eigenvalues)


def solve_lower(upper: Array, right: Array) -> Array:
    """U⁻ᵀ right."""
    return solve_triangular(upper.T, right, lower=True)


def solve_upper(upper: Array, right: Array) -> Array:
    """U⁻¹ right."""
    return solve_triangular(upper.T, right, lower=True, trans=1)


def solve(upper: Array, right: Array) -> Array:
    """(UᵀU)⁻¹ right."""
    return solve_upper(upper, solve_lower(upper, right))


def half_log_det(upper: Array) -> Array:
    return jnp.sum(jnp.log(jnp.diagonal(upper, axis1=-2, axis2=-1)))


def inverse(upper: Array) -> Array:
    """(UᵀU)⁻¹."""
    half = invert(upper)
    return product(half, half.mT)


def per_output(operation: Callable[..., Array], factors: object, right: Array) -> Array:
    """`operation(factor, columns)`, where `factors` stacks one for each output, or a shared one."""
    if len(jax.tree.leaves(factors)[0]) == 1:
        return operation(jax.tree.map(lambda stack: stack[0], factors), right)
    return in_turn(operation, factors, right.T[..., None])[..., 0].T
