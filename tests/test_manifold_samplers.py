"""Manifold MALA and RMHMC keep their targets, and the checks of that can fail."""

import subprocess
import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import ROOT, assert_mean, assert_same_posterior
from jax import numpy as jnp
from numpyro.infer import MCMC
from numpyro.infer.hmc_util import euclidean_kinetic_energy, velocity_verlet
from scipy import stats
from sklearn.datasets import load_wine

import latentzoo as lz
from latentzoo.inference.mcmc.kernels import integrator, manifold_mala
from latentzoo.inference.mcmc.kernels.sampler import MANIFOLD_KERNELS

CHAINS, ITERATIONS = 2500, 8
SETTINGS = {
    "smmala": {"step_size": 1.0},
    "mmala": {"step_size": 1.0},
    "rmhmc": {"step_size": 1.0, "max_iterations": 7},
}
slow = pytest.mark.slow


def funnel():
    height = numpyro.sample("height", dist.Normal(0, 1.5))
    numpyro.sample("width", dist.Normal(0, jnp.exp(height / 2)))


def to_normal(z):
    """A curved funnel is two standard normals in these coordinates."""
    return jnp.stack([z[0] / 1.5, (z[1] - jnp.sin(z[0])) * jnp.exp(-z[0] / 2)])


def potential(z):
    return jnp.sum(to_normal(z) ** 2) / 2 + z[0] / 2


def metric(z):
    jacobian = jax.jacfwd(to_normal)(z)
    return jacobian.T @ jacobian + jnp.diag(jnp.array([0.5, 0]))


def stepped_from_exact_draws(sampler):
    """The smallest Kolmogorov-Smirnov p-value after stepping, and the chains' history."""
    white = np.random.default_rng(0).normal(size=(2, CHAINS))
    height = 1.5 * white[0]
    start = np.column_stack([height, np.sin(height) + np.exp(height / 2) * white[1]])
    kernel = MANIFOLD_KERNELS[sampler](potential_fn=potential, metric=metric, **SETTINGS[sampler])

    def run(keys):
        def step(state, _):
            return (kernel.sample(state, (), {}),) * 2

        return jax.lax.scan(step, kernel.init(keys, 0, start, (), {}), length=ITERATIONS)[1]

    history = jax.jit(run)(jax.random.split(jax.random.PRNGKey(0), CHAINS))
    end = np.asarray(to_normal(history.z[-1].T))
    assert all(np.corrcoef(a, b)[0, 1] < 0.6 for a, b in zip(white, end, strict=True)), "stuck"
    chances = [stats.kstest(row, "norm").pvalue for row in end]
    return min(*chances, stats.kstest(np.sum(end**2, 0), "chi2", (2,)).pvalue), history


@pytest.mark.parametrize("sampler", ["smmala", "mmala"])
def test_manifold_mala_keeps_a_funnel(sampler):
    assert stepped_from_exact_draws(sampler)[0] > 1e-3


def test_rmhmc_keeps_a_funnel_even_when_many_steps_fail():
    chance, history = stepped_from_exact_draws("rmhmc")
    assert chance > 1e-3
    assert history.failed_solver.mean() > 0.03
    assert history.failed_reversal.mean() > 0.03
    failed = np.asarray(history.failed_solver | history.failed_reversal)[1:]
    assert not np.diff(history.z, axis=0)[failed].any()


@slow
@pytest.mark.parametrize(("sampler", "module"), [("smmala", manifold_mala), ("rmhmc", integrator)])
def test_the_check_fails_without_the_log_determinant(sampler, module, monkeypatch):
    monkeypatch.setattr(module, "half_log_det", lambda _: 0.0)
    assert stepped_from_exact_draws(sampler)[0] < 1e-6


@pytest.mark.parametrize("reverse", ["absent", pytest.param("under the old metric", marks=slow)])
def test_the_check_fails_without_the_reverse_proposal(reverse, monkeypatch):
    right = manifold_mala.log_ratio

    def wrong(old, new, step):
        if reverse == "absent":
            return old.potential_energy - new.potential_energy
        return right(old, new._replace(factor=old.factor), step)

    monkeypatch.setattr(manifold_mala, "log_ratio", wrong)
    assert stepped_from_exact_draws("smmala")[0] < 1e-6


def test_the_full_drift_is_that_of_the_diffusion():
    z, kernel = np.array([0.4, -0.7]), lz.ManifoldMALA(potential_fn=potential, metric=metric)

    def drift(z):
        slopes = jax.jacfwd(lambda at: jnp.linalg.inv(metric(at)))(z)
        return jnp.einsum("ijj->i", slopes) - jnp.linalg.solve(metric(z), jax.grad(potential)(z))

    state = jax.jit(lambda key: kernel.init(key, 0, z, (), {}))(jax.random.PRNGKey(0))
    np.testing.assert_allclose(state.drift, jax.jit(drift)(z))


