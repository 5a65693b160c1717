"""The tuned route's moves keep exact joint draws of (z, θ, y), and broken ones do not."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import numpy as jnp

import latentzoo as lz
from latentzoo.analysis.checks.calibrate import _Observing
from latentzoo.analysis.predictive.simulate import simulate
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.tracing.joint import Joint
from latentzoo.inference.core.problem import Problem
from latentzoo.inference.core.starts import Starts
from latentzoo.inference.mcmc.gplvm import jumps, rows
from latentzoo.inference.mcmc.gplvm.ladder import Hold, Ladder, evenly_rejecting
from latentzoo.inference.mcmc.gplvm.sampler import TunedSampler
from latentzoo.inference.mcmc.gplvm.trajectory import retrying_hmc

REPLICATES = 2000
TABLE = np.random.default_rng(0).normal(size=(6, 3))
GAPPY = np.where(np.eye(6, 3), np.nan, TABLE)
LOG_NOISE, SD = -0.7, 0.4
PRIORS = {
    "noise": dist.LogNormal(LOG_NOISE, SD),
    "amplitude": dist.LogNormal(0, 0.3),
    "lengthscale": dist.LogNormal(0, 0.5),
}
slow = pytest.mark.slow


def changes(table, *, step_size=1e-12, jumps=0, hold=None, **options):
    """After a few sweeps from the truth: the worst drift in standard errors, and how much moved.

    With a `hold` on the log noise, there is a second level at β = 0, whose exact draws are known.
    """
    problem = Problem(lz.models.gplvm, (table,), {"priors": PRIORS} | options, None)
    truths = jax.device_get(simulate(problem.layout, jax.random.PRNGKey(0), 2 * REPLICATES)[0])
    observing = _Observing(problem.layout.model, {"y": truths["y"][0]})
    joint, settings = Joint(observing), {"jumps": jumps, "sweeps": 4, "levels": 2}
    sampler = TunedSampler("hmc", joint, problem.structure, Starts(joint, None), 50, settings)
    target, blank, rng = sampler.target, sampler.blank(), np.random.default_rng(0)
    thetas = np.array(jax.vmap(lambda v: joint.start(jax.random.PRNGKey(0), v))(truths))
    held, noise = np.zeros((2, 6)), 3  # the sites are in alphabetical order
    if hold:
        held[:, noise] = centre, stiffness = hold
        precision = stiffness + SD**-2
        mean = (stiffness * centre + LOG_NOISE / SD**2) / precision
        thetas[REPLICATES:, noise] = rng.normal(mean, precision**-0.5, REPLICATES)
    state = blank._replace(
        ladder=Ladder.of(np.array([1.0, 0] if hold else [1.0]), 2),
        step_sizes=np.full(2, step_size),
        aids=blank.aids._replace(hold=Hold(*held)),
        warmup=blank.warmup._replace(left=np.int64(0)),
    )
    sampler.schedule.slots = 2
    state = state._replace(warmup=state.warmup._replace(tally=sampler.schedule.blank_tally()))

    def summary(theta):
        point = target.split(theta)
        point = point._replace(places=point.places / target.lengthscales(point.others))
        z, fit = target.split(theta).places, target.density(point, None, 0.0).log_likelihood
        gaps = jnp.linalg.norm(point.places - jnp.roll(point.places, 1, 0), axis=1)
        return jnp.r_[fit, jnp.mean(z**2), jnp.log(gaps).mean(), point.others, point.others**2]

    @jit_lightly
    def before_and_after(key, points):
        theta = sampler.step(key, jax.tree.map(jnp.asarray, state._replace(points=points)))[1].theta
        first = target.theta(jax.tree.map(lambda slots: slots[0], points))[0]
        return jax.lax.map(summary, jnp.stack([first, theta]))

    results = []
    for number, key in enumerate(rng.integers(2**32, size=(REPLICATES, 2), dtype=np.uint32)):
        observing.data["y"].replace(truths["y"][number])
        pair = map(target.point, thetas[[number, REPLICATES + number]])
        results.append(before_and_after(key, jax.tree.map(lambda *p: np.stack(p), *pair)))
    change = np.diff(results, axis=1)[:, 0]
    change = change[:, change.std(0) > 1e-8]
    drift = np.abs(change.mean(0) / change.std(0)).max() * np.sqrt(REPLICATES)
    return drift, np.mean(np.abs(change[:, 0]) > 1e-6)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (TABLE, {}),
        pytest.param(GAPPY, {"latent_prior": "uniform"}, marks=slow),
        pytest.param(TABLE, {"inducing": 2}, marks=slow),
    ],
)
def test_the_scan_of_rows_keeps_the_joint_distribution(table, options):
    drift, moved = changes(table, **options)
    assert drift < 4 and moved > 0.9


@slow
def test_the_check_fails_when_q_is_left_out_of_the_weights(monkeypatch):
    def without_q(*args, candidates=rows.candidates):
        offered, log_q = candidates(*args)
        return offered, 0 * log_q

    monkeypatch.setattr(rows, "candidates", without_q)
    assert changes(TABLE)[0] > 10


@slow
@pytest.mark.parametrize("hold", [(LOG_NOISE, 0.0), (0.0, 20.0)])
def test_all_moves_and_the_exchange_keep_it_whatever_the_hold(hold):
    assert changes(TABLE, step_size=0.7, jumps=2, hold=hold)[0] < 4


@slow
def test_the_check_fails_when_swaps_forget_the_hold(monkeypatch):
    monkeypatch.setattr(Hold, "log_factor", lambda self, scales: 0.0)
    assert changes(TABLE, hold=(0.0, 20.0))[0] > 6


@slow
def test_the_check_fails_when_a_stretch_forgets_its_jacobian(monkeypatch):
    monkeypatch.setattr(jumps, "stretch", lambda *a, own=jumps.stretch: (own(*a)[0], jnp.zeros(())))
    assert changes(TABLE, jumps=2)[0] > 6


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_swaps_permute_the_levels_in_use(seed, levels):
    rng = np.random.default_rng(seed)
    ladder = Ladder.of(np.geomspace(1, 0.1, levels), 6)._replace(parity=seed % 2)
    sources = np.asarray(ladder.exchange(rng.normal(size=6), rng.random(6))[1])
    assert (sources[sources] == np.arange(6)).all()
    assert (sources[levels:] == np.arange(levels, 6)).all()


def test_a_ladder_that_never_rejects_makes_a_round_trip_in_every_two_sweeps():
    ladder, trips = Ladder.of(np.geomspace(1, 0.1, 4), 6), []
    for _ in range(28):
        ladder, _, _, returned = ladder.exchange(np.zeros(6), np.zeros(6))
        trips.append(returned)
    assert sum(trips[8:]) == 10


def test_levels_crowd_where_swaps_are_rejected():
    betas = evenly_rejecting(np.array([1, 0.5, 0.25]), np.array([0.9, 0.3]), 5)
    np.testing.assert_allclose(betas, 0.5 ** np.array([0, 1 / 3, 2 / 3, 1, 2]), rtol=0.01)


def test_a_retried_trajectory_keeps_a_density_with_a_stiff_side():
    """Half-normals of sd 1 and 0.1 meet at zero, and the step is unstable on the narrow one."""

    def potential(x):
        return jnp.sum(jnp.where(x > 0, x, 10 * x) ** 2) / 2

    rng, count = np.random.default_rng(0), 40_000
    exact = np.abs(rng.normal(size=(count, 1))) * np.where(rng.random((count, 1)) < 1 / 11, -0.1, 1)
    move = jax.jit(jax.vmap(lambda key, x: retrying_hmc(key, potential, x, 0.6)))
    x = exact
    for seed in range(5):
        x, _, stats = move(jax.random.split(jax.random.PRNGKey(seed), count), x)
    assert np.mean(stats["retries"]) > 0.1 and not np.any(stats["diverging"])
    for statistic in (lambda v: v < 0, np.abs, lambda v: v > 1.5):
        change = np.asarray(statistic(x), float) - statistic(exact)
        assert abs(change.mean()) < 4 * change.std() / np.sqrt(count)
