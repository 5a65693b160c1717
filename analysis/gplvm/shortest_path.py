"""The shortest path between two points of an embedding, under the expected metric E[JᵀJ].

The metric grows where the decoder is unsure (Tosi et al. 2014), but only to the prior's, which is
about what it is among the rows. Alone, it cuts across a ring. So a toll is added where the decoder
is less sure than at any row, and nowhere else.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree
from scipy.spatial.distance import cdist

from latentzoo.gp.priors.approximation import spread_among
from latentzoo.gp.priors.base import Differentiable, Weights
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.lbfgs import maximise
from latentzoo.gp.support.notes import ConvergenceWarning, note
from latentzoo.gp.tracing.ima import expected_gram
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import group

from ..replay.fitted_draws import Draw
from .decoders import GivenData, replay_of_decoders
from .embedding import embedding, frame_of

_DRAWS = 16  # of all chains together
_LANDMARKS, _NEIGHBOURS = 200, 6
_SEGMENTS, _ITERATIONS = 64, 2000
_SHARES = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)  # Gauss-Legendre's, along a segment
_TOLL, _NEGLIGIBLE = 30.0, 0.001  # the second is a variance, as a share of the rows'
Lengths = Callable[[Any, Any], tuple[Array, Array]]


def _squared_lengths(fit: Fit, ends: np.ndarray, toll: float) -> Lengths:
    """Of straight segments, from the rows of one array to those of another.

    They come with the toll, and without it.
    """
    replay = replay_of_decoders(fit, -(-_DRAWS // group(fit, "posterior").sizes["chain"]))

    def with_weights(key: Array, draw: Draw) -> Draw:
        (origin, axes), parts = frame_of(draw), dict(draw)
        for name, decoder in GivenData.all_of(fit, replay, key, draw).items():
            weights, places = decoder.weights(), jnp.vstack([decoder.prior.x, origin + ends @ axes])
            mean, variance = weights.moments(decoder.prior.kernel, places)
            parts |= {f"{name}/{part}": value for part, value in weights._asdict().items()}
            parts[f"{name}/usual"] = variance.max() + _NEGLIGIBLE * mean.var(0).mean()
        return parts

    found = replay.over_draws(with_weights, 0, None, large=True)
    draws = {name: values.reshape(-1, *values.shape[2:]) for name, values in found.items()}

    def squared_lengths(starts: Array, stops: Array) -> tuple[Array, Array]:
        def one_draw(draw: Draw) -> Array:
            origin, axes = frame_of(draw)
            steps = jnp.tile((stops - starts) @ axes, (len(_SHARES), 1))
            nodes = jnp.concatenate([starts + share * (stops - starts) for share in _SHARES])
            points, squares, doubts = origin + nodes @ axes, [], []
            for name, (mark, _) in replay.fields(jax.random.PRNGKey(0), draw).items():
                if f"{name}/mean" in draw:
                    weights = Weights(*(draw[f"{name}/{part}"] for part in Weights._fields))
                    kernel = mark.prior_as(Differentiable, "a geodesic").kernel
                    grams = expected_gram(*weights.jacobian_moments(kernel, points))
                    squares.append(jnp.einsum("pd,pde,pe->p", steps, grams, steps))
                    doubts.append(weights.moments(kernel, points)[1] / draw[f"{name}/usual"])
            both = jnp.stack(squares).sum(0), jnp.stack(doubts).max(0)
            return jnp.stack(both).reshape(2, len(_SHARES), -1)

        squares, doubt = jnp.maximum(jax.lax.map(one_draw, draws).mean(0), 0)
        factor = 1 + toll * jnp.log(jnp.maximum(doubt, 1)) ** 2
        return jnp.mean(factor * squares, 0), squares.mean(0)

    return squared_lengths


def _through_rows(ends: np.ndarray, rows: np.ndarray, squared_lengths: Lengths) -> np.ndarray:
    """The shortest path that hops between nearby rows."""
    points = np.vstack([ends, spread_among(rows, min(len(rows), _LANDMARKS))])
    gaps = cdist(points, points) + 1e-9  # to SciPy, 0 is no edge
    near = gaps <= np.sort(gaps, 1)[:, [min(_NEIGHBOURS, len(points) - 1)]]
    near |= minimum_spanning_tree(gaps).toarray() > 0
    first, second = np.nonzero(np.triu(near | near.T, 1))
    lengths = np.sqrt(squared_lengths(points[first], points[second])[0]) + 1e-9
    graph = coo_array((lengths, (first, second)), gaps.shape).tocsr()
    previous, hops = dijkstra(graph, False, 1, return_predecessors=True)[1], [0]
    while hops[-1] != 1:
        hops.append(previous[hops[-1]])
    return points[hops]


def _evenly(path: np.ndarray, lengths: np.ndarray, count: int) -> np.ndarray:
    travelled = np.append(0, np.cumsum(lengths))
    wanted = np.linspace(0, travelled[-1], count)
    return np.column_stack([np.interp(wanted, travelled, axis) for axis in path.T])


def shortest_path(
    fit: Fit, ends: np.ndarray, count: int, near_rows: bool
) -> tuple[np.ndarray, float]:
    """Points at equal distances along it, and its length.

    It is relaxed from the straight line, and from a path through the rows. The shorter is kept.
    """
    if np.array_equal(*ends):
        return np.repeat(ends[:1], count, 0), 0.0
    squared_lengths = _squared_lengths(fit, ends, _TOLL if near_rows else 0.0)

    def whole(inner: Any) -> Array:
        return jnp.vstack([ends[:1], inner.reshape(-1, ends.shape[1]), ends[1:]])

    def minus_log_energy(inner: Array) -> tuple[Array, Array]:
        tolled, squares = squared_lengths((path := whole(inner))[:-1], path[1:])
        return -_SEGMENTS * jnp.log(jnp.sum(tolled)), jnp.sqrt(squares)

    measure = jit_lightly(jax.value_and_grad(minus_log_energy, has_aux=True))

    def objective(inner: np.ndarray) -> tuple[Array, Array]:
        (value, _), grad = measure(inner)
        return value, grad

    found = []
    for rough in (ends, _through_rows(ends, embedding(fit), jit_lightly(squared_lengths))):
        steps = np.linalg.norm(np.diff(rough, axis=0), axis=1)
        start = _evenly(rough, steps, _SEGMENTS + 1)[1:-1].ravel()
        inner, taken = maximise(objective, start, steps.sum() / _SEGMENTS, _ITERATIONS, maxcor=30)
        value, lengths = jax.device_get(measure(inner)[0])
        found.append((value, lengths, np.asarray(whole(inner)), taken))
    _, lengths, path, taken = max(found, key=lambda each: each[0])
    if taken >= _ITERATIONS:
        note(f"the path was still shortening after {taken:,} iterations", ConvergenceWarning)
    return _evenly(path, lengths, count), float(lengths.sum())
