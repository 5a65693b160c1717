"""Where chains begin."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.splitmix import quick_key
from latentzoo.gp.tracing.joint import Joint

T = TypeVar("T")
_ATTEMPTS = 32
NO_START = (
    f"the log density or its gradient was not finite at any of {_ATTEMPTS} starting points: check "
    "that the data and any init values lie in their distributions' supports, and that any metric "
    "is positive definite, or raise the jitter"
)


class NoStartError(ValueError):
    """Apart from other errors, since a calibration can go on without such data."""


class Starts:
    """Random points near the middle of the prior, with the user's `init` values held."""

    def __init__(self, joint: Joint, init: Mapping[str, Any] | None) -> None:
        init = dict(init or {})
        for name in init.keys() & joint.stand_ins.keys():
            init[joint.stand_ins[name]] = np.reshape(
                value := init.pop(name), (np.size(value, 0), -1)
            )
        if unknown := [name for name in init if name not in joint.shapes]:
            raise ValueError(
                f"init names {unknown[0]!r}, but this route samples only {', '.join(joint.shapes)}"
            )
        for name, value in init.items():
            if np.size(value) > 1 and not joint.shapes[name]:
                raise ValueError(f"init gives {np.size(value)} values for the scalar {name!r}")
        self.size = joint.size
        self.held = np.isin(np.arange(joint.size), joint.entries(*init))

        def draw(key: Array, number: Array) -> tuple[Array, Array]:
            key = jax.random.fold_in(quick_key(key), number)
            free = joint.start(key)
            return free, joint.start(key, init) if init else free

        self._draw = jit_lightly(draw)

    def prepare(self) -> None:
        self._draw.prepare(np.zeros(2, np.uint32), 0)

    def candidates(self, key: Array, chain: int, holding: bool = False) -> Iterator[np.ndarray]:
        """If `holding`, they have the `init` values in place."""
        for number in range(chain * _ATTEMPTS, (chain + 1) * _ATTEMPTS):
            free, held = self._draw(key, number)
            yield np.asarray(held if holding else free)

    def middle(self, key: Array) -> np.ndarray:
        return np.median(list(self.candidates(key, 0)), axis=0)

    def spread(self, key: Array) -> np.ndarray:
        """Roughly the prior's standard deviation in each unconstrained coordinate."""
        lower, upper = np.quantile(list(self.candidates(key, 0)), [0.16, 0.84], axis=0)
        return np.where(upper > lower, upper - lower, 1.0)

    def first_usable(self, key: Array, chain: int, attempt: Callable[[np.ndarray], T]) -> T:
        """The first result of `attempt(start)` that is finite throughout."""
        for start in self.candidates(key, chain, holding=True):
            result = jax.device_get(attempt(start))
            if all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result)):
                return result
        raise NoStartError(NO_START)
