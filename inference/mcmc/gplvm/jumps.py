"""Metropolis moves that gradient steps cannot make: of all rows, of a cluster or slab, or of one.

Each proposes from standard normal and uniform numbers, and returns the log ratio of reverse to
forward proposal densities with any Jacobian. Clusters are fixed in warm-up, so choosing one does
not depend on the chain's state.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.scipy.special import logsumexp

from .target import ScaledLatents

KINDS = ("turn", "stretch", "cluster", "row", "slab")
_NEIGHBOURS = 8


class Groups(NamedTuple):
    """A tree of clusters. Each holds the rows whose `rank` is from `first` up to `last`."""

    rank: Any
    first: Any
    last: Any
    cumulative_probability: Any

    @classmethod
    def blank(cls, rows: int) -> "Groups":
        nodes = np.zeros(2 * rows - 1, int)
        return cls(np.zeros(rows, int), nodes, nodes, nodes * 1.0)

    @classmethod
    def of(cls, places: np.ndarray) -> "Groups":
        """By single linkage. The further a cluster lies from the rest, the more often it moves."""
        from sklearn.cluster import AgglomerativeClustering

        rows = len(places)
        tree = AgglomerativeClustering(1, linkage="single", compute_distances=True).fit(places)
        size, first = np.ones(2 * rows - 1, int), np.zeros(2 * rows - 1, int)
        formed, joined = np.append(np.zeros(rows), tree.distances_), np.zeros(2 * rows - 1)
        for node, children in enumerate(tree.children_, rows):
            size[node], joined[children] = size[children].sum(), formed[node]
        for node, (left, right) in reversed(list(enumerate(tree.children_, rows))):
            first[left], first[right] = first[node], first[node] + size[left]
        probability = np.maximum(joined - formed, 0) * joined + 1e-300
        return cls(first[:rows], first, first + size, np.cumsum(probability) / probability.sum())


def neighbours(data: np.ndarray) -> np.ndarray:
    """For each row, the other rows with the most similar data."""
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(data) - 1)).fit(data).kneighbors()[1]


def _between(low: float, high: float, uniform: Array) -> Array:
    return low * (high / low) ** uniform


def _orthogonal(normal: Array, size: Array, reflect: Array) -> Array:
    """A reflection, or a rotation by an angle of about `size`. Its inverse is as likely."""

    def mirror(axis: Array) -> Array:
        return jnp.eye(len(axis)) - 2 * jnp.outer(axis, axis) / (axis @ axis)

    axis = normal[0] / jnp.linalg.norm(normal[0])
    return jnp.where(reflect, mirror(axis), mirror(axis) @ mirror(axis + size / 2 * normal[1]))


def _turn(
    point: ScaledLatents, stretch: Array, normal: Array, uniform: Array
) -> tuple[ScaledLatents, Array]:
    """All rows turn, and the lengthscales follow so that each axis of z keeps its spread."""
    places = point.places @ _orthogonal(normal, _between(0.1, 3, uniform[0]), uniform[1] < 0.3)
    before, after = (jnp.log(jnp.sum(each**2, 0)) / 2 for each in (point.places, places))
    of_one_axis = jnp.sum(jnp.abs(stretch) > 1e-6, 1) == 1  # a shared lengthscale need not change
    others = point.others + of_one_axis * (stretch @ (before - after))
    return ScaledLatents(places, others, point.white), jnp.zeros(())


def _stretch(
    point: ScaledLatents, stretch: Array, normal: Array, uniform: Array
) -> tuple[ScaledLatents, Array]:
    """One lengthscale changes with z held, which suits an axis that the data hardly use."""
    rows, latent_dim = point.places.shape
    axis = jnp.arange(latent_dim) == (uniform[1] * latent_dim).astype(int)
    change = jnp.where(axis | (uniform[2] < 0.3), _between(0.03, 1, uniform[0]) * normal[0, 0], 0)
    moved = ScaledLatents(
        point.places * jnp.exp(-change), point.others + stretch @ change, point.white
    )
    return moved, -rows * change.sum()


def _cluster(
    point: ScaledLatents, groups: Groups, normal: Array, uniform: Array
) -> tuple[ScaledLatents, Array]:
    """A cluster turns about its centre and shifts, or turns about the origin."""
    node = jnp.searchsorted(groups.cumulative_probability, uniform[0], method="compare_all")
    inside = ((groups.first[node] <= groups.rank) & (groups.rank < groups.last[node]))[:, None]
    size, far = _between(0.1, 3, uniform[1]), uniform[2] < 0.3
    turn = _orthogonal(normal, size, uniform[3] < 0.4)
    pivot = jnp.where(far, 0, jnp.sum(inside * point.places, 0) / inside.sum())
    shift = jnp.where(far, 0, _between(0.05, 2, uniform[4]) * normal[2])
    moved = (point.places - pivot) @ turn + pivot + shift
    return point._replace(places=jnp.where(inside, moved, point.places)), jnp.zeros(())


def _slab(
    point: ScaledLatents, _: None, normal: Array, uniform: Array
) -> tuple[ScaledLatents, Array]:
    """The rows between two wide gaps along an axis are mirrored along it, across it, or both.

    The gaps are the same afterwards, so the way back is as likely.
    """
    rows, latent_dim = point.places.shape
    axis = jnp.arange(latent_dim) == (uniform[0] * latent_dim).astype(int)
    along = point.places @ axis
    ordered = jnp.sort(along)
    widths = jnp.diff(ordered) ** 2
    cumulative = jnp.cumsum(jnp.concatenate([widths.max()[None], widths, widths.max()[None]]))
    cuts = jnp.sum(cumulative < cumulative[-1] * uniform[1:3, None], 1)
    low, high = ordered[jnp.minimum(cuts.min(), rows - 1)], ordered[cuts.max() - 1]
    inside = ((low <= along) & (along <= high) & (cuts[0] != cuts[1]))[:, None]
    across = jnp.where(axis, 0, normal[0])
    across /= jnp.maximum(jnp.linalg.norm(across), 1e-300)
    centre = jnp.sum(inside * point.places, 0) / jnp.maximum(inside.sum(), 1)
    flip = ((point.places - centre) @ across + 0.1 * normal[1, 0])[:, None] * across
    reverse = (along - (low + high) / 2)[:, None] * axis
    change = jnp.where(uniform[3] < 2 / 3, flip, 0) + jnp.where(uniform[3] > 1 / 3, reverse, 0)
    return point._replace(places=point.places - 2 * inside * change), jnp.zeros(())


def _row(
    point: ScaledLatents, similar: Array, normal: Array, uniform: Array
) -> tuple[ScaledLatents, Array]:
    """One row goes near to a row with similar data."""
    row = (uniform[0] * len(point.places)).astype(int)
    near, size = point.places[similar[row]], _between(0.05, 0.5, uniform[1])
    place = near[(uniform[2] * len(near)).astype(int)] + size * normal[0]

    def log_proposal(place: Array) -> Array:
        return logsumexp(-jnp.sum((place - near) ** 2, 1) / (2 * size**2))

    moved = point._replace(places=point.places.at[row].set(place))
    return moved, log_proposal(point.places[row]) - log_proposal(place)


def propose(
    kind: Array,
    point: ScaledLatents,
    stretch: Array,
    groups: Groups,
    similar: Array,
    normal: Array,
    uniform: Array,
) -> tuple[ScaledLatents, Array]:
    """`normal` has shape (3, latent dimensions), and `uniform` has five entries."""
    moves = (
        (_turn, stretch),
        (_stretch, stretch),
        (_cluster, groups),
        (_row, similar),
        (_slab, None),
    )
    branches = [lambda move=move, aid=aid: move(point, aid, normal, uniform) for move, aid in moves]
    return jax.lax.switch(kind, branches)
