"""Kernels that depend on the gap between two points."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.typing import ArrayLike

from ..support.validation import check_choice
from .base import Kernel, OnColumns, per_input
from .sphere import METRICS, TOO_FEW, in_space

# Below this squared distance a Matern kernel is its Taylor series, which keeps the first and
# mixed second derivatives right where the square root has none.
_SERIES_BELOW = 1e-14
_COLUMNS_AT_ONCE = 5  # XLA does not vectorise a sum over many


@jax.custom_jvp
def _squared_distances(a: Array, b: Array) -> Array:
    # Differences keep their precision for close points, and unrolling them stores no n*m*d array.
    def add(total: Array, columns: tuple[Array, Array]) -> tuple[Array, None]:
        return total + jnp.square(columns[0][:, None] - columns[1]), None

    zeros = jnp.zeros((len(a), len(b)), a.dtype)
    if a.shape[1] > 2 * _COLUMNS_AT_ONCE:
        return jax.lax.scan(add, zeros, (a.T, b.T), unroll=_COLUMNS_AT_ONCE)[0]
    return reduce(lambda total, pair: add(total, pair)[0], zip(a.T, b.T, strict=True), zeros)


@_squared_distances.defjvp
def _squared_distances_jvp(
    points: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (a, b), (da, db) = points, tangents
    own = jnp.sum(a * da, 1)[:, None] + jnp.sum(b * db, 1)
    return _squared_distances(a, b), 2 * (own - da @ b.T - a @ db.T)


@dataclass(eq=False)
class _Radial(OnColumns):
    """amplitude² times a profile of r² = Σ ((a - b) / lengthscale)².

    The lengthscale may also be a d by d matrix L, and then r = |L⁻¹ (a - b)|.

    With metric="great_circle", the first two columns that it reads are longitude and latitude in
    degrees. They count as one input, whose gap is the chord between two places in kilometres.
    """

    lengthscale: ArrayLike = 1.0
    amplitude: ArrayLike = 1.0
    metric: str = field(default="euclidean", kw_only=True)

    def __post_init__(self) -> None:
        check_choice("metric", self.metric, METRICS)

    def profile(self, r2: Array) -> Array:
        raise NotImplementedError

    @property
    def degrees(self) -> tuple[int, ...]:
        if self.metric == "euclidean":
            return ()
        return (0, 1) if self.dims is None else tuple(np.atleast_1d(self.dims)[:2].tolist())

    @property
    def fading(self) -> bool:
        return True

    @property
    def isotropic(self) -> bool:
        return self.dims is None and jnp.asarray(self.lengthscale).size == 1

    @property
    def _along_inputs(self) -> bool:
        return jnp.asarray(self.lengthscale).ndim < 2 and not self.degrees

    def _log_spectrum_of(self, unit: Callable[[Array], Array], frequencies: Any) -> Array:
        """From the log spectral density at unit scales, as a function of the squared frequency."""
        lengths = per_input("lengthscale", self.lengthscale, frequencies)
        volume = jnp.sum(jnp.log(lengths * jnp.ones(frequencies.shape[1])))
        squared = jnp.sum((frequencies * lengths) ** 2, 1)
        return jnp.log(jnp.square(self.amplitude)) + volume + unit(squared)

    def _placed(self, points: Any) -> Any:
        """The coordinates between which distances are Euclidean."""
        points = self.read(points)
        if not self.degrees:
            return points
        if points.shape[-1] < 2:
            raise ValueError(TOO_FEW)
        xp = points.__array_namespace__()
        return xp.concat([in_space(points[..., :2]), points[..., 2:]], axis=-1)

    def _scaled(self, gaps: Array) -> Array:
        if self.degrees:
            return gaps / self._lengths_on_sphere(gaps.shape[-1] - 2)
        if jnp.shape(jnp.asarray(self.lengthscale)) == gaps.shape[-1:] * 2:
            return gaps @ jnp.linalg.inv(jnp.asarray(self.lengthscale, float)).T
        return gaps / per_input("lengthscale", self.lengthscale, gaps)

    def _lengths_on_sphere(self, inputs: int) -> Array:
        lengths = jnp.asarray(self.lengthscale, float)
        if lengths.shape not in ((), (1,), (inputs,)):
            raise ValueError(
                f'lengthscale has shape {lengths.shape}, but with metric="great_circle" it takes '
                f"{inputs}: one in kilometres, and one for each input after the latitude"
            )
        return jnp.broadcast_to(lengths, inputs)[np.r_[0, 0, :inputs]]

    def evaluate(self, a: Array, b: Array) -> Array:
        gaps = self._scaled(self._placed(a) - self._placed(b))
        return jnp.square(self.amplitude) * self.profile(jnp.sum(gaps**2))

    def within(self, points: Any) -> Callable[[Array], Array]:
        placed = self._placed(points)
        columns = jnp.asarray((placed - placed[0]).T)

        def covariances(sets: Array) -> Array:
            members = jnp.stack([column.at[sets].get(mode="clip") for column in columns], -1)
            scaled = jax.lax.optimization_barrier(jnp.unstack(self._scaled(members), axis=-1))
            squares = sum((jnp.square(each[:, None] - each) for each in scaled), jnp.zeros(()))
            return jnp.square(self.amplitude) * self.profile(squares)

        return covariances

    def _distances(self, a: Array, b: Array) -> Array:
        a, b = self._placed(a), self._placed(b)
        origin = jax.lax.stop_gradient(a[0])  # removes a large offset before it is rounded
        return _squared_distances(self._scaled(a - origin), self._scaled(b - origin))

    def _matrix(self, a: Array, b: Array) -> Array:
        return jnp.square(self.amplitude) * self.profile(self._distances(a, b))

    def slopes(self, a: Array, b: Array) -> Array:
        if self.degrees:
            return Kernel.slopes(self, a, b)
        r2, origin = self._distances(a, b), jax.lax.stop_gradient(a[0])
        by_r2 = jnp.square(self.amplitude) * jax.jvp(self.profile, (r2,), (jnp.ones_like(r2),))[1]
        pull = jax.grad(lambda gaps: jnp.sum(self._scaled(self.read(gaps)) ** 2))  # it is linear
        return by_r2[:, None] * (pull(a - origin)[..., None] - pull(b - origin).T)


class RBF(_Radial):
    """amplitude² exp(-r²/2), where r is the Euclidean distance in lengthscales.

    With a matrix L as its lengthscale, r² = (a - b)ᵀ (L Lᵀ)⁻¹ (a - b). That kernel is stationary,
    yet it fails the IMA condition unless L Lᵀ is diagonal.
    """

    def profile(self, r2: Array) -> Array:
        return jnp.exp(-r2 / 2)

    @property
    def separable(self) -> bool:
        return self._along_inputs

    @property
    def spectral(self) -> bool:
        return self._along_inputs and self.dims is None

    def log_spectrum(self, frequencies: Any) -> Array:
        constant = frequencies.shape[1] * math.log(2 * math.pi)
        return self._log_spectrum_of(lambda squared: (constant - squared) / 2, frequencies)


class _Matern(_Radial):
    order: float

    @property
    def rough(self) -> bool:
        return self.order < 2

    @property
    def spectral(self) -> bool:
        return self._along_inputs and self.dims is None

    def log_spectrum(self, frequencies: Any) -> Array:
        half, order = frequencies.shape[1] / 2, self.order
        constant = half * math.log(2 * math.pi / order)
        constant += math.lgamma(order + half) - math.lgamma(order)
        return self._log_spectrum_of(
            lambda squared: constant - (order + half) * jnp.log1p(squared / (2 * order)),
            frequencies,
        )


class Matern12(_Matern):
    """amplitude² exp(-r). Its functions are continuous but have no derivative."""

    order = 0.5

    @property
    def markov(self) -> bool:
        return not self.degrees

    @property
    def differentiable(self) -> bool:
        return False

    def profile(self, r2: Array) -> Array:
        return jnp.exp(-jnp.where(r2 > 0, jnp.sqrt(jnp.where(r2 > 0, r2, 1)), 0))


class Matern32(_Matern):
    """amplitude² (1 + s) exp(-s), with s = √3 r."""

    order = 1.5

    def profile(self, r2: Array) -> Array:
        near = r2 < _SERIES_BELOW
        s = jnp.sqrt(3 * jnp.where(near, 1, r2))
        return jnp.where(near, 1 - 3 * r2 / 2, (1 + s) * jnp.exp(-s))


class Matern52(_Matern):
    """amplitude² (1 + s + s²/3) exp(-s), with s = √5 r."""

    order = 2.5

    def profile(self, r2: Array) -> Array:
        near = r2 < _SERIES_BELOW
        s = jnp.sqrt(5 * jnp.where(near, 1, r2))
        series = 1 - 5 * r2 / 6 + 25 * r2**2 / 24
        return jnp.where(near, series, (1 + s + s**2 / 3) * jnp.exp(-s))


@dataclass(eq=False)
class RationalQuadratic(_Radial):
    """amplitude² (1 + r²/(2 alpha))^(-alpha)."""

    alpha: ArrayLike = 1.0

    def profile(self, r2: Array) -> Array:
        alpha = jnp.asarray(self.alpha)
        return jnp.exp(-alpha * jnp.log1p(r2 / (2 * alpha)))


@dataclass(eq=False)
class Periodic(OnColumns):
    """amplitude² exp(-2 Σ sin²(π (a - b) / period) / lengthscale²), summed over coordinates."""

    lengthscale: ArrayLike = 1.0
    amplitude: ArrayLike = 1.0
    period: ArrayLike = 1.0

    @property
    def separable(self) -> bool:
        return True

    def evaluate(self, a: Array, b: Array) -> Array:
        a, b = self.read(a), self.read(b)
        chord = jnp.sin(jnp.pi * (a - b) / per_input("period", self.period, a))
        scaled = chord / per_input("lengthscale", self.lengthscale, a)
        return jnp.square(self.amplitude) * jnp.exp(-2 * jnp.sum(scaled**2))


@dataclass(eq=False)
class AR1(OnColumns):
    """The stationary distribution of g(t + 1) = persistence g(t) + volatility ε, on one input.

    That is volatility² persistence^|a - b| / (1 - persistence²). A negative persistence needs
    inputs that are whole steps apart.
    """

    persistence: ArrayLike = 0.5
    volatility: ArrayLike = 1.0

    @property
    def differentiable(self) -> bool:
        return False

    @property
    def fading(self) -> bool:
        return True

    @property
    def markov(self) -> bool:
        return True

    def evaluate(self, a: Array, b: Array) -> Array:
        a, b = self.read(a), self.read(b)
        if len(a) != 1:
            raise ValueError(f"AR1 takes one input, but the points have {len(a)}")
        persistence, lag = jnp.asarray(self.persistence, float), jnp.abs(a[0] - b[0])
        decay = jnp.where(lag > 0, persistence ** jnp.where(lag > 0, lag, 1), 1)
        return jnp.square(self.volatility) * decay / (1 - persistence**2)
