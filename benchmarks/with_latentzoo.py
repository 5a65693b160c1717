"""The problems in latentzoo, on its default route."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist
from problems import LENGTHSCALE, Classes, Dense, Fixed, Pattern, Problem, Returns
from with_numpyro import hyperparameters, likelihood

import latentzoo as lz


def model(problem: Problem) -> Callable[[], Any]:
    match problem:
        case Returns(y):
            priors = {"level": dist.Normal(0, np.sqrt(10))}
            return partial(lz.models.stochastic_volatility, y, priors=priors)
        case Pattern(points, window, side):
            return partial(lz.models.log_gaussian_cox, points, window, grid=side)
        case Classes(x, y):
            return partial(lz.models.gp_classification, x, y)
    return partial(dense, problem)


def dense(problem: Dense | Fixed) -> None:
    fixed = isinstance(problem, Fixed)
    scales = (LENGTHSCALE, problem.amplitude) if fixed else hyperparameters(problem)
    f = lz.latent_gp("f", lz.kernels.RBF(*scales), problem.x)
    numpyro.sample("y", likelihood(problem, f), obs=problem.y)


def latentzoo(problem: Problem, seed: int, **settings: Any) -> dict[str, Any]:
    began = time.perf_counter()
    fit = lz.sample(model(problem), seed=seed, progress=False, **settings)
    return {
        "draws": {site: fit.idata.posterior[site].values for site in problem.sites},
        "seconds": fit.seconds,
        "passes_diagnose": lz.diagnose(fit).ok,
        "seconds_with_diagnosis": time.perf_counter() - began,
    }
