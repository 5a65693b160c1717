"""Leave-one-out against refits, and data simulated from prior and posterior."""

import arviz as az
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import assert_mean, edited
from scipy import stats
from scipy.special import logsumexp

import latentzoo as lz
from latentzoo.gp.conditioning import log_likelihood as pointwise
from latentzoo.gp.tracing.joint import Joint
from latentzoo.inference.core.arviz_compat import groups_of, leave_one_out
from latentzoo.inference.results.groups import group

pytestmark = pytest.mark.arviz
X = np.linspace(0, 7, 15)
Y = np.sin(X) + 0.3 * np.random.default_rng(0).normal(size=15)


def regression(x, y=None):
    lengthscale = numpyro.sample("lengthscale", dist.LogNormal(0, 0.5))
    noise = numpyro.sample("noise", dist.LogNormal(-1, 0.5))
    f = lz.latent_gp("f", lz.kernels.RBF(lengthscale, 1.0), x)
    numpyro.sample("y", dist.Normal(f, noise), obs=y)


@pytest.fixture(scope="module")
def fit():
    return lz.sample(regression, X, Y, progress=False)


def log_evidence(x, y):
    """Of `regression`, by quadrature over its two parameters."""
    grid, terms = np.linspace(-5, 5, 41), []
    for a in grid:
        prior = np.exp(-((x[:, None] - x) ** 2) / np.exp(a) / 2)
        for b in grid:
            law = stats.multivariate_normal(cov=prior + (np.exp(b - 2) + 1e-6) * np.eye(len(x)))
            terms.append(law.logpdf(y) - (a**2 + b**2) / 2)
    return logsumexp(terms)


@pytest.mark.slow
def test_loo_agrees_with_fifteen_refits(fit):
    whole = log_evidence(X, Y)
    refits = [whole - log_evidence(np.delete(X, row), np.delete(Y, row)) for row in range(15)]
    terms = group(fit, "log_likelihood")["y"].values
    assert_mean(np.exp(-terms), np.exp(-np.array(refits)))
    scores, pareto_k = leave_one_out(terms)
    # The worst row is an outlier. Its weights have no variance, so its score runs about 0.2 high.
    allowed = np.where(np.arange(15) == np.argmin(refits), 0.5, 0.06)
    assert (np.abs(scores - refits) < allowed).all() and np.sum(pareto_k > 0.7) <= 2
    direct = az.loo(fit.idata)
    elpd = getattr(direct, "elpd_loo", None) or direct.elpd
    assert lz.loo(fit)["elpd"].item() == pytest.approx(elpd, abs=0.02)


def test_loo_ranks_warns_and_refuses(fit):
    worse, other = edited(fit), edited(fit)
    terms = worse.idata.log_likelihood["y"].values
    terms[..., 3] -= 2 * np.random.default_rng(1).exponential(size=terms.shape[:2])
    with pytest.warns(lz.LatentzooWarning, match="worse: . of 15 observations have a Pareto k"):
        table = lz.loo({"worse": worse, "fit": fit})
    assert list(table.index) == ["fit", "worse"] and table["unreliable"].diff().iloc[1] == 1
    assert table["difference"].tolist() == pytest.approx(table["elpd"] - table["elpd"].max())
    other.idata.observed_data["y"].values[0] += 1
    with pytest.raises(ValueError, match="observe different data"):
        lz.loo({"fit": fit, "other": other})


def test_prior_predictive_draws_have_the_priors_moments():
    groups = groups_of(lz.prior_predictive(regression, X, Y, draws=4000))
    assert groups["prior_predictive"]["y"].dims[2:] == groups["observed_data"]["y"].dims
    assert_mean(groups["prior_predictive"]["y"] ** 2, 1 + np.exp(-1.5))
    assert_mean(np.log(groups["prior"]["noise"]), -1)


def test_posterior_predictive_data_scatters_about_each_draw(fit):
    groups = groups_of(lz.posterior_predictive(fit, progress=False))
    draws = groups["posterior"]
    residuals = (groups["posterior_predictive"]["y"] - draws["f"]) / draws["noise"]
    assert_mean(residuals, 0)
    assert_mean(residuals**2, 1)


@pytest.mark.parametrize("noise", [0.3, 1e-4])
def test_a_markov_priors_closed_form_holds_under_little_noise(noise):
    def model():
        f = lz.latent_gp("f", lz.kernels.Matern12(1.0, 1.0), X, structure="markov")
        numpyro.sample("y", dist.Normal(f, noise), obs=Y + 3)

    precision = np.linalg.inv(np.exp(-abs(X[:, None] - X)) + noise**2 * np.eye(15))
    own = np.diag(precision)
    exact = stats.norm.logpdf(precision @ (Y + 3) / own, 0, own**-0.5)
    found = jax.jit(lambda: pointwise.leave_one_out(Joint(model), np.zeros(0))["y"])()
    assert np.allclose(found, exact, atol=1e-3)


@pytest.mark.slow
def test_posterior_predictive_data_of_a_mode_carries_the_latents_uncertainty():
    def model():
        f = lz.latent_gp("f", lz.kernels.RBF(1.0, 1.0), 100.0 * np.arange(4))
        shift = numpyro.sample("shift", dist.Normal(0, 1e-4))
        numpyro.sample("y", dist.Normal(f + shift, 1), obs=np.zeros(4))

    fit = lz.optimize(model, progress=False)
    drawn = groups_of(lz.posterior_predictive(fit, progress=False))["posterior_predictive"]["y"]
    assert_mean(drawn**2, 1 + 1 / 2)


@pytest.mark.slow
def test_the_plot_gives_a_model_the_kind_of_array_that_it_was_fitted_on():
    def model(x, y=None):
        slope = numpyro.sample("slope", dist.Normal())
        f = lz.latent_gp("f", lz.kernels.RBF(1.0, 0.01), x, slope * x[:, 0])
        numpyro.sample("y", dist.Normal(f, 0.01), obs=y)

    curve = lz.plot_fit(lz.optimize(model, X[:, None], 2 * X, progress=False)).axes[0].lines[0]
    assert curve.get_ydata() == pytest.approx(2 * curve.get_xdata(), abs=0.05)


def test_a_broadcast_law_is_simulated_once_for_each_value():
    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal()), 1), obs=y)

    drawn = groups_of(lz.prior_predictive(model, Y, draws=2000))["prior_predictive"]["y"].values
    assert drawn.shape == (1, 2000, 15)
    assert_mean(drawn.var(2, ddof=1), 1)
