"""A mode of the posterior, as Laplace's method sees it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array
from scipy.special import chdtri

from latentzoo.gp.conditioning.laplace import Expansion

_SAME_PEAK = 3.0  # in posterior standard deviations
_LEAST_SHARE = 0.01


class Place(NamedTuple):
    """A value of θ, and the sites fitted there, unless the likelihood is Gaussian."""

    theta: np.ndarray
    log_density: float  # log p(y, θ), with the fields integrated out
    expansion: Expansion | None


class Peak(NamedTuple):
    place: Place
    covariance: np.ndarray

    @property
    def log_mass(self) -> float:
        return self.place.log_density + np.linalg.slogdet(self.covariance)[1] / 2

    def distance(self, theta: np.ndarray) -> np.ndarray:
        """To each row of `theta`, in standard deviations."""
        gaps = theta - self.place.theta
        return np.sqrt(np.sum(gaps * np.linalg.solve(self.covariance, gaps.T).T, -1))

    def covers(self, theta: np.ndarray) -> bool:
        return bool(self.distance(theta) < _SAME_PEAK)

    def reaches(self, theta: np.ndarray) -> np.ndarray:
        """Whether each row of `theta` could be a draw, were the variance twice as large."""
        chi_squared = chdtri(max(len(self.covariance), 1), 1e-3)
        return self.distance(theta) < np.sqrt(2 * chi_squared)

    def overlaps(self, other: "Peak") -> bool:
        return self.covers(other.place.theta) and other.covers(self.place.theta)

    def matters_beside(self, best: "Peak") -> bool:
        return bool(self.log_mass >= best.log_mass + np.log(_LEAST_SHARE))

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        white = rng.normal(size=len(self.covariance))
        return self.place.theta + np.linalg.cholesky(self.covariance) @ white


def laplace_covariance(
    grad: Callable[[np.ndarray], Array], peak: np.ndarray, spread: np.ndarray
) -> np.ndarray:
    """The inverse curvature at `peak`, kept positive and not much wider than the prior."""
    nudge, at_peak = 1e-4, np.asarray(grad(peak))
    rows = [at_peak - np.asarray(grad(peak + nudge * row)) for row in np.diag(spread)]
    curvature = np.nan_to_num(np.reshape(rows, (len(peak),) * 2) * spread / nudge)
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    vectors = spread[:, None] * vectors
    return vectors / np.maximum(np.abs(values), 0.7) @ vectors.T
