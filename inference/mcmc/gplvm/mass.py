"""The mass matrix: the posterior's mean curvature in the rows' places, averaged over rotations.

The full curvature turns with the latents, so any fixed copy of it goes stale as soon as a cluster
or the whole embedding turns. Its average over rotations is one matrix between rows, applied to each
latent dimension alike, and it does not. It is estimated as the covariance of the gradients that
warm-up computes anyway. With many rows it is kept as a diagonal plus its smooth, soft directions,
so that time and memory stay linear. Its overall size follows the other parameters, since less noise
makes every place stiffer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from scipy.spatial.distance import cdist

from latentzoo.gp.priors.approximation import spread_among

from .target import ScaledLatents

_MOST_DIRECTIONS = 200
_SOFTEST = 1e-6
_FIRST_SCALE = 0.1
_LEAST_FACTOR, _MOST_FACTOR = 0.05, 2.0
_RIDGE = 0.05


class Mass(NamedTuple):
    """A root of the inverse mass matrix. For places, it is diag(rows) (I + V diag(gains) Vᵀ)."""

    rows: Any
    directions: Any  # V
    gains: Any
    others: Any
    centre: Any  # of the other parameters
    slopes: Any  # in them, of the log of a factor on `rows`

    @classmethod
    def first(cls, point: ScaledLatents) -> "Mass":
        rows = len(point.places)
        count, others = min(rows, _MOST_DIRECTIONS), np.full(len(point.others), rows**-0.5)
        plain = np.full((rows, 1), _FIRST_SCALE), np.zeros((rows, count)), np.zeros(count)
        return cls(*plain, others, 0 * others, 0 * others)

    def at(self, others: Array) -> "Mass":
        factor = jnp.exp(self.slopes @ (others - self.centre))
        return self._replace(rows=self.rows * jnp.clip(factor, _LEAST_FACTOR, _MOST_FACTOR))

    def _stretched(self, places: Array, gains: Array) -> Array:
        return places + self.directions @ ((places.T @ self.directions) * gains).T

    def within(self, curvature: Callable[[Array], Array]) -> "Mass":
        """No wider than a prior that has this curvature, for each axis, along given directions."""
        excess = jnp.maximum(curvature(self.rows * self.directions * (1 + self.gains)), 1)
        return self._replace(gains=(1 + self.gains) / jnp.sqrt(excess) - 1)

    def shift(self, point: ScaledLatents, step: ScaledLatents) -> ScaledLatents:
        places = point.places + self.rows * self._stretched(step.places, self.gains)
        white = jax.tree.map(jnp.add, point.white, step.white)
        return ScaledLatents(places, point.others + self.others * step.others, white)

    def at_point(self, grad: ScaledLatents) -> ScaledLatents:
        """From a gradient in the step of `shift` to one in the point."""
        places = self._stretched(grad.places, 1 / (1 + self.gains) - 1) / self.rows
        return ScaledLatents(places, grad.others / self.others, grad.white)


class Scores(NamedTuple):
    """Sums of products of gradients. Those of the places are scaled to the cold level."""

    count: Any
    rows: Any
    smooth: Any  # between the columns of the basis
    others: Any
    trend: Any  # between 1, the other parameters, and the log length of the places' gradient

    @classmethod
    def none(cls, mass: Mass) -> "Scores":
        smooth, trend = (np.zeros((size, size)) for size in (len(mass.gains), len(mass.others) + 2))
        return cls(np.float64(0), np.zeros(len(mass.rows)), smooth, 0 * mass.others, trend)

    def add(self, others: Array, grad: ScaledLatents, beta: Array, basis: Array) -> "Scores":
        places = grad.places / jnp.sqrt(beta * grad.places.shape[1])
        seen = places.T @ basis
        line = jnp.hstack([1, others, jnp.log(jnp.sum(places**2) + _SOFTEST) / 2])
        trend = jnp.outer(line, line)
        new = Scores(1, jnp.sum(places**2, 1), seen.T @ seen, grad.others**2, trend)
        return jax.tree.map(jnp.add, self, new)

    def mass(self, basis: np.ndarray, latent_dim: int) -> Mass:
        rows = 1 / np.sqrt(self.rows / self.count + _SOFTEST)[:, None]
        directions, triangle = np.linalg.qr(basis / rows)
        unmix = np.linalg.pinv(triangle)
        stiffness, axes = np.linalg.eigh(unmix.T @ self.smooth @ unmix / self.count)
        # With too few gradients, a direction that none has met would pass for a soft one.
        doubt = (1 + latent_dim * self.count / len(axes)) ** -3
        gains = np.maximum((1 - doubt) * stiffness + doubt, _SOFTEST) ** -0.5 - 1
        others = 1 / np.sqrt(self.others / self.count + _SOFTEST)
        return Mass(rows, directions @ axes, gains, others, *self._regression())

    def _regression(self) -> tuple[np.ndarray, np.ndarray]:
        means = self.trend[0, 1:] / self.count
        covariance = self.trend[1:, 1:] / self.count - np.outer(means, means)
        own = covariance[:-1, :-1]
        ridge = np.diag((_RIDGE + len(own) / self.count) * np.diag(own) + _SOFTEST)
        return means[:-1], -np.linalg.solve(own + ridge, covariance[:-1, -1])


def smooth_basis(places: np.ndarray) -> np.ndarray:
    """Displacements of the rows, in each column. They sum to a shift of all rows together."""
    if len(places) <= _MOST_DIRECTIONS:
        return np.eye(len(places))
    gaps = cdist(places, spread_among(places, _MOST_DIRECTIONS), "sqeuclidean")
    nearest = gaps.min(1, keepdims=True)
    bumps = np.exp(-(gaps - nearest) / (2 * nearest.max() + _SOFTEST**2))
    return bumps / bumps.sum(1, keepdims=True)
