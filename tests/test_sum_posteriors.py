"""Sums under each sampler, against closed forms and published posteriors."""

import json

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import assert_mean, assert_same_posterior, shared
from jax import numpy as jnp
from numpyro.infer import MCMC, NUTS
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, norm, poisson
from sum_oracles import walk

import latentzoo as lz
from latentzoo.analysis.checks.own_effects import integrated_log_likelihood

T, RNG = lz.terms, np.random.default_rng(2)
HERD, WEEK = np.arange(24) % 4, np.arange(24) // 4
X = np.c_[np.ones(24), RNG.normal(size=24)]
Y = X @ [1, 0.5] + RNG.normal(size=4)[HERD] + np.sin(WEEK) + 0.5 * RNG.normal(size=24)
RING = np.c_[np.arange(4), np.roll(np.arange(4), 1)]


def gaussian(y=None):
    sd = numpyro.sample("sd", dist.LogNormal(0, 0.5))
    terms = T.iid("herd", HERD, sd), T.random_walk("trend", WEEK, 0.8)
    eta = lz.latent_sum("eta", T.linear("beta", X, 2.0, mean=0.5), *terms, offset=0.3)
    numpyro.sample("y", dist.Normal(eta, 0.5), obs=y)


def closed_form():
    """By quadrature over the sd: its mode, and the means of it and of the terms."""
    logs, residual, herds = np.linspace(-2.5, 2.5, 101), Y - 0.3 - X.sum(1) / 2, np.eye(4)[HERD]
    trend = 0.64 * walk(np.arange(6.0), 1)[:, WEEK]
    others = 4 * X @ X.T + trend[WEEK] + 0.25 * np.eye(24)
    covariances = [others + np.exp(2 * each) * herds @ herds.T for each in logs]
    density = [multivariate_normal.logpdf(residual, cov=each) for each in covariances]
    density += norm.logpdf(logs, 0, 0.5)
    weights, pulls = softmax(density), np.linalg.solve(covariances, residual)
    means = {"sd": weights @ np.exp(logs), "beta": 0.5 + 4 * weights @ pulls @ X}
    means |= {
        "herd": weights * np.exp(2 * logs) @ pulls @ herds,
        "trend": trend @ (weights @ pulls),
    }
    return np.exp(logs[np.argmax(density - logs)]), means


ROUTES = [("nuts", "centered"), ("hmc", "noncentered"), ("nuts", "riemannian")]
ROUTES += [("mala", "riemannian"), ("smmala", "centered"), ("mmala", "noncentered")]
ROUTES += [("rmhmc", "marginal"), ("rmhmc", "riemannian")]


@pytest.mark.parametrize(
    ("sampler", "variant"),
    [
        pytest.param("auto", "auto", marks=[pytest.mark.slow, pytest.mark.reference]),
        *(pytest.param(*route, marks=pytest.mark.slow) for route in ROUTES),
    ],
)
def test_a_gaussian_sum_has_its_closed_form(sampler, variant):
    draws = 4000 if sampler.endswith("mala") else 1000
    fit = lz.sample(gaussian, Y, sampler=sampler, variant=variant, draws=draws, progress=False)
    for site, mean in closed_form()[1].items():
        assert_mean(fit.idata.posterior[site], mean)
    np.testing.assert_allclose(fit.idata.posterior["trend"].sum("trend_level"), 0, atol=1e-9)


@pytest.mark.slow
def test_optimize_finds_the_mode_with_the_terms_integrated_out():
    fit = lz.optimize(gaussian, Y, progress=False)
    np.testing.assert_allclose(fit.idata.posterior["sd"], closed_form()[0], rtol=0.03)
    drawn = lz.predict(fit, progress=False)
    assert_mean(drawn["herd"][..., :4], fit.idata.posterior["herd"])


def counts(y=None):
    sds = numpyro.sample("sds", dist.LogNormal(-1, 0.4).expand([3]).to_event())
    eta = lz.latent_sum(
        "eta",
        T.linear("beta", X, 0.5),
        T.bym2("area", HERD, RING, sds[0], numpyro.sample("rho", dist.Beta(2, 2))),
        T.random_walk("trend", WEEK, sds[1], 2, slope_sd=0.1),
        T.gp("curve", lz.kernels.Matern32(1.0, sds[2]), X[:, 1].round()),
        offset=1.0,
    )
    numpyro.sample("y", dist.Poisson(jnp.exp(eta)), obs=y)


COUNTS = RNG.poisson(np.exp(1 + Y / 2))


@pytest.mark.slow
def test_a_poisson_sum_of_four_kinds_is_calibrated():
    assert (found := lz.calibrate(counts, COUNTS, progress=False)).ok, found


