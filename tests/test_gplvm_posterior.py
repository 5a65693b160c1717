"""The tuned route and each variant, against long runs of plain NUTS and against simulated truth."""

import functools

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import assert_mean, assert_same_draws, mean_and_error
from scipy import linalg

import latentzoo as lz
from latentzoo.inference.results.gplvm_invariants import comparable

pytestmark = pytest.mark.slow
RNG = np.random.default_rng(0)
REAL = RNG.normal(size=(6, 2)) @ RNG.normal(size=(2, 3))
COUNTS = RNG.poisson(2 * np.exp(REAL / 2)).astype(float)
REAL[1, 2] = COUNTS[1, 2] = np.nan
PRIORS = {"lengthscale": dist.LogNormal(0, 0.5), "amplitude": dist.LogNormal(0, 0.3)}
NOISY = PRIORS | {"noise": dist.LogNormal(-0.5, 0.2)}
PENALISED = {"inducing": 3, "latent_prior": "uniform", "ima_weight": 2.0, "priors": NOISY}
BRIEF = {"progress": False, "sampler_options": {"levels": 1}}
CASES = {
    "gaussian": (REAL, {"priors": NOISY}),
    "penalised": (REAL, PENALISED),
    "bernoulli": (COUNTS % 2, {"likelihood": "bernoulli", "priors": PRIORS}),
    "poisson": (COUNTS, {"likelihood": "poisson", "priors": PRIORS}),
    "negative_binomial": (COUNTS, {"likelihood": "negative_binomial", "priors": PRIORS}),
}


@functools.cache
def invariants(case, variant, draws):
    y, options = CASES[case]
    settings = {"chains": 2, "draws": draws, "variant": variant, "progress": False}
    careful = {"target_accept_prob": 0.9} | (
        {"levels": 2, "sweeps": 2} if variant == "tuned" else {}
    )
    fit = lz.sample(
        lz.models.gplvm, y, kernel="matern32", sampler_options=careful, **settings, **options
    )
    assert fit.variant == variant
    return comparable(fit)


@pytest.mark.parametrize(
    ("case", "variant"),
    [(case, "tuned") for case in CASES]
    + [("gaussian", variant) for variant in ("centered", "noncentered", "riemannian")]
    + [("poisson", "centered"), ("negative_binomial", "riemannian")],
)
def test_a_route_agrees_with_long_plain_nuts(case, variant):
    reference = invariants(case, "marginal" if case == "gaussian" else "noncentered", 5000)
    found = invariants(case, variant, 2000)
    assert {"c_ima", "row_distance", "sorted_lengthscale", "f"} <= set(found)
    for site, draws in found.items():
        centre = reference[site].values.mean((0, 1))
        for statistic in (lambda v: v, lambda v, centre=centre: np.abs(v - centre)):
            expected = mean_and_error(statistic(reference[site].values))
            assert_mean(statistic(draws.values), *expected, errors=4.5)


def test_a_model_of_the_user_s_own_takes_the_tuned_route_and_resumes_it():
    def model(y, x, response):
        z = numpyro.sample("z", dist.MultivariateNormal(0, np.eye(2)).expand([len(y)]).to_event())
        kernel = lz.kernels.RBF(numpyro.sample("lengthscale", dist.Normal(1.5, 0.1)))
        numpyro.sample("y", dist.Normal(lz.latent_gp("f", kernel, z, outputs=3), 0.5), obs=y)
        numpyro.sample("other", dist.Normal(lz.latent_gp("g", kernel, x), 0.5), obs=response)

    data = np.nan_to_num(REAL), np.arange(4.0), np.sin(np.arange(4.0))
    settings = {"chains": 1, "warmup": 50, "progress": False, "sampler_options": {"levels": 3}}
    whole, half = (lz.sample(model, *data, draws=draws, **settings) for draws in (40, 20))
    assert whole.variant == "tuned"
    assert whole.idata.sample_stats["turn_acceptance_rate"].mean() > 0.99  # it is a symmetry here
    assert whole.idata.sample_stats["row_acceptance_rate"].min() > 0.999
    assert_same_draws(lz.sample(model, *data, draws=40, resume=half, **settings), whole)


def test_c_ima_forgets_the_rotation_that_a_chain_starts_in():
    z = RNG.uniform(-1.5, 1.5, (25, 2))
    y = np.tanh(z * [1, 0.4] @ RNG.normal(size=(2, 6)) / 2) + 0.05 * RNG.normal(size=(25, 6))
    found = []
    for turn in (np.eye(2), np.array([[1, 1], [-1, 1]]) / np.sqrt(2)):
        fit = lz.sample(lz.models.gplvm, y, init={"z": z @ turn}, chains=1, **BRIEF)
        found.append(fit.idata.posterior["c_ima"].values)
    assert_mean(found[0], *mean_and_error(found[1]))


def test_a_linear_kernel_s_draws_span_the_principal_subspace():
    y = RNG.normal(size=(40, 2)) @ RNG.normal(size=(2, 6)) + 0.1 * RNG.normal(size=(40, 6))
    options = {"kernel": "linear", "scale": "common", "chains": 2, "draws": 300}
    fit = lz.sample(lz.models.gplvm, y, **BRIEF, **options)
    principal = np.linalg.svd(y - y.mean(0))[0][:, :2]
    assert linalg.subspace_angles(lz.embedding(fit), principal).max() < 0.03


def test_intervals_for_hidden_cells_cover_nine_in_ten():
    """With about 430 cells, the share covered has a standard error of 1.5%."""
    covered = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        covariance = lz.kernels.RBF(1.4).matrix(rng.normal(size=(48, 2))) + 0.25**2 * np.eye(48)
        truth = np.linalg.cholesky(covariance) @ rng.normal(size=(48, 12))
        hidden = rng.random(truth.shape) < 0.25
        table = np.where(hidden, np.nan, truth)
        fit = lz.sample(lz.models.gplvm, table, chains=1, warmup=300, draws=400, **BRIEF)
        low, high = lz.impute(fit, progress=False)["y"].quantile([0.05, 0.95], ["chain", "draw"])
        covered += list(((low <= truth) & (truth <= high)).values[hidden])
    assert 0.85 < np.mean(covered) < 0.95
