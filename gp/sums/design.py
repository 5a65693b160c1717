"""The matrix that takes a term's values on its levels to the rows."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax import numpy as jnp

from ..linalg.sparse_cholesky import added, take


class Design(NamedTuple):
    """Each row reads a few levels, with weights. With no `codes`, it reads them all."""

    codes: np.ndarray | None
    weights: Any  # (rows, levels read)

    @classmethod
    def picking(cls, codes: np.ndarray) -> "Design":
        return cls(codes[:, None], np.ones((len(codes), 1)))

    @property
    def levels_read(self) -> np.ndarray:
        every = np.broadcast_to(np.arange(self.weights.shape[1]), self.weights.shape)
        return every if self.codes is None else self.codes

    def times(self, values: Any) -> Array:
        if self.codes is None:
            return jnp.asarray(self.weights) @ values
        return jnp.sum(self.weights[..., None] * take(values, self.codes), 1)

    def against(self, by_row: Array, levels: int) -> Array:
        """The transpose's product."""
        totals = jnp.zeros((levels, by_row.shape[1]))
        for index, weights in zip(self.levels_read.T, self.weights.T, strict=True):
            totals = added(totals, index, weights[:, None] * by_row)
        return totals

    def crossed(self, other: "Design", levels: int) -> "Design":
        """For all pairs of levels. The `other` has so many, and they vary faster."""
        index = self.levels_read[:, :, None] * levels + other.levels_read[:, None]
        weights = self.weights[:, :, None] * other.weights[:, None]
        return Design(index.reshape(len(index), -1), weights.reshape(len(index), -1))
