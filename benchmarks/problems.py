"""The benchmark problems, each as a latentzoo model and as a hand-written NumPyro one."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from jax import numpy as jnp
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from scipy.special import expit

import latentzoo as lz

JITTER = 1e-6  # relative to the kernel's variance, as latentzoo's default is
PINES = Path(__file__).parents[2] / "shared" / "data" / "finpines.csv"


class Problem(NamedTuple):
    ours: Callable[[], Any]
    stock: Callable[[], Any] | None
    sites: tuple[str, ...] = ("lengthscale", "amplitude", "f")


def _white(*shape: int) -> Array:
    return numpyro.sample("white", dist.Normal().expand(shape).to_event())


def _factor(squared_gaps: np.ndarray, lengthscale: Array, jitter: float) -> Array:
    correlation = jnp.exp(squared_gaps @ (-0.5 / lengthscale**2))
    return jnp.linalg.cholesky(correlation + jitter * jnp.eye(len(correlation)))


def dense(x: np.ndarray, y: np.ndarray, counts: bool, median_lengthscale: float = 1) -> Problem:
    def hyperparameters() -> tuple[Array, Array]:
        per_input = dist.LogNormal(np.log(median_lengthscale), 1).expand([x.shape[1]])
        return (
            numpyro.sample("lengthscale", per_input.to_event(1)),
            numpyro.sample("amplitude", dist.LogNormal(0, 1)),
        )

    def observe(f: Array) -> None:
        law = dist.Poisson(jnp.exp(f + 2)) if counts else dist.Bernoulli(logits=f)
        numpyro.sample("y", law, obs=y)

    def ours() -> None:
        observe(lz.latent_gp("f", lz.kernels.RBF(*hyperparameters()), x))

    def stock() -> None:
        lengthscale, amplitude = hyperparameters()
        factor = _factor(np.square(x[:, None] - x[None]), lengthscale, JITTER)
        observe(numpyro.deterministic("f", amplitude * (factor @ _white(len(x)))))

    return Problem(ours, stock)


def volatility(returns: np.ndarray) -> Problem:
    priors = {"level": dist.Normal(0, np.sqrt(10))}

    def stock() -> None:
        level = numpyro.sample("level", priors["level"])
        half = numpyro.sample("half", dist.Beta(20, 1.5))
        persistence = numpyro.deterministic("persistence", 2 * half - 1)
        variance = numpyro.sample("variance", dist.InverseGamma(2.5, 0.025))
        shocks = numpyro.deterministic("volatility", jnp.sqrt(variance)) * _white(len(returns))
        shocks = shocks.at[0].divide(jnp.sqrt(1 - persistence**2))
        path = jax.lax.scan(lambda last, shock: (persistence * last + shock,) * 2, 0.0, shocks)[1]
        f = numpyro.deterministic("f", level + path)
        numpyro.sample("y", dist.Normal(0, jnp.exp(f / 2)), obs=returns)

    ours = partial(lz.models.stochastic_volatility, returns, priors=priors)
    return Problem(ours, stock, ("level", "persistence", "volatility", "f"))


def pines(side: int = 64) -> Problem:
    """The stock model has the zoo's default priors, and the same Kronecker structure."""
    points, window = pd.read_csv(PINES)[["x", "y"]].to_numpy(), [(-5, 5), (-8, 2)]
    counts, area = np.histogramdd(points, side, window)[0].ravel(), 100 / side**2
    centres = np.arange(side) * 10 / side
    squared_gaps = np.square(centres[:, None] - centres)[..., None]

    def stock() -> None:
        intercept = numpyro.sample("intercept", dist.Normal(np.log(len(points) / 100), 2))
        lengthscale = numpyro.sample("lengthscale", dist.LogNormal(np.log(10 / 8), 1).expand([2]))
        amplitude = numpyro.sample("amplitude", dist.LogNormal(0, 1))
        left, right = (_factor(squared_gaps, each[None], JITTER / 2) for each in lengthscale)
        field = amplitude * (left @ _white(side, side) @ right.T).ravel()
        f = numpyro.deterministic("f", intercept + field)
        numpyro.sample("y", dist.Poisson(area * jnp.exp(f)), obs=counts)

    ours = partial(lz.models.log_gaussian_cox, points, window, grid=side)
    return Problem(ours, stock, ("intercept", "lengthscale", "amplitude", "f"))


def simulate(family: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (rows, 2))
    scaled = x / [0.7, 1.2]
    if family == "classification":  # random waves, because the covariance is too large to build
        f = np.cos(scaled @ rng.normal(size=(2, 200)) + rng.uniform(0, 2 * np.pi, 200)).sum(1) / 10
    else:
        correlation = np.exp(-cdist(scaled, scaled, "sqeuclidean") / 2) + JITTER * np.eye(rows)
        f = np.linalg.cholesky(correlation) @ rng.normal(size=rows)
    return x, rng.poisson(np.exp(f + 2)) if family == "poisson" else rng.binomial(1, expit(2 * f))


def load(name: str) -> Problem:
    """`pima`, `pines`, `volatility`, or a simulated family and its rows, such as `poisson-400`."""
    family, _, size = name.partition("-")
    rng, rows = np.random.default_rng(0), int(size or 0)
    if name == "pines":
        return pines()
    if name == "pima":
        table = lz.datasets.pima()
        y, x = table.pop("diabetes").to_numpy(), table.to_numpy()
        return dense((x - x.mean(0)) / x.std(0), y, False, np.sqrt(7))
    if name == "volatility":
        returns = lz.datasets.pound_dollar()["log_return_pct"].to_numpy()
        return volatility(returns - returns.mean())
    if family == "volatility":
        f = lfilter([0.16], [1, -0.975], rng.normal(size=rows)) - 0.9
        return volatility(rng.normal(0, np.exp(f / 2)))
    x, y = simulate(family, rows)
    if family == "classification":
        return Problem(partial(lz.models.gp_classification, x, y), None)
    return dense(x, y, family == "poisson")
