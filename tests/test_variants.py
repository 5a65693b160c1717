"""Density identities, and the variants under stock NumPyro."""

from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import assert_matches_stan, posteriordb, run_once
from numpyro.infer import MCMC, NUTS, Predictive
from numpyro.infer.util import log_density
from scipy import stats

import latentzoo as lz
from latentzoo.gp.conditioning.marginal import log_marginal
from latentzoo.gp.tracing.joint import Joint

RNG = np.random.default_rng(0)
X, REAL = RNG.normal(size=(6, 2)), RNG.normal(size=(6, 3)) * [1, 10, 100]
CASES = {
    "classification": (lz.models.gp_classification, X, [0, 1, 1, 0, 1, 0]),
    "counts": (lz.models.gp_counts, X, [0, 4, 9, 2, 1, 30]),
    "regression": (lz.models.gp_regression, X, REAL[:, 1]),
    "gplvm": (lz.models.gplvm, REAL),
}
HOLED = np.where(np.eye(6, 3), np.nan, RNG.poisson(3, (6, 3)))
DISCRETE = {
    name: (partial(lz.models.gplvm, likelihood=name), HOLED % 2 if name == "bernoulli" else HOLED)
    for name in ("bernoulli", "poisson", "negative_binomial")
}


@pytest.mark.parametrize(
    "case",
    ["counts", "gplvm"]
    + [pytest.param(case, marks=pytest.mark.slow) for case in ("classification", "regression")],
)
@pytest.mark.parametrize("variant", [lz.noncentered, lz.riemannian])
def test_densities_agree_under_the_change_of_variables(case, variant):
    model, *data = CASES[case]

    @jax.jit
    def both_sides():
        trace = run_once(variant(model), *data)
        values = {n: s["value"] for n, s in trace.items() if s.get("is_observed") is False}

        def f_of(white):
            return run_once(variant(model), *data, values=values | {"f_white": white})["f"]["value"]

        f = trace["f"]["value"]
        jacobian = jax.jacfwd(f_of)(values["f_white"]).reshape(f.size, f.size)
        centered = log_density(lz.centered(model), data, {}, values | {"f": f})[0]
        whitened = log_density(variant(model), data, {}, values)[0]
        return whitened, centered + jax.numpy.linalg.slogdet(jacobian)[1]

    np.testing.assert_allclose(*both_sides(), rtol=1e-7)


@pytest.mark.parametrize("case", ["regression", "counts"])
def test_sites_that_follow_the_parameters_keep_the_jacobians_of_their_constraints(case):
    model, *data = CASES[case]
    joint = Joint(lambda: lz.riemannian(model)(*data), fields_apart=False)

    @jax.jit
    def both_sides(theta):
        total, trace, _ = joint.run(theta)
        values = {name: trace[name]["value"] for name in joint.shapes}
        logs = [
            v.sum() for n, v in joint.unflatten(theta).items() if n not in ("f_white", "intercept")
        ]
        return total, log_density(joint.model, (), {}, values)[0] + sum(logs)

    np.testing.assert_allclose(*both_sides(RNG.normal(size=joint.size)))


def test_the_centered_prior_is_scipys_multivariate_normal():
    kernel, mean, f = lz.kernels.Matern32(0.8, 1.5), np.arange(6.0), REAL[:, 0]
    model = lz.centered(lambda: lz.latent_gp("f", kernel, X, mean, jitter=0.01, scale=2.0))
    expected = stats.multivariate_normal(mean, 4 * (kernel.matrix(X) + 0.01 * np.eye(6))).logpdf(f)
    np.testing.assert_allclose(log_density(model, (), {}, {"f": f})[0], expected)


def test_a_gaussian_likelihood_makes_the_riemannian_site_standard_normal():
    model = lz.riemannian(lz.models.gplvm)

    @jax.jit
    def remainder(white, noise):
        values = {"z": X, "lengthscale": np.ones(2), "amplitude": 1.0, "noise": noise}
        return (
            log_density(model, (REAL,), {}, values | {"f_white": white})[0] + (white**2).sum() / 2
        )

    for noise in (0.05, 2.0):
        np.testing.assert_allclose(
            remainder(RNG.normal(size=(6, 3)), noise), remainder(0 * REAL, noise)
        )