MASS, START = np.array([[2.0, 0.6], [0.6, 1.0]]), np.array([0.3, -0.2])


def chain(kernel, length):
    def run(key):
        first = kernel.init(key, 0, START, (), {})
        return first, jax.lax.scan(
            lambda s, _: (kernel.sample(s, (), {}),) * 2, first, length=length
        )[1]

    return jax.jit(run)(jax.random.PRNGKey(0))


@slow
def test_with_a_constant_metric_manifold_mala_is_mala():
    same = {"potential_fn": potential, "step_size": 0.8}
    plain = chain(lz.MALA(**same, inverse_mass_matrix=np.linalg.inv(MASS), dense_mass=True), 50)[1]
    assert len(np.unique(plain.z[:, 0])) > 20
    for simplified in (True, False):
        ours = chain(lz.ManifoldMALA(**same, metric=lambda _: MASS, simplified=simplified), 50)[1]
        np.testing.assert_allclose(ours.z, plain.z, atol=1e-9)


def test_with_a_constant_metric_rmhmc_is_hmc():
    first, ours = chain(
        lz.RMHMC(potential_fn=potential, metric=MASS, step_size=0.7, num_steps=3), 20
    )
    begin, leapfrog = velocity_verlet(potential, euclidean_kinetic_energy)
    inverse = np.linalg.inv(MASS)

    @jax.jit
    def hmc(key, z):
        _, noise_key, accept_key, _ = jax.random.split(key, 4)
        start = begin(z, np.linalg.cholesky(MASS) @ jax.random.normal(noise_key, (2,)))
        end = jax.lax.fori_loop(0, 3, lambda _, state: leapfrog(0.7, inverse, state), start)
        before, after = (s.potential_energy + s.r @ inverse @ s.r / 2 for s in (start, end))
        chance = jnp.minimum(jnp.exp(before - after), 1)
        return jnp.where(jax.random.uniform(accept_key) < chance, end.z, z), chance

    key, z = first.rng_key, START
    for i in range(20):
        (z, chance), key = hmc(key, z), ours.rng_key[i]
        np.testing.assert_allclose([*ours.z[i], ours.accept_prob[i]], [*z, chance], atol=1e-8)
    assert ours.accept_prob.min() < 0.95 < ours.accept_prob.max()


@slow
def test_a_gplvm_agrees_with_nuts():
    y = load_wine().data[::40, :2]
    priors = {"lengthscale": 1.0, "noise": dist.LogNormal(-0.5, 0.2)}
    options = {"latent_dim": 1, "priors": priors, "chains": 2, "progress": False}
    ours = lz.sample(lz.models.gplvm, y, sampler="rmhmc", variant="marginal", warmup=200, **options)
    assert_same_posterior(ours, lz.sample(lz.models.gplvm, y, **options), ["noise", "amplitude"])


def test_a_solver_capped_at_one_iteration_fails_and_diagnose_explains():
    capped = {"max_iterations": 1, "adapt_step_size": False}
    settings = {"chains": 1, "warmup": 0, "draws": 20, "progress": False}
    fit = lz.sample(funnel, sampler="rmhmc", sampler_options=capped, **settings)
    statistics = fit.idata.sample_stats
    assert statistics["failed_solver"].all()
    assert not (statistics["diverging"] | statistics["failed_reversal"]).any()
    assert not np.ptp(fit.idata.posterior["height"].values)
    assert not lz.diagnose(fit).ok
    assert "20 proposal(s) had an implicit step" in str(lz.diagnose(fit))
    statistics["failed_reversal"][0, :3] = True
    assert "3 proposal(s) had an irreversible step" in str(lz.diagnose(fit))


def test_a_metric_passed_to_sample_gets_the_unconstrained_values():
    def model():
        numpyro.sample("scale", dist.LogNormal(0, 1e-4))

    fixed = {"metric": lambda v: 1e8 + v["scale"][None] ** 2, "adapt_step_size": False}
    fit = lz.sample(model, sampler="smmala", sampler_options=fixed, warmup=0, progress=False)
    assert fit.idata.sample_stats["acceptance_rate"].mean() > 0.95


