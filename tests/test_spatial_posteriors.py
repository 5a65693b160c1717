"""Samplers under the Vecchia and state-space priors, and what "auto" makes of hard data."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import assert_mean, assert_same_draws, assert_same_posterior, shared
from jax import numpy as jnp
from numpyro.infer.util import log_density
from scipy.special import softmax
from scipy.stats import lognorm, multivariate_normal, norm
from vecchia_oracles import chords, matern, posterior, rough_field, vecchia_covariance

import latentzoo as lz
from latentzoo.gp.priors import approximation
from latentzoo.inference.core.problem import Problem
from latentzoo.kernels import Matern12, Matern32

QUIET = {"progress": False}
X = np.random.default_rng(0).uniform(size=(30, 2))
F = rough_field(X, 0.4, 1.5, np.random.default_rng(1))
pytestmark = pytest.mark.filterwarnings("ignore::latentzoo.ApproximationWarning")


def field(x, y=None, in_a_sum=False, counts=False):
    """So few neighbours make the incomplete factor poor, and its weight matter."""
    kernel = Matern32(numpyro.sample("length", dist.LogNormal(np.log(0.4), 0.5)))
    options = {"neighbours": 2, "jitter": 1e-6}
    if in_a_sum:
        level = lz.terms.linear("level", np.ones(len(x)), 1.0)
        own = lz.terms.iid("own", np.arange(len(x)), 0.2)
        f = lz.latent_sum("f", level, lz.terms.gp("g", kernel, x, **options), own)
    else:
        f = lz.latent_gp("f", kernel, x, **options)
    if counts:
        numpyro.sample("y", dist.Poisson(jnp.exp(f + 1)), obs=y)
    else:
        numpyro.sample("y", dist.Normal(f, numpyro.sample("noise", dist.LogNormal(-1, 0.5))), obs=y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variant", "in_a_sum"),
    [
        (variant, in_a_sum)
        for variant in ("auto", "noncentered", "riemannian")
        for in_a_sum in (False, True)
    ]
    + [("centered", False)],
)
def test_each_route_matches_quadrature(variant, in_a_sum):
    y = F + 0.4 * np.random.default_rng(2).normal(size=30)
    sets = lz.terms.gp("g", Matern32(0.4), X, neighbours=2).prior.sets()
    logs, rows = [], []
    for z in np.linspace(-5, 5, 41):
        length = 0.4 * np.exp(0.5 * z)
        covariance = vecchia_covariance(matern(X, X, length, 1.5) + 1e-6 * np.eye(30), sets)
        covariance += in_a_sum * (1 + 0.04 * np.eye(30))
        for w in np.linspace(-5, 5, 41):
            noise = np.exp(-1 + 0.5 * w)
            noisy = multivariate_normal(cov=covariance + noise**2 * np.eye(30))
            logs.append(noisy.logpdf(y) + norm.logpdf([z, w]).sum())
            mean, spread = posterior(covariance, y, noise)
            rows.append(np.r_[length, noise, mean, mean**2 + np.diag(spread)])
    length, noise, *moments = softmax(logs) @ np.array(rows)

    settings = {"variant": variant, "chains": 2, "draws": 2500} | QUIET
    if variant == "centered":  # at the usual step size, it diverges in the lengthscale's funnel
        settings["sampler_options"] = {"target_accept_prob": 0.97}
    fit = lz.sample(field, X, y, in_a_sum=in_a_sum, **settings)
    draws = fit.idata.posterior
    assert fit.sampler == ("block" if variant == "auto" else "nuts")
    assert_mean(draws["length"], length)
    assert_mean(draws["noise"], noise)
    assert_mean(np.concatenate([draws["f"], draws["f"] ** 2], 2), moments, errors=4.5)


@pytest.mark.parametrize("length", [0.2, 1.5])
def test_the_centered_sum_has_the_models_density(length):
    """NUTS is too slow in its funnel to be held to quadrature."""
    values = {"length": length, "noise": 0.3, "level": np.ones(1), "g": F, "own": X[:, 0] / 5}
    sets = lz.terms.gp("g", Matern32(0.4), X, neighbours=2).prior.sets()
    covariance = vecchia_covariance(matern(X, X, length, 1.5) + 1e-6 * np.eye(30), sets)
    expected = multivariate_normal(cov=covariance).logpdf(F) + norm.logpdf(1)
    expected += (
        norm.logpdf(values["own"], 0, 0.2).sum()
        + norm.logpdf(X[:, 1], 1 + F + values["own"], 0.3).sum()
    )
    expected += lognorm.logpdf(length, 0.5, scale=0.4) + lognorm.logpdf(0.3, 0.5, scale=np.exp(-1))
    density = jax.jit(lambda v: log_density(lz.centered(field), (X, X[:, 1], True), {}, v)[0])
    assert density(values) == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("in_a_sum", [False, True])
def test_counts_by_the_block_sampler_match_nuts(in_a_sum):
    y = np.random.default_rng(2).poisson(np.exp(F + 1))
    call = {"counts": True, "in_a_sum": in_a_sum, "chains": 2, "draws": 2500, **QUIET}
    block, nuts = (lz.sample(field, X, y, sampler=name, **call) for name in ("block", "nuts"))
    assert_same_posterior(block, nuts, ["length", "f", *(["g", "own"] if in_a_sum else [])])


@pytest.mark.slow
def test_too_few_neighbours_fail_and_a_run_is_stored_and_resumed(tmp_path):
    y = F + 0.3 * np.random.default_rng(2).normal(size=30)
    call = {"kernel": "matern32", "neighbours": 1, "chains": 2, **QUIET}
    with pytest.warns(lz.ConvergenceWarning, match="more neighbours would move the posterior"):
        short = lz.sample(lz.models.gp_regression, X, y, draws=100, **call)
    assert short.idata.attrs["approximation"] == "f through 1 Vecchia neighbours"
    lz.save(short, tmp_path / "run.nc")
    loaded = lz.load(tmp_path / "run.nc")
    assert lz.predict(loaded, X[:3] / 2, **QUIET).equals(lz.predict(short, X[:3] / 2, **QUIET))
    resumed = lz.sample(lz.models.gp_regression, X, y, draws=120, resume=loaded, **call)
    assert_same_draws(resumed, lz.sample(lz.models.gp_regression, X, y, draws=120, **call))
    with pytest.raises(ValueError, match="Vecchia prior has no closed form"):
        lz.sample(lz.models.gp_regression, X, y, variant="marginal", **call)


@pytest.mark.slow
def test_with_the_default_count_the_parameters_are_within_a_tenth_of_an_sd():
    """By quadrature, on 1,000 points."""
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(1000, 2))
    y = rough_field(x, 0.1, 0.5, rng) + 0.2 * rng.normal(size=1000)
    sets = lz.terms.gp("f", Matern12(0.1), x, approximation="vecchia").prior.sets()
    lengths, noises = np.linspace(-0.45, 0.45, 13) + np.log(0.1), np.linspace(0.0, 0.4, 21)

    def moments(approximate):
        logs = []
        for length in lengths:
            covariance = matern(x, x, np.exp(length))
            values, vectors = np.linalg.eigh(
                vecchia_covariance(covariance, sets) if approximate else covariance
            )
            logs += [norm.logpdf(y @ vectors, 0, np.sqrt(values + sd**2)).sum() for sd in noises]
        grid = np.stack(np.meshgrid(lengths, noises, indexing="ij")).reshape(2, -1)
        mean = grid @ softmax(logs)
        return mean, np.sqrt(grid**2 @ softmax(logs) - mean**2)

    (exact, sds), (found, _) = moments(False), moments(True)
    assert (abs(found - exact) < 0.1 * sds).all(), (found - exact) / sds


def chosen(model, *args, **options):
    problem = Problem(model, args, options, None)
    names = ("basis", "inducing", "vecchia", "series")
    return sorted(
        key
        for key, value in problem.constants.items()
        if key.endswith(names) and value is not None and value is not False
    )


RNG = np.random.default_rng(0)
MANY = pd.DataFrame(RNG.uniform(size=(1100, 5)), columns=[*"abcdy"]).assign(g=np.arange(1100) % 400)


@pytest.mark.parametrize(
    ("inputs", "options", "expected"),
    [
        ("a", {"kernel": "matern52"}, ["f_series"]),
        ("a", {"kernel": "matern32", "approximation": "none"}, ["f_series"]),
        ("ab", {"kernel": "matern32"}, ["f_vecchia"]),
        ("abc", {"kernel": "matern12"}, ["f_vecchia"]),
        ("abc", {"kernel": "matern32"}, ["f_inducing"]),
        ("a", {"kernel": lambda: lz.kernels.Periodic() + Matern12()}, ["f_inducing"]),
        ("ab", {}, ["f_basis"]),
        ("abcd", {"kernel": "matern12"}, ["f_inducing"]),
    ],
)
def test_auto_starts_from_the_kernel(inputs, options, expected):
    assert chosen(lz.models.gp_regression, MANY[[*inputs]], MANY["y"], **options) == expected


def test_auto_keeps_to_low_rank_where_the_rest_of_the_model_would_make_vecchia_dear():
    field = 'y ~ c + gp(a, b, kernel="matern12")'
    assert chosen(lz.models.lgm, MANY, field) == ["gp_a_vecchia"]
    with pytest.warns(lz.ApproximationWarning) as heard:
        assert chosen(lz.models.lgm, MANY, field + " + (1 | g)") == ["gp_a_basis"]
    assert ["basis functions" in str(each.message) for each in heard] == [True]
    labels = (MANY["g"] % 3).map(dict(enumerate("pqr")))
    assert chosen(lz.models.gp_classification, MANY[["a", "b"]], labels, kernel="matern12") == [
        "f_basis"
    ]


def coverage(fit, truth):
    low, high = np.quantile(fit.idata.posterior["f"], [0.025, 0.975], (0, 1))
    return np.mean((low < truth) & (truth < high))


@pytest.mark.slow
def test_a_weekly_cycle_in_1200_days_refines_the_basis():
    x = np.arange(1200.0)
    truth = np.sin(2 * np.pi * x / 7) + np.sin(x / 20)
    y = truth + 0.1 * np.random.default_rng(0).normal(size=1200)
    with pytest.warns(lz.ApproximationWarning, match="refined.*Vecchia"):
        fit = lz.sample(lz.models.gp_regression, x, y, **QUIET)
    assert lz.diagnose(fit).ok and 0.92 < coverage(fit, truth) < 0.98
    assert fit.idata.posterior["noise"].mean() == pytest.approx(0.1, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("affordable", "words"), [(0, "2 Vecchia neighbours"), (30, "exact prior")]
)
def test_a_fit_that_finds_too_few_neighbours_is_refined_once(monkeypatch, affordable, words):
    monkeypatch.setattr(approximation, "_MOST_AFFORDABLE_ROWS", affordable)
    monkeypatch.setattr(approximation, "_MOST_EXACT_ROWS", 20)
    monkeypatch.setattr(approximation, "_USUAL_NEIGHBOURS", 1)
    y = F + 0.3 * np.random.default_rng(2).normal(size=30)
    with pytest.warns(lz.ApproximationWarning, match=f"The fit found .* {words}"):
        fit = lz.sample(lz.models.gp_regression, X, y, kernel="matern32", draws=100, **QUIET)
    assert fit.idata.attrs["approximation"] == ("none" if affordable else f"f through {words}")


@pytest.mark.slow
def test_a_long_smooth_series_is_exact():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, (1200, 1))
    y = rough_field(x, 1.0, 2.5, rng) + 0.3 * rng.normal(size=1200)
    fixed = {"lengthscale": 1.0, "amplitude": 1.0, "noise": 0.3}
    fit = lz.sample(lz.models.gp_regression, x, y, kernel="matern52", priors=fixed, **QUIET)
    assert fit.idata.attrs["approximation"] == "none" and fit.constants["f_series"]
    mean = y.mean() + posterior(matern(x, x, 1.0, 2.5), y - y.mean(), 0.3)[0]
    assert_mean(fit.idata.posterior["f"][..., ::20], mean[::20], errors=4.5)


@pytest.mark.slow
def test_space_by_time_forecasts_old_and_new_sites_as_kriging_does():
    """Sites straddle the date line, a third of the cells are gaps, and time is in other units."""
    rng = np.random.default_rng(0)
    sites = np.c_[rng.uniform(175, 185, 45), rng.uniform(-5, 5, 45)]
    site, day = np.divmod(np.arange(45 * 42), 42)
    space = np.exp(-chords(sites, sites) / 400)[np.ix_(site, site)]
    covariance = space * np.exp(-abs(day - day[:, None]) / 3)
    y = np.linalg.cholesky(covariance + 0.09 * np.eye(len(day))) @ rng.normal(size=len(day))
    x = np.c_[(sites[site, 0] + 180) % 360 - 180, sites[site, 1], 24 * day]
    old, new = (site < 40) & (day < 40) & (rng.uniform(size=len(day)) < 0.67), day >= 40

    def model(x, y=None):
        kernel = Matern12(400.0, dims=[0, 1], metric="great_circle") * Matern12(72.0, dims=2)
        f = lz.latent_gp("f", kernel, x, approximation="auto")
        numpyro.sample("y", dist.Normal(f, 0.3), obs=y)

    fit = lz.sample(model, x[old], y[old], **QUIET)
    kilometres, hours = fit.constants["f_vecchia"]["scales"]
    assert kilometres / hours == pytest.approx(400 / 72, rel=0.2) and lz.diagnose(fit).ok
    cross = covariance[np.ix_(new, old)]
    gain = cross @ np.linalg.inv(covariance[np.ix_(old, old)] + 0.09 * np.eye(old.sum()))
    sds = np.sqrt(1 - np.sum(gain * cross, 1))
    found = lz.predict_summary(fit, x[new], **QUIET)["f"]
    assert np.sqrt(np.mean(((found.loc["mean"] - gain @ y[old]) / sds) ** 2)) < 0.1
    np.testing.assert_allclose(found.loc["sd"], sds, 0.1)


@pytest.mark.slow
def test_loaloa_agrees_with_the_dense_prior():
    villages = pd.read_csv(shared("lgm/loaloa.csv"))
    start = (
        'prop(NO_INF, NO_EXAM) ~ gp(LONGITUDE, LATITUDE, kernel="matern12", metric="great_circle"'
    )
    sparse, dense = (
        lz.sample(lz.models.lgm, villages, start + end, family="binomial", **QUIET)
        for end in (', approximation="vecchia")', ")")
    )
    assert lz.diagnose(sparse).ok
    for name, site in dense.idata.posterior.items():
        gaps = sparse.idata.posterior[name].mean(["chain", "draw"]) - site.mean(["chain", "draw"])
        assert np.sqrt(np.mean((gaps / site.std(["chain", "draw"])) ** 2)) < 0.15, name
