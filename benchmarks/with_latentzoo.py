"""The problems in latentzoo, on its default route."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist
import psutil
from jax import numpy as jnp
from numpyro.distributions.transforms import AffineTransform
from problems import (
    LENGTHSCALE,
    Classes,
    Dense,
    Fixed,
    Map,
    Multilevel,
    Pattern,
    Problem,
    Returns,
    Trial,
)
from with_numpyro import hyperparameters, likelihood, map_parameters, trial_sds

import latentzoo as lz


def model(problem: Problem) -> Callable[[], Any]:
    match problem:
        case Returns(y, stochvol_prior=True):
            signed = AffineTransform(-1.0, 2.0, domain=dist.constraints.unit_interval)
            priors = {"level": dist.Normal(0, 100), "volatility": dist.HalfNormal(1)}
            priors["persistence"] = dist.TransformedDistribution(dist.Beta(5, 1.5), signed)
            return partial(lz.models.stochastic_volatility, y, priors=priors)
        case Returns(y):
            priors = {"level": dist.Normal(0, np.sqrt(10))}
            return partial(lz.models.stochastic_volatility, y, priors=priors)
        case Pattern(points, window, side):
            return partial(lz.models.log_gaussian_cox, points, window, grid=side)
        case Multilevel(table, _, _, family, scale):
            priors = dict.fromkeys(sds_of(problem), dist.Exponential(1 / scale))
            priors["beta"] = dist.Normal(0, 10 * scale)
            return partial(lz.models.lgm, table, problem.formula(), family=family, priors=priors)
        case Classes(x, y):
            return partial(lz.models.gp_classification, x, y)
    return partial({Map: disease_map, Trial: trial}.get(type(problem), dense), problem)


def sds_of(problem: Multilevel) -> list[str]:
    names = [f"iid_{group}{'' if by == '1' else '_2'}_sd" for by, group in problem.groups]
    return names + (["noise"] if problem.family == "gaussian" else [])


def dense(problem: Dense | Fixed) -> None:
    fixed = isinstance(problem, Fixed)
    scales = (LENGTHSCALE, problem.amplitude) if fixed else hyperparameters(problem)
    f = lz.latent_gp("f", lz.kernels.RBF(*scales), problem.x)
    numpyro.sample("y", likelihood(problem, f), obs=problem.y)


def disease_map(problem: Map) -> None:
    (sd, rho, *others), rows = map_parameters(problem), len(problem.y)
    terms = [lz.terms.linear("beta", np.ones(rows), 1.0)]
    terms.append(lz.terms.bym2("area", problem.area, problem.edges, sd, rho))
    if others:
        terms.append(lz.terms.random_walk("year", problem.year, others[0]))
        terms.append(lz.terms.iid("own", np.arange(rows), others[1]))
    f = lz.latent_sum("f", *terms, offset=problem.offset)
    numpyro.sample("y", dist.Poisson(jnp.exp(f)), obs=problem.y)


def trial(problem: Trial) -> None:
    patient_sd, visit_sd = trial_sds()
    f = lz.latent_sum(
        "f",
        lz.terms.linear("beta", problem.x, 100.0),
        lz.terms.iid("patient", problem.patient, patient_sd),
        lz.terms.iid("visit", np.arange(len(problem.y)), visit_sd),
    )
    numpyro.sample("y", dist.Poisson(jnp.exp(f)), obs=problem.y)


def latentzoo(problem: Problem, seed: int, **settings: Any) -> dict[str, Any]:
    """As a user would: import, fit, diagnose and save."""
    bound, sample, diagnose, save = model(problem), lz.sample, lz.diagnose, lz.save
    clock = [time.perf_counter()]
    imports = time.time() - psutil.Process().create_time()
    fit = sample(bound, seed=seed, progress=False, **settings)
    verdict = diagnose(fit)
    clock.append(time.perf_counter())
    with TemporaryDirectory() as folder:
        save(fit, Path(folder, "run.nc"))
    clock.append(time.perf_counter())
    seconds = fit.seconds | {"imports": imports, "saving": clock[2] - clock[1]}
    seconds["diagnostics"] += clock[1] - clock[0] - sum(fit.seconds.values())
    draws = {site: values.values for site, values in fit.idata.posterior.items()}
    if isinstance(problem, Multilevel):
        draws["sd"] = np.dstack([draws[name] for name in sds_of(problem)])
    return {
        "draws": {site: draws[site] for site in problem.sites},
        "seconds": seconds | {"whole": sum(seconds.values())},
        "passes_diagnose": verdict.ok,
    }
