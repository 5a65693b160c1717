"""`optimize`, against GPy's objectives, scikit-learn's fits and closed forms."""

import json

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import ROOT
from scipy import stats
from scipy.optimize import Bounds
from sklearn import gaussian_process as sk

import latentzoo as lz
from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.priors.inducing import InducingPrior
from latentzoo.gp.priors.titsias_bound import collapsed_bound
from latentzoo.gp.tracing.ima import deferring_ima
from latentzoo.inference.optimise.objectives import Marginal, Parameters
from latentzoo.inference.optimise.preconditioning import LBFGSState, lbfgs_round
from latentzoo.inference.optimise.variational import Variational
from latentzoo.inference.results.groups import group

GPY = json.loads((ROOT / "tests/data/gpy_reference.json").read_text())
Y, Z, VARIANCE, LOCATIONS = (np.array(GPY[name]) for name in ("y", "z", "variance", "locations"))
FIXED = {name: GPY[name] for name in ("lengthscale", "amplitude", "noise")}
FLAT = dist.Uniform(0.05, 20)  # so that the mode is the likelihood's


def optimize(*args, **kwargs):
    return lz.optimize(*args, progress=False, **kwargs)


def objective_of(kind, **options):
    joint, weights = deferring_ima(lambda: lz.models.gplvm(Y, priors=FIXED, **options))
    return Variational(joint, weights) if kind == "variational" else Marginal(joint, weights)


@pytest.mark.parametrize("kind", ["exact", "sparse", "variational"])
def test_objectives_and_gradients_equal_gpy_s(kind):
    objective = objective_of(kind, inducing=6 if kind == "sparse" else None)
    locations = {} if kind == "exact" else {"f": LOCATIONS}

    def value(z):
        total = objective.value(Parameters(z.ravel(), locations, np.log(VARIANCE) / 2), None)
        # GPy's point estimates have no prior on z.
        return total if kind == "variational" else total - dist.Normal().log_prob(z).sum()

    ours, slope = jax.jit(jax.value_and_grad(value))(Z)
    assert ours == pytest.approx(GPY[kind]["value"], rel=1e-5)  # the jitters differ
    np.testing.assert_allclose(slope, GPY[kind]["by_z"], rtol=1e-3, atol=2e-3)


def test_cubature_approaches_the_closed_form_with_precisions_that_differ_by_cell():
    rng = np.random.default_rng(0)
    sites = Sites(rng.uniform(1, 5, Y.shape) * (rng.uniform(size=Y.shape) > 0.2), Y)
    closed = lz.kernels.RBF(np.array([0.7, 1.6]), 1.3)

    @jax.jit
    def bounds(variance):
        priors = (InducingPrior(kernel, Z, LOCATIONS) for kernel in (closed, 1 * closed))
        return jax.numpy.stack([collapsed_bound(prior, sites, variance)[0] for prior in priors])

    known, errors = bounds(0 * VARIANCE), [np.ptp(bounds(VARIANCE / n)) for n in (100, 1000)]
    np.testing.assert_allclose(*known, rtol=1e-10)
    assert errors[0] < 0.02 * abs(bounds(VARIANCE / 100)[0] - known[0])
    assert errors[1] < errors[0] / 50  # the error is of second order in the variance


def test_a_uniform_prior_s_divergence_matches_simulation():
    objective, sd = objective_of("variational", latent_prior="uniform"), np.sqrt(VARIANCE)
    point = Parameters(Z.ravel(), {}, np.log(sd))
    term, moments = jax.jit(lambda p: objective.uncertain_inputs(p, objective.run(p.theta, {})))(
        point
    )
    free = np.random.default_rng(0).normal(Z, sd, (20_000, *Z.shape))
    ratios = (stats.logistic.logpdf(free) - stats.norm.logpdf(free, Z, sd)).sum((1, 2))
    assert abs(term - Z.size * np.log(12) / 2 - ratios.mean()) < 4 * stats.sem(ratios)
    values = np.sqrt(3) * np.tanh(free / 2)
    for ours, draws in zip(moments["f"], (values, (values - values.mean(0)) ** 2), strict=True):
        assert (np.abs(ours - draws.mean(0)) < 4.5 * stats.sem(draws)).all()


