"""A NumPyro kernel on the marginal density, with a crossing between peaks before each step."""

from collections import namedtuple
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from ...core.starts import Starts
from ...modes.basins import Basins, assign
from ...modes.landscape import Landscape
from ..metropolis import acceptance
from ..runner import Position, Tree
from .sampler import KernelSampler


class CrossingSampler(KernelSampler):
    """Its state is the kernel's, and then `basins` and their `factors`."""

    def __init__(
        self,
        name: str,
        log_density: Callable[[Array], Array],
        starts: Starts,
        warmup: int,
        options: Mapping[str, Any],
        landscape: Landscape,
        entries: np.ndarray,
    ) -> None:
        """`entries` are the places of the landscape's θ among the kernel's coordinates."""
        super().__init__(name, log_density, starts, warmup, options)
        self.landscape, self.entries = landscape, entries
        self._inner = super().blank()
        self._state: Any = namedtuple("State", (*self._inner._fields, "basins", "factors"))  # type: ignore[misc]

    def blank(self) -> Tree:
        return self._state(*self._inner, Basins(), None)

    def start(self, key: Array, chains: int) -> list[Tree]:
        if not (peaks := self.landscape.search(key)):
            return [self._state(*each, Basins(), None) for each in super().start(key, chains)]
        rng, states = np.random.default_rng(np.asarray(key)), []
        for chain in range(chains):
            home, own = assign(peaks, self.landscape.shelves, chain)

            def begin(drawn: np.ndarray, home: Any = home) -> Tree:
                theta = drawn.copy()
                theta[self.entries] = home.draw(rng)
                return self._begin(key, np.where(self.starts.held, drawn, theta))

            basins = Basins.around(own)
            factors = np.linalg.inv(basins.whiteners) if basins.several else None
            states.append(
                self._state(*self.starts.first_usable(key, chain, begin), basins, factors)
            )
        return states

    def step(self, key: Array, state: Tree) -> tuple[Tree, Position, dict[str, Array]]:
        *fields, basins, factors = state
        inner = type(self._inner)(*fields)
        if not basins.several:
            inner, position, stats = super().step(key, inner)
            return self._state(*inner, basins, factors), position, stats
        key, for_crossing = jax.random.split(key)
        before = self._cross(for_crossing, inner, basins, factors)
        basin = basins.of(before.z[self.entries])
        after, position, stats = super().step(key, self._scaled(before, factors[basin]))
        # The way back from another basin would be under another mass, so that step is rejected.
        after = _moved(after, before, basins.of(after.z[self.entries]) != basin)
        stats["lp"] = -after.potential_energy
        return self._state(*after, basins, factors), position._replace(theta=after.z), stats

    def _scaled(self, state: Tree, factor: Array) -> Tree:
        """With the basin's own diagonal mass. One learnt from all basins would suit none."""
        tuning, sd = state.adapt_state, jnp.linalg.norm(factor, axis=1)
        if np.ndim(getattr(tuning, "inverse_mass_matrix", 0)) != 1:
            return state
        powers = {"inverse_mass_matrix": 2, "mass_matrix_sqrt": -1, "mass_matrix_sqrt_inv": 1}
        own = {n: getattr(tuning, n).at[self.entries].set(sd**p) for n, p in powers.items()}
        return state._replace(adapt_state=tuning._replace(**own))

    def _cross(self, key: Array, state: Tree, basins: Basins, factors: Array) -> Tree:
        uniform, theta = jax.random.uniform(key, (2,)), state.z[self.entries]
        origin, target = basins.of(theta), basins.draw(uniform[0])
        moved, log_ratio = basins.cross(theta, origin, target, basins.centres, factors)
        fresh = self._begin(state.rng_key, state.z.at[self.entries].set(moved))
        log_ratio += state.potential_energy - fresh.potential_energy
        return _moved(state, fresh, (origin != target) & (uniform[1] < acceptance(log_ratio)))


def _moved(state: Tree, other: Tree, moves: Array) -> Tree:
    """At the `other` state's position, if it `moves`. The tuning goes on as it was."""
    kept = {"i", "adapt_state", "mean_accept_prob", "rng_key", "trajectory_length", "r"}
    names = [name for name in state._fields if name not in kept]
    return state._replace(
        **{name: jnp.where(moves, getattr(other, name), getattr(state, name)) for name in names}
    )
