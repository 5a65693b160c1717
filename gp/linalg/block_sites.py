"""Gaussian sites for a likelihood that reads several values of one row, such as a softmax."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from .gaussian_sites import Sites


class BlockSites(Sites):
    """The precision has shape (rows, outputs, outputs): a small matrix for each row."""

    @classmethod
    def independent(cls, precision: Any, target: Any) -> "BlockSites":
        return cls(precision[..., None] * np.eye(target.shape[1]), target)

    @classmethod
    def derivatives(cls, grad: Callable[[Array], Array], field: Array) -> tuple[Array, Array]:
        slope, change = jax.linearize(grad, field)
        columns = jax.vmap(lambda unit: change(jnp.broadcast_to(-unit, field.shape)), out_axes=2)
        return slope, columns(jnp.eye(field.shape[1]))

    @classmethod
    def matching(
        cls, field: Any, grad: Any, curvature: Any, cross: Any, floor: Any
    ) -> tuple["BlockSites", Any]:
        values, vectors = np.linalg.eigh(np.nan_to_num(curvature))
        kept = np.maximum(values, floor)

        def with_eigenvalues(these: np.ndarray) -> Any:
            return vectors * these[:, None] @ vectors.mT

        target = field + (with_eigenvalues(1 / kept) @ grad[..., None])[..., 0]
        return cls(with_eigenvalues(kept), target), with_eigenvalues(
            (values > floor) / kept
        ) @ cross

    @property
    def diagonal(self) -> Any:
        return self.precision.diagonal(0, 1, 2)

    def times(self, field: Any) -> Any:
        return (self.precision * field[:, None]).sum(2)
