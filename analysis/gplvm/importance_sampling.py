"""Draws the latents of new rows under one decoder, whose posterior may have several modes.

Each row climbs from the fitted rows that suit it best, kept apart so that they lie in different
modes. A Student-t around each peak, and a broad one, then propose places, and one is kept by
its importance weight.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jax import Array
from jax import numpy as jnp
from jax.scipy.special import logsumexp

from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.linalg.small_matrices import half_log_dets, invert_lower, lower_factors

_PEAKS = 5
_APART = 0.3  # in lengthscales: the gap between starts, and the longest step of a climb
_CLIMB_STEPS = 8
_PROPOSALS = 64
_FREEDOM = 5
_EVEN_SHARE = 0.3  # of the proposals, which ignore how good each peak looks
_MOST_STARTS = 2000
_FLAT = 1e-10
_FULL_CLIMBS = 3
Decoder = Callable[[Array], tuple[Array, Array]]  # from places to each output's mean and variance


class NewRows(NamedTuple):
    """Both densities have an entry for each row."""

    rows: int
    log_likelihood: Callable[[Array], Array]  # of a field
    log_prior: Callable[[Array], Array]  # of the latents


class _Peak(NamedTuple):
    place: Array
    log_density: Array
    precision: Array


def _grad_and_curvature(density: Callable[[Array], Array], at: Array) -> tuple[Array, Array]:
    return Sites.derivatives(jax.grad(lambda x: jnp.sum(density(x))), at)


def _sites(new: NewRows, mean: Array, variance: Array, steps: int) -> Sites:
    """Each cell's likelihood to second order, near where it and N(mean, variance) agree."""

    def newton(_: Array, carried: tuple[Array, Sites]) -> tuple[Array, Sites]:
        field = carried[0]
        grad, curvature = _grad_and_curvature(new.log_likelihood, field)
        precision = jnp.maximum(curvature, _FLAT)
        step = (grad - (field - mean) / variance) / (precision + 1 / variance)
        return field + jnp.clip(step, -1, 1), Sites(precision, field + grad / precision)

    return jax.lax.fori_loop(0, steps, newton, (mean, Sites(mean, mean)))[1]