@pytest.mark.parametrize("shared", [True, False])
def test_the_marginal_and_its_gradient_are_those_of_a_multivariate_normal(shared):
    y = REAL / [1, 10, 100]
    seen = np.ones((6, 3), bool) if shared else RNG.random((6, 3)) > 0.3

    def parts():
        kernel = lz.kernels.RBF(numpyro.sample("lengthscale", dist.LogNormal()))
        return kernel, numpyro.sample("level", dist.Normal()), numpyro.sample("s", dist.LogNormal())

    def marked():
        kernel, level, s = parts()
        f = lz.latent_gp("f", kernel, X, level, outputs=3, jitter=0.0)
        numpyro.sample("y", dist.Normal(2 * f + 1, s).mask(seen), obs=y)

    def by_hand():
        kernel, level, s = parts()
        for j, rows in enumerate(seen.T):
            covariance = 4 * kernel.matrix(X[rows]) + s**2 * np.eye(rows.sum())
            numpyro.sample(
                f"y{j}", dist.MultivariateNormal(2 * level + 1, covariance), obs=y[rows, j]
            )

    theta, joint = np.array([0.2, -0.4, -0.7]), Joint(marked)
    ours = jax.jit(jax.value_and_grad(lambda t: log_marginal(joint, t)))(theta)
    theirs = jax.jit(jax.value_and_grad(Joint(by_hand).log_density))(theta)
    np.testing.assert_allclose(np.hstack(ours), np.hstack(theirs))


def test_the_outermost_wrapper_wins():
    model, *data = CASES["classification"]
    assert run_once(lz.centered(lz.riemannian(model)), *data)["f"]["type"] == "sample"
    assert "f_white" in run_once(
        lz.noncentered(numpyro.handlers.seed(lz.centered(model), 1)), *data
    )


@pytest.mark.parametrize("variant", [lz.centered, lz.noncentered, lz.riemannian])
def test_without_y_every_variant_simulates_the_prior(variant):
    model = variant(lz.models.gp_counts)
    priors = {"lengthscale": 1.0, "amplitude": 0.5, "intercept": 1.0}
    draws = Predictive(model, num_samples=4000)(jax.random.key(0), X, priors=priors)
    assert draws["y"].shape == (4000, 6)
    expected = lz.kernels.RBF(1.0, 0.5).matrix(X)
    np.testing.assert_allclose(np.cov(draws["f"].T), expected, atol=4 * 0.25 * np.sqrt(2 / 4000))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "draws", "chain_method"), [(NUTS, 1000, "sequential"), (lz.MALA, 8000, "vectorized")]
)
def test_stock_mcmc_matches_stan_on_the_riemannian_variant(kernel, draws, chain_method):
    model, *data = posteriordb("gp_pois_regr")
    mcmc = MCMC(
        kernel(lz.riemannian(model)),
        num_warmup=draws // 2,
        num_samples=draws,
        num_chains=2,
        chain_method=chain_method,
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0), *data)
    assert_matches_stan(mcmc.get_samples(group_by_chain=True), "gp_pois_regr")


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES | DISCRETE)
@pytest.mark.parametrize("variant", [lz.centered, lz.noncentered, lz.riemannian])
def test_every_variant_of_every_model_runs_under_stock_mcmc(case, variant):
    model, *data = (CASES | DISCRETE)[case]
    mcmc = MCMC(NUTS(variant(model)), num_warmup=30, num_samples=10, progress_bar=False)
    mcmc.run(jax.random.key(0), *data)
    draws = mcmc.get_samples()
    assert draws["f"].shape == (10, *np.shape(data[-1]))
    assert all(np.isfinite(values).all() for values in draws.values())
    assert ("c_ima" in draws) == (case in ("gplvm", *DISCRETE))
