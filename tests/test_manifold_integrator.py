"""RMHMC's integrator, under a dense metric that varies with position."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import numpy as jnp
from scipy.integrate import solve_ivp

from latentzoo.gp.geometry.metric import GivenMetric
from latentzoo.inference.mcmc.kernels import integrator
from latentzoo.inference.mcmc.kernels.manifold import Manifold

START = np.array([0.3, -0.5, 0.8, 0.7, 1.1, -0.6])  # the position, then the momentum
seeds = st.integers(0, 2**32)


def potential(q):
    return jnp.sum(q**2) / 2 + (q[0] * q[1] - q[2]) ** 2


def metric(q):
    return jnp.diag(1 + q**2) + jnp.outer(jnp.sin(q + 1), jnp.sin(q + 1))


def hamiltonian(phase):
    q, p = jnp.split(phase, 2)
    kinetic = p @ jnp.linalg.solve(metric(q), p) + jnp.linalg.slogdet(metric(q))[1]
    return potential(q) + kinetic / 2


@jax.jit
def step(phase, size):
    manifold, (q, p) = Manifold(potential, GivenMetric(metric, lambda q: q, 3)), jnp.split(phase, 2)
    start = integrator.locate(manifold, q)
    end = integrator.integrate(manifold, start, p, size, integrator.Solver(1e-13, 50))
    return jnp.concatenate([end.point.z, end.momentum]), end.outcome


def flow(phase, size, count):
    for _ in range(count):
        phase, outcome = step(phase, size)
        assert outcome == integrator.FINE
    return np.asarray(phase)


@given(seeds)
def test_it_is_reversible(seed):
    start, flip = np.random.default_rng(seed).uniform(-1, 1, 6), np.repeat([1, -1], 3)
    end = flow(start, 0.2, 6)
    assert np.abs(end - start).max() > 0.1
    np.testing.assert_allclose(flip * flow(flip * end, 0.2, 6), start, atol=1e-10)


@given(seeds)
def test_it_is_symplectic_and_so_keeps_volume(seed):
    start = np.random.default_rng(seed).uniform(-1, 1, 6)
    nudged = [flow(start + h, 0.3, 2) - flow(start - h, 0.3, 2) for h in 1e-5 * np.eye(6)]
    jacobian, form = np.array(nudged) / 2e-5, np.kron([[0, 1], [-1, 0]], np.eye(3))
    np.testing.assert_allclose(jacobian @ form @ jacobian.T, form, atol=1e-6)
    assert np.linalg.det(jacobian) == pytest.approx(1, abs=1e-6)


def test_its_errors_in_energy_and_position_are_of_second_order():
    energy, slope = jax.jit(hamiltonian), jax.jit(jax.grad(hamiltonian))

    def motion(_, phase):
        return np.roll(slope(phase), 3) * np.repeat([1, -1], 3)

    exact = solve_ivp(motion, (0, 1), START, rtol=1e-10, atol=1e-10).y[:, -1]
    ends = [flow(START, 1 / count, count) for count in (16, 32, 64)]
    errors = np.array([[energy(end) - energy(START), np.abs(end - exact).max()] for end in ends])
    np.testing.assert_allclose(errors[:-1] / errors[1:], 4, rtol=0.03)


def test_large_steps_are_passed_only_if_they_return():
    rng, flip = np.random.default_rng(0), np.repeat([1, -1], 3)
    outcomes = []
    for start in rng.normal(size=(400, 6)) * np.repeat([1, 3], 3):
        end, outcome = step(start, 1.2)
        outcomes.append(int(outcome))
        if outcome == integrator.FINE:
            np.testing.assert_allclose(flip * step(flip * end, 1.2)[0], start, atol=1e-6)
    assert {integrator.FINE, integrator.UNSOLVED, integrator.IRREVERSIBLE} <= set(outcomes)
