"""Crossing exactly between peaks of θ, as in the darting of Sminchisescu and Welling (2011).

Each θ lies in one peak's basin. A crossing draws a basin, and maps θ affinely from its own peak's
Gaussian to that one's. It is rejected unless it lands in the basin drawn, so that it is reversible.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.scipy.linalg import solve_triangular
from scipy.special import softmax

from .peaks import Peak

_MOST_BASINS = 8
_EVEN_SHARE = 0.15  # of the proposals, spread evenly in case a basin's mass was underrated
_TAILS = 7  # degrees of freedom, so that a broad peak does not take a narrow one's flanks


class Basins(NamedTuple):
    """Arrays with a row for each peak. All are None where there is only one."""

    centres: Any = None
    whiteners: Any = None
    log_densities: Any = None
    probabilities: Any = None  # of being drawn

    @classmethod
    def around(cls, peaks: Sequence[Peak]) -> "Basins":
        if len(peaks) == 1:
            return cls()
        return cls(
            np.stack([peak.place.theta for peak in peaks]),
            np.linalg.inv(np.linalg.cholesky([peak.covariance for peak in peaks])),
            np.array([peak.place.log_density for peak in peaks]),
        ).with_shares(softmax([peak.log_mass for peak in peaks]))

    @property
    def several(self) -> bool:
        return self.centres is not None

    def with_shares(self, shares: np.ndarray) -> "Basins":
        return self._replace(probabilities=(1 - _EVEN_SHARE) * shares + _EVEN_SHARE / len(shares))

    def of(self, theta: Any) -> Any:
        """The number of θ's basin, or of each row's. It takes NumPy or JAX arrays."""
        xp, size = theta.__array_namespace__(), theta.shape[-1]
        white = xp.einsum("kij,...kj->...ki", self.whiteners, theta[..., None, :] - self.centres)
        falls = (_TAILS + size) / 2 * xp.log1p(xp.sum(white**2, -1) / _TAILS)
        return xp.argmax(self.log_densities - falls, -1)

    def draw(self, uniform: Array) -> Array:
        return jnp.sum(uniform > jnp.cumsum(self.probabilities)[:-1])

    def own(self, stacked: Any, theta: Array) -> Any:
        """From a tree with a row for each basin, that of θ's."""
        return row(stacked, self.of(theta)) if self.several else stacked

    def stack(self, trees: Sequence[Any]) -> Any:
        return jax.tree.map(lambda *rows: np.stack(rows), *trees) if self.several else trees[0]

    def cross(
        self, theta: Array, origin: Array, target: Array, centres: Array, factors: Array
    ) -> tuple[Array, Array]:
        """θ carried between two basins' Gaussians, and the term that it adds to the log ratio."""
        white = solve_triangular(factors[origin], theta - centres[origin], lower=True)
        moved = centres[target] + factors[target] @ white
        volumes = jnp.sum(jnp.log(jnp.diagonal(factors, 0, 1, 2)), 1) - jnp.log(self.probabilities)
        landed = self.of(moved) == target
        return moved, jnp.where(landed, volumes[target] - volumes[origin], -jnp.inf)


def row(stacked: Any, number: Any) -> Any:
    return jax.tree.map(lambda rows: rows[number], stacked)


def assign(peaks: Sequence[Peak], shelves: Sequence[Peak], chain: int) -> tuple[Peak, list[Peak]]:
    """The peak at which a chain starts, and all those between which it crosses.

    Of peaks at one θ, which differ in the fields, a chain gets one. R-hat then compares them.
    """
    homes = [peak for peak in peaks if peak.matters_beside(peaks[0])]
    chosen = [home := homes[chain % len(homes)]]
    for peak in (*peaks, *shelves):
        if len(chosen) < _MOST_BASINS and not any(each.overlaps(peak) for each in chosen):
            chosen.append(peak)
    return home, sorted(chosen, key=lambda peak: -peak.log_mass)
