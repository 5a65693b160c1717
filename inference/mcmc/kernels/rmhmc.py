"""Riemann manifold Hamiltonian Monte Carlo."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array
from jax import numpy as jnp
from numpyro.infer import init_to_uniform

from latentzoo.gp.support.messages import Model
from latentzoo.gp.support.validation import check_count, check_positive

from ..metropolis import acceptance, choose
from .integrator import (
    FINE,
    IRREVERSIBLE,
    NO_DENSITY,
    UNSOLVED,
    IntegratorState,
    Solver,
    Step,
    integrate,
    locate,
)
from .manifold import Manifold, ManifoldKernel, StepSize

_DIVERGENT_ENERGY = 1000.0


class RMHMCState(NamedTuple):
    i: Array
    z: Any
    potential_energy: Array
    factor: Array
    gradient: Array
    energy: Array
    accept_prob: Array
    num_steps: Array
    solver_iterations: Array
    diverging: Array  # every step was sound, but the energy error was huge
    failed_solver: Array  # a step's implicit equation was not solved
    failed_reversal: Array  # a step did not return to its start when run backwards
    failed_density: Array  # the density or the metric could not be computed
    adapt_state: StepSize
    rng_key: Array


def jittered_length(key: Array, length: float, step_size: Array, most_steps: int) -> Array:
    """From 0.5 to 1.5 times `length`, shrunk if it could take more than `most_steps`."""
    middle = jnp.minimum(length, most_steps * step_size / 1.5)
    return middle * jax.random.uniform(key, (), step_size.dtype, 0.5, 1.5)


class RMHMC(ManifoldKernel):
    """RMHMC (Girolami and Calderhead 2011) for `numpyro.infer.MCMC`.

    H = -log p + ½ log|G| + ½ pᵀG⁻¹p. Each implicit step is also run backwards. If one cannot be
    solved or does not return, `failed_solver` or `failed_reversal` marks the rejection.

    Args:
        model: a NumPyro model. Give either this or `potential_fn`.
        potential_fn: the negative log density of a pytree of unconstrained values.
        metric: a function from those values to a positive definite matrix in `ravel_pytree` order
            (or to its diagonal), or a constant one. The default is the model's `fisher_metric`.
        step_size: the largest step, or its first value if it adapts.
        adapt_step_size: whether warm-up tunes the step size.
        target_accept_prob: the acceptance rate that warm-up aims for. Failures count as zero.
        trajectory_length: each trajectory runs for a random 0.5 to 1.5 times this.
        max_num_steps: shortens trajectories that could need more steps.
        num_steps: a fixed number of steps, in place of the two options above.
        tolerance: of the solver's residual, relative to the momentum. The default is 1e-5, or
            1e-4 in float32. The solver makes one more correction after it is met.
        max_iterations: of the solver, in each direction of each step.
        init_strategy: as for NUTS.
    """

    default_fields = ("z", "diverging", "failed_solver", "failed_reversal", "failed_density")

    def __init__(
        self,
        model: Model | None = None,
        potential_fn: Callable[[Any], Array] | None = None,
        *,
        metric: Any = None,
        step_size: float = 0.3,
        adapt_step_size: bool = True,
        target_accept_prob: float = 0.8,
        trajectory_length: float = math.pi / 2,
        max_num_steps: int = 32,
        num_steps: int | None = None,
        tolerance: float | None = None,
        max_iterations: int = 30,
        init_strategy: Any = init_to_uniform,
    ) -> None:
        tuning = step_size, adapt_step_size, target_accept_prob
        super().__init__(model, potential_fn, metric, *tuning, init_strategy)
        check_positive("trajectory_length", trajectory_length)
        check_count("max_num_steps", max_num_steps, 1)
        check_count("max_iterations", max_iterations, 1)
        if num_steps is not None:
            check_count("num_steps", num_steps, 1)
        if tolerance is not None:
            check_positive("tolerance", tolerance, 0.01)
        self._length, self._most_steps = trajectory_length, max_num_steps
        self._num_steps = num_steps
        self._tolerance, self._max_iterations = tolerance, max_iterations

    def begin(self, key: Array, z: Array, manifold: Manifold) -> RMHMCState:
        point: IntegratorState = jax.jit(lambda at: locate(manifold, at))(z)
        tuning = self.first_step_size(z.dtype)
        zero, count, no = jnp.zeros((), z.dtype), jnp.array(0), jnp.array(False)
        return RMHMCState(count, *point, zero, zero, count, count, no, no, no, no, tuning, key)

    def _plan(self, key: Array, largest: Array) -> tuple[Array, Array]:
        """The number of steps and their size. Neither depends on the position."""
        if self._num_steps is not None:
            return jnp.asarray(self._num_steps), largest
        length = jittered_length(key, self._length, largest, self._most_steps)
        count = jnp.ceil(length / largest)
        return count.astype(int), length / count

    def move(self, state: RMHMCState, manifold: Manifold) -> RMHMCState:
        key, noise_key, accept_key, length_key = jax.random.split(state.rng_key, 4)
        old = IntegratorState(state.z, state.potential_energy, state.factor, state.gradient)
        momentum = jax.random.normal(noise_key, old.z.shape, old.z.dtype) @ old.factor
        count, step = self._plan(length_key, state.adapt_state.step_size)
        default_tolerance = 1e-5 if old.z.dtype == jnp.float64 else 1e-4
        solver = Solver(self._tolerance or default_tolerance, self._max_iterations)

        def advance(carried: tuple[Array, Step]) -> tuple[Array, Step]:
            taken, last = carried
            new = integrate(manifold, last.point, last.momentum, step, solver)
            return taken + 1, new._replace(iterations=last.iterations + new.iterations)

        taken, end = jax.lax.while_loop(
            lambda carried: (carried[0] < count) & (carried[1].outcome == FINE),
            advance,
            (jnp.array(0), Step(old, momentum, jnp.array(FINE), jnp.array(0))),
        )
        before, after = old.energy(momentum), end.point.energy(end.momentum)
        sound = end.outcome == FINE
        accept_prob = jnp.where(sound, acceptance(before - after), 0)
        accepted = jax.random.uniform(accept_key) < accept_prob
        point: IntegratorState = choose(accepted, end.point, old)
        return RMHMCState(
            state.i + 1,
            *point,
            energy=jnp.where(accepted, after, before),
            accept_prob=accept_prob,
            num_steps=taken,
            solver_iterations=end.iterations,
            diverging=sound & (after - before > _DIVERGENT_ENERGY),
            failed_solver=end.outcome == UNSOLVED,
            failed_reversal=end.outcome == IRREVERSIBLE,
            failed_density=end.outcome == NO_DENSITY,
            adapt_state=self.tuned(state, accept_prob),
            rng_key=key,
        )
