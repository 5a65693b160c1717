"""Metropolis moves of all rows at once, along which gradient steps are slow.

Each proposes from standard normal and uniform numbers, and returns the log ratio of reverse to
forward proposal densities with any Jacobian. `scaling` is `Target.stretch`.
"""

from jax import Array
from jax import numpy as jnp

from .target import ScaledLatents, axes_scaled

KINDS = ("turn", "stretch")


def _between(low: float, high: float, uniform: Array) -> Array:
    return low * (high / low) ** uniform


def _orthogonal(normal: Array, size: Array, reflect: Array) -> Array:
    """A reflection, or a rotation by an angle of about `size`. Its inverse is as likely."""

    def mirror(axis: Array) -> Array:
        return jnp.eye(len(axis)) - 2 * jnp.outer(axis, axis) / (axis @ axis)

    axis = normal[0] / jnp.linalg.norm(normal[0])
    return jnp.where(reflect, mirror(axis), mirror(axis) @ mirror(axis + size / 2 * normal[1]))


def turn(
    point: ScaledLatents, scaling: Array, normal: Array, uniform: Array
) -> tuple[ScaledLatents, Array]:
    """All rows turn, and the lengthscales follow so that each axis of z keeps its spread."""
    places = point.places @ _orthogonal(normal, _between(0.1, 3, uniform[0]), uniform[1] < 0.3)
    before, after = (jnp.log(jnp.sum(each**2, 0)) / 2 for each in (point.places, places))
    of_one_axis = axes_scaled(scaling).sum(1) == 1  # a shared lengthscale need not change
    others = point.others + of_one_axis * (scaling @ (before - after))
    return ScaledLatents(places, others, point.white), jnp.zeros(())


def stretch(
    point: ScaledLatents, scaling: Array, normal: Array, uniform: Array
) -> tuple[ScaledLatents, Array]:
    """One lengthscale changes with z held, which suits an axis that the data hardly use."""
    rows, latent_dim = point.places.shape
    axis = jnp.arange(latent_dim) == (uniform[1] * latent_dim).astype(int)
    change = jnp.where(axis | (uniform[2] < 0.3), _between(0.03, 1, uniform[0]) * normal[0, 0], 0)
    moved = ScaledLatents(
        point.places * jnp.exp(-change), point.others + scaling @ change, point.white
    )
    return moved, -rows * change.sum()