@pytest.mark.parametrize(
    ("sampler", "options", "message"),
    [
        ("smmala", {"simplified": False}, "takes only metric, step_size"),
        ("mmala", {"step_size": -1}, "step_size must be a positive"),
        ("mmala", {"metric": np.eye(3)}, "there are 2 unconstrained"),
        ("mmala", {"metric": "fisher"}, "a function or a matrix"),
        ("mmala", {"metric": -np.eye(2)}, "metric is positive definite"),
        ("rmhmc", {"target_accept_prob": 1}, "below 1"),
        ("rmhmc", {"num_steps": 0.5}, "num_steps must be a whole number"),
    ],
)
def test_bad_options_are_named(sampler, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lz.sample(funnel, sampler=sampler, sampler_options=options, progress=False)


def test_a_kernel_needs_a_usable_metric():
    with pytest.raises(ValueError, match="needs a metric"):
        lz.RMHMC(potential_fn=potential)
    kernel = lz.ManifoldMALA(potential_fn=potential, metric=lambda z: z, simplified=True)
    with pytest.raises(ValueError, match="not positive definite"):
        MCMC(kernel, num_warmup=1, num_samples=1).run(jax.random.key(0), init_params=START)


UNDER_NUMPYRO = """
import sys
import jax, numpy as np, numpyro, numpyro.distributions as dist
numpyro.set_host_device_count(2)
numpyro.enable_x64()
from helpers import assert_mean
import latentzoo as lz
from latentzoo.inference.mcmc.kernels.sampler import MANIFOLD_KERNELS

def model(x, y):
    amplitude = numpyro.sample("amplitude", dist.LogNormal(0, 0.5))
    f = lz.latent_gp("f", lz.kernels.RBF(1.0, amplitude), x)
    numpyro.sample("y", dist.Normal(f, 1), obs=y)

x, y, grid = np.arange(3.0), np.array([2.0, 3.0, 1.0]), np.linspace(-3, 3, 301)
correlation = np.exp(-np.subtract.outer(x, x) ** 2 / 2)
covariances = np.exp(2 * grid)[:, None, None] * correlation + np.eye(3)
weights = np.exp(-np.linalg.inv(covariances) @ y @ y / 2 - 2 * grid**2)
weights /= np.sqrt(np.linalg.det(covariances))

assert jax.local_device_count() == 2
for sampler in MANIFOLD_KERNELS:
    kernel = MANIFOLD_KERNELS[sampler](lz.centered(model) if sampler == "smmala" else model)
    settings = {"num_chains": 2, "chain_method": sys.argv[1], "progress_bar": False}
    mcmc = numpyro.infer.MCMC(kernel, num_warmup=200, num_samples=1000, **settings)
    mcmc.run(jax.random.key(0), x, y)
    draws = np.log(mcmc.get_samples(group_by_chain=True)["amplitude"])
    assert (draws[0] != draws[1]).all()
    assert_mean(draws, weights @ grid / weights.sum())
    assert_mean(draws**2, weights @ grid**2 / weights.sum())
"""


@slow
@pytest.mark.parametrize("method", ["sequential", "vectorized", "parallel"])
def test_under_each_of_numpyros_chain_methods(method):
    command = [sys.executable, "-c", UNDER_NUMPYRO, method]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT / "tests")
    assert result.returncode == 0, result.stderr


@slow
def test_a_model_under_numpyro_with_vectorised_chains():
    kernel = lz.RMHMC(funnel)
    mcmc = MCMC(
        kernel,
        num_warmup=200,
        num_samples=800,
        num_chains=2,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0))
    assert_mean(mcmc.get_samples(group_by_chain=True)["height"] ** 2, 1.5**2)
    assert mcmc.get_extra_fields()["failed_reversal"].shape == (1600,)


@slow
@pytest.mark.parametrize("sampler", MANIFOLD_KERNELS)
def test_from_the_command_line(sampler, command):
    lz.datasets.coal_mining()[::10].to_csv("counts.csv", index=False)
    fit = "fit gp_counts counts.csv --target disasters --out run.nc --chains 1 --draws 50"
    options = '{"target_accept_prob": 0.7}'
    command(f"{fit} --warmup 50 --sampler {sampler} --variant centered --sampler-options", options)
    fit = lz.load("run.nc")
    assert fit.sampler == sampler
    assert not lz.diagnose(fit).stuck_chains


@slow
def test_a_resumed_run_has_the_draws_of_an_unbroken_one(tmp_path):
    settings = {"sampler": "rmhmc", "chains": 1, "warmup": 30, "progress": False}
    lz.save(lz.sample(funnel, draws=10, **settings), tmp_path / "run.nc")
    fits = (lz.sample(funnel, draws=30, resume=r, **settings) for r in (tmp_path / "run.nc", False))
    np.testing.assert_array_equal(*(fit.idata.posterior["height"] for fit in fits))
