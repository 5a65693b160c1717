"""Langevin proposals under a metric that depends on the position."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array
from jax import numpy as jnp
from numpyro.infer import init_to_uniform

from latentzoo.gp.linalg.cholesky import half_log_det, inverse, solve, solve_upper, upper_factor
from latentzoo.gp.support.messages import Model

from ..metropolis import acceptance, choose
from .manifold import Manifold, ManifoldKernel, StepSize


class DiffusionState(NamedTuple):
    z: Array
    potential_energy: Array
    factor: Array  # U, where the metric is UᵀU
    drift: Array  # the proposal's mean is z + ½ ε² drift


class ManifoldMALAState(NamedTuple):
    i: Array
    z: Any
    potential_energy: Array
    factor: Array
    drift: Array
    accept_prob: Array
    failed_density: Array  # the proposal's density or metric could not be computed
    adapt_state: StepSize
    rng_key: Array


def log_proposal(start: DiffusionState, end: Array, step: Array) -> Array:
    """The log density of proposing `end` from `start`, up to a constant."""
    white = start.factor @ (end - start.z - step**2 / 2 * start.drift) / step
    return half_log_det(start.factor) - white @ white / 2


def log_ratio(old: DiffusionState, new: DiffusionState, step: Array) -> Array:
    proposals = log_proposal(new, old.z, step) - log_proposal(old, new.z, step)
    return old.potential_energy - new.potential_energy + proposals


class ManifoldMALA(ManifoldKernel):
    """Manifold MALA (Girolami and Calderhead 2011) for `numpyro.infer.MCMC`.

    The proposal is N(z + ½ ε² (G⁻¹ ∇log p + Λ), ε² G⁻¹), where Λᵢ = Σⱼ ∂ⱼ(G⁻¹)ᵢⱼ is the drift
    that makes the diffusion keep the target (Xifara et al. 2014).

    Args:
        model: a NumPyro model. Give either this or `potential_fn`.
        potential_fn: the negative log density of a pytree of unconstrained values.
        metric: a function from those values to a positive definite matrix in `ravel_pytree` order
            (or to its diagonal), or a constant one. The default is the model's `fisher_metric`.
        simplified: leave out Λ, and so every derivative of the metric. The chain stays exact.
        step_size: ε, or its first value if it adapts.
        adapt_step_size: whether warm-up tunes ε.
        target_accept_prob: the acceptance rate that warm-up aims for.
        init_strategy: as for NUTS.
    """

    def __init__(
        self,
        model: Model | None = None,
        potential_fn: Callable[[Any], Array] | None = None,
        *,
        metric: Any = None,
        simplified: bool = False,
        step_size: float = 0.3,
        adapt_step_size: bool = True,
        target_accept_prob: float = 0.574,
        init_strategy: Any = init_to_uniform,
    ) -> None:
        tuning = step_size, adapt_step_size, target_accept_prob
        super().__init__(model, potential_fn, metric, *tuning, init_strategy)
        self._simplified = simplified

    def point(self, z: Array, manifold: Manifold) -> DiffusionState:
        energy, gradient = jax.value_and_grad(manifold.potential)(z)
        factor = upper_factor(manifold.metric.matrix(z))
        if not self._simplified:
            gradient += manifold.metric.divergence(z, inverse(factor))
        return DiffusionState(z, energy, factor, -solve(factor, gradient))

    def begin(self, key: Array, z: Array, manifold: Manifold) -> ManifoldMALAState:
        point: DiffusionState = jax.jit(lambda at: self.point(at, manifold))(z)
        tuning = self.first_step_size(z.dtype)
        zero = jnp.zeros((), z.dtype)
        return ManifoldMALAState(jnp.array(0), *point, zero, jnp.array(False), tuning, key)

    def move(self, state: ManifoldMALAState, manifold: Manifold) -> ManifoldMALAState:
        key, noise_key, accept_key = jax.random.split(state.rng_key, 3)
        old = DiffusionState(state.z, state.potential_energy, state.factor, state.drift)
        step = state.adapt_state.step_size
        noise = solve_upper(old.factor, jax.random.normal(noise_key, old.z.shape, old.z.dtype))
        new = self.point(old.z + step**2 / 2 * old.drift + step * noise, manifold)
        ratio = log_ratio(old, new, step)
        accept_prob = acceptance(ratio)
        point: DiffusionState = choose(jax.random.uniform(accept_key) < accept_prob, new, old)
        tuning = self.tuned(state, accept_prob)
        return ManifoldMALAState(state.i + 1, *point, accept_prob, jnp.isnan(ratio), tuning, key)
