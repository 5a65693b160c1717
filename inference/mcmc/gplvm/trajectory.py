"""Short HMC that retries a divergent trajectory in smaller steps (Modi et al. 2023).

Rows that pass close to one another meet a wall that is far stiffer than most of the posterior. A
step small enough for it would be wasted everywhere else.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array
from jax import numpy as jnp
from numpyro.infer.hmc_util import euclidean_kinetic_energy, velocity_verlet

from ..metropolis import acceptance, choose

LEAPFROG_STEPS = 8
_REFINEMENT = 4
_DIVERGENT = 1000.0  # a rise in energy, as in NumPyro
_FIRST, _RETRY, _REVERSE = range(3)


class Outcome(NamedTuple):
    position: Array
    grad: Array  # of the potential
    stats: dict[str, Array]


def retrying_hmc(
    key: Array, potential: Callable[[Array], Array], position: Array, step_size: Array
) -> Outcome:
    """With a unit mass. It counts as divergent only if the retry diverges too."""
    begin, leapfrog = velocity_verlet(potential, euclidean_kinetic_energy)
    for_momentum, for_choice = jax.random.split(key)
    start = begin(position, jax.random.normal(for_momentum, position.shape))

    def energy(state: Any) -> Array:
        return state.potential_energy + state.r @ state.r / 2

    def attempt(carried: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
        stage, proposal, rises = carried
        origin = choose(stage == _REVERSE, proposal._replace(r=-proposal.r), start)
        parts = jnp.where(stage == _RETRY, _REFINEMENT, 1)
        end = jax.lax.fori_loop(
            0,
            parts * LEAPFROG_STEPS,
            lambda _, state: leapfrog(step_size / parts, jnp.ones_like(position), state),
            origin,
        )
        rise = jnp.nan_to_num(energy(end) - energy(origin), nan=jnp.inf)
        return stage + 1, choose(stage == _REVERSE, proposal, end), rises.at[stage].set(rise)

    def goes_on(carried: tuple[Array, Any, Array]) -> Array:
        stage, _, rises = carried
        return (stage == _FIRST) | ((stage <= _REVERSE) & (rises[_FIRST] > _DIVERGENT))

    begun = jnp.array(_FIRST), start, jnp.zeros(3)
    _, proposal, rises = jax.lax.while_loop(goes_on, attempt, begun)
    retried, diverged, retries_in_reverse = rises > _DIVERGENT
    # The way back is open only if the first trajectory from the proposal would diverge as well.
    p_first, p_retry = acceptance(-rises[_FIRST]), acceptance(-rises[_RETRY]) * retries_in_reverse
    accepted = jax.random.uniform(for_choice) < jnp.where(retried, p_retry, p_first)
    end = choose(accepted, proposal, start)
    stats = {"acceptance_rate": p_first, "diverging": diverged, "retries": retried}
    stats |= {"n_steps": LEAPFROG_STEPS * (1 + retried * (_REFINEMENT + 1)), "energy": energy(end)}
    return Outcome(end.z, end.z_grad, stats)
