"""The benchmark problems: data, priors and likelihood, shared by latentzoo and its peers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from jax import numpy as jnp
from scipy.spatial.distance import cdist
from scipy.special import expit

JITTER = 1e-6  # relative to the kernel's variance, as latentzoo's default is


@dataclass(frozen=True)
class Problem:
    x: np.ndarray
    y: np.ndarray
    counts: bool = False
    log_median_lengthscale: float = 0.0

    def hyperparameters(self) -> tuple[Array, Array]:
        per_input = dist.LogNormal(self.log_median_lengthscale, 1).expand([self.x.shape[1]])
        return (
            numpyro.sample("lengthscale", per_input.to_event(1)),
            numpyro.sample("amplitude", dist.LogNormal(0, 1)),
        )

    def observe(self, f: Array) -> None:
        likelihood = dist.Poisson(jnp.exp(f + 2)) if self.counts else dist.Bernoulli(logits=f)
        numpyro.sample("y", likelihood, obs=self.y)


def load(name: str) -> Problem:
    """`pima`, `logistic-N` or `poisson-N`."""
    if name == "pima":
        table = pd.read_csv(Path(__file__).parents[1] / "app" / "data" / "pima_train.csv")
        y, x = table.pop("diabetes").to_numpy(), table.to_numpy()
        return Problem((x - x.mean(0)) / x.std(0), y, log_median_lengthscale=np.log(7) / 2)
    family, rows = name.split("-")
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (int(rows), 2))
    scaled = x / [0.7, 1.2]
    correlation = np.exp(-cdist(scaled, scaled, "sqeuclidean") / 2) + JITTER * np.eye(len(x))
    f = np.linalg.cholesky(correlation) @ rng.normal(size=len(x))
    if family == "poisson":
        return Problem(x, rng.poisson(np.exp(f + 2)), counts=True)
    return Problem(x, rng.binomial(1, expit(2 * f)))