@pytest.mark.slow
def test_a_poisson_sum_passes_check_model_on_every_sampler():
    check = lz.check_model(counts, COUNTS)
    assert check.ok and all(check.samplers.values()), check


@pytest.mark.slow
@pytest.mark.parametrize("variant", [lz.centered, lz.noncentered, lz.riemannian])
def test_a_variant_runs_under_stock_numpyro(variant):
    settings = {"num_chains": 2, "chain_method": "sequential", "progress_bar": False}
    mcmc = MCMC(NUTS(variant(gaussian)), num_warmup=500, num_samples=1500, **settings)
    mcmc.run(np.array([0, 0], np.uint32), Y)
    for site, mean in closed_form()[1].items():
        assert_mean(mcmc.get_samples(group_by_chain=True)[site], mean)


def softmax_of_a_process(y=None):
    amplitude = numpyro.sample("amplitude", dist.LogNormal(0, 0.4))
    f = lz.latent_gp("f", lz.kernels.RBF(1.0, amplitude), X[:12, 1], outputs=3)
    numpyro.sample("y", dist.Categorical(logits=f), obs=y)


def zero_inflated(y=None):
    sd = numpyro.sample("sd", dist.LogNormal(-0.5, 0.4))
    rate = lz.latent_sum("rate", T.linear("beta", X, 1.0), T.iid("herd", HERD, sd))
    gate = lz.latent_gp("gate", lz.kernels.Matern32(), X[:, 1], -1.0)
    numpyro.sample("y", dist.ZeroInflatedPoisson(1 / (1 + jnp.exp(-gate)), jnp.exp(rate)), obs=y)


def ordinal(y=None):
    gap = numpyro.sample("gap", dist.LogNormal(0, 0.4))
    eta = lz.latent_sum("eta", T.linear("beta", X, 1.0), T.iid("herd", HERD, 1.0))
    numpyro.sample("y", dist.OrderedLogistic(eta, jnp.array([0, gap])), obs=y)


