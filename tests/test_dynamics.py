"""A GPLVM whose latents are a Gaussian process over time."""

import functools
from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import assert_mean, assert_same_draws, mean_and_error
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy import linalg, stats

import latentzoo as lz
from latentzoo.gp.conditioning.dynamics import with_sampled_inputs
from latentzoo.gp.linalg.smoothing import roughened, smoothed
from latentzoo.gp.tracing.joint import Joint
from latentzoo.inference.optimise.objectives import Parameters
from latentzoo.inference.optimise.uncertain_inputs import uncertain_inputs
from latentzoo.inference.results.gplvm_invariants import comparable

QUIET, DRAWS, slow = {"progress": False}, ["chain", "draw"], pytest.mark.slow
T = np.arange(48.0)
PHASE = 2 * np.pi * T / 20
TRUTH = np.cos(PHASE[:, None] * [1, 1, 1, 1, 2, 2] + np.arange(6))
HIDDEN = (T >= 26) & (T < 31)
Y = np.where(HIDDEN[:, None], np.nan, TRUTH + np.random.default_rng(0).normal(0, 0.03, TRUTH.shape))
TINY, TINY_T = np.random.default_rng(1).normal(size=(6, 3)).cumsum(0), [0, 1, 2, 4, 0, 1.5]
TINY[2] = np.nan
TINY_OPTIONS = {"time": TINY_T, "sequence": list("aaaabb"), "kernel": "matern32"}
PRIORS = {
    "lengthscale": dist.LogNormal(0, 0.5),
    "amplitude": dist.LogNormal(0, 0.3),
    "noise": dist.LogNormal(-0.5, 0.2),
    "time_lengthscale": dist.LogNormal(0.7, 0.5),
}


@given(st.integers(0, 100))
def test_smoothing_takes_one_gaussian_to_the_other_and_back(seed):
    rng = np.random.default_rng(seed)
    covariance = (root := rng.normal(size=(4, 4))) @ root.T
    filter_ = np.asarray(smoothed(covariance, np.eye(4)))
    np.testing.assert_allclose(
        filter_ @ (covariance + np.eye(4)) @ filter_.T, covariance, atol=1e-9
    )
    np.testing.assert_allclose(roughened(covariance, filter_), np.eye(4), atol=1e-6)


def test_smoothing_has_its_derivative_where_eigenvalues_repeat():
    def filtered(root, rough):
        return smoothed(root @ root.T, rough)

    root = linalg.block_diag(*[[[2.0, 0], [1, 0.5]]] * 2)
    check_grads(filtered, (root, np.arange(8.0).reshape(4, 2)), 1)


def test_the_variational_latents_have_the_moments_and_divergence_of_a_full_gaussian():
    joint = with_sampled_inputs(Joint(partial(lz.models.gplvm, TINY, **TINY_OPTIONS)))
    rng, inputs = np.random.default_rng(0), uncertain_inputs(joint)
    point = Parameters(rng.normal(size=joint.size), {}, rng.normal(-1, 0.5, (6, 2)))

    @jax.jit
    def measure(point):
        trace, thetas = (
            joint.run(point.theta).trace,
            inputs.thetas(point, jax.random.PRNGKey(0), 4000),
        )
        drawn = jax.lax.map(lambda theta: joint.run(theta).trace["z"]["value"], thetas)
        values = trace["z"]["value"], trace["time_lengthscale"]["value"]
        return inputs.moments(point, trace["z_white"]), drawn, *values

    found, drawn, z, lengthscale = jax.device_get(measure(point))
    same = np.equal.outer(*[list("aaaabb")] * 2)
    prior = lz.kernels.Matern32(lengthscale).matrix(np.array(TINY_T)) * same
    precision, divergence = np.linalg.inv(prior + 1e-6 * np.eye(6)), 0
    for axis, mean in enumerate(z.T):
        covariance = np.linalg.inv(precision + np.diag(np.exp(-2 * point.log_sd[:, axis])))
        np.testing.assert_allclose(found.variance[:, axis], np.diag(covariance))
        scaled = np.linalg.solve(np.linalg.cholesky(covariance), (drawn[:2000, :, axis] - mean).T)
        np.testing.assert_allclose(np.cov(scaled), np.eye(6), atol=4 * np.sqrt(2 / 2000))
        cross = stats.multivariate_normal(cov=np.linalg.inv(precision)).logpdf(mean)
        divergence += np.trace(precision @ covariance) / 2 - cross
        divergence -= stats.multivariate_normal(cov=covariance).entropy()
    np.testing.assert_allclose(found.mean, z)
    np.testing.assert_allclose(found.divergence, divergence)


