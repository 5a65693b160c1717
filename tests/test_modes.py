"""The search finds the modes, chains cross between them exactly, and a missed one fails the run."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import quadrature
from helpers import assert_mean, assert_same_draws, mean_and_error
from hypothesis import given
from hypothesis import strategies as st
from jax import numpy as jnp
from scipy.stats import norm

import latentzoo as lz
from latentzoo.gp.tracing.joint import Joint
from latentzoo.inference.core.problem import Problem
from latentzoo.inference.mcmc.route import landscape_for
from latentzoo.inference.mcmc.runner import random_key
from latentzoo.inference.modes.basins import Basins
from latentzoo.inference.modes.ladders import Kernels
from latentzoo.inference.modes.peaks import Peak, Place

DAYS = np.arange(140.0)
WEEKLY = np.sin(2 * np.pi * DAYS / 7) + np.sin(DAYS / 20)
WEEKLY += 0.1 * np.random.default_rng(1).normal(size=140)
X = np.linspace(0, 3, 12)
slow = pytest.mark.slow


def assert_matches_quadrature(fit, evidence, x, y, other, error=0.0):
    nodes, weights, means = quadrature.posterior(evidence, x, y)
    assert lz.diagnose(fit).ok
    assert_mean(np.log(fit.idata.posterior["lengthscale"]), weights @ nodes, error)
    assert_mean(np.log(fit.idata.posterior[other]), weights @ means, error)


def test_a_weekly_cycle_is_not_taken_for_noise():
    fit = lz.sample(lz.models.gp_regression, DAYS, WEEKLY, progress=False)
    assert_matches_quadrature(fit, quadrature.gaussian, DAYS, WEEKLY, "noise")
    assert fit.idata.posterior["noise"].mean() == pytest.approx(0.085, abs=0.01)


@slow
@pytest.mark.parametrize("seed", range(1, 10))
def test_every_seed_finds_the_weekly_cycle(seed):
    fit = lz.sample(lz.models.gp_regression, DAYS, WEEKLY, seed=seed, draws=200, progress=False)
    assert abs(fit.idata.posterior["noise"].mean("draw") - 0.085).max() < 0.01


@slow
@pytest.mark.parametrize(("gap", "daily"), [(20, 60), (33, 30)])
def test_a_cycle_is_found_though_most_rows_are_too_far_apart_to_show_it(gap, daily):
    x = np.r_[gap * np.arange(-70.0, 0), np.arange(daily)]
    y = np.sin(2 * np.pi * x / 7) + 0.1 * np.random.default_rng(gap).normal(size=len(x))
    fit = lz.sample(lz.models.gp_regression, x, y, progress=False)
    assert_matches_quadrature(fit, quadrature.gaussian, x, y, "noise", 0.005)


@slow
@pytest.mark.parametrize("period", [4, 7, 12, 25, 50])
@pytest.mark.parametrize("trend", [0, 3])
@pytest.mark.parametrize("kind", ["gaussian", "counts", "two inputs"])
def test_cyclic_series_match_quadrature(kind, trend, period):
    rng = np.random.default_rng([trend, period])
    x = np.arange(max(60.0, 2 * period))
    signal = np.sin(2 * np.pi * x / period + rng.uniform(0, 6)) + trend * np.sin(3 * x / len(x))
    if kind == "counts":
        y = rng.poisson(np.exp(4 + signal / (1 + trend)))
        fit = lz.sample(lz.models.gp_counts, x, y, progress=False)
        return assert_matches_quadrature(fit, quadrature.poisson, x, y, "amplitude", 0.005)
    if kind == "two inputs":
        x = np.column_stack([x, rng.uniform(-1, 1, len(x))])
        signal += 0.5 * x[:, 1]
    y = signal + rng.uniform(0.1, 0.4) * rng.normal(size=len(x))
    fit = lz.sample(lz.models.gp_regression, x, y, progress=False)
    assert_matches_quadrature(fit, quadrature.gaussian, x, y, "noise", 0.005)


@slow
@pytest.mark.reference
@pytest.mark.parametrize("variant", ["auto", "marginal"])
def test_a_cycle_that_may_be_noise_gets_its_share_of_the_draws(variant):
    x, noise = DAYS[:60], 0.5 * np.random.default_rng(0).normal(size=60)

    def share_of_cycle(y):
        nodes, weights, _ = quadrature.posterior(quadrature.gaussian, x, y)
        return weights[nodes[:, 0] < np.log(5)].sum()

    low, high = 0.0, 3.0
    for _ in range(7):  # to the strength at which the two modes are about level
        y = (low + high) / 2 * np.sin(2 * np.pi * x / 7) + 2 * np.sin(x / 15) + noise
        share = share_of_cycle(y)
        low, high = (low, (low + high) / 2) if share > 0.5 else ((low + high) / 2, high)
    fit = lz.sample(lz.models.gp_regression, x, y, variant=variant, progress=False)
    assert 0.2 < share < 0.8
    assert_mean(fit.idata.posterior["lengthscale"] < 5, share, 0.005)


def folded(b):
    return jnp.where(b > 0, b, -3 * b)


def two_sided(counts, centre=0.0):
    """The data fix folded(b), so b has two modes, of which one is a third as wide."""
    b = numpyro.sample("b", dist.Normal(centre, 1))
    lengthscale = numpyro.sample("lengthscale", dist.LogNormal(0, 0.3))
    mean = lz.latent_gp("f", lz.kernels.RBF(lengthscale, 0.1), X) + folded(b) * X
    if counts:
        numpyro.sample("y", dist.Poisson(5 * jnp.exp(mean)), obs=np.round(5 * np.exp(X)))
    else:
        numpyro.sample("y", dist.Normal(mean, 0.1), obs=X)


@pytest.mark.parametrize(
    ("counts", "variant"),
    [
        (True, "auto"),
        pytest.param(False, "auto", marks=slow),
        pytest.param(False, "marginal", marks=slow),
    ],
)
def test_chains_cross_between_modes_exactly(counts, variant):
    fit = lz.sample(two_sided, counts, variant=variant, progress=False)
    b = fit.idata.posterior["b"].values
    right, left = norm.pdf(folded(b)), norm.pdf(folded(b) / 3) / 3
    assert lz.diagnose(fit).ok
    assert_mean(b > 0, *mean_and_error(right / (left + right)))


@slow
@pytest.mark.parametrize("variant", ["auto", "marginal"])
def test_a_run_that_crosses_can_be_extended(variant):
    model = lambda: two_sided(counts=variant == "auto")  # noqa: E731
    settings = {"variant": variant, "warmup": 100, "progress": False}
    part = lz.sample(model, draws=20, **settings)
    whole = lz.sample(model, draws=50, **settings)
    assert_same_draws(lz.sample(model, draws=50, resume=part, **settings), whole)


@slow
def test_a_run_that_misses_a_heavier_mode_fails():
    settings = {"sampler": "nuts", "chains": 1, "warmup": 100, "draws": 100, "progress": False}
    with pytest.warns(lz.LatentzooWarning, match=r"No chain visited a mode .* b -0\.33"):
        fit = lz.sample(two_sided, False, centre=-2.0, init={"b": 1.0}, **settings)
    assert (fit.idata.posterior["b"] > 0).all()
    assert "No chain visited" in lz.diagnose(fit).problems[0]
    assert "a mode that no chain visited" in repr(fit)


def squared(counts):
    lengthscale = numpyro.sample("lengthscale", dist.LogNormal(0, 0.5))
    f = lz.latent_gp("f", lz.kernels.RBF(lengthscale, 2.0), X)
    law = dist.Poisson(f**2) if counts else dist.Normal(f**2, 0.3)
    numpyro.sample("y", law, obs=np.round((3 + np.sin(X)) ** 2))


@pytest.mark.parametrize("counts", [True, pytest.param(False, marks=slow)])
def test_chains_start_in_each_mode_of_the_latent(counts):
    fit = lz.sample(squared, counts, draws=200, progress=False)
    f = fit.idata.posterior["f"]
    assert sorted(np.sign(f.mean(["draw", "row"]).values)) == [-1, -1, 1, 1]
    np.testing.assert_allclose(abs(f).mean(["chain", "draw"]), 3 + np.sin(X), atol=0.3)
    assert "several modes in the latent" in str(lz.diagnose(fit))


@slow
def test_one_chain_cannot_hide_a_mode_of_the_latent():
    with pytest.warns(lz.LatentzooWarning, match="The latent has another mode"):
        assert not lz.diagnose(lz.sample(squared, False, chains=1, progress=False)).ok


def test_only_what_shapes_the_correlations_gets_a_ladder():
    def model():
        rate = numpyro.sample("rate", dist.LogNormal(-3, 1))  # the inverse of a lengthscale
        f = lz.latent_gp(
            "f", lz.kernels.RBF(1 / rate, numpyro.sample("sd", dist.LogNormal())), DAYS
        )
        numpyro.sample("y", dist.Normal(f, numpyro.sample("tau", dist.LogNormal())), obs=WEEKLY)

    (ladder,) = Kernels(Joint(model)).ladders(np.array([-3.0, 0, 0]), np.ones(3))
    lengths = np.exp(-ladder.rungs[:, 0])
    assert ladder.entries == [0] and lengths[0] < 1 and lengths[-1] > 50
    assert (np.diff(np.log(lengths)) > 0).all() and (np.diff(np.log(lengths)) < np.log(3)).all()


@given(st.integers(0, 1000))
def test_a_crossing_is_undone_by_its_reverse(seed):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(3, 2, 2)) + 3 * np.eye(2)
    peaks = [Peak(Place(100 * rng.normal(size=2), rng.normal(), None), r @ r.T) for r in roots]
    basins, theta = Basins.around(peaks), jnp.asarray(peaks[0].draw(rng))
    gaussians = basins.centres, np.linalg.inv(basins.whiteners)
    origin = int(basins.of(theta))
    there, forward = basins.cross(theta, origin, 2, *gaussians)
    back, backward = basins.cross(there, 2, origin, *gaussians)
    np.testing.assert_allclose(back, theta)
    assert forward == (pytest.approx(-backward) if basins.of(there) == 2 else -np.inf)


@slow
def test_the_optimiser_finds_the_weekly_cycle_too():
    fit = lz.optimize(lz.models.gp_regression, DAYS, WEEKLY, progress=False)
    assert fit.idata.posterior["noise"].item() == pytest.approx(0.085, abs=0.01)


@slow
def test_followed_peaks_that_meet_are_one():
    problem = Problem(lz.models.gp_regression, (X, np.sin(2 * X)), {}, None)
    first, second = (landscape_for("block", problem.joint, problem.structure) for _ in range(2))
    best = first.search(random_key(0))[0]
    first.peaks = [best, best]
    second.follow(first)
    (only,) = second.search(random_key(0))
    assert only.log_mass == pytest.approx(best.log_mass, abs=0.1)


@slow
def test_a_latent_noise_that_runs_to_zero_makes_no_peak():
    crash = lz.datasets.motorcycle()
    options = {"likelihood": "heteroscedastic"}
    problem = Problem(lz.models.gp_regression, (crash["times"], crash["accel"]), options, None)
    landscape = landscape_for("block", problem.joint, problem.structure)
    for seed in range(4):
        best = problem.joint.unflatten(landscape.search(random_key(seed))[0].place.theta)
        assert 3 < np.exp(best["lengthscale"]) < 7 and np.exp(best["noise_amplitude"]) < 2
