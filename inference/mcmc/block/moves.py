"""The two transitions of the block sampler: hyperparameters, and the latents' white noise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array
from jax import numpy as jnp
from jax.scipy.linalg import solve_triangular

from ..metropolis import choose

INDEPENDENT, WALK, GRADIENT, LATENT = range(4)
DEGREES_OF_FREEDOM = 7
_QUARTER_TURN = jnp.pi / 2  # the trajectory that makes a draw of a standard normal independent
_MOST_GRADIENT_STEPS = 10
_MOST_LATENT_STEPS = 24


class Proposal(NamedTuple):
    """A fitted location and scale for θ, and how often to use each kind of move."""

    centre: Any
    factor: Any  # lower triangular
    walk_share: Any
    gradient_share: Any  # None if the move is never used, so that it is not compiled
    # Set where the sites are a poor guide. The gradient move then follows the target itself, and
    # the walk keeps to these directions, which change the amplitude of each field.
    walk_axes: Any = None


def propose(
    theta: Array,
    proposal: Proposal,
    steps: Array,
    grad: Callable[[Array], Array],
    normal: Array,
    uniform: Array,
) -> tuple[Array, Array, Array]:
    """A new θ, the log ratio of reverse to forward proposal densities, and the kind of move.

    `grad` only guides the GRADIENT move: leapfrog is reversible and keeps volume under any force.
    `normal` has len(θ) + DEGREES_OF_FREEDOM entries, and `uniform` has two.
    """
    centre, factor, walk_share, gradient_share, walk_axes = proposal
    kind = jnp.where(uniform[0] < walk_share, WALK, INDEPENDENT)
    momentum, for_tails = jnp.split(normal, [len(theta)])
    jitter = 0.7 + 0.6 * uniform[1]

    heavy = momentum / jnp.sqrt(jnp.mean(for_tails**2))
    current = solve_triangular(factor, theta - centre, lower=True)
    tails = [jnp.log1p(u @ u / DEGREES_OF_FREEDOM) for u in (heavy, current)]
    student_ratio = (DEGREES_OF_FREEDOM + len(theta)) / 2 * (tails[0] - tails[1])
    stride = momentum
    if walk_axes is not None:
        stride = solve_triangular(factor, momentum[: len(walk_axes)] @ walk_axes, lower=True)
    white = jnp.where(kind == WALK, current + steps[WALK] * jitter * stride, heavy)
    cheap = centre + factor @ white, jnp.where(kind == WALK, 0, student_ratio), kind
    if gradient_share is None:
        return cheap

    step = steps[GRADIENT] * jitter
    count = jnp.minimum(jnp.ceil(_QUARTER_TURN / steps[GRADIENT]), _MOST_GRADIENT_STEPS)

    def leapfrog(_: Array, phase: tuple[Array, Array]) -> tuple[Array, Array]:
        halfway = phase[0] + step / 2 * factor @ phase[1]
        kicked = phase[1] + step * grad(halfway) @ factor
        return halfway + step / 2 * factor @ kicked, kicked

    chosen = 1 - uniform[0] <= gradient_share
    end, final = jax.lax.fori_loop(0, (chosen * count).astype(int), leapfrog, (theta, momentum))
    return choose(chosen, (end, (momentum @ momentum - final @ final) / 2, GRADIENT), cheap)


def rotate_and_kick(
    white: Array, momentum: Array, step: Array, jitter: Array, grad: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """HMC for N(0, I) times exp(w), with the Gaussian part integrated exactly as a rotation.

    Returns the end point, and the fall in its Gaussian and kinetic energy. `grad` is ∇w.
    """
    count = jnp.minimum(jnp.ceil(_QUARTER_TURN / step), _MOST_LATENT_STEPS)
    angle = jnp.minimum(step, _QUARTER_TURN / count) * (0.85 + 0.3 * jitter)
    cos, sin = jnp.cos(angle / 2), jnp.sin(angle / 2)

    def turn(q: Array, p: Array) -> tuple[Array, Array]:
        return cos * q + sin * p, cos * p - sin * q

    def leapfrog(_: Array, phase: tuple[Array, Array]) -> tuple[Array, Array]:
        q, p = turn(*phase)
        return turn(q, p + angle * grad(q))

    q, p = jax.lax.fori_loop(0, count.astype(int), leapfrog, (white, momentum))
    return q, (white @ white + momentum @ momentum - q @ q - p @ p) / 2
