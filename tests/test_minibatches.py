"""The variational fit of a GPLVM of counts, from batches of its rows."""

from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import assert_mean
from scipy import sparse, stats

import latentzoo as lz
from latentzoo.gp.tracing.ima import deferring_ima
from latentzoo.inference.optimise import stochastic
from latentzoo.inference.optimise.stochastic import Stochastic

QUIET, DRAWS, slow = {"progress": False}, ["chain", "draw"], pytest.mark.slow
RNG = np.random.default_rng(0)
PLACE = RNG.uniform(-2, 2, 240)
RATES = np.exp(
    1 + 1.5 * np.tanh(PLACE[:, None] * RNG.choice([-1.5, 1.5], 12) + RNG.uniform(-2, 2, 12))
)
COUNTS = RNG.poisson(RATES)
SMALL = np.where(RNG.random((12, 4)) < 0.1, np.nan, COUNTS[:12, :4])


def at_random(y, **options):
    joint, weights = deferring_ima(partial(lz.models.gplvm, y, inducing=3, **options))
    objective, rng = Stochastic(joint, weights, 4), np.random.default_rng(1)
    point = objective.begin(rng.normal(0, 0.5, joint.size))
    return objective, jax.tree.map(lambda part: part + rng.normal(0, 0.2, part.shape), point)


@pytest.mark.parametrize(
    "options",
    [
        {"likelihood": "negative_binomial", "exposure": np.arange(1.0, 13), "noise": "column"},
        pytest.param(
            {"likelihood": "poisson", "priors": {"z": dist.Normal(RNG.normal(size=(12, 2)))}},
            marks=slow,
        ),
        pytest.param(
            {"likelihood": "poisson", "latent_prior": "learned", "ima_weight": 2.0}, marks=slow
        ),
    ],
)
def test_the_batches_of_a_pass_average_to_the_full_bound(options):
    objective, point = at_random(SMALL, **options)
    white, batches = RNG.normal(size=(12, 2)), RNG.permutation(12).reshape(3, 4)
    estimate = jax.jit(jax.value_and_grad(objective.value_on))
    each = [estimate(point, rows, white[rows]) for rows in batches]
    assert np.ptp([value for value, _ in each]) > 1
    mean = jax.tree.map(lambda *parts: np.mean(parts, 0), *each)
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-9), mean, estimate(point, None, white))


def test_the_bound_is_the_mean_log_ratio_of_the_model_to_its_approximation():
    fixed = {"lengthscale": 1.5, "amplitude": 0.5}
    objective, point = at_random(COUNTS[:12, :4], likelihood="poisson", priors=fixed)
    rng, count, weights = np.random.default_rng(2), 4000, point.weights["f"]
    white, (mean, sd) = (
        rng.normal(size=(count, 12, 2)),
        (point.theta.reshape(12, 2), np.exp(point.log_sd)),
    )
    bounds = jax.jit(jax.vmap(lambda each: objective.value_on(point, None, each)))(white)

    kernel, z, noise = lz.kernels.RBF(1.5, 0.5), mean + sd * white, rng.normal(size=(count, 3, 4))
    root = np.linalg.cholesky(kernel.matrix(point.locations["f"]))
    cross = kernel.matrix(z.reshape(-1, 2), point.locations["f"])
    features = np.linalg.solve(root, cross.T).T.reshape(count, 12, 3)
    values = weights.mean + np.asarray(weights.axes) @ (np.exp(weights.log_sds) * noise)
    left = np.sqrt(0.25 - np.sum(features**2, 2, keepdims=True)) * rng.normal(size=(count, 12, 4))
    rates = COUNTS[:12, :4].mean(0) * np.exp(features @ values + left)
    ratios = stats.poisson.logpmf(COUNTS[:12, :4], rates).sum((1, 2))
    ratios += np.sum(white**2 - z**2, (1, 2)) / 2 + np.sum(point.log_sd)
    ratios += np.sum(noise**2 - values**2, (1, 2)) / 2 + np.sum(weights.log_sds)
    assert_mean((bounds - ratios)[None], 0)