@pytest.fixture(scope="module")
def walk():
    return lz.optimize(lz.models.gplvm, Y, time=T, method="variational", inducing=15, **QUIET)


def test_whole_missing_rows_are_filled_in_from_their_times(walk):
    filled = lz.impute(walk, **QUIET)["mean"].mean(DRAWS).values
    straight = np.column_stack([np.interp(T, T[~HIDDEN], column) for column in Y[~HIDDEN].T])
    errors = [np.sqrt(np.mean((each - TRUTH)[HIDDEN] ** 2)) for each in (filled, straight)]
    assert errors[0] < errors[1] / 2 and lz.diagnose(walk).ok


def test_a_saved_run_predicts_at_new_times_and_forgets_far_from_them(walk, tmp_path):
    lz.save(walk, tmp_path / "run.nc")
    drawn = lz.predict(lz.load(tmp_path / "run.nc"), time=[10.5, 10.5, 1e4], **QUIET)
    expected = np.cos(2 * np.pi * 10.5 / 20 * np.array([1, 1, 1, 1, 2, 2]) + np.arange(6))
    np.testing.assert_allclose(drawn["mean"].mean(DRAWS)[0], expected, atol=0.15)
    assert drawn["y"].dims[2:] == ("row", "output") and 0.7 < drawn["z"][:, :, 2].std() < 1.3


@slow
def test_rows_are_placed_by_their_data_and_points_are_decoded(walk):
    places = lz.embedding(walk)[[3, 9]]
    placed = lz.project(walk, Y[[3, 9]], draws=40, **QUIET)["z"].median(DRAWS)
    decoded = lz.predict(walk, placed, **QUIET)["mean"].mean(DRAWS)
    np.testing.assert_allclose(decoded, TRUTH[[3, 9]], atol=0.15)
    assert np.linalg.norm(placed - places) < 0.2 * np.linalg.norm(places[0] - places[1])
    with pytest.raises(ValueError, match="by their data alone, so leave out time"):
        lz.project(walk, Y[:2], time=T[:2])


DAYS = pd.date_range("2020-01-01", periods=6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"time": [0, 1, 2, 1, 4, 5]}, "time 1 is repeated, at rows 1 and 3"),
        ({"time": DAYS[[0, 1, 2, 0, 1, 1]], "sequence": list("aaabbb")}, "01-02.* in sequence 'b'"),
        ({"time": [0, 1, np.nan, 3, 4, 5]}, "time must have no missing values, but row 2"),
        ({"time": DAYS.where(DAYS[4] != DAYS)}, "no missing values, but row 4"),
        ({"time": T[:6], "sequence": [*"aaaaa", None]}, "sequence must have no missing values"),
        ({"time": T[:6], "sequence": list("abcdef")}, "no sequence has two times"),
        ({"time": DAYS.astype(str)}, "to_datetime.* row 0"),
        ({"time": T[:5]}, "time has 5 rows, but y has 6"),
        ({"sequence": list("aaabbb")}, "needs time"),
        ({"time": T[:6], "latent_prior": "uniform"}, "leave out latent_prior"),
        ({"time": T[:6], "time_kernel": "linear"}, "time_kernel must be one of"),
    ],
)
def test_bad_times_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        lz.sample(lz.models.gplvm, TINY, **options)