def regression(x, y=None, inducing=None):
    lengthscale, amplitude, noise = (numpyro.sample(n, FLAT) for n in FIXED)
    f = lz.latent_gp("f", lz.kernels.RBF(lengthscale, amplitude), x, inducing=inducing)
    numpyro.sample("y", dist.Normal(f, noise), obs=y)


@pytest.fixture(scope="module")
def curve():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, (30, 1))
    y = np.sin(x[:, 0]) + 0.3 * rng.normal(size=30)
    kernel = 1.0 * sk.kernels.RBF() + sk.kernels.WhiteKernel(0.1)
    return x, y, sk.GaussianProcessRegressor(kernel).fit(x, y)


@pytest.mark.slow
@pytest.mark.arviz
@pytest.mark.parametrize("inducing", [None, 15])
def test_regression_matches_scikit_learn_and_predicts_after_reloading(curve, inducing, tmp_path):
    x, y, peer = curve
    lz.save(optimize(regression, x, y, inducing=inducing, restarts=2), tmp_path / "run.nc")
    fit = lz.load(tmp_path / "run.nc", regression)
    found = group(fit, "posterior").squeeze(("chain", "draw"))
    ours = [found["amplitude"] ** 2, found["lengthscale"], found["noise"] ** 2]
    np.testing.assert_allclose(ours, np.exp(peer.kernel_.theta), rtol=0.01)
    np.testing.assert_allclose(found["f"], peer.predict(x), atol=2e-3)
    evidence = fit.idata.attrs["objective"] - 3 * FLAT.log_prob(1.0)
    assert evidence == pytest.approx(peer.log_marginal_likelihood_value_, abs=2e-3)
    assert lz.diagnose(fit).ok

    new = np.array([[0.5], [3.0], [6.5]])
    draws = lz.predict(fit, new, progress=False)["y"].values[0]
    mean, sd = peer.predict(new, return_std=True)
    assert np.abs((draws.mean(0) - mean) / sd).max() < 4 / np.sqrt(len(draws))
    assert np.abs(draws.std(0) / sd - 1).max() < 4 / np.sqrt(2 * len(draws))
    if inducing is None:
        slopes = lz.posterior_jacobians(fit, new, draws=400, progress=False)[0, :, :, 0, 0]
        expected = (peer.predict(new + 1e-5) - peer.predict(new - 1e-5)) / 2e-5
        assert (np.abs(slopes.mean(0) - expected) < 4 * stats.sem(slopes)).all()


@pytest.mark.slow
@pytest.mark.arviz
def test_classification_matches_scikit_learn_s_laplace_fit(ripley, classifier):
    x, y = ripley
    priors = {"lengthscale": FLAT, "amplitude": FLAT}
    fit = optimize(lz.models.gp_classification, x, y, priors=priors)
    peer = sk.GaussianProcessClassifier(
        sk.kernels.ConstantKernel(1, (0.05**2, 400)) * sk.kernels.RBF([1, 1], (0.05, 20))
    ).fit(x, y)
    evidence = fit.idata.attrs["objective"] - 3 * FLAT.log_prob(1.0)
    assert fit.variant == "laplace"
    assert evidence == pytest.approx(peer.log_marginal_likelihood_value_, abs=2e-3)
    chances = lz.predict(fit, x[:5], progress=False)["mean"].values[0]
    gaps = np.abs(chances.mean(0) - peer.predict_proba(x[:5])[:, 1])
    assert (gaps < 4 * stats.sem(chances) + 1e-3).all()

    table = lz.compare({"map": fit, "sampled": classifier})
    assert table["reference"].tolist() == [False, True]
    assert table["converged"]["map"]
    assert table.loc["map", ["ess_bulk", "agrees"]].isna().all()


def test_a_model_with_no_latent_gets_its_mode_in_its_own_units():
    def rates():
        numpyro.sample("y", dist.Poisson(numpyro.sample("rate", dist.Gamma(3, 2))), obs=5)
        numpyro.sample("z", dist.Normal(numpyro.sample("capped", dist.Uniform(0, 1))), obs=3.0)

    found = optimize(rates).idata.posterior
    assert (found["rate"].item(), found["capped"].item()) == pytest.approx((7 / 3, 1), abs=1e-4)


