"""The evidence as one row's input moves, with the others held, by rank-one updates.

Columns that share their precision form a group. Each has a table of S above the weights, where S
is an inverse covariance or its low-rank counterpart, so one product scores every place on offer.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
from jax import Array
from jax import numpy as jnp

from .cholesky import in_turn, inverse
from .gaussian_sites import Sites, target_precision
from .low_rank import LowRank, WeightPosterior


class Offer(NamedTuple):
    log_evidence: Array  # at each place, up to a constant
    take: Callable[[Array], Any]  # from a place's number to the state with the row there


class MovingRows(NamedTuple):
    """`offer(state, row, places)` needs the row's present place first."""

    state: Any
    offer: Callable[[Any, Array, Array], Offer]


def _grouped(columns: Array, sites: Sites) -> Array:
    """From (rows, outputs) to (groups, rows, the columns of a group)."""
    return columns[None] if sites.precision.shape[1] == 1 else columns.T[..., None]


def _score(sites: Sites, row: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
    """The row's log density given the others, its errors, and their precision."""
    own, errors = sites.precision[row][:, None], mean - _grouped(sites.target[row][None], sites)
    inflation = 1 + own * jnp.maximum(variance, 0)
    terms = errors.shape[2] * jnp.log(inflation) + own / inflation * jnp.sum(errors**2, 2)
    return -terms.sum(0) / 2, errors, own / inflation


def _outer(weight: Array, vector: Array, size: int) -> Array:
    return vector[..., None] * (weight[:, None] * vector[:, :size])[:, None]


def _copied(part: Array) -> Array:
    """A part of the table, kept apart so that the table itself can be updated in place."""
    return jax.lax.optimization_barrier(part)


def dense_rows(
    covariance: Array,
    x: Array,
    sites: Sites,
    between: Callable[[Array, Array], Array],
    variances: Callable[[Array], Array],
) -> MovingRows:
    """S = (K + R⁻¹)⁻¹, and a row costs O(n²) for each place."""
    size, precision = len(x), partial(target_precision, covariance)

    def offer(state: tuple[Array, Array], row: Array, places: Array) -> Offer:
        x, table = state
        cross, own = between(places, x), _copied(table[:, :, row])
        removed = 1 / jnp.where(own[:, row] > 0, own[:, row], jnp.inf)  # a missing cell has none
        solved = jnp.einsum("pk,gjk->gpj", cross, table)
        solved -= (solved[..., row] * removed[:, None])[..., None] * own[:, None]
        variance = variances(places) - jnp.sum(solved[..., :size] * cross, 2)
        log_evidence, errors, weight = _score(sites, row, solved[..., size:], variance)

        def take(place: Array) -> tuple[Array, Array]:
            vector = solved[:, place, :size] - (jnp.arange(size) == row)
            added = _outer(weight[:, place], jnp.hstack([vector, errors[:, place]]), size)
            return x.at[row].set(places[place]), table - _outer(removed, own, size) + added

        return Offer(log_evidence, take)

    inverses = in_turn(precision, sites.root.T)
    table = jnp.concatenate([inverses, _grouped(sites.target, sites).mT @ inverses], 1)
    return MovingRows((x, table), offer)


def low_rank_rows(
    posterior: WeightPosterior, sites: Sites, covariance_at: Callable[[Array], LowRank]
) -> MovingRows:
    """S is the covariance of the features' weights, and a row costs O(m²) for each place."""
    size = len(posterior.mean)

    def offer(table: Array, row: Array, places: Array) -> Offer:
        left, features = covariance_at(places)
        solved = jnp.einsum("pk,gjk->gpj", features, table)
        target = _grouped(sites.target[row][None], sites)[:, 0]
        own = jnp.hstack([solved[:, 0, :size], solved[:, 0, size:] - target])
        overlap, precision = own[:, :size] @ features.T, sites.precision[row]
        removed = precision / (1 + precision * (left[0] - overlap[:, 0]))
        solved += (overlap * removed[:, None])[..., None] * own[:, None]
        variance = left + jnp.sum(solved[..., :size] * features, 2)
        log_evidence, errors, weight = _score(sites, row, solved[..., size:], variance)

        def take(place: Array) -> Array:
            vector = jnp.hstack([solved[:, place, :size], errors[:, place]])
            return table + _outer(removed, own, size) - _outer(weight[:, place], vector, size)

        return Offer(log_evidence, take)

    table = jnp.concatenate([inverse(posterior.factors), _grouped(posterior.mean, sites).mT], 1)
    return MovingRows(table, offer)