BY_ROW = {
    "softmax": (softmax_of_a_process, np.digitize(Y[:12], [0.5, 1.5]), ["amplitude", "f"]),
    "zero inflation": (zero_inflated, COUNTS * (WEEK % 3 > 0), ["sd", "beta", "herd", "gate"]),
    "ordinal": (ordinal, np.digitize(Y, [0.5, 1.5]), ["gap", "beta", "herd"]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BY_ROW)
def test_a_likelihood_that_reads_a_row_takes_the_block_sampler_and_agrees_with_nuts(name):
    model, y, sites = BY_ROW[name]
    fit = lz.sample(model, y, progress=False)
    assert fit.sampler == "block" and lz.diagnose(fit).ok
    assert_same_posterior(fit, lz.sample(model, y, sampler="nuts", progress=False), sites)


@pytest.mark.slow
def test_the_softmax_is_calibrated():
    assert (found := lz.calibrate(*BY_ROW["softmax"][:2], progress=False)).ok, found


def table(name):
    return pd.read_csv(shared(f"lgm/{name}.csv"))


def assert_published(problem, source, draws):
    """Our Monte Carlo error, the source's, and that of its rounding to three figures."""
    published = table("published").query("problem == @problem and source == @source")
    for name, values in draws.items():
        mean, sd, ess, error = (
            published.set_index("variable").loc[name, "mean":"mcse"].astype(float)
        )
        rounding = 10.0 ** (np.floor(np.log10(abs(mean))) - 2) / np.sqrt(12)
        assert_mean(values, mean, np.hypot(sd / ess**0.5 if np.isnan(error) else error, rounding))
        assert abs(float(values.std()) / sd - 1) < 0.15, name


def disease_map(areas, edges, x, scale, y=None, seen=True):
    sigma = numpyro.sample("sigma", dist.HalfNormal(scale))
    area = T.bym2("area", areas["area"], edges, sigma, numpyro.sample("rho", dist.Beta(0.5, 0.5)))
    eta = lz.latent_sum("eta", T.linear("beta", x, scale), area, offset=np.log(areas["E"]))
    numpyro.sample("y", dist.Poisson(jnp.exp(eta)).mask(seen), obs=y)


def scotland(**options):
    areas = table("scotland_lip")
    data = areas, table("scotland_lip_edges"), np.c_[np.ones(56), areas["aff"] / 10], 5.0
    return lz.sample(disease_map, *data, areas["y"], progress=False, **options)


@pytest.mark.slow
@pytest.mark.reference
def test_scotland_has_its_published_posterior_and_a_reliable_leave_one_out():
    fit = scotland()
    found = fit.idata.posterior
    draws = {"beta0": found["beta"][..., 0], "beta1": found["beta"][..., 1]}
    draws |= {"sigma": found["sigma"], "rho": found["rho"], "mu[5]": np.exp(found["eta"][..., 4])}
    assert_published("scotland_bym2", "Stan case study", draws)
    assert fit.sampler == "block" and lz.diagnose(fit).ok
    assert lz.loo(fit)["unreliable"].item() <= 1


@pytest.mark.slow
def test_leave_one_out_agrees_with_refits():
    """For the rows with the highest rate and the most cases, and one with none."""
    terms, y = integrated_log_likelihood(scotland()), table("scotland_lip")["y"].to_numpy()
    for row in (0, y.argmax(), 55):
        refit = scotland(seen=np.arange(56) != row, draws=4000)
        chances = poisson.pmf(y[row], np.exp(refit.idata.posterior["eta"].values[..., row]))
        weights = np.exp(-terms[..., row])
        estimate = np.exp(np.log(weights.size) - logsumexp(-terms[..., row]))
        error = estimate * weights.std() / weights.mean() / np.sqrt(1000)
        assert_mean(chances, estimate, error)


@pytest.mark.slow
def test_new_york_has_its_published_posterior():
    areas = table("nyc_traffic")
    data = areas, table("nyc_traffic_edges"), np.ones(len(areas)), 1.0, areas["y"]
    found = lz.sample(disease_map, *data, progress=False).idata.posterior
    draws = {"beta0": found["beta"][..., 0], "sigma": found["sigma"], "rho": found["rho"]}
    draws |= {
        f"mu[{i}]": np.exp(found["eta"][..., i - 1]) for i in (1, 2, 3, 500, 1000, 1500, 1900)
    }
    assert_published("nyc_bym2", "Stan case study", draws)


def vague_sd(name):
    return numpyro.deterministic(
        name, numpyro.sample(f"{name}_tau", dist.Gamma(1e-3, 1e-3)) ** -0.5
    )


@pytest.mark.slow
def test_seeds_has_its_published_posterior():
    seeds = table("seeds")
    x = np.c_[np.ones(21), seeds["x1"], seeds["x2"], seeds["x1"] * seeds["x2"]]

    def model():
        plate = T.iid("plate", seeds["plate"], vague_sd("sigma"))
        eta = lz.latent_sum("eta", T.linear("alpha", x, 1000.0), plate)
        numpyro.sample("r", dist.Binomial(seeds["n"].to_numpy(), logits=eta), obs=seeds["r"])

    found = lz.sample(model, progress=False).idata.posterior
    draws = {f"alpha{n}": found["alpha"][..., i] for i, n in enumerate([0, 1, 2, 12])}
    assert_published("seeds", "OpenBUGS", draws | {"sigma": found["sigma"]})


@pytest.mark.slow
def test_epil_has_its_published_posterior():
    epil = table("epil")
    base = np.log(epil["Base"] / 4)
    x = epil.assign(Base=base, BT=epil["Trt"] * base, Age=np.log(epil["Age"]))
    x = x[["Base", "Trt", "BT", "Age", "V4"]]

    def model():
        eta = lz.latent_sum(
            "eta",
            T.linear("alpha", (x - x.mean()).assign(one=1), 100.0),
            T.iid("b1", epil["Ind"], vague_sd("sigma.b1")),
            T.iid("b", epil["rand"], vague_sd("sigma.b")),
        )
        numpyro.sample("y", dist.Poisson(jnp.exp(eta)), obs=epil["y"])

    found = lz.sample(model, progress=False).idata.posterior
    draws = {f"alpha.{name}": found["alpha"].sel(alpha_column=name) for name in x}
    assert_published("epil", "OpenBUGS", draws | {n: found[n] for n in ("sigma.b", "sigma.b1")})


@pytest.mark.slow
def test_eight_schools_has_its_published_posterior():
    data = json.loads(shared("lgm/eight_schools.data.json").read_text())
    reference = table("eight_schools-eight_schools_noncentered.reference")

    def model():
        school = T.iid("school", np.arange(8), numpyro.sample("tau", dist.HalfCauchy(5)))
        theta = lz.latent_sum("theta", T.linear("mu", np.ones(8), 5.0), school)
        numpyro.sample("y", dist.Normal(theta, np.array(data["sigma"])), obs=np.array(data["y"]))

    found = lz.sample(model, progress=False).idata.posterior
    draws = np.dstack([found["theta"], found["mu"], found["tau"]])
    assert_mean(draws, reference["mean"], reference["mcse_mean"].to_numpy())
