"""Where Gaussian sites are a poor guide, the block sampler changes its moves and stays exact."""

from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import assert_same_posterior
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import latentzoo as lz
from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.priors.base import Prior
from latentzoo.gp.priors.dense import DensePrior
from latentzoo.inference.mcmc.block import amplitudes, tuning

X = np.random.default_rng(0).normal(size=(12, 2))


def separable(amplitude=None, level=None):
    lengthscale = numpyro.sample("lengthscale", dist.LogNormal(0.5, 0.5).expand([2]))
    amplitude = amplitude or numpyro.sample("amplitude", dist.LogNormal(1, 0.6))
    intercept = numpyro.sample("intercept", dist.Normal())
    kernel = lz.kernels.RBF(lengthscale, amplitude)
    f = lz.latent_gp("f", kernel + level if level else kernel, X, intercept)
    numpyro.sample("y", dist.Bernoulli(logits=f), obs=X[:, 0] > 0)


@pytest.fixture
def exact_slope(monkeypatch):
    """As if the surrogate had failed, which takes a far larger model."""
    monkeypatch.setattr(amplitudes, "needs_exact_grad", lambda *_: True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "rescales", "sweeps"),
    [
        (separable, True, 2),
        (separable, False, 12),
        (partial(separable, 3.0), False, 1),
        (partial(separable, level=2.0), True, 2),  # so that the amplitude does not only rescale f
    ],
)
def test_the_changed_moves_agree_with_plain_nuts(exact_slope, monkeypatch, model, rescales, sweeps):
    monkeypatch.setattr(amplitudes, "may_rescale", lambda *_: rescales)
    careful = {"target_accept_prob": 0.95}
    plain = lz.sample(model, sampler="nuts", sampler_options=careful, progress=False)
    block = lz.sample(model, draws=2000, progress=False)
    assert (block.idata.sample_stats["sweeps"] >= sweeps).all()
    assert_same_posterior(block, plain, list(block.idata.posterior.data_vars))


@pytest.mark.slow
def test_a_run_with_the_changed_moves_can_be_extended(exact_slope):
    whole = lz.sample(separable, progress=False)
    extended = lz.sample(separable, resume=lz.sample(separable, draws=600, progress=False))
    np.testing.assert_array_equal(whole.idata.posterior["f"], extended.idata.posterior["f"])


@pytest.mark.slow
def test_the_rescaling_moves_are_calibrated(exact_slope, monkeypatch):
    monkeypatch.setattr(amplitudes, "may_rescale", lambda *_: True)
    # The first 200 amplitudes that the prior gives are themselves uneven (p = 0.001).
    assert lz.calibrate(partial(separable, level=2.0), replicates=600, progress=False).ok


@given(st.integers(0, 999))
def test_the_dense_priors_own_derivative_is_that_of_its_draws(seed):
    rng = np.random.default_rng(seed)
    weights, white = rng.normal(size=(12, 1)), rng.normal(size=(2, 12, 1))
    at = (
        rng.uniform(0.5, 2, 3),
        Sites(rng.uniform(0.1, 5, (12, 1)), rng.normal(size=(12, 1))),
        white,
    )

    def total(whitened, scales, sites, white):
        prior = DensePrior(lz.kernels.RBF(scales[:2], scales[2]), X)
        field, evidence = whitened(prior, sites, white)
        return jax.numpy.vdot(weights, field) + 0.7 * evidence

    own, plain = (jax.grad(total, (1, 2, 3))(c.whitened, *at) for c in (DensePrior, Prior))
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-6, atol=1e-9), own, plain)


@pytest.mark.parametrize(("persistence", "sweeps"), [(0, 6), (0.7, 6), (0.85, 16), (0.99, 24)])
def test_sweeps_are_added_only_where_the_warmup_mixed_too_slowly(persistence, sweeps):
    noise = np.random.default_rng(0).normal(size=(4, 20_000, 2))
    thetas = np.dstack([noise[..., 0], lfilter([1], [1, -persistence], noise[..., 1])])
    found = tuning.enough_sweeps(6, thetas, 6, thetas.var((0, 1)))
    assert found == pytest.approx(sweeps, abs=1)


def test_the_stretch_is_the_share_of_the_amplitude_that_the_draws_follow():
    rng = np.random.default_rng(0)
    thetas, slopes = rng.normal(size=(200, 3)), np.array([[1.0, 0, 0], [0, 0.5, 0], [0, 0, 0]])
    white = rng.normal(size=(200, 400, 1))
    fields = {"a": white * np.exp(0.6 * thetas[:, :1, None]), "b": white, "c": white}
    expected = np.array([[0.6], [0], [0]]) * slopes
    assert amplitudes.stretch(slopes, thetas, fields) == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
def test_many_idle_inputs_bring_in_the_changed_moves(monkeypatch):
    rescaled, rescaling = [], amplitudes.rescaling
    monkeypatch.setattr(amplitudes, "rescaling", lambda *a: rescaled.append(a) or rescaling(*a))
    x = np.random.default_rng(1).uniform(-2, 2, (100, 14))
    fit = lz.sample(lz.models.gp_classification, x, np.sin(2 * x[:, 0]) > 0, progress=False)
    assert len(rescaled) == 4 and lz.diagnose(fit).ok
