"""Small models, outside data, and comparisons whose tolerances come from Monte Carlo error."""

import copy
import json
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from jax import numpy as jnp
from numpyro import handlers

import latentzoo as lz
from latentzoo.inference.core import arviz_compat
from latentzoo.inference.results.groups import group

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"


def shared(name):
    """The path of a data file that the project may not hold. The test is skipped without it."""
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not bundled, and is not in ../shared/data")
    return SHARED / name


def mean_and_error(draws):
    """For draws of shape (chain, draw, ...): flat means, and their Monte Carlo errors."""
    values = np.asarray(draws, float).reshape(*np.shape(draws)[:2], -1)
    return values.mean((0, 1)), arviz_compat.mcse(values, method="mean")


def assert_mean(draws, expected, expected_error=0.0, errors=4.0):
    mean, error = mean_and_error(draws)
    spread = np.reshape(np.asarray(draws, float).std((0, 1)), -1)
    assert (error < 0.15 * spread).all(), "the chains mixed too little for this check to bite"
    z = (mean - np.ravel(expected)) / np.hypot(error, expected_error)
    assert np.abs(z).max() < errors, z


def assert_same_posterior(first, second, sites):
    """Means and second moments. The limit allows for about a hundred comparisons."""
    for site in sites:
        a, b = (fit.idata.posterior[site].values for fit in (first, second))
        centre = b.mean((0, 1))
        for statistic in (lambda v: v, lambda v, centre=centre: np.abs(v - centre)):
            assert_mean(statistic(a), *mean_and_error(statistic(b)), errors=4.5)


def posteriordb_counts(x, k=None):
    rho = numpyro.sample("rho", dist.Gamma(25, 4))
    alpha = numpyro.sample("alpha", dist.HalfNormal(2))
    f = lz.latent_gp("f", lz.kernels.RBF(rho, alpha), x, jitter=1e-10)
    numpyro.sample("k", dist.Poisson(jnp.exp(f)), obs=k)


def posteriordb_regression(x, y=None):
    rho = numpyro.sample("rho", dist.Gamma(25, 4))
    alpha = numpyro.sample("alpha", dist.HalfNormal(2))
    f = lz.latent_gp("f", lz.kernels.RBF(rho, alpha), x, jitter=1e-10)
    sigma = numpyro.sample("sigma", dist.HalfNormal(1))
    numpyro.sample("y", dist.Normal(f, jnp.sqrt(sigma)), obs=y)


_X, _RNG = np.linspace(-10, 10, 11), np.random.default_rng(0)
_F = 2 + 1.5 * np.sin(_X / 4)
# posteriordb's models on simulated data, for tests that need only some small model.
POSTERIORDB_MODELS = {
    "gp_pois_regr": (posteriordb_counts, _X, _RNG.poisson(np.exp(_F))),
    "gp_regr": (posteriordb_regression, _X, _RNG.normal(_F)),
}


def posteriordb(name):
    """A model with the data that Stan's reference draws are for."""
    table = pd.read_csv(shared("gp_pois_regr.csv"))
    response = table["k" if name == "gp_pois_regr" else "y"]
    return POSTERIORDB_MODELS[name][0], table["x"].to_numpy(), response.to_numpy()


def assert_matches_stan(posterior, name):
    reference = json.loads(shared("gp_pois_regr_reference.json").read_text())
    for parameter, stan in reference[f"gp_pois_regr-{name}"]["parameters"].items():
        site, _, row = parameter.rstrip("]").partition("[")
        draws = np.asarray(posterior[site])
        assert_mean(draws[..., int(row) - 1] if row else draws, stan["mean"], stan["mcse_mean"])


def run_once(model, *args, values=None, **kwargs):
    """The trace of one seeded run."""
    given = handlers.substitute(handlers.seed(model, 0), data=values or {})
    return handlers.trace(given).get_trace(*args, **kwargs)


def edited(fit):
    """A copy whose draws a test may overwrite."""
    twin = copy.copy(fit)
    twin.idata = copy.deepcopy(fit.idata)
    return twin


def assert_same_draws(first, second):
    for name in ("posterior", "sample_stats", "log_likelihood"):
        xr.testing.assert_equal(group(first, name), group(second, name))
