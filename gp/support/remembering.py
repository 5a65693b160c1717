"""Keeps the results of slow work on arrays, by the arrays' contents."""

import functools
import hashlib
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

T = TypeVar("T")


def digest(value: Any) -> Hashable:
    if sparse.issparse(value):
        matrix = value.tocoo()
        return matrix.shape, *map(digest, (matrix.data, *matrix.coords))
    if not isinstance(value, np.ndarray):
        return value
    content = hashlib.sha1(usedforsecurity=False)
    for part in value if value.ndim > 2 else [value]:  # so that a view is not copied whole
        in_place = part.flags.c_contiguous and part.dtype == float
        content.update(part.data if in_place else part.tobytes())
    return value.shape, value.dtype, content.digest()


def remembered(most: int) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Like `functools.lru_cache`, for positional arguments that may be dense or sparse arrays."""

    def decorate(compute: Callable[..., T]) -> Callable[..., T]:
        @functools.lru_cache(most)
        def slot_for(contents: Hashable) -> list[T]:
            return []

        @functools.wraps(compute)
        def recall(*arguments: Any) -> T:
            slot = slot_for(tuple(map(digest, arguments)))
            slot[:] = slot or [compute(*arguments)]
            return slot[0]

        return recall

    return decorate
