"""Samplers against answers that they had no part in."""

from functools import cache

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import assert_matches_stan, assert_mean, posteriordb
from jax import numpy as jnp
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import latentzoo as lz
from latentzoo.inference.mcmc.block import tuning as block_tuning
from latentzoo.inference.mcmc.kernels.sampler import MANIFOLD_KERNELS

slow, reference = pytest.mark.slow, pytest.mark.reference
X, COUNTS = np.array([0.0, 1.0]), np.array([4, 12])
PLACES = np.linspace(0, 5, 8)
CURVE = np.sin(PLACES) + 0.3 * np.random.default_rng(0).normal(size=8)
TABLE = np.array([[1.2, 1.0, -0.9], [1.0, 1.3, -0.6], [-1.1, 0.2, 0.8], [-0.4, -1.5, 1.1]])


def log_normal(name, median):
    return numpyro.sample(name, dist.LogNormal(np.log(median), 0.3))


def log_normal_nodes(*medians, count):
    """Gauss-Hermite nodes, a row for each of `log_normal`'s priors, and their log weights."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    index = np.indices([count] * len(medians)).reshape(len(medians), -1)
    return np.c_[[*medians]] * np.exp(0.3 * nodes[index]), np.log(weights)[index].sum(0)


def rbf(points, lengthscale, amplitude):
    """A covariance for each entry of `lengthscale`, at shared points or at its own."""
    squares = np.square(points[..., None, :] - points[..., None, :, :]).sum(-1)
    return amplitude[:, None, None] ** 2 * np.exp(-squares / lengthscale[:, None, None] ** 2 / 2)


def log_density(covariances, columns):
    """Of independent zero-mean normal columns, up to a constant."""
    squares = np.einsum("nij,ij->n", np.linalg.inv(covariances), columns @ columns.T)
    return -(squares + columns.shape[1] * np.linalg.slogdet(covariances)[1]) / 2


def counts():
    kernel = lz.kernels.RBF(log_normal("lengthscale", 1), log_normal("amplitude", 1))
    numpyro.sample("y", dist.Poisson(jnp.exp(lz.latent_gp("f", kernel, X))), obs=COUNTS)


def regression():
    kernel = lz.kernels.RBF(log_normal("lengthscale", 1), log_normal("amplitude", 1.5))
    f = lz.latent_gp("f", kernel, PLACES)
    numpyro.sample("y", dist.Normal(f, log_normal("noise", 0.6)), obs=CURVE)


def embedding():
    z = numpyro.sample("z", dist.Normal().expand([4, 2]).to_event(2))
    kernel = lz.kernels.RBF(log_normal("lengthscale", 1), log_normal("amplitude", 1.5))
    f = lz.latent_gp("f", kernel, z, outputs=3)
    numpyro.sample("y", dist.Normal(f, log_normal("noise", 0.6)), obs=TABLE)


@cache
def moments_of_counts():
    """Each site's first two moments, by quadrature over all four unknowns."""
    (lengthscale, amplitude), prior = log_normal_nodes(1, 1, count=20)
    f = np.mgrid[-2:5:0.05, -2:5:0.05].reshape(2, -1).T
    laws = [multivariate_normal(cov=each) for each in rbf(X[:, None], lengthscale, amplitude)]
    likelihood = f @ COUNTS - np.exp(f).sum(1)
    weights = softmax(prior[:, None] + [law.logpdf(f) for law in laws] + likelihood)
    sites = {"lengthscale": (1, lengthscale), "amplitude": (1, amplitude), "f": (0, f)}
    return {
        site: [weights.sum(other) @ values**power for power in (1, 2)]
        for site, (other, values) in sites.items()
    }


@cache
def moments_of_regression():
    """The same, by quadrature over the hyperparameters and the closed form for f."""
    theta, prior = log_normal_nodes(1, 1.5, 0.6, count=20)
    covariances = rbf(PLACES[:, None], *theta[:2])
    noisy = covariances + theta[2, :, None, None] ** 2 * np.eye(8)
    weights = softmax(prior + log_density(noisy, CURVE[:, None]))
    gains = np.linalg.solve(noisy, covariances).mT
    mean, variance = gains @ CURVE, np.einsum("nii->ni", covariances - gains @ covariances)
    sites = zip(("lengthscale", "amplitude", "noise"), theta, strict=True)
    moments = {site: [weights @ values, weights @ values**2] for site, values in sites}
    return moments | {"f": [weights @ mean, weights @ (mean**2 + variance)]}


def route(problem, sampler, variant, draws, marks=(slow, reference)):
    name = f"{getattr(problem, '__name__', problem)}-{sampler}-{variant}"
    return pytest.param(problem, sampler, variant, draws, id=name, marks=marks)