@pytest.fixture(scope="module")
def mixture():
    return lz.datasets.mobius(40, 2, outputs=4, noise=0.05, seed=100)


@pytest.fixture(scope="module")
def variational(mixture):
    options = {"method": "variational", "inducing": 10, "scale": "common", "restarts": 2}
    return optimize(lz.models.gplvm, mixture.y, **options)


@pytest.mark.arviz
def test_a_variational_fit_keeps_its_best_restart_and_survives_a_file(variational, tmp_path):
    lz.save(variational, tmp_path / "run.nc")
    fit = lz.load(tmp_path / "run.nc")
    record, draws = fit.idata.optimisation, fit.idata.posterior
    assert fit.idata.attrs["objective"] == record["objective"].max()
    for history in record["objective"].values:
        assert (np.diff(history[np.isfinite(history)]) >= 0).all()
    recorded = record["c_ima"].sel(restart=fit.idata.attrs["best_restart"]).dropna("iteration")
    assert len(recorded) > 5
    assert recorded[-1] == draws["c_ima"][0, 0]
    assert lz.diagnose(fit).ok
    assert "objective" in str(lz.diagnose(fit))
    np.testing.assert_array_equal(lz.embedding(fit), lz.embedding(variational))
    np.testing.assert_array_equal(fit.constants["f_inducing"], variational.constants["f_inducing"])


def test_a_variational_fit_finds_the_noise_and_the_true_map_s_derivatives(variational, mixture):
    draws = variational.idata.posterior
    assert 0.035 < draws["noise"][0, 0] < 0.08
    # The fitted surface is tangent to the true one, whatever its coordinates.
    jacobians = lz.posterior_jacobians(variational, draws=20, progress=False)[0].mean(0)
    true = jax.jit(jax.vmap(jax.jacfwd(mixture.mixing)))(mixture.sources)
    ours, theirs = (np.linalg.qr(each)[0] for each in (jacobians, true))
    assert np.median(np.linalg.svd(ours.mT @ theirs, compute_uv=False)[:, 1]) > 0.99


@pytest.mark.slow
def test_the_penalty_lowers_the_contrast_of_an_exact_fit(mixture):
    def fitted(weight):
        options = {"ima_weight": weight, "priors": {"noise": 0.1}, "iterations": 100}
        return optimize(lz.models.gplvm, mixture.y[:20] * [1, 3, 1, 1], scale="common", **options)

    plain, penalised = (fitted(weight).idata.posterior for weight in (0, 30))
    assert plain["z"].shape == (1, 1, 20, 2)
    assert penalised["c_ima"].item() < plain["c_ima"].item() / 2


@pytest.mark.slow
def test_a_user_s_own_gplvm_starts_at_the_principal_components(mixture):
    def own(y):
        z = numpyro.sample("z", dist.Normal(0, 3).expand([len(y), 2]).to_event())
        f = lz.latent_gp("f", lz.kernels.Matern52(6.0), z, outputs=y.shape[1])
        numpyro.sample("y", dist.Normal(f, 0.3), obs=y)

    y = stats.zscore(mixture.y)
    z = lz.embedding(optimize(own, y, method="variational", iterations=1))
    assert lz.mcc(np.linalg.svd(y, full_matrices=False)[0][:, :2], z) > 0.95
    assert 2 < z.std() < 4


def test_an_unfinished_run_says_so():
    def valley():
        point = numpyro.sample("point", dist.Normal(-2, 3).expand([6]).to_event())
        numpyro.factor("bend", -100 * ((point[1:] - point[:-1] ** 2) ** 2).sum())

    with pytest.warns(lz.LatentzooWarning, match="has not converged"):
        fit = optimize(valley, iterations=3)
    assert not lz.diagnose(fit).ok
    assert "iterations" in lz.diagnose(fit).problems[0]
    assert not lz.compare({"short": fit})["converged"].any()


def test_a_wall_of_nan_is_neither_crossed_nor_taken_for_a_peak():
    def slope_to_a_wall(x):
        return (float(50 * x[0]), np.array([50.0])) if x[0] < 1 else (np.nan, np.array([np.nan]))

    state, free = LBFGSState.at(np.zeros(1), 0.0), Bounds([-np.inf], [np.inf])
    for _ in range(3):
        state = lbfgs_round(
            slope_to_a_wall, state, free, 50, np.random.default_rng(0), lambda *_: 0
        )
    assert 0.9 < state.position[0] < 1
    assert state.gain > 1


