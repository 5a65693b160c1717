"""A first guess at independent sources: an invertible map of the rows, by maximum likelihood.

The map is a Möbius transform, then a linear one, then a quadratic bend. Those are the conformal
maps, and to second order the others that keep IMA. Each source has a density of its own.
"""

from enum import StrEnum
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.flatten_util import ravel_pytree
from scipy.stats import ortho_group

from latentzoo.gp.linalg.small_matrices import half_log_dets, lower_factors
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.lbfgs import maximise

_COMPONENTS, _LEAST_WIDTH = 5, 0.06  # logistic, for each source of variance 1
_ANGLES, _SWEEPS = np.arange(30) * np.pi / 60, 4
_IMA_WEIGHT = 5.0  # for each row. Without it, a bend is not identified.
_BEND_SCALE, _BEND_REACH = 0.05, 4.0  # of its Cauchy prior; and in sds, where it levels off
_ITERATIONS = 200


class Family(StrEnum):
    LINEAR = "a linear map"
    MOBIUS = "a linear map of a Möbius transform"
    BENT = "a bent orthogonal map of a Möbius transform"


class Map(NamedTuple):
    pole: Any  # its inverse in the unit sphere, so that 0 is no transform
    matrix: Any
    shift: Any
    squares: Any  # in row k and column j, what source k gains of the square of j
    products: Any  # and of its product with j

    def inverted(self, rows: Any) -> tuple[Any, Any]:
        """The Möbius transform, and how much it shrinks each row's surroundings."""
        sizes = (rows**2).sum(1, keepdims=True)
        shrinking = 1 - 2 * rows @ self.pole[:, None] + self.pole @ self.pole * sizes
        return (rows - sizes * self.pole) / shrinking, shrinking[:, 0]

    def bent(self, straight: Any) -> tuple[Any, Any]:
        """The sources, and their Jacobian."""
        xp, own = straight.__array_namespace__(), np.eye(len(self.shift))
        squares, products = self.squares * (1 - own), self.products * (1 - own)
        near = _BEND_REACH * xp.tanh(straight / _BEND_REACH)
        across, slopes = near @ products.T, 1 - (near / _BEND_REACH) ** 2
        by_near = 2 * squares * near[:, None] + near[..., None] * products + across[..., None] * own
        return straight + (near**2 - 1) @ squares.T + near * across, own + by_near * slopes[:, None]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.bent(self.inverted(rows)[0] @ self.matrix.T - self.shift)[0]


class Guess(NamedTuple):
    family: Family
    map: Map
    score: float  # the log likelihood, less the Bayesian information criterion's penalty


def _log_densities(sources: Array, mixtures: Array) -> Array:
    shares, places = jax.nn.softmax(mixtures[0]), mixtures[1]
    widths = _LEAST_WIDTH + jnp.exp(mixtures[2])
    places -= jnp.sum(shares * places, 1, keepdims=True)
    sd = jnp.sqrt(jnp.sum(shares * (places**2 + (np.pi * widths) ** 2 / 3), 1, keepdims=True))
    tails = jnp.exp(-jnp.minimum(jnp.abs(sources[..., None] * sd - places) / widths, 300))
    return jnp.log(jnp.sum(shares * sd / widths * tails / (1 + tails) ** 2, 2))


def _objective(parameters: tuple[Map, Array], rows: Array, count: Array, weight: Array) -> Any:
    """The `rows` stand for that `count`. Returns it with the IMA penalty, and without."""
    (unmix, mixtures), size = parameters, rows.shape[1]
    inverted, shrinking = unmix.inverted(rows)
    sources, bend = unmix.bent(inverted @ unmix.matrix.T - unmix.shift)
    jacobian = bend @ unmix.matrix
    gram = jnp.sum(jacobian[:, :, None] * jacobian[:, None], 3)
    volume = half_log_dets(lower_factors(gram + 1e-9 * np.eye(size)))
    contrast = jnp.sum(jnp.log(jnp.sum(jacobian**2, 2)), 1) / 2 - volume
    by_row = _log_densities(sources, mixtures).sum(1) + volume - size * jnp.log(shrinking)
    bends = jnp.stack([unmix.squares, unmix.products]) / _BEND_SCALE
    log_prior = -jnp.sum(jnp.log1p(bends**2)) - jnp.sum(mixtures[0] ** 2) / 8
    plain = count * by_row.mean() + log_prior
    return plain - weight * count * contrast.mean(), plain