def stack(t, y):
    in_time = lz.kernels.RBF(numpyro.sample("pace", dist.LogNormal(0.7, 0.5)))
    z = lz.latent_gp("z", in_time, t, outputs=2)
    decoder = lz.kernels.RBF(numpyro.sample("ell", dist.LogNormal(0, 0.5)))
    with lz.record_ima():
        f = lz.latent_gp("f", decoder, z, outputs=3)
    numpyro.sample("y", dist.Normal(f, 0.6), obs=y)


def test_only_a_stack_with_several_outputs_is_taken_for_a_gplvm():
    def deep(t, y):
        hidden = lz.latent_gp("h", lz.kernels.RBF(), t)
        numpyro.sample("y", dist.Normal(lz.latent_gp("f", lz.kernels.RBF(), hidden)), obs=y)

    assert Joint(partial(deep, T[:6], T[:6])).embedding is None
    assert Joint(partial(stack, T[:6], TRUTH[:6, :3])).embedding[:3] == ("z", ["f"], "ell")


CASES = {
    "gaussian": (lz.models.gplvm, (TINY,), TINY_OPTIONS | {"priors": PRIORS}),
    "poisson": (
        lz.models.gplvm,
        (np.round(np.exp(TINY)),),
        TINY_OPTIONS
        | {"likelihood": "poisson", "priors": {n: p for n, p in PRIORS.items() if n != "noise"}},
    ),
    "own": (stack, (T[:6], np.nan_to_num(TINY)), {}),
}


@functools.cache
def invariants(case, variant):
    model, data, options = CASES[case]
    careful = {"target_accept_prob": 0.9} | (
        {"levels": 2, "sweeps": 2} if variant == "auto" else {}
    )
    settings = {"chains": 2, "draws": 4000 if variant == "noncentered" else 2000, **QUIET}
    fit = lz.sample(model, *data, variant=variant, sampler_options=careful, **settings, **options)
    assert fit.variant == variant.replace("auto", "tuned")
    return comparable(fit)


@slow
@pytest.mark.parametrize(
    ("case", "variant"),
    [(case, "auto") for case in CASES] + [("gaussian", v) for v in ("centered", "riemannian")],
)
def test_a_route_agrees_with_long_plain_nuts(case, variant):
    reference, found = invariants(case, "noncentered"), invariants(case, variant)
    assert {"c_ima", "row_distance", "f"} <= set(found) == set(reference)
    for site, draws in found.items():
        centre = reference[site].values.mean((0, 1))
        for statistic in (lambda v: v, lambda v, centre=centre: np.abs(v - centre)):
            expected = mean_and_error(statistic(reference[site].values))
            assert_mean(statistic(draws.values), *expected, errors=4.5)


@slow
def test_a_stack_of_the_user_s_own_resumes_and_predicts_at_its_inputs():
    data = T[:8], TRUTH[:8, :3]
    settings = {"chains": 1, "warmup": 40, "init": {"z": TRUTH[:8, :2]}, **QUIET}
    whole, half = (lz.sample(stack, *data, draws=draws, **settings) for draws in (20, 10))
    assert "f is integrated out" in whole.reason
    assert_same_draws(lz.sample(stack, *data, draws=20, resume=half, **settings), whole)
    again = lz.predict(whole, *data, **QUIET)["f"]
    np.testing.assert_allclose(again, whole.idata.posterior["f"], atol=0.05)
    assert lz.project(whole, data[1][:2], draws=5, **QUIET)["z"].shape == (1, 5, 2, 2)


@slow
def test_the_commands_take_times_from_a_column(command):
    table = pd.DataFrame(Y, columns=list("abcdef"))
    table.assign(day=pd.date_range("2020-01-01", periods=len(T)), run="one").to_csv(
        "t.csv", index=False
    )
    pd.DataFrame({"day": ["2020-01-04"], "run": "one"}).to_csv("new.csv", index=False)
    command("fit gplvm t.csv --time day --sequence run --method map --out run.nc")
    command("predict run.nc new.csv --out rows.csv")
    np.testing.assert_allclose(pd.read_csv("rows.csv")[table.columns].iloc[0], TRUTH[3], atol=0.15)
    command("predict run.nc t.csv --out places.csv")
    assert len(pd.read_csv("places.csv")) == len(T)
