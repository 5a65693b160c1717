"""Kernels of the product of two points."""

from dataclasses import dataclass

from jax import Array
from jax import numpy as jnp
from jax.typing import ArrayLike

from .base import OnColumns, per_input


@dataclass(eq=False)
class Linear(OnColumns):
    """amplitude² Σ a b / lengthscale²."""

    lengthscale: ArrayLike = 1.0
    amplitude: ArrayLike = 1.0

    def evaluate(self, a: Array, b: Array) -> Array:
        a, b = self.read(a), self.read(b)
        lengthscale = per_input("lengthscale", self.lengthscale, a)
        return jnp.square(self.amplitude) * jnp.dot(a / lengthscale, b / lengthscale)


@dataclass(eq=False)
class Polynomial(OnColumns):
    """amplitude² (offset + Σ a b / lengthscale²)^degree."""

    lengthscale: ArrayLike = 1.0
    amplitude: ArrayLike = 1.0
    degree: int = 2
    offset: ArrayLike = 1.0

    def evaluate(self, a: Array, b: Array) -> Array:
        base = Linear(self.lengthscale, dims=self.dims).evaluate(a, b) + self.offset
        return jnp.square(self.amplitude) * base**self.degree
