"""A jitter, a kernel's origin or an approximation never changes the model unseen."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import run_once

import latentzoo as lz
from latentzoo.gp.priors.approximation import Shortfall, cure
from latentzoo.inference.checks.approximation import neighbours_correlate

X = np.linspace(0, 10, 100)
STEEP = 100 * X + 0.1 * np.random.default_rng(1).normal(size=100)
LEAST_SQUARES_NOISE = np.std(STEEP - np.polyval(np.polyfit(X, STEEP, 1), X), ddof=2)
DAYS = np.arange(1200.0)


def own_regression(x, y=None):
    lengthscale = numpyro.sample("lengthscale", dist.LogNormal(2, 1))
    amplitude = numpyro.sample("amplitude", dist.LogNormal(7, 1))
    f = lz.latent_gp("f", lz.kernels.RBF(lengthscale, amplitude), x)
    numpyro.sample("y", dist.Normal(f, numpyro.sample("noise", dist.LogNormal(0, 2))), obs=y)


@pytest.mark.slow
@pytest.mark.reference
@pytest.mark.parametrize("model", [lz.models.gp_regression, own_regression])
def test_the_default_jitter_falls_below_a_small_noise(model, tmp_path):
    lz.save(lz.sample(model, X, STEEP, progress=False), tmp_path / "run.nc")
    fit = lz.load(tmp_path / "run.nc", model)
    assert lz.diagnose(fit).ok
    assert fit.idata.posterior["noise"].mean() == pytest.approx(LEAST_SQUARES_NOISE, rel=0.05)
    f = lz.predict(fit, np.linspace(-5, 15, 101), progress=False)["f"]
    assert np.isfinite(f).all()
    # Between the standard errors of a fitted level and of a quintic.
    assert 1 < f[..., 50].std() / (LEAST_SQUARES_NOISE / 10) < 2.4


@pytest.mark.slow
def test_an_intercept_does_not_hide_a_jitter_that_acts_as_noise():
    def level(y):
        intercept = numpyro.sample("intercept", dist.Normal(0, 10))
        f = lz.latent_gp("f", lz.kernels.RBF(1e4, 10.0), X, intercept, jitter=0.1)
        numpyro.sample("y", dist.Poisson(jax.numpy.exp(f)), obs=y)

    with pytest.warns(lz.ConvergenceWarning, match="acts as noise"):
        lz.sample(level, np.random.default_rng(0).negative_binomial(10, 0.2, 100), progress=False)


def test_a_jitter_that_acts_as_noise_fails_the_run():
    with pytest.warns(lz.LatentzooWarning, match=r"jitter of f \(0.01\) acts as noise.*jitter="):
        fit = lz.sample(lz.models.gp_regression, X, STEEP, jitter=0.01, draws=50, progress=False)
    assert "acts as noise" in lz.diagnose(fit).problems[0]


@pytest.mark.slow
def test_a_linear_classifier_can_put_its_boundary_anywhere():
    x = np.linspace(0, 10, 40)
    fit = lz.sample(lz.models.gp_classification, x, x > 8, kernel="linear", progress=False)
    chance = lz.predict(fit, [5.0, 10.0], progress=False)["mean"].mean(["chain", "draw"])
    assert chance[0] < 0.03 and chance[1] > 0.9


@pytest.mark.slow
def test_a_long_random_walk_is_fitted_exactly():
    rng = np.random.default_rng(0)
    walk = rng.normal(size=1200).cumsum()
    y = walk + 0.1 * rng.normal(size=1200)
    fit = lz.sample(lz.models.gp_regression, DAYS, y, kernel="matern12", progress=False)
    low, high = np.quantile(fit.idata.posterior["f"], [0.025, 0.975], axis=(0, 1))
    assert lz.diagnose(fit).ok and fit.idata.posterior["noise"].mean() < 0.3
    assert np.mean((low < walk) & (walk < high)) > 0.9


def test_a_markov_kernel_on_one_input_needs_no_approximation(recwarn):
    run_once(lz.models.gp_counts, DAYS, kernel="matern12")
    assert not [each for each in recwarn if each.category is lz.LatentzooWarning]


def weekly(days):
    noise = 0.1 * np.random.default_rng(0).normal(size=len(days))
    return np.sin(2 * np.pi * days / 7) + np.sin(days / 200) + noise


@pytest.mark.slow
def test_a_cycle_too_fine_for_a_chosen_basis_fails_the_run():
    with pytest.warns(lz.LatentzooWarning, match='residuals .* approximation="none"'):
        fit = lz.sample(lz.models.gp_regression, DAYS, weekly(DAYS), basis=128, draws=50)
    assert "not adequate" in lz.diagnose(fit).problems[0]


@pytest.mark.slow
def test_the_advised_exact_prior_finds_that_cycle():
    settings = {"approximation": "none", "chains": 2, "warmup": 40, "draws": 40, "progress": False}
    fit = lz.sample(lz.models.gp_regression, DAYS, weekly(DAYS), **settings)
    assert fit.idata.posterior["noise"].mean() == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("period", [2.5, 4, 7, 50, None])
def test_residuals_show_a_cycle_of_any_period_and_nothing_else(period):
    noise = np.random.default_rng(0).normal(size=(20, 1200, 1))
    cycle = np.sin(2 * np.pi * DAYS / period)[:, None] if period else 0
    assert neighbours_correlate(DAYS[:, None], noise + cycle) == bool(period)


@pytest.mark.parametrize(
    ("counts", "found", "rows", "advice"),
    [
        ([128], Shortfall.TOO_LONG, 1200, {"approximation": "none"}),
        ([128], Shortfall.TOO_LONG, 5000, {"approximation": "inducing"}),
        ([128], Shortfall.RESIDUALS, 5000, {"basis": [1024]}),
        ([24, 24], Shortfall.TOO_SHORT, 5000, {"basis": [64, 64]}),
        ([64, 64], Shortfall.TOO_SHORT, 5000, {"approximation": "none"}),
        ([64, 64], Shortfall.TOO_SHORT, 50_000, "the exact prior on 7,000 of the rows"),
    ],
)
def test_an_outrun_basis_gets_one_piece_of_advice(counts, found, rows, advice):
    assert advice == cure("f", {"f_basis": {"counts": counts}}, [found], rows, 7000)
