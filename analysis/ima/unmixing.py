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
from scipy.optimize import minimize

from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.lbfgs import maximise

from .evidence import dependence_by_chance, dependences
from .linear_ica import independent_axes

_COMPONENTS, _LEAST_WIDTH = 5, 0.06  # logistic, for each source of variance 1
_BEND_SCALE, _BEND_REACH = 0.05, 4.0  # of its Cauchy prior; and in sds, where it levels off
_LEAST_PIVOT = 0.05
_ITERATIONS, _MOST_TURNS = 150, 4
_CLEAR_LEAD = 5.0  # in log likelihood


class Family(StrEnum):
    LINEAR = "a linear map"
    MOBIUS = "a linear map of a Möbius transform"
    BENT = "a bent orthogonal map of a Möbius transform"


class Map(NamedTuple):
    """Points are columns here, so that the arithmetic runs along the long axis."""

    pole: Any  # its inverse in the unit sphere, so that 0 is no transform
    matrix: Any
    shift: Any
    squares: Any  # in row k and column j, what source k gains of the square of j
    products: Any  # and of its product with j

    def inverted(self, points: Any) -> tuple[Any, Any]:
        """The Möbius transform, and how much it shrinks each point's surroundings."""
        sizes = (points**2).sum(0)
        shrinking = 1 - 2 * self.pole @ points + self.pole @ self.pole * sizes
        return (points - sizes * self.pole[:, None]) / shrinking, shrinking

    def bent(self, inverted: Any) -> tuple[Any, Any]:
        """The sources, and the Jacobian of the bend."""
        straight, own = self.matrix @ inverted - self.shift[:, None], np.eye(len(self.shift))
        squares, products = self.squares * (1 - own), self.products * (1 - own)
        near = _BEND_REACH * straight.__array_namespace__().tanh(straight / _BEND_REACH)
        across, unit = products @ near, own[..., None]
        by_near = (
            2 * squares[..., None] * near + products[..., None] * near[:, None] + unit * across
        )
        bend = unit + by_near * (1 - (near / _BEND_REACH) ** 2)
        return straight + squares @ (near**2 - 1) + near * across, bend

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.bent(self.inverted(rows.T)[0])[0].T

    def turned(self, pair: list[int]) -> "Map":
        """With two sources mixed in equal parts, and unbent."""
        turn, others = np.eye(len(self.shift)), np.ones((len(self.shift), 1))
        turn[np.ix_(pair, pair)], others[pair] = np.array([[1, 1], [-1, 1]]) / np.sqrt(2), 0
        bends = (each * others * others.T for each in (self.squares, self.products))
        return Map(self.pole, turn @ self.matrix, turn @ self.shift, *bends)


class Guess(NamedTuple):
    family: Family
    map: Map
    score: float  # the log likelihood, less the Bayesian information criterion's penalty


def _log_density(sources: Array, mixtures: Array) -> Array:
    shares, places = jax.nn.softmax(mixtures[0], 0), mixtures[1]
    widths = _LEAST_WIDTH + jnp.exp(mixtures[2])
    places -= jnp.sum(shares * places, 0)
    sd = jnp.sqrt(jnp.sum(shares * (places**2 + (np.pi * widths) ** 2 / 3), 0))
    gaps = sources * (sd / widths)[..., None] - (places / widths)[..., None]
    tails = jnp.exp(-jnp.minimum(jnp.abs(gaps), 300))
    return jnp.log(sum((shares * sd / widths)[..., None] * tails / (1 + tails) ** 2)).sum(0)


def _log_volume(bend: Array) -> Array:
    """By elimination. A small or negative pivot is a fold, and is penalised."""
    total = jnp.zeros(())
    while len(bend):
        pivot = jnp.maximum(bend[0, 0], _LEAST_PIVOT)
        total += jnp.log(pivot) + (bend[0, 0] - pivot) / _LEAST_PIVOT
        bend = bend[1:, 1:] - bend[1:, :1] * bend[:1, 1:] / pivot
    return total


def _objective(parameters: tuple[Map, Array], points: Array, count: Array, weight: Array) -> Any:
    """The `points` stand for that `count`. Returns it with the IMA penalty, and without."""
    (unmix, mixtures), size = parameters, len(points)
    inverted, shrinking = unmix.inverted(points)
    sources, bend = unmix.bent(inverted)
    volume = _log_volume(bend) + jnp.linalg.slogdet(unmix.matrix)[1]
    contrast = jnp.log(jnp.sum((unmix.matrix.T @ bend) ** 2, 1)).sum(0) / 2 - volume
    by_row = _log_density(sources, mixtures) + volume - size * jnp.log(shrinking)
    bends = jnp.stack([unmix.squares, unmix.products]) / _BEND_SCALE
    log_prior = -jnp.sum(jnp.log1p(bends**2)) - jnp.sum(mixtures[0] ** 2) / 8
    plain = count * by_row.mean() + log_prior
    return plain - weight * count * contrast.mean(), plain