@cache
def _compiled(size: int) -> tuple[Any, Any]:
    square = np.zeros((size, size))
    blank = Map(square[0], square, square[0], square, square), np.zeros((3, size, _COMPONENTS))
    unravel = ravel_pytree(blank)[1]
    flat = jax.value_and_grad(lambda at, *rest: _objective(unravel(at), *rest), has_aux=True)
    return jit_lightly(flat), jax.jit(unravel)


def _flat(tree: Any) -> np.ndarray:
    return np.concatenate(jax.tree.leaves(tree), axis=None)


def _fitted(family: Family, start: Map, rows: np.ndarray, count: int) -> Guess:
    size, bends, ones = rows.shape[1], family is Family.BENT, jax.tree.map(np.ones_like, start)
    objective, unravel = _compiled(size)
    places = np.quantile(start(rows), (np.arange(_COMPONENTS) + 0.5) / _COMPONENTS, axis=0).T
    mixtures = np.stack([0 * places, places, np.full_like(places, np.log(0.2))])
    steps = Map(
        0.3 * ones.pole * (family is not Family.LINEAR),
        ones.matrix * np.linalg.norm(start.matrix, axis=1, keepdims=True) / np.sqrt(size),
        ones.shift,
        *[0.3 * bends * ones.squares] * 2,
    )
    scale = _flat((steps, np.full_like(mixtures, 3))) / np.sqrt(count)

    def value_and_grad(at: np.ndarray) -> tuple[Array, Array]:
        (value, _), grad = objective(at, rows, float(count), _IMA_WEIGHT * bends)
        return value, grad

    best = maximise(value_and_grad, _flat((start, mixtures)), scale, _ITERATIONS, ftol=1e-6)[0]
    free = size * (size + 1) / 2 if bends else size**2
    free += size * (family is not Family.LINEAR)
    score = objective(best, rows, float(count), 0.0)[0][1] - free * np.log(count) / 2
    return Guess(family, jax.device_get(unravel(best))[0], float(np.nan_to_num(score, nan=-np.inf)))


def _entropies(columns: np.ndarray) -> np.ndarray:
    """Up to a constant, from the spacings of the sorted values along the last axis."""
    ordered, gap = np.sort(columns), max(int(np.sqrt(columns.shape[-1])), 1)
    return np.log(ordered[..., gap:] - ordered[..., :-gap] + 1e-9).mean(-1)


def _independent_axes(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Linear ICA: whiten, then turn each pair of axes to its least entropy, trying every angle."""
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(rows.T)))
    matrix = (vectors / np.sqrt(np.maximum(values, 1e-12 * values.max()))).T
    matrix = ortho_group.rvs(len(matrix), random_state=rng) @ matrix if len(matrix) > 1 else matrix
    turns = np.moveaxis(
        [[np.cos(_ANGLES), np.sin(_ANGLES)], [-np.sin(_ANGLES), np.cos(_ANGLES)]], 2, 0
    )
    for pair in _SWEEPS * [list(each) for each in combinations(range(len(matrix)), 2)]:
        best = np.argmin(_entropies(turns @ matrix[pair] @ rows.T).sum(1))
        matrix[pair] = turns[best] @ matrix[pair]
    return matrix


def unmix(rows: np.ndarray, rng: np.random.Generator, size: int | None = None) -> Guess:
    """The best of each family, from several starts. `rows` must be centred, and of size about 1.

    They are repeated up to `size`, so that one compiled program serves a table and its halves.
    """
    padded, square = rows[np.arange(size or len(rows)) % len(rows)], np.zeros((rows.shape[1],) * 2)

    def afresh(pole: np.ndarray) -> Map:
        inverted = Map(pole, *[None] * 4).inverted(rows)[0]
        matrix = _independent_axes(inverted, rng)
        return Map(pole, matrix, matrix @ inverted.mean(0), square, square)

    def fitted(family: Family, start: Map) -> Guess:
        return _fitted(family, start, padded, len(rows))

    def best(*guesses: Guess) -> Guess:
        return max(guesses, key=lambda guess: guess.score)

    linear = fitted(Family.LINEAR, afresh(square[0]))
    if rows.shape[1] == 1:
        return linear
    conformal = fitted(Family.MOBIUS, linear.map)
    conformal = best(conformal, fitted(Family.MOBIUS, afresh(conformal.map.pole)))
    return best(linear, conformal, *(fitted(Family.BENT, each.map) for each in (linear, conformal)))
