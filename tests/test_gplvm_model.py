"""The GPLVM's densities, with gaps and under each likelihood."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import run_once
from jax.flatten_util import ravel_pytree
from scipy import special, stats

import latentzoo as lz
from latentzoo.gp.conditioning.marginal import log_marginal
from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.linalg.missing_cells import Gaps
from latentzoo.gp.priors.dense import DensePrior
from latentzoo.gp.priors.inducing import InducingPrior
from latentzoo.gp.tracing.mark import collecting_marks
from latentzoo.inference.core.problem import Problem
from latentzoo.inference.mcmc import route
from latentzoo.inference.mcmc.gplvm.target import Target
from latentzoo.models import gplvm

RNG = np.random.default_rng(0)
REAL, COUNTS = RNG.normal(size=(9, 3)), RNG.poisson(4, (9, 3)).astype(float)
HIDDEN = np.zeros((9, 3), bool)
HIDDEN[[0, 2, 5], [1, 0, 2]] = HIDDEN[7] = True


def hide(table):
    return np.where(HIDDEN, np.nan, table)


def test_missing_cells_are_left_out_of_the_marginal_density():
    table = pd.DataFrame(hide(REAL), columns=list("abc")).assign(void=np.nan)
    with pytest.warns(lz.LatentzooWarning, match="'void' of y is empty"):
        problem = Problem(gplvm, (table,), {}, None)
    target, theta = Target(problem.joint, problem.structure), RNG.normal(size=22) / 2
    value, slope = jax.jit(jax.value_and_grad(lambda t: log_marginal(problem.joint, t)))(theta)

    (amplitude, *lengthscale, noise), z = np.exp(theta[:4]), theta[4:].reshape(9, 2)
    covariance = lz.kernels.RBF(np.array(lengthscale), amplitude).matrix(z)
    covariance = np.asarray(covariance) + (1e-6 * amplitude**2 + noise**2) * np.eye(9)
    expected = stats.norm.logpdf(theta - np.pad(np.log([1, 2**0.5, 2**0.5, 0.25]), (0, 18))).sum()
    for column, seen in zip(REAL.T, ~HIDDEN.T, strict=True):
        law = stats.multivariate_normal(cov=column[seen].var() * covariance[np.ix_(seen, seen)])
        expected += law.logpdf(column[seen] - column[seen].mean())
    assert value == pytest.approx(expected)
    assert np.isfinite(slope).all()
    np.testing.assert_allclose(slope[4:].reshape(9, 2)[7], -z[7])  # the empty row has its prior
    scaled = sum(jax.jit(target.density)(target.point(theta), None, 0.0)[:2])
    assert scaled == pytest.approx(expected + 9 * theta[1:3].sum())
    np.testing.assert_array_equal(problem.layout.observed_data()["y"].isnull(), HIDDEN)


@pytest.mark.parametrize("inducing", [False, True])
def test_knowing_the_gaps_changes_neither_the_evidence_nor_its_gradient(inducing):
    def evidence(x, log_precision, target, gaps):
        kernel, sites = lz.kernels.RBF(), Sites(jax.numpy.exp(log_precision) * ~HIDDEN, target)
        prior = InducingPrior(kernel, x, x[:4]) if inducing else DensePrior(kernel, x)
        return prior.log_evidence(sites, gaps)

    at = RNG.normal(size=(9, 2)), RNG.normal(size=(9, 1)), REAL
    gaps = Gaps.find(np.exp(at[1]) * ~HIDDEN)
    assert gaps is not None and Gaps.find(np.exp(REAL) * ~HIDDEN) is None
    both = [jax.value_and_grad(lambda at, g=g: evidence(*at, g)) for g in (gaps, None)]
    np.testing.assert_allclose(*(ravel_pytree(jax.jit(each)(at))[0] for each in both), atol=1e-9)


@pytest.mark.parametrize("likelihood", ["bernoulli", "poisson", "negative_binomial"])
def test_each_likelihood_is_the_stated_one(likelihood):
    binary, size = likelihood == "bernoulli", np.linspace(1, 3, 9)
    y, options = (COUNTS % 2, {}) if binary else (COUNTS, {"exposure": size})
    trace = run_once(gplvm, hide(y), likelihood=likelihood, **options)
    f, k = np.asarray(trace["f"]["value"]), trace.get("concentration", {"value": 1})["value"]
    mean = size[:, None] * np.exp(f)
    law = {
        "bernoulli": stats.bernoulli(special.expit(f)),
        "poisson": stats.poisson(mean),
        "negative_binomial": stats.nbinom(k, k / (k + mean)),
    }[likelihood]
    found = trace["y"]["fn"].log_prob(trace["y"]["value"])
    np.testing.assert_allclose(found, law.logpmf(y) * ~HIDDEN, rtol=1e-6)
    assert np.isfinite(trace["c_ima"]["value"])


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (COUNTS - 5, {"likelihood": "poisson"}, "column 0 of y must hold counts"),
        (COUNTS / 2, {"likelihood": "negative_binomial"}, "whole numbers"),
        (COUNTS, {"likelihood": "bernoulli"}, "only 0 and 1"),
        (COUNTS, {"likelihood": "poisson", "exposure": [1, 2]}, "2 rows, but y has 9"),
        (REAL, {"exposure": 2}, "exposure is for counts"),
        (REAL, {"approximation": "basis"}, "basis functions need the inputs"),
        (REAL, {"approximation": "none", "inducing": 3}, "leave out inducing"),
        (REAL, {"variant": "tuned", "sampler": "mala"}, "runs NUTS"),
        (REAL, {"sampler_options": {"jumps": -1}}, "jumps must be"),
        (REAL, {"sampler_options": {"levels": 0}}, "levels must be"),
        (REAL, {"sampler_options": {"levels": 3}, "warmup": 20}, "warmup of at least 50"),
        (REAL, {"sampler_options": {"jump": 0}}, "takes only.*jumps"),
    ],
)
def test_bad_input_is_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        lz.sample(gplvm, y, **options)


def test_the_jitter_reaches_the_prior():
    def variance():
        with collecting_marks() as marks:
            run_once(gplvm, REAL, priors={"amplitude": 1.0}, jitter=0.5)
        return (marks[0].prior.draw(np.eye(9)) ** 2).sum(1)

    np.testing.assert_allclose(jax.jit(variance)(), 1.5)


def test_counts_in_a_constant_column_are_decoded_as_whole_numbers():
    table = pd.DataFrame(COUNTS, columns=[400, 500, 600]).reindex(
        columns=[400, 450, 500, 600], fill_value=0
    )
    with pytest.warns(lz.LatentzooWarning, match="column 450 of y is constant"):
        layout = Problem(gplvm, (table,), {"likelihood": "poisson"}, None).layout
    whole = layout.with_dropped_columns(layout.dataset({"y": COUNTS.astype(int), "f": REAL}, ()))
    np.testing.assert_array_equal(whole["y"], table.to_numpy(int), strict=True)
    assert list(whole["output"]) == list(table) and whole["f"].sel(output=450).isnull().all()


def test_many_rows_get_inducing_points_and_are_told():
    y = RNG.normal(size=(501, 2))
    with pytest.warns(lz.LatentzooWarning, match="501 rows.*50 inducing points"):
        assert len(Problem(gplvm, (y,), {}, None).constants["f_inducing"]) == 50
    assert Problem(gplvm, (y,), {"approximation": "none"}, None).constants["f_inducing"] is None
    assert Problem(gplvm, (y[:500],), {}, None).constants["f_inducing"] is None


def test_a_mask_of_the_user_s_own_leaves_the_observed_data_whole():
    def model(y):
        rate = numpyro.sample("rate", dist.Exponential())
        numpyro.sample("y", dist.Poisson(rate).mask(y != 3), obs=y)

    observed = Problem(model, (np.arange(5),), {}, None).layout.observed_data()["y"]
    assert observed.values.tolist() == [0, 1, 2, 3, 4]


def test_a_setting_of_plain_nuts_gets_plain_nuts_and_the_reason():
    problem = Problem(gplvm, (REAL,), {}, None)
    chosen = route.choose(problem.joint, problem.structure, "auto", "auto", ["dense_mass"])
    assert chosen[:2] == ("nuts", "marginal") and "dense_mass" in chosen.reason
