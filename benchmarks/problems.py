"""The benchmark problems' data. Each `with_*.py` writes their models in one library."""

from typing import NamedTuple

import numpy as np
import shared_data
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from scipy.special import expit

import latentzoo as lz

JITTER = 1e-6  # relative to the kernel's variance, as latentzoo's default is
LOG_RATE = 2  # of the counts, where f is 0
LENGTHSCALE, AMPLITUDE = np.array([0.7, 1.2]), {"logistic": 2.0, "poisson": 1.0}
# The published figures are for the classic pound/dollar series, and not the bundled one.
NOT_BUNDLED = {"pines": "finpines", "volatility": "pound_dollar"}


def squared_gaps(x: np.ndarray) -> np.ndarray:
    return np.square(x[:, None] - x[None])


def correlation(x: np.ndarray) -> np.ndarray:
    scaled = x / LENGTHSCALE
    return np.exp(-cdist(scaled, scaled, "sqeuclidean") / 2) + JITTER * np.eye(len(x))


class Dense(NamedTuple):
    """An RBF kernel whose lengthscales and amplitude have log-normal priors."""

    x: np.ndarray
    y: np.ndarray
    counts: bool
    median_lengthscale: float = 1
    sites: tuple[str, ...] = ("lengthscale", "amplitude", "f")

    def log_lengthscale(self) -> np.ndarray:
        """The prior's mean for each input. Every logarithm's prior has an sd of 1."""
        return np.full(self.x.shape[1], np.log(self.median_lengthscale))


class Fixed(NamedTuple):
    """The same with the hyperparameters known."""

    x: np.ndarray
    y: np.ndarray
    counts: bool
    amplitude: float
    sites: tuple[str, ...] = ("f",)

    def covariance(self) -> np.ndarray:
        return self.amplitude**2 * correlation(self.x)


class Returns(NamedTuple):
    y: np.ndarray
    sites: tuple[str, ...] = ("level", "persistence", "volatility", "f")


class Pattern(NamedTuple):
    """Points in a square window. The peers take the zoo's default priors."""

    points: np.ndarray
    window: list[tuple[int, int]]
    side: int
    sites: tuple[str, ...] = ("intercept", "lengthscale", "amplitude", "f")

    def counts(self) -> np.ndarray:
        return np.histogramdd(self.points, self.side, self.window)[0].ravel()

    def width(self) -> float:
        return np.ptp(self.window[0])

    def centres(self) -> np.ndarray:
        return np.arange(self.side)[:, None] * self.width() / self.side

    def cell_area(self) -> float:
        return (self.width() / self.side) ** 2

    def intercept_prior(self) -> tuple[float, float]:
        return np.log(len(self.points) / self.width() ** 2), 2

    def lengthscale_prior(self) -> tuple[float, float]:
        return np.log(self.width() / 8), 1


class Classes(NamedTuple):
    """For the zoo's classifier on its defaults, with no peer."""

    x: np.ndarray
    y: np.ndarray
    sites: tuple[str, ...] = ("lengthscale", "amplitude", "f")


Problem = Dense | Fixed | Returns | Pattern | Classes


def simulate(family: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (rows, 2))
    if family == "classification":  # random waves, because the covariance is too large to build
        phases = x / LENGTHSCALE @ rng.normal(size=(2, 200)) + rng.uniform(0, 2 * np.pi, 200)
        return x, rng.binomial(1, expit(np.cos(phases).sum(1) / 5))
    f = AMPLITUDE[family] * np.linalg.cholesky(correlation(x)) @ rng.normal(size=rows)
    if family == "poisson":
        return x, rng.poisson(np.exp(f + LOG_RATE))
    return x, rng.binomial(1, expit(f))


def load(name: str) -> Problem:
    """`pima`, `pines`, `volatility`, or a simulated family and its rows, such as `poisson-400`.

    `poisson-400-fixed` has known hyperparameters, and `wide-300` has 28 inputs of noise as well.
    """
    family, _, size = name.removesuffix("-fixed").partition("-")
    rng, rows = np.random.default_rng(0), int(size or 0)
    if name == "pines":
        points = shared_data.read(NOT_BUNDLED[name])[["x", "y"]].to_numpy()
        return Pattern(points, [(-5, 5), (-8, 2)], 64)
    if name == "pima":
        table = lz.datasets.pima()
        y, x = table.pop("diabetes").to_numpy(), table.to_numpy()
        return Dense((x - x.mean(0)) / x.std(0), y, False, np.sqrt(7))
    if name == "volatility":
        returns = shared_data.read(NOT_BUNDLED[name])["log_return_pct"].to_numpy()
        return Returns(returns - returns.mean())
    if family == "volatility":
        f = lfilter([0.16], [1, -0.975], rng.normal(size=rows)) - 0.9
        return Returns(rng.normal(0, np.exp(f / 2)))
    if family == "wide":
        x, y = simulate("logistic", rows)
        return Classes(np.hstack([x, np.random.default_rng(1).uniform(-2, 2, (rows, 28))]), y)
    x, y = simulate(family, rows)
    if family == "classification":
        return Classes(x, y)
    if name.endswith("-fixed"):
        return Fixed(x, y, family == "poisson", AMPLITUDE[family])
    return Dense(x, y, family == "poisson")