def _starts(new: NewRows, z: Array, field: Array, to_frame: Array) -> Array:
    stride = -(-len(z) // _MOST_STARTS)
    z, field, size = z[::stride], field[::stride], jnp.mean(field**2)
    precision, target = _sites(new, jnp.zeros((new.rows, field.shape[1])), size, 10)
    precision /= 1 + precision * size / 100
    points = z @ to_frame

    def for_row(row: tuple[Array, Array]) -> Array:
        def take(scores: Array, _: None) -> tuple[Array, Array]:
            best = jnp.argmax(scores)
            near = jnp.sum((points - points[best]) ** 2, 1) < _APART**2
            return jnp.where(near, -jnp.inf, scores), z[best]

        scores = field @ (row[0] * row[1]) - field**2 @ row[0] / 2
        return jax.lax.scan(take, scores, length=_PEAKS)[1]

    return jax.lax.map(for_row, (precision, target), batch_size=500).swapaxes(0, 1)


def _climb(new: NewRows, decoder: Decoder, start: Array, spread: Array, to_frame: Array) -> _Peak:
    """Damped Gauss-Newton steps, with the decoder's variance held as it is at the start."""
    variance, axes = decoder(start)[1], jnp.eye(start.shape[1])

    def look(z: Array) -> tuple[_Peak, Array]:
        mean, along = jax.linearize(lambda z: decoder(z)[0], z)
        jacobian = jax.vmap(lambda axis: along(jnp.broadcast_to(axis, z.shape)), out_axes=1)(axes)
        grad, curvature = _grad_and_curvature(new.log_likelihood, mean)
        kept = 1 / (1 + jnp.maximum(curvature, 0) * variance)
        gain = jnp.sum(grad**2 * variance * kept + jnp.log(kept), 1) / 2
        pull, stiffness = _grad_and_curvature(new.log_prior, z)
        weighted = jacobian * (jnp.maximum(curvature, 0) * kept)[:, None]
        precision = jnp.sum(weighted[:, :, None] * jacobian[:, None], 3)
        precision += jnp.maximum(stiffness, spread**-2)[:, None] * axes
        pull += jnp.sum(jacobian * (grad * kept)[:, None], 2)
        log_density = new.log_likelihood(mean) + gain + new.log_prior(z)
        whiten = invert_lower(lower_factors(precision))
        step = jnp.sum(jnp.sum(whiten * pull[:, None], 2)[..., None] * whiten, 1)
        length = jnp.linalg.norm(step @ to_frame, axis=1, keepdims=True)
        return _Peak(z, log_density, precision), step * _APART / jnp.maximum(length, _APART)

    def advance(_: Array, carried: tuple[_Peak, Array]) -> tuple[_Peak, Array]:
        old, step = carried
        tried = look(old.place + step)
        higher = tried[0].log_density > old.log_density
        return jax.tree.map(lambda a, b: jnp.where(higher, a.T, b.T).T, tried, (old, step / 3))

    vague = jnp.broadcast_to(axes / spread**2, (new.rows, *axes.shape))
    first = _Peak(start, jnp.full(new.rows, -jnp.inf), vague), jnp.zeros_like(start)
    return jax.lax.fori_loop(0, _CLIMB_STEPS, advance, first)[0]


def _log_evidence(key: Array, new: NewRows, decoder: Decoder, z: Array) -> Array:
    """The log of an unbiased estimate of p(row | z), which is exact for a Gaussian likelihood."""
    mean, variance = decoder(z)
    precision, target = _sites(new, mean, variance, 2)
    kept, white = 1 / (1 + precision * variance), jax.random.normal(key, mean.shape)
    change = (1 - kept) * (target - mean) + jnp.sqrt(variance * kept) * white
    ratio = jnp.sum(white**2 - change**2 / variance + jnp.log(kept), 1) / 2
    return new.log_likelihood(mean + change) + ratio


def likeliest_places(new: NewRows, decoder: Decoder, z: Array, to_frame: Array) -> Array:
    """The highest peak of each row. The arguments are as for `draw_places`."""

    def climbed(start: Array) -> _Peak:
        def again(place: Array, _: None) -> tuple[Array, _Peak]:
            return (peak := _climb(new, decoder, place, z.std(0), to_frame)).place, peak

        return jax.tree.map(
            lambda each: each[-1], jax.lax.scan(again, start, length=_FULL_CLIMBS)[1]
        )

    peaks = jax.lax.map(climbed, _starts(new, z, decoder(z)[0], to_frame))
    return peaks.place[jnp.argmax(peaks.log_density, 0), jnp.arange(new.rows)]


def draw_places(
    key: Array, new: NewRows, decoder: Decoder, z: Array, field: Array, to_frame: Array
) -> Array:
    """`z` and `field` are the fitted rows', and z @ `to_frame` is in lengthscales."""
    latent_dim, spread, each = z.shape[1], z.std(0), jnp.arange(new.rows)
    starts = _starts(new, z, field, to_frame)
    peaks = jax.lax.map(lambda start: _climb(new, decoder, start, spread, to_frame), starts)
    broad = jnp.broadcast_to(jnp.diag(spread**-2), peaks.precision[:1].shape)
    centres = jnp.concatenate([peaks.place, jnp.broadcast_to(z.mean(0), peaks.place[:1].shape)])
    roots = lower_factors(jnp.concatenate([peaks.precision, broad]))
    log_dets, scales = half_log_dets(roots), invert_lower(roots)
    masses = jax.nn.softmax(jnp.nan_to_num(peaks.log_density - log_dets[:-1], neginf=-1e300), 0)
    shares = (1 - _EVEN_SHARE) * jnp.pad(masses, ((0, 1), (0, 0))) + _EVEN_SHARE / len(centres)

    def propose(best: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], None]:
        keys = jax.random.split(key, 4)
        chosen = jax.random.categorical(keys[0], jnp.log(shares), axis=0), each
        white, tails = jnp.split(
            jax.random.normal(keys[1], (new.rows, latent_dim + _FREEDOM)), [latent_dim], 1
        )
        white /= jnp.sqrt(jnp.mean(tails**2, 1, keepdims=True))
        place = centres[chosen] + jnp.sum(white[..., None] * scales[chosen], 1)
        squares = jnp.sum(jnp.sum((place - centres)[..., None] * roots, 2) ** 2, 2)
        student = log_dets - (_FREEDOM + latent_dim) / 2 * jnp.log1p(squares / _FREEDOM)
        weight = _log_evidence(keys[2], new, decoder, place) + new.log_prior(place)
        weight -= logsumexp(student + jnp.log(shares), 0)
        # The largest of the log weights plus Gumbel noise is a draw in proportion to them.
        score = weight + jax.random.gumbel(keys[3], weight.shape)
        better = score > best[1]
        return (jnp.where(better[:, None], place, best[0]), jnp.where(better, score, best[1])), None

    nothing = jnp.full((new.rows, latent_dim), jnp.nan), jnp.full(new.rows, -jnp.inf)
    return jax.lax.scan(propose, nothing, jax.random.split(key, _PROPOSALS))[0][0]