def _reusing_inputs(y):
    z = numpyro.sample("z", dist.Normal().expand([len(y)]).to_event())
    numpyro.sample("y", dist.Normal(lz.latent_gp("f", lz.kernels.RBF(), z, mean=z)), obs=y)


def _walking_inputs(y):
    z = numpyro.sample("z", dist.GaussianRandomWalk(1.0, len(y)))
    numpyro.sample("y", dist.Normal(lz.latent_gp("f", lz.kernels.RBF(), z)), obs=y)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (lz.models.gplvm, [Y], {"method": "adam"}, "map"),
        (lz.models.gplvm, [Y], {"restarts": 0}, "restarts"),
        (lz.models.gplvm, [Y], {"tolerance": -1}, "tolerance"),
        (lz.models.gplvm, [Y], {"ima_weight": -1}, "IMA weight"),
        (lz.models.gplvm, [Y], {"latent_prior": "flat"}, "latent_prior"),
        (lz.models.gplvm, [Y], {"init": {"nois": 1}}, "nois"),
        (lz.models.gp_classification, [Z, Y[:, 0] > 0], {"method": "variational"}, "Normal"),
        (_reusing_inputs, [Y[:, 0]], {"method": "variational"}, "y also depends"),
        (_walking_inputs, [Y[:, 0]], {"method": "variational"}, "independent"),
    ],
)
def test_bad_input_is_named(model, data, options, message):
    with pytest.raises(ValueError, match=message):
        optimize(model, *data, **options)


def test_the_command_line_optimises_and_reports(command, mixture, tmp_path):
    np.savetxt("rows.csv", mixture.y[:15], delimiter=",", header="a,b,c,d", comments="")
    fit = "fit gplvm rows.csv --out run.nc --method"
    assert "--chains is for sampling" in command(f"{fit} map --chains 2", status=2)
    assert "sample, map, variational" in command(f"{fit} mode", status=2)
    said = command(f"{fit} map --inducing 4 --latent-dim 1 --restarts 2 --iterations 8")
    assert "NOT CONVERGED" in said
    assert "--iterations 24" in said
    assert lz.load("run.nc").idata.optimisation.sizes["restart"] == 2
    command("report run.nc --out run.html")
    assert "4 inducing points" in (tmp_path / "run.html").read_text()


def test_a_parameter_in_large_units_reaches_its_mode():
    y = 3e6 + 6e4 * np.random.default_rng(0).normal(size=30)

    def model():
        mean, sd = (
            numpyro.sample("m", dist.Normal(0, 1e7)),
            numpyro.sample("s", dist.HalfNormal(1e7)),
        )
        numpyro.sample("y", dist.Normal(mean, sd), obs=y)

    found = lz.optimize(model, progress=False).idata.posterior
    np.testing.assert_allclose([found["m"].item(), found["s"].item()], [y.mean(), y.std()], 1e-2)


@pytest.mark.slow
def test_inducing_points_move_whatever_the_inputs_units():
    x = np.random.default_rng(0).uniform(-2, 2, 30)
    y = np.sin(2 * x) + 0.1 * np.random.default_rng(1).normal(size=30)
    plain, stretched = (
        lz.optimize(lz.models.gp_regression, inputs, y, inducing=4, progress=False).idata.posterior
        for inputs in (x, 1e7 * x + 1.7e9)
    )
    assert stretched["noise"].item() == pytest.approx(plain["noise"].item(), rel=0.02)


def test_a_model_with_no_parameters_gives_the_mean_of_its_latent():
    x, y = np.arange(3.0), np.array([1.0, 2, 0])

    def model():
        numpyro.sample("y", dist.Normal(lz.latent_gp("f", lz.kernels.RBF(1, 1), x), 1), obs=y)

    covariance = np.exp(-((x[:, None] - x) ** 2) / 2)
    mean = covariance @ np.linalg.solve(covariance + np.eye(3), y)
    fit = lz.optimize(model, progress=False)
    np.testing.assert_allclose(fit.idata.posterior["f"][0, 0], mean, atol=1e-5)
