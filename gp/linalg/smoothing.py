"""The symmetric filter that takes a draw of N(0, K + I) to one of N(0, K)."""

import jax
from jax import Array
from jax import numpy as jnp

from .cholesky import product

_LEAST_EIGENVALUE = 1e-14


def _gains(covariance: Array) -> tuple[Array, Array, Array]:
    values, vectors = jnp.linalg.eigh(covariance)
    values = jnp.maximum(values, _LEAST_EIGENVALUE)
    return jnp.sqrt(values / (1 + values)), 1 / (1 + values), vectors


@jax.custom_jvp
def smoothed(covariance: Array, rough: Array) -> Array:
    """(K / (K + I))^½ rough."""
    gains, _, vectors = _gains(covariance)
    return vectors @ (gains[:, None] * (rough.T @ vectors).T)


@smoothed.defjvp
def _smoothed_jvp(
    values: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """By the gains' divided differences, which are finite even where eigenvalues repeat."""
    (gains, lost, vectors), (by_covariance, by_rough) = _gains(values[0]), tangents
    parts, changes = ((each.T @ vectors).T for each in (values[1], by_rough))
    turned = product(product(by_covariance, vectors).T, vectors)
    slopes = lost[:, None] * lost / (gains[:, None] + gains)
    change = (slopes * turned) @ parts + gains[:, None] * changes
    return vectors @ (gains[:, None] * parts), vectors @ change


def roughened(covariance: Array, smooth: Array) -> Array:
    """The inverse of `smoothed`."""
    gains, _, vectors = _gains(covariance)
    return vectors @ ((smooth.T @ vectors).T / gains[:, None])