@cache
def _compiled(size: int) -> tuple[Any, Any]:
    square = np.zeros((size, size))
    blank = Map(square[0], square, square[0], square, square), np.zeros((3, _COMPONENTS, size))
    unravel = ravel_pytree(blank)[1]
    flat = jax.value_and_grad(lambda at, *rest: _objective(unravel(at), *rest), has_aux=True)
    return jit_lightly(flat), jax.jit(unravel)


def _flat(tree: Any) -> np.ndarray:
    return np.concatenate(jax.tree.leaves(tree), axis=None)


def fitted_map(family: Family, start: Map, rows: np.ndarray, padded: int, weight: float) -> Guess:
    """The rows are repeated up to `padded`, so that one program serves a table and its halves."""
    count, rows = len(rows), rows[np.arange(padded) % len(rows)]
    size, bends, ones = rows.shape[1], family is Family.BENT, jax.tree.map(np.ones_like, start)
    (objective, unravel), points = _compiled(size), jnp.asarray(rows.T)
    places = np.quantile(start(rows), (np.arange(_COMPONENTS) + 0.5) / _COMPONENTS, axis=0)
    mixtures = np.stack([0 * places, places, np.full_like(places, np.log(0.2))])
    steps = Map(
        0.3 * ones.pole * (family is not Family.LINEAR),
        ones.matrix * np.linalg.norm(start.matrix, axis=1, keepdims=True) / np.sqrt(size),
        ones.shift,
        *[0.3 * bends * ones.squares] * 2,
    )
    scale = _flat((steps, np.full_like(mixtures, 3))) / np.sqrt(count)

    def value_and_grad(at: np.ndarray) -> tuple[Array, Array]:
        (value, _), grad = objective(at, points, float(count), float(weight * bends))
        return value, grad

    best = maximise(value_and_grad, _flat((start, mixtures)), scale, _ITERATIONS, ftol=1e-6)[0]
    free = size * (size + 1) / 2 if bends and weight else size**2
    free += size * (family is not Family.LINEAR)
    score = objective(best, points, float(count), 0.0)[0][1] - free * np.log(count) / 2
    return Guess(family, jax.device_get(unravel(best))[0], float(np.nan_to_num(score, nan=-np.inf)))


def _gaussian_pole(rows: np.ndarray) -> np.ndarray:
    """That of the Möbius transform under which the rows are most nearly Gaussian."""

    def loss(pole: np.ndarray) -> float:
        inverted, shrinking = Map(pole, *[None] * 4).inverted(rows.T)
        spread = np.linalg.slogdet(np.cov(inverted) + 1e-9 * np.eye(len(pole)))[1]
        return spread / 2 + len(pole) * np.log(shrinking).mean()

    return minimize(loss, np.zeros(rows.shape[1]), bounds=[(-1, 1)] * rows.shape[1]).x


def unless_beaten(held: Guess, *rivals: Guess) -> Guess:
    return max(held, *rivals, key=lambda each: each.score + _CLEAR_LEAD * (each is held))


def unmix(
    rows: np.ndarray, rng: np.random.Generator, size: int, weight: float
) -> tuple[Guess, list[Guess]]:
    """The best map, and all that were tried. `rows` must be centred, and of size about 1.

    `weight` is the IMA penalty's, for each row. Only the bent maps need it to be identified.
    """
    square, tried = np.zeros((rows.shape[1],) * 2), []

    def afresh(pole: np.ndarray) -> Map:
        inverted = Map(pole, *[None] * 4).inverted(rows.T)[0].T
        matrix = independent_axes(inverted, rng)
        return Map(pole, matrix, matrix @ inverted.mean(0), square, square)

    def fitted(family: Family, start: Map) -> Guess:
        tried.append(fitted_map(family, start, rows, size, weight))
        return tried[-1]

    def best(*guesses: Guess) -> Guess:
        return max(guesses, key=lambda each: each.score)

    linear = fitted(Family.LINEAR, afresh(square[0]))
    if rows.shape[1] == 1:
        return linear, tried
    starts = [linear.map, afresh(_gaussian_pole(rows))]
    conformal = best(*(fitted(Family.MOBIUS, start) for start in starts))
    conformal = best(conformal, fitted(Family.MOBIUS, afresh(conformal.map.pole)))
    bent = best(*(fitted(Family.BENT, each.map) for each in (linear, conformal)))
    chosen = best(linear, conformal, bent)
    # A bend can make two sources that are mixed in equal parts look nearly independent. So can
    # chance: the sum and the ratio of two gamma variables are. A turn must clearly gain.
    pairs = [list(each) for each in combinations(range(rows.shape[1]), 2)]
    untried = np.ones(len(pairs), bool)
    for attempt in range(min(len(pairs), _MOST_TURNS)):
        worst = np.argmax(left := dependences(bent.map(rows)) - 1e3 * ~untried)
        if attempt and left[worst] < dependence_by_chance(len(rows), len(pairs), 0.2):
            break
        untried[worst] = False
        turned = bent.map.turned(pairs[worst])
        starts = [turned, turned._replace(pole=square[0])][: 1 + (len(pairs) == 1)]
        bent = unless_beaten(bent, *(fitted(Family.BENT, start) for start in starts))
    return unless_beaten(chosen, bent), tried
