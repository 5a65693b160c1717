"""Where Gaussian sites are a poor guide, the block sampler changes its moves and stays exact."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import assert_same_posterior

import latentzoo as lz
from latentzoo.inference.mcmc.block import tuning as block_tuning

X = np.random.default_rng(0).normal(size=(12, 2))


def separable(amplitude=None):
    lengthscale = numpyro.sample("lengthscale", dist.LogNormal(0.5, 0.5).expand([2]))
    amplitude = amplitude or numpyro.sample("amplitude", dist.LogNormal(1, 0.6))
    intercept = numpyro.sample("intercept", dist.Normal())
    f = lz.latent_gp("f", lz.kernels.RBF(lengthscale, amplitude), X, intercept)
    numpyro.sample("y", dist.Bernoulli(logits=f), obs=X[:, 0] > 0)


@pytest.fixture
def exact_slope(monkeypatch):
    """As if the surrogate had failed, which takes a far larger model."""
    monkeypatch.setattr(block_tuning, "needs_exact_grad", lambda *_: True)


@pytest.mark.slow
@pytest.mark.parametrize("amplitude", [None, 3.0])
def test_the_changed_moves_agree_with_plain_nuts(exact_slope, amplitude):
    careful = {"target_accept_prob": 0.95}
    plain = lz.sample(separable, amplitude, sampler="nuts", sampler_options=careful, progress=False)
    block = lz.sample(separable, amplitude, draws=2000, progress=False)
    assert (block.idata.sample_stats["sweeps"] == (1 if amplitude else 12)).all()
    assert_same_posterior(block, plain, list(block.idata.posterior.data_vars))


@pytest.mark.slow
def test_a_run_with_the_changed_moves_can_be_extended(exact_slope):
    whole = lz.sample(separable, progress=False)
    extended = lz.sample(separable, resume=lz.sample(separable, draws=600, progress=False))
    np.testing.assert_array_equal(whole.idata.posterior["f"], extended.idata.posterior["f"])


def test_the_stretch_is_the_share_of_the_amplitude_that_the_draws_follow():
    rng = np.random.default_rng(0)
    thetas, slopes = rng.normal(size=(200, 3)), np.array([[1.0, 0, 0], [0, 0.5, 0], [0, 0, 0]])
    white = rng.normal(size=(200, 400, 1))
    fields = {"a": white * np.exp(0.6 * thetas[:, :1, None]), "b": white, "c": white}
    expected = np.array([[0.6], [0], [0]]) * slopes
    assert block_tuning.stretch(slopes, thetas, fields) == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
def test_many_idle_inputs_bring_in_the_changed_moves():
    x = np.random.default_rng(1).uniform(-2, 2, (100, 14))
    fit = lz.sample(lz.models.gp_classification, x, np.sin(2 * x[:, 0]) > 0, progress=False)
    assert (fit.idata.sample_stats["sweeps"] == 12).all() and lz.diagnose(fit).ok
