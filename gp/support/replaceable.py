"""Data that can be replaced between the calls of a program, with no need to trace it again."""

from typing import Any, ClassVar
from weakref import WeakValueDictionary

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp


class Replaceable:
    """A program reads it through one of JAX's mutable arrays.

    That is slow to pass, and threads cannot share it, so `jit_lightly` passes `value` in its place.
    """

    by_id: ClassVar[WeakValueDictionary[int, "Replaceable"]] = WeakValueDictionary()

    def __init__(self, value: Any) -> None:
        self.value, self._mutable = np.array(value), jax.new_ref(jnp.array(value))
        self.by_id[id(self._mutable)] = self

    @classmethod
    def holding(cls, mutable: jax.Ref) -> "Replaceable":
        """One that is a model's own is read once, like its other data."""
        return cls.by_id.get(id(mutable)) or cls(mutable[...])

    def read(self) -> Array:
        return self._mutable[...]

    def replace(self, value: Any) -> None:
        self.value = self._mutable[...] = np.array(value, self.value.dtype)