@slow
def test_a_fit_whose_gradient_is_never_finite_has_not_converged(monkeypatch):
    value_on = Stochastic.value_on

    def with_a_cusp(self, point, *batch):
        return value_on(self, point, *batch) + jax.numpy.sqrt(0 * point.theta[0])

    monkeypatch.setattr(Stochastic, "value_on", with_a_cusp)
    options = {"likelihood": "poisson", "inducing": 3, "method": "variational", **QUIET}
    with pytest.warns(lz.ConvergenceWarning):
        assert not lz.diagnose(lz.optimize(lz.models.gplvm, SMALL, **options)).ok


def test_a_sparse_table_is_fitted_in_batches_and_thinned_if_large(monkeypatch, tmp_path):
    monkeypatch.setattr(stochastic, "_MOST_VALUES_KEPT", 20 * COUNTS.size)
    options = {"likelihood": "poisson", "latent_dim": 1, "inducing": 10, "minibatch_rows": 60}
    fit = lz.optimize(
        lz.models.gplvm, sparse.coo_array(COUNTS), method="variational", **options, **QUIET
    )
    assert "minibatches of 60 rows" in fit.reason and lz.diagnose(fit).ok
    assert lz.mcc(PLACE, lz.embedding(fit), "spearman") > 0.97
    assert (fit.idata.posterior.sizes["draw"], fit.idata.latents.sizes["draw"]) == (100, 20)
    lz.save(fit, tmp_path / "run.nc")
    rates = lz.predict(lz.load(tmp_path / "run.nc"), lz.embedding(fit), **QUIET)["mean"].mean(DRAWS)
    assert np.mean((rates - RATES) ** 2 / RATES) < 0.25  # the counts themselves have 1
    assert lz.impute(fit, **QUIET)["mean"].shape == (1, 20, *COUNTS.shape)


@slow
def test_under_a_gaussian_likelihood_it_reaches_the_collapsed_bound():
    y, options = np.log(RATES) + RNG.normal(0, 0.3, RATES.shape), {"latent_dim": 1, "inducing": 10}
    exact, batched = (
        lz.optimize(
            lz.models.gplvm, y, method="variational", minibatch_rows=rows, **options, **QUIET
        )
        for rows in (None, 60)
    )
    assert abs(exact.idata.attrs["objective"] - batched.idata.attrs["objective"]) < 0.005 * y.size
    np.testing.assert_allclose(*(f.idata.posterior["noise"] for f in (exact, batched)), rtol=0.02)


@slow
@pytest.mark.parametrize("likelihood", ["bernoulli", "negative_binomial"])
def test_hidden_cells_are_predicted_under_the_other_likelihoods(likelihood):
    rng, rates = np.random.default_rng(3), np.tile(RATES, 3)
    means = rates**2 / (7 + rates**2) if likelihood == "bernoulli" else rates
    y = (
        rng.binomial(1, means)
        if likelihood == "bernoulli"
        else rng.poisson(rng.gamma(5, rates / 5))
    )
    hidden, options = rng.random(y.shape) < 0.1, {"latent_dim": 1, "inducing": 10, **QUIET}
    fit = lz.optimize(
        lz.models.gplvm,
        np.where(hidden, np.nan, y),
        likelihood=likelihood,
        method="variational",
        **options,
    )
    errors = lz.impute(fit, **QUIET)["mean"].mean(DRAWS).values - means
    assert np.mean(errors[hidden] ** 2) < 0.2 * means.var(0).mean()
    assert 4 < fit.idata.posterior.get("concentration", np.array(5)).mean() < 6.5


def own(y):
    z = numpyro.sample("z", dist.Normal().expand([len(y), 1]).to_event())
    f = lz.latent_gp("f", lz.kernels.RBF(), z, outputs=y.shape[1])
    numpyro.sample("y", dist.Poisson(jax.numpy.exp(f)), obs=y)


@pytest.mark.parametrize(
    ("model", "y", "options", "words"),
    [
        (
            lz.models.gplvm,
            sparse.csr_array(COUNTS - 1),
            {"likelihood": "poisson"},
            "column 0 .*negative",
        ),
        (lz.models.gplvm, sparse.csr_array((10**7, 10**5)), {}, "cells of y need"),
        (lz.models.gplvm, SMALL, {"method": "map"}, "minibatch_rows is for"),
        (own, COUNTS[:9], {}, "numpyro.subsample"),
    ],
)
def test_bad_input_is_named(model, y, options, words):
    with pytest.raises(ValueError, match=words):
        lz.optimize(model, y, **{"method": "variational", "minibatch_rows": 4} | options)
