"""A checked, symplectic integrator of H = U(q) + ½ log|G(q)| + ½ pᵀ G(q)⁻¹ p.

A step is a half kick from the first two terms, the implicit midpoint rule on the last, and another
half kick. With a constant metric that is leapfrog. The midpoint rule is solved for the velocity v:

    G(m) v = p + (ε/4) ∇ₘ vᵀG(m)v,    m = q + (ε/2) v.

Both sides come from one gradient of vᵀGv, so the solver never forms or factorises the metric.
"""

from typing import NamedTuple

import jax
from jax import Array
from jax import numpy as jnp

from latentzoo.gp.geometry.metric import Metric
from latentzoo.gp.linalg.cholesky import (
    factor_and_inverse,
    half_log_det,
    product,
    solve_lower,
    solve_upper,
)

from .manifold import Manifold

FINE, UNSOLVED, IRREVERSIBLE, NO_DENSITY = range(4)
_RETURN_SLACK = 10  # in tolerances: two estimates of one root are closer, and two roots are not


class Solver(NamedTuple):
    tolerance: float  # of the residual, relative to the momentum, in the metric's norm
    max_iterations: int


class IntegratorState(NamedTuple):
    z: Array
    potential_energy: Array
    factor: Array  # U, where the metric is UᵀU
    gradient: Array  # of the potential plus ½ log|G|

    def energy(self, momentum: Array) -> Array:
        white = solve_lower(self.factor, momentum)
        return self.potential_energy + half_log_det(self.factor) + white @ white / 2


class Step(NamedTuple):
    point: IntegratorState
    momentum: Array
    outcome: Array  # FINE, or the kind of failure
    iterations: Array  # of the solver, forwards and backwards


class _Search(NamedTuple):
    white: Array  # U v, after `move`
    move: Array
    inverse_slope: Array  # Broyden's estimate, for the negated residual
    force: Array
    error: Array  # before `move`
    iterations: Array


class _Midpoint(NamedTuple):
    velocity: Array
    force: Array
    solved: Array
    iterations: Array


def locate(manifold: Manifold, z: Array) -> IntegratorState:
    (energy, matrix), pull = jax.vjp(
        lambda q: (manifold.potential(q), manifold.metric.matrix(q)), z
    )
    factor, half = factor_and_inverse(matrix)
    return IntegratorState(
        z, energy, factor, pull((jnp.ones_like(energy), product(half, half.T) / 2))[0]
    )


def _solve(
    metric: Metric, start: IntegratorState, momentum: Array, step: Array, solver: Solver
) -> _Midpoint:
    """Broyden's method, in coordinates that make the metric at `start` the identity."""
    guess = solve_lower(start.factor, momentum)
    goal = solver.tolerance * jnp.linalg.norm(guess)

    def unfinished(search: _Search) -> Array:
        return (search.iterations == 0) | (
            (search.error > goal) & (search.iterations < solver.max_iterations)
        )

    def improve(search: _Search) -> _Search:
        velocity = solve_upper(start.factor, search.white)
        midpoint = start.z + step / 2 * velocity
        by_position, by_velocity = jax.grad(metric.squared_length, (0, 1))(midpoint, velocity)
        residual = solve_lower(start.factor, momentum + step / 4 * by_position - by_velocity / 2)
        surprise, last = search.inverse_slope @ residual, search.move
        scale = jnp.where(search.iterations == 0, 1, last @ (last - surprise))
        slope = search.inverse_slope + jnp.outer(surprise, last @ search.inverse_slope / scale)
        move, error = slope @ residual, jnp.linalg.norm(residual)
        return _Search(
            search.white + move, move, slope, by_position / 2, error, search.iterations + 1
        )

    zeros, identity = jnp.zeros_like(guess), jnp.eye(len(guess), dtype=guess.dtype)
    first = _Search(guess, zeros, identity, zeros, goal, jnp.array(0))
    found = jax.lax.while_loop(unfinished, improve, first)
    velocity = solve_upper(start.factor, found.white)
    return _Midpoint(velocity, found.force, found.error <= goal, found.iterations)


def returns(
    start: IntegratorState, forward: _Midpoint, backward: _Midpoint, solver: Solver
) -> Array:
    """Whether the solver, run from the far end, found the same midpoint."""
    gap = jnp.linalg.norm(start.factor @ (forward.velocity + backward.velocity))
    speed = jnp.linalg.norm(start.factor @ forward.velocity)
    return backward.solved & (gap <= _RETURN_SLACK * solver.tolerance * speed)


def integrate(
    manifold: Manifold, start: IntegratorState, momentum: Array, step: Array, solver: Solver
) -> Step:
    """One step. Unless its outcome is FINE, its end point must be rejected."""
    momentum -= step / 2 * start.gradient
    forward = _solve(manifold.metric, start, momentum, step, solver)
    momentum += step * forward.force
    end = locate(manifold, start.z + step * forward.velocity)
    # After a failure, NaN ends the backward solve at its first iteration.
    backward = _solve(
        manifold.metric, end, jnp.where(forward.solved, -momentum, jnp.nan), step, solver
    )
    momentum -= step / 2 * end.gradient
    outcome = jnp.select(
        [
            ~forward.solved,
            jnp.isnan(end.energy(momentum)),
            ~returns(start, forward, backward, solver),
        ],
        [UNSOLVED, NO_DENSITY, IRREVERSIBLE],
        FINE,
    )
    return Step(end, momentum, outcome, forward.iterations + backward.iterations)
