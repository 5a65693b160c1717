"""Kernels of the product of two points."""

from dataclasses import dataclass

from jax import Array
from jax import numpy as jnp
from jax.typing import ArrayLike

from .base import Kernel, per_input


@dataclass(eq=False)
class Linear(Kernel):
    """amplitude² Σ a b / lengthscale²."""

    lengthscale: ArrayLike = 1.0
    amplitude: ArrayLike = 1.0

    def evaluate(self, a: Array, b: Array) -> Array:
        lengthscale = per_input("lengthscale", self.lengthscale, a)
        return jnp.square(self.amplitude) * jnp.dot(a / lengthscale, b / lengthscale)


@dataclass(eq=False)
class Polynomial(Kernel):
    """amplitude² (offset + Σ a b / lengthscale²)^degree."""

    lengthscale: ArrayLike = 1.0
    amplitude: ArrayLike = 1.0
    degree: int = 2
    offset: ArrayLike = 1.0

    def evaluate(self, a: Array, b: Array) -> Array:
        base = Linear(self.lengthscale).evaluate(a, b) + self.offset
        return jnp.square(self.amplitude) * base**self.degree