def sampled(model, *data, sampler, variant, draws):
    settings = {"chains": 2, "draws": draws, "progress": False}
    fit = lz.sample(model, *data, sampler=sampler, variant=variant, **settings)
    assert (fit.sampler, fit.variant) == (
        ("block", "block") if sampler == "auto" else (sampler, variant)
    )
    return fit


@pytest.mark.parametrize(
    ("model", "sampler", "variant", "draws"),
    [
        route(counts, "auto", "auto", 4000, marks=reference),
        route(regression, "auto", "auto", 4000),
        route(counts, "nuts", "centered", 3000),
        route(counts, "nuts", "noncentered", 3000),
        route(counts, "nuts", "riemannian", 2000),
        route(regression, "nuts", "marginal", 3000),
        route(counts, "hmc", "riemannian", 3000),
        route(counts, "mala", "riemannian", 10_000),
        route(counts, "smmala", "centered", 10_000),
        route(counts, "mmala", "centered", 10_000),
        route(regression, "rmhmc", "marginal", 1000),
    ],
)
def test_a_route_matches_quadrature(model, sampler, variant, draws):
    fit = sampled(model, sampler=sampler, variant=variant, draws=draws)
    moments = moments_of_counts() if model is counts else moments_of_regression()
    for site, (first, second) in moments.items():
        drawn = fit.idata.posterior[site].values
        assert_mean(drawn, first)
        assert_mean((drawn - first) ** 2, second - first**2)
    if sampler in MANIFOLD_KERNELS:
        target, statistics = 0.8 if sampler == "rmhmc" else 0.574, fit.idata.sample_stats
        assert statistics["acceptance_rate"].mean() == pytest.approx(target, abs=0.15)
        assert not np.ptp(statistics["step_size"].values, axis=1).any()


@slow
@reference
def test_the_tuned_route_matches_weighted_draws_from_the_prior():
    """Eleven unknowns are too many for a grid, so the integral is by importance sampling."""
    rng, size = np.random.default_rng(0), 400_000
    z, theta = rng.normal(size=(size, 4, 2)), rng.lognormal(np.log([1, 1.5, 0.6]), 0.3, (size, 3))
    noisy = rbf(z, *theta.T[:2]) + theta[:, 2, None, None] ** 2 * np.eye(4)
    weights = softmax(log_density(noisy, TABLE))

    def invariants(z, theta):
        first, second = np.triu_indices(4, 1)
        distances = np.linalg.norm(z[..., first, :] - z[..., second, :], axis=-1)
        return np.concatenate([distances, theta], -1)

    fit = sampled(embedding, sampler="nuts", variant="tuned", draws=3000)
    draws = fit.idata.posterior
    scales = np.stack([draws[site] for site in ("lengthscale", "amplitude", "noise")], -1)
    for power in (1, 2):
        values = invariants(z, theta) ** power
        mean = weights @ values
        error = np.sqrt(weights**2 @ (values - mean) ** 2)
        assert_mean(invariants(draws["z"].values, scales) ** power, mean, error)


@pytest.mark.parametrize(
    ("name", "sampler", "variant", "draws"),
    [
        route("gp_pois_regr", "auto", "auto", 2000),
        route("gp_regr", "auto", "auto", 2000),
        route("gp_pois_regr", "nuts", "riemannian", 2000),
        route("gp_pois_regr", "hmc", "riemannian", 2000),
        route("gp_pois_regr", "mala", "riemannian", 10_000),
        route("gp_pois_regr", "smmala", "centered", 10_000),
        route("gp_pois_regr", "mmala", "centered", 10_000, marks=slow),
        route("gp_pois_regr", "rmhmc", "riemannian", 1000, marks=slow),
        route("gp_regr", "nuts", "riemannian", 2000, marks=slow),
        route("gp_regr", "hmc", "riemannian", 2000, marks=slow),
        route("gp_regr", "mala", "riemannian", 10_000, marks=slow),
        route("gp_regr", "smmala", "marginal", 4000, marks=slow),
        route("gp_regr", "mmala", "noncentered", 6000, marks=slow),
        route("gp_regr", "rmhmc", "marginal", 1000, marks=slow),
    ],
)
def test_a_route_matches_stan(name, sampler, variant, draws):
    fit = sampled(*posteriordb(name), sampler=sampler, variant=variant, draws=draws)
    assert_matches_stan(fit.idata.posterior, name)


@pytest.mark.parametrize("shares", [(0.0, 1.0), (1.0, 0.0)], ids=["gradient", "walk"])
@slow
def test_each_move_of_the_block_sampler_is_exact_alone(shares, monkeypatch):
    monkeypatch.setattr(block_tuning, "shares", lambda *_: np.array(shares))
    fit = lz.sample(*posteriordb("gp_pois_regr"), draws=4000, progress=False)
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
