"""Samplers against answers that they had no part in."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import POSTERIORDB_MODELS, assert_matches_stan, assert_mean
from jax import numpy as jnp
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import latentzoo as lz
from latentzoo.inference import block_tuning

ROUTES = [
    {},
    {"sampler": "nuts", "variant": "riemannian"},
    {"sampler": "hmc", "variant": "riemannian"},
    {"sampler": "mala", "variant": "riemannian", "draws": 5000},
]


@pytest.mark.parametrize(
    ("name", "route"),
    [
        pytest.param(
            name,
            route,
            id=f"{name}-{route.get('sampler', 'default')}",
            marks=[pytest.mark.slow] * (name == "gp_regr" and bool(route)),
        )
        for name in POSTERIORDB_MODELS
        for route in ROUTES
    ],
)
def test_posteriordb(name, route):
    fit = lz.sample(*POSTERIORDB_MODELS[name], progress=False, **route)
    assert fit.sampler == route.get("sampler", "block")
    assert_matches_stan(fit.idata.posterior, name)


@pytest.mark.parametrize("shares", [(0.0, 1.0), (1.0, 0.0)], ids=["gradient", "walk"])
@pytest.mark.slow
def test_each_move_of_the_block_sampler_is_exact_alone(shares, monkeypatch):
    monkeypatch.setattr(block_tuning, "shares", lambda *_: np.array(shares))
    fit = lz.sample(*POSTERIORDB_MODELS["gp_pois_regr"], draws=4000, progress=False)
    assert_matches_stan(fit.idata.posterior, "gp_pois_regr")


def test_counts_with_no_hyperparameters_match_quadrature():
    x, y = np.array([0.0, 1.0]), np.array([0, 4])

    def model():
        f = lz.latent_gp("f", lz.kernels.RBF(1.0, 2.0), x)
        numpyro.sample("y", dist.Poisson(jnp.exp(f)), obs=y)

    fit = lz.sample(model, progress=False)
    assert fit.sampler == "block"
    grid = np.mgrid[-10:5:0.05, -10:5:0.05].reshape(2, -1).T
    prior = multivariate_normal(cov=4 * RBF(1.0)(x[:, None]))
    weights = softmax(prior.logpdf(grid) + grid @ y - np.exp(grid).sum(1))
    for power in (1, 2):
        assert_mean(fit.idata.posterior["f"] ** power, weights @ grid**power)


def test_gaussian_regression_and_its_predictions_match_the_closed_form():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, 20)
    y = 10 + np.sin(x) + 0.2 * rng.normal(size=20)
    fixed = {"lengthscale": 0.9, "amplitude": 1.0, "noise": 0.2}
    fit = lz.sample(lz.models.gp_regression, x, y, priors=fixed, progress=False)
    oracle = GaussianProcessRegressor(RBF(0.9), alpha=0.04, optimizer=None)
    oracle.fit(x[:, None], y - y.mean())

    def check(draws, at):
        mean, covariance = oracle.predict(at[:, None], return_cov=True)
        assert_mean(draws, mean + y.mean())
        centred = draws.values - mean - y.mean()
        assert_mean(centred**2, np.diag(covariance))
        assert_mean(centred[..., 1:] * centred[..., :-1], np.diag(covariance, 1))

    check(fit.idata.posterior["f"], x)
    for at in (np.linspace(-1, 6, 20), np.linspace(1, 2, 7)):
        prediction = lz.predict(fit, at, progress=False)
        check(prediction["f"], at)
        assert_mean((prediction["y"] - prediction["mean"]) ** 2, 0.04)
