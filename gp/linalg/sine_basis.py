"""The sine waves of a box, at some points, as a matrix Ψ that is never built.

Each wave is a product over the inputs, so Ψ w costs one small matrix product. Two sines multiply
to a difference of cosines, so Ψᵀ diag(r) Ψ costs little more.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp


@dataclass(frozen=True)
class Box:
    """The data's range, `boundary` times as wide, with `counts` waves along each input."""

    centre: tuple[float, ...]
    half_range: tuple[float, ...]
    counts: tuple[int, ...]
    boundary: float

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Box":
        lists = (tuple(stored[name]) for name in ("centre", "half_range", "counts"))
        return cls(*lists, stored["boundary"])  # type: ignore[call-arg, arg-type]

    @property
    def widths(self) -> np.ndarray:
        return 2 * self.boundary * np.array(self.half_range)

    def frequencies(self) -> np.ndarray:
        """One row for each wave."""
        return np.pi * (np.indices(self.counts).reshape(len(self.counts), -1).T + 1) / self.widths

    def waves(self, points: np.ndarray) -> "Waves":
        return Waves(self, np.ascontiguousarray(points, float).tobytes())


@functools.lru_cache(8)
def _tables(waves: "Waves") -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Sines and cosines for each input, with a row for each point. Outside the box, zeros."""
    box = waves.box
    points = np.frombuffer(waves.points).reshape(-1, len(box.counts))
    angles = np.pi * np.clip((points - box.centre) / box.widths + 0.5, 0, 1).T
    sines, cosines = [], []
    for angle, count, width in zip(angles, box.counts, box.widths, strict=True):
        sines.append(np.sin(np.outer(angle, np.arange(1, count + 1))) * np.sqrt(2 / width))
        cosines.append(np.cos(np.outer(angle, np.arange(2 * count + 1))) / width)
    return sines, cosines


def _products(tables: Sequence[Any], rows: Any) -> Any:
    for table in reversed(tables):
        rows = (table[..., None] * rows[:, None]).reshape(len(table), -1)
    return rows


def _sums(tables: Sequence[np.ndarray], values: Array) -> Array:
    return jnp.asarray(tables[0].T) @ _products(tables[1:], values)


@jax.tree_util.register_static
@dataclass(frozen=True, repr=False)
class Waves:
    box: Box
    points: bytes  # so that equal points compare equal, and share their tables

    def matrix(self) -> Array:
        sines = _tables(self)[0]
        return _products(sines[:-1], jnp.asarray(sines[-1]))

    def times(self, weights: Array) -> Array:
        """Ψ weights."""
        first, *others = _tables(self)[0]
        rows = jnp.asarray(first) @ weights.reshape(first.shape[1], -1)
        for table in others:
            rows = jnp.sum(rows.reshape(*table.shape, -1) * table[..., None], 1)
        return rows

    def against(self, values: Array) -> Array:
        """Ψᵀ values."""
        return _sums(_tables(self)[0], values).reshape(-1, values.shape[1])

    def gram(self, weights: Array) -> Array:
        """Ψᵀ diag(weights) Ψ."""
        counts = self.box.counts
        sums = _sums(_tables(self)[1], weights[:, None]).reshape([2 * m + 1 for m in counts])
        for axis, count in enumerate(counts):
            i, j = np.indices((count, count)) + 1
            sums = jnp.take(sums, abs(i - j), 2 * axis) - jnp.take(sums, i + j, 2 * axis)
        order = [*range(0, sums.ndim, 2), *range(1, sums.ndim, 2)]
        return sums.transpose(order).reshape(math.prod(counts), -1)
