"""The Metropolis-adjusted Langevin algorithm."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array
from jax import numpy as jnp
from numpyro.infer import init_to_uniform
from numpyro.infer.hmc_util import warmup_adapter

from latentzoo.gp.support.messages import Model

from ..metropolis import acceptance, choose
from .base import Potential, PotentialKernel


class MALAState(NamedTuple):
    i: Array
    z: Any
    potential_energy: Array
    gradient: Array  # of the potential, flat
    accept_prob: Array
    failed_density: Array  # the proposal's density or gradient could not be computed
    adapt_state: Any
    rng_key: Array


class MALA(PotentialKernel):
    """MALA (Roberts and Tweedie 1996) for `numpyro.infer.MCMC`, with NumPyro's warm-up.

    The proposal is N(z + ½ ε² M⁻¹ ∇log p, ε² M⁻¹).

    Args:
        model: a NumPyro model. Give either this or `potential_fn`.
        potential_fn: the negative log density of a pytree of unconstrained values.
        step_size: ε, or its first value if it adapts.
        inverse_mass_matrix: M⁻¹ or its diagonal, or its first value if it adapts.
        adapt_step_size: whether warm-up tunes ε.
        adapt_mass_matrix: whether warm-up tunes M.
        dense_mass: whether M is a full matrix.
        target_accept_prob: the acceptance rate that warm-up aims for.
        init_strategy: as for NUTS.
    """

    def __init__(
        self,
        model: Model | None = None,
        potential_fn: Callable[[Any], Array] | None = None,
        *,
        step_size: float = 0.1,
        inverse_mass_matrix: Array | None = None,
        adapt_step_size: bool = True,
        adapt_mass_matrix: bool = True,
        dense_mass: bool = False,
        target_accept_prob: float = 0.574,
        init_strategy: Any = init_to_uniform,
    ) -> None:
        super().__init__(model, potential_fn, init_strategy)
        self._initial = float(step_size), inverse_mass_matrix
        self._adaptation = {
            "adapt_step_size": adapt_step_size,
            "adapt_mass_matrix": adapt_mass_matrix,
            "dense_mass": dense_mass,
            "target_accept_prob": target_accept_prob,
        }

    def begin(self, key: Array, z: Array, potential: Potential) -> MALAState:
        start_adapting, _ = warmup_adapter(self.num_warmup, **self._adaptation)
        adapt_state = start_adapting((z,), key, *self._initial, mass_matrix_size=z.size)
        energy, gradient = jax.value_and_grad(potential)(z)
        zero = jnp.zeros((), z.dtype)
        return MALAState(
            jnp.array(0), z, energy, gradient, zero, jnp.array(False), adapt_state, key
        )

    def move(self, state: MALAState, potential: Potential) -> MALAState:
        key, noise_key, accept_key = jax.random.split(state.rng_key, 3)
        tuning = state.adapt_state
        step = tuning.step_size
        times = jnp.multiply if tuning.inverse_mass_matrix.ndim == 1 else jnp.matmul

        # One leapfrog step, whose energy change equals the Metropolis-Hastings log ratio.
        momentum = times(tuning.mass_matrix_sqrt, jax.random.normal(noise_key, state.z.shape))
        halfway = momentum - step / 2 * state.gradient
        z = state.z + step * times(tuning.inverse_mass_matrix, halfway)
        energy, gradient = jax.value_and_grad(potential)(z)
        final = halfway - step / 2 * gradient
        kinetic = [p @ times(tuning.inverse_mass_matrix, p) / 2 for p in (momentum, final)]
        log_ratio = state.potential_energy + kinetic[0] - energy - kinetic[1]

        failed = jnp.isnan(log_ratio)
        accept_prob = acceptance(log_ratio)
        z, energy, gradient = choose(
            jax.random.uniform(accept_key) < accept_prob,
            (z, energy, gradient),
            (state.z, state.potential_energy, state.gradient),
        )
        if self.num_warmup:
            _, adapt = warmup_adapter(self.num_warmup, **self._adaptation)
            tuning = jax.lax.cond(
                state.i < self.num_warmup,
                lambda old: adapt(state.i, accept_prob, (z,), old),
                lambda old: old,
                tuning,
            )
        return MALAState(state.i + 1, z, energy, gradient, accept_prob, failed, tuning, key)
