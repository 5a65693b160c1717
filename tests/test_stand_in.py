"""A dense prior's low rank stands in for it, and the correction keeps the sampler exact."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import assert_same_draws, assert_same_posterior
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

import latentzoo as lz
from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.linalg.pivoted import Pivots, ranked_rows
from latentzoo.gp.priors.dense import DensePrior
from latentzoo.gp.tracing.joint import Joint
from latentzoo.inference.core.starts import Starts
from latentzoo.inference.mcmc.block.stand_in import StandIn
from latentzoo.inference.modes.landscape import Landscape

X = np.random.default_rng(0).uniform(0, 4, (14, 1))
Y = np.random.default_rng(1).poisson(np.exp(1 + np.sin(2 * X[:, 0])))


@given(st.integers(0, 999), st.sampled_from([1, 5, 14]), st.sampled_from([(), (14,)]))
def test_a_draw_and_its_weight_are_exact_for_any_pivots(seed, rank, jitters):
    rng = np.random.default_rng(seed)
    prior = DensePrior(lz.kernels.RBF(rng.uniform(0.3, 2), 1.5), X, rng.uniform(1e-3, 0.1, jitters))
    sites = Sites(rng.uniform(0.1, 5, (14, 1)), rng.normal(size=(14, 1)))
    pivots, white = Pivots.first(rank, rng.permutation(14)), rng.normal(size=(14, 1))
    given = prior.completed(prior.leading(sites, pivots), sites, pivots)
    field, weight = given.weighted(white)
    volume = np.linalg.slogdet(jax.jacfwd(given.field)(white).reshape(14, 14))[1]
    drawn = multivariate_normal.logpdf(white[:, 0], np.zeros(14)) - volume
    wanted = multivariate_normal.logpdf(field[:, 0], cov=prior.covariance())
    assert given.log_evidence() + weight == pytest.approx(wanted + sites.log_density(field) - drawn)


@given(st.floats(0.3, 2), st.floats(1e-3, 1))
def test_the_rank_is_the_least_that_leaves_the_tolerance(lengthscale, tolerance):
    matrix = np.asarray(DensePrior(lz.kernels.RBF(lengthscale), X).covariance())
    order, rank = ranked_rows(matrix, tolerance)
    left = np.trace(matrix) - np.cumsum(np.sum(np.linalg.cholesky(matrix[order][:, order]) ** 2, 0))
    assert left[rank - 1] <= tolerance < [np.inf, *left][rank - 1]


def counts(x, y, known=False, kernel=lz.kernels.RBF):
    if known:
        lengthscale, amplitude, intercept = 0.8, 1.0, 1.0
    else:
        lengthscale = numpyro.sample("lengthscale", dist.LogNormal(0, 0.5))
        amplitude = numpyro.sample("amplitude", dist.LogNormal(0, 0.5))
        intercept = numpyro.sample("intercept", dist.Normal(1, 0.5))
    f = lz.latent_gp("f", kernel(lengthscale, amplitude), x, intercept)
    numpyro.sample("y", dist.Poisson(jax.numpy.exp(f)), obs=y)


@pytest.fixture
def crude_stand_in(monkeypatch):
    """Of so low a rank that its own posterior is plainly wrong."""
    pivots = Pivots.first(3, np.argsort(X[:, 0])[np.r_[1, 6, 11, 0, 2:6, 7:11, 12, 13]])
    monkeypatch.setattr(StandIn, "pivots", lambda *_: pivots)


@pytest.mark.slow
@pytest.mark.parametrize("known", [False, True])
def test_a_crude_stand_in_agrees_with_plain_nuts(crude_stand_in, known):
    careful = {"sampler": "nuts", "sampler_options": {"target_accept_prob": 0.97}}
    plain = lz.sample(counts, X, Y, known, draws=3000, progress=False, **careful)
    block = lz.sample(counts, X, Y, known, draws=5000, progress=False)
    assert_same_posterior(block, plain, list(block.idata.posterior.data_vars))


@pytest.mark.slow
def test_a_crude_stand_in_is_calibrated(crude_stand_in):
    assert lz.calibrate(counts, X, Y, draws=1000, progress=False).ok


@pytest.mark.filterwarnings("ignore::latentzoo.ConvergenceWarning")
def test_proposals_that_the_stand_in_cannot_compute_are_counted(crude_stand_in):
    def cut_off():
        variance = numpyro.sample("variance", dist.Normal(0.3, 1))
        f = lz.latent_gp("f", lz.kernels.RBF(1.0, 0.5 + jax.numpy.sqrt(variance + 0.5)), X, 1.0)
        numpyro.sample("y", dist.Poisson(jax.numpy.exp(f)), obs=Y)

    fit = lz.sample(cut_off, chains=1, warmup=50, draws=100, progress=False)
    assert fit.idata.sample_stats["failed_density"].sum() > 0


def many_counts(frequency):
    x = np.random.default_rng(2).uniform(0, 4, (200, 1))
    return x, np.random.default_rng(3).poisson(np.exp(1 + np.sin(frequency * x[:, 0])))


@pytest.fixture
def ranks(monkeypatch):
    found, choose = [], StandIn.pivots

    def noting(*args):
        pivots = choose(*args)
        found.append(len(pivots.leading) if pivots.chosen else None)
        return pivots

    monkeypatch.setattr(StandIn, "pivots", noting)
    return found


@pytest.mark.slow
def test_smooth_data_get_a_stand_in_and_such_a_run_can_be_extended(ranks, tmp_path):
    data = many_counts(2)
    whole = lz.sample(counts, *data, progress=False)
    lz.save(lz.sample(counts, *data, draws=700, progress=False), tmp_path / "run.nc")
    assert_same_draws(whole, lz.sample(counts, *data, resume=tmp_path / "run.nc", progress=False))
    assert ranks == [48, 48] and lz.diagnose(whole).ok


@pytest.mark.slow
@pytest.mark.parametrize(
    ("frequency", "known", "kernel", "rank"),
    [(40, False, "RBF", None), (2, False, "Matern12", None), (2, True, "Matern12", 200)],
)
def test_without_a_low_rank_only_known_hyperparameters_take_pivots(
    ranks, frequency, known, kernel, rank, tmp_path
):
    data = *many_counts(frequency), known, getattr(lz.kernels, kernel)
    fit = lz.sample(counts, *data, progress=False)
    assert ranks == [rank] and lz.diagnose(fit).ok
    assert lz.diagnose(lz.sample(counts, *data, draws=1050, resume=fit, progress=False)).ok


@pytest.mark.slow
def test_each_row_may_have_its_own_jitter(ranks):
    (x, _), jitter = many_counts(2), np.linspace(1e-3, 1e-2, 200)

    def unseen():
        f = lz.latent_gp("f", lz.kernels.RBF(1.0, 1e-3), x, jitter=jitter)
        numpyro.sample("y", dist.Bernoulli(logits=f), obs=x[:, 0] > 2)

    with pytest.warns(lz.ConvergenceWarning, match="acts as noise"):
        variances = lz.sample(unseen, progress=False).idata.posterior["f"].var(("chain", "draw"))
    assert ranks[0] and np.allclose(variances, jitter, rtol=0.15, atol=0)


@pytest.mark.parametrize(("structure", "expected"), [(None, True), ("markov", False)])
def test_a_prior_that_is_linear_in_its_rows_gets_no_stand_in(structure, expected):
    x, y = many_counts(2)

    def series():
        kernel = lz.kernels.Matern52(numpyro.sample("lengthscale", dist.LogNormal()))
        f = lz.latent_gp("f", kernel, x, structure=structure)
        numpyro.sample("y", dist.Poisson(jax.numpy.exp(f)), obs=y)

    joint = Joint(series)
    assert StandIn(Landscape(joint, False, Starts(joint, None))).expected.chosen == expected
