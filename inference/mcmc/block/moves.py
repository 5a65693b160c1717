"""The block sampler's proposals for the hyperparameters, and for the latents' white noise."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import ndtr

from ..metropolis import acceptance, choose
from .target import Target

Pair = tuple[Array, Array]  # θ and the noise
INDEPENDENT, WALK, GRADIENT, LATENT = range(4)
DEGREES_OF_FREEDOM = 7
_QUARTER_TURN = jnp.pi / 2  # the trajectory that makes a draw of a standard normal independent
_MOST_GRADIENT_STEPS, _MOST_LATENT_STEPS = 10, 24
# The lengthscale of an input that may be idle has a long, flat tail. A chain diffuses along it, at
# a rate that grows with the square of a trajectory's length.
_LONGER_REACH = 1.3
_RESCALINGS = 8  # on each factorisation
_SHORT_STEP, _SHORT_STEP_SHARE = 0.4, 0.3


class Proposal(NamedTuple):
    """A fitted location and scale for θ, and how often to use each kind of move."""

    centre: Any
    factor: Any  # lower triangular
    walk_share: Any
    gradient_share: Any  # None if the move is never used, so that it is not compiled
    # Set where the sites are a poor guide. The gradient move then follows the target itself, and
    # the walk keeps to these directions, which change the amplitude of each field.
    walk_axes: Any = None
    # Set where the sites also grow in step with those amplitudes, so that `_rescale` can replace
    # the walk. It maps θ to its place along the axes.
    axis_places: Any = None

    @property
    def follows_target(self) -> bool:
        return self.walk_axes is not None

    @property
    def rescales(self) -> bool:
        return self.axis_places is not None

    def normals_needed(self, noise: int) -> int:
        """By `propose`, given the size of the noise."""
        extra = _RESCALINGS * (3 + len(self.walk_axes) + noise) if self.rescales else 0
        return self.centre.shape[-1] + DEGREES_OF_FREEDOM + extra


def shortening(uniform: Array) -> Array:
    """A large amplitude steepens the likelihood, and there only a short step is accepted."""
    return jnp.where(uniform < _SHORT_STEP_SHARE, _SHORT_STEP, 1.0)


def propose(
    start: Pair,
    proposal: Proposal,
    steps: Array,
    target: Target,
    normal: Array,
    for_kind: Array,
    for_jitter: Array,
) -> tuple[Pair, Array, Array, Array]:
    """A new θ and noise, a term for the log ratio, any inner moves' acceptance, and the kind.

    `target` only steers a move: leapfrog is reversible and keeps volume under any force.
    """
    (theta, noise), (centre, factor, walk_share, gradient_share, walk_axes, _) = start, proposal
    kind = jnp.where(for_kind < walk_share, WALK, INDEPENDENT)
    momentum, for_tails, for_noise = jnp.split(normal, len(theta) + np.r_[0, DEGREES_OF_FREEDOM])
    jitter = 0.7 + 0.6 * for_jitter

    heavy = momentum / jnp.sqrt(jnp.mean(for_tails**2))
    current = solve_triangular(factor, theta - centre, lower=True)
    tails = [jnp.log1p(u @ u / DEGREES_OF_FREEDOM) for u in (heavy, current)]
    student_ratio = (DEGREES_OF_FREEDOM + len(theta)) / 2 * (tails[0] - tails[1])
    stride = momentum
    if proposal.follows_target:
        stride = solve_triangular(factor, momentum[: len(walk_axes)] @ walk_axes, lower=True)
    white = jnp.where(kind == WALK, current + steps[WALK] * jitter * stride, heavy)
    cheap = (
        (centre + factor @ white, noise),
        jnp.where(kind == WALK, 0, student_ratio),
        jnp.ones(()),
    )
    if proposal.rescales:
        rescale = partial(_rescale, start, proposal, steps[WALK], target, for_noise)
        cheap = jax.lax.cond(kind == WALK, rescale, lambda: cheap)
    if gradient_share is None:
        return *cheap, kind

    step = steps[GRADIENT] * jitter
    reach = _LONGER_REACH if proposal.rescales else 1
    count = jnp.ceil(reach * jnp.minimum(_QUARTER_TURN / steps[GRADIENT], _MOST_GRADIENT_STEPS))
    grad = jax.grad(target.log_density if proposal.follows_target else target.log_surrogate)

    def leapfrog(_: Array, phase: tuple[Array, Array]) -> tuple[Array, Array]:
        halfway = phase[0] + step / 2 * factor @ phase[1]
        kicked = phase[1] + step * grad(halfway, noise) @ factor
        return halfway + step / 2 * factor @ kicked, kicked

    chosen = 1 - for_kind <= gradient_share
    end, final = jax.lax.fori_loop(0, (chosen * count).astype(int), leapfrog, (theta, momentum))
    log_ratio = (momentum @ momentum - final @ final) / 2
    return choose(chosen, ((end, noise), log_ratio, 1.0, GRADIENT), (*cheap, kind))


def _rescale(
    start: Pair, proposal: Proposal, step: Array, target: Target, normal: Array
) -> tuple[Pair, Array, Array]:
    """Several HMC moves of the amplitudes and the noise together, on one factorisation.

    That is made at the middle of the axes, so that it is the same from either end. The moves are
    then reversible under its density, and only the change in its error is left to judge.
    """
    (theta, noise), axes = start, proposal.walk_axes
    place = proposal.axis_places @ (theta - proposal.centre)
    middle = theta - place @ axes
    log_density, normal = target.rescaled_from(middle), normal.reshape(_RESCALINGS, -1)

    def placed(both: Array) -> Pair:
        return middle + both[: len(axes)] @ axes, both[len(axes) :]

    def correction(both: Array) -> Array:
        """To a standard normal density of both."""
        return log_density(*placed(both)) + jnp.sum(both[: len(axes)] ** 2) / 2

    def move(old: tuple[Array, Array], numbers: Array) -> tuple[tuple[Array, Array], Array]:
        uniform, momentum = ndtr(numbers[:3]), numbers[3:]
        short = step * shortening(uniform[0])
        both, fall = rotate_and_kick(old[0], momentum, short, uniform[1], jax.grad(correction))
        p_accept = acceptance(fall + (w := correction(both)) - old[1])
        return choose(uniform[2] < p_accept, (both, w), old), p_accept

    before = correction(first := jnp.r_[place, noise])
    (last, after), rates = jax.lax.scan(move, (first, before), normal)
    log_ratio = before - after + (jnp.sum(last[: len(axes)] ** 2) - place @ place) / 2
    return placed(last), log_ratio, rates.mean()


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
