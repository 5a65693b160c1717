"""Non-reversible replica exchange (Syed et al. 2022), between levels with a tempered likelihood.

The level at inverse temperature β targets prior * likelihood^β * hold^(1 - β). The first has β = 1,
so it is exact whatever the hold is.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax import numpy as jnp

from ..metropolis import acceptance


class Hold(NamedTuple):
    """A Gaussian factor that keeps the noise of hot levels from rising to absorb their heat."""

    centre: Any
    precision: Any

    def log_factor(self, scales: Array) -> Array:
        return -jnp.sum(self.precision * (scales - self.centre) ** 2, -1) / 2


class Ladder(NamedTuple):
    """Arrays have an entry for each slot, of which the first `levels` are in use."""

    betas: Any
    levels: Any
    parity: Any  # of the pairs that are next to swap
    cooling: Any  # whether the end that each slot's replica last reached was the hottest

    @classmethod
    def of(cls, betas: np.ndarray, slots: int) -> "Ladder":
        padded = np.pad(betas, (0, slots - len(betas)), "edge")
        return cls(padded, np.int64(len(betas)), np.int64(0), np.zeros(slots, bool))

    def exchange(self, heights: Array, uniform: Array) -> tuple["Ladder", Array, Array, Array]:
        """One round of swaps, from each replica's log likelihood less its log hold.

        Returns the ladder, the slot that each takes its replica from, the probability of a swap
        with the next level, and whether a replica has just returned from the hottest.
        """
        slots = jnp.arange(len(self.betas))
        log_ratio = (self.betas - jnp.roll(self.betas, -1)) * (jnp.roll(heights, -1) - heights)
        p_swap = jnp.where(slots < self.levels - 1, acceptance(log_ratio), 0)
        swaps = (slots % 2 == self.parity) & (uniform < p_swap)
        sources = slots + swaps - jnp.roll(swaps, 1)
        cooling = self.cooling[sources]
        ladder = self._replace(
            parity=1 - self.parity, cooling=(cooling | (slots == self.levels - 1)) & (slots > 0)
        )
        return ladder, sources, p_swap, cooling[0]


def evenly_rejecting(betas: np.ndarray, rejections: np.ndarray, levels: int) -> np.ndarray:
    """Between the same ends, spaced so that each pair would reject as often as the next."""
    barrier = np.append(0, np.cumsum(rejections + 1e-3))
    return np.exp(np.interp(np.linspace(0, barrier[-1], levels), barrier, np.log(betas)))
