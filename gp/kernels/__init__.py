"""Covariance functions. A kernel is a formula on two points; amplitudes are standard deviations."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jax import Array
from jax import numpy as jnp
from jax.typing import ArrayLike

# Below this squared distance a Matern kernel is its Taylor series, which keeps the first and
# mixed second derivatives right where the square root has none.
_SERIES_BELOW = 1e-14


class Kernel:
    """Base class. A new kernel defines `evaluate` on two vectors of shape (d,)."""

    @property
    def differentiable(self) -> bool:
        """Whether functions drawn with this kernel have a Jacobian."""
        return True

    @property
    def markov(self) -> bool:
        """Whether it is stationary, and on one input its correlations multiply along the line."""
        return False

    @property
    def separable(self) -> bool:
        """Whether it is stationary, and a product of one kernel for each input."""
        return False

    @property
    def spectral(self) -> bool:
        """Whether it is even in each input, and defines `log_spectrum`."""
        return False

    def evaluate(self, a: Array, b: Array) -> Array:
        raise NotImplementedError(f"{type(self).__name__} must define evaluate(a, b)")

    def log_spectrum(self, frequencies: Any) -> Array:
        """The log spectral density, at each row of angular frequencies."""
        raise NotImplementedError

    def __call__(self, a: ArrayLike, b: ArrayLike) -> Array:
        """The covariance between two points."""
        return self.evaluate(*(jnp.atleast_1d(jnp.asarray(p, float)) for p in (a, b)))

    def matrix(self, a: ArrayLike, b: ArrayLike | None = None) -> Array:
        """The (n, m) covariances between the rows of `a` and those of `b` (by default, `a`)."""
        return self._matrix(as_points(a), as_points(a if b is None else b))

    def _matrix(self, a: Array, b: Array) -> Array:
        return jax.vmap(jax.vmap(self.evaluate, (None, 0)), (0, None))(a, b)

    def slopes(self, a: Array, b: Array) -> Array:
        """∂k/∂a between two matrices of points, with shape (n, d, m)."""
        slope = jax.vmap(jax.grad(self.evaluate), (None, 0), 1)
        return jax.vmap(slope, (0, None))(a, b)

    def derivative_covariance(self, a: ArrayLike, b: ArrayLike | None = None) -> Array:
        """∂²k/∂aᵢ∂bⱼ: the (d, d) covariance between a function's gradients at two points.

        By default `b` is `a`, which gives the covariance of each row of a Jacobian there.
        """
        self.require_derivatives()
        points = (jnp.atleast_1d(jnp.asarray(p, float)) for p in (a, a if b is None else b))
        return jax.jacfwd(jax.grad(self.evaluate), 1)(*points)

    def require_derivatives(self) -> None:
        if not self.differentiable:
            raise ValueError(
                "c_IMA needs a Jacobian, and functions drawn with this kernel have no derivative, "
                "as with Matern 1/2: use Matern 3/2 or a smoother kernel"
            )

    def __add__(self, other: "Kernel | ArrayLike") -> "Kernel":
        return _Sum(self, _as_kernel(other))

    def __mul__(self, other: "Kernel | ArrayLike") -> "Kernel":
        return _Product(self, _as_kernel(other))

    __radd__ = __add__
    __rmul__ = __mul__


def as_points(x: ArrayLike) -> Array:
    """Inputs as a float matrix with one point per row."""
    points = jnp.asarray(x, float)
    if points.ndim not in (1, 2):
        raise ValueError(f"inputs must have shape (n,) or (n, d), not {points.shape}")
    return points[:, None] if points.ndim == 1 else points


def _per_input(name: str, value: ArrayLike, points: Array) -> Array:
    value, inputs = jnp.asarray(value, float), points.shape[-1]
    if value.shape not in ((), (1,), (inputs,)):
        raise ValueError(
            f"{name} has shape {value.shape}, but the points have {inputs} coordinate(s): "
            "give one number, or one for each coordinate"
        )
    return value


@jax.custom_jvp
def _squared_distances(a: Array, b: Array) -> Array:
    # Differences keep their precision for close points, and unrolling them stores no n*m*d array.
    columns = (jnp.square(p[:, None] - q) for p, q in zip(a.T, b.T, strict=True))
    return sum(columns, jnp.zeros(()))


@_squared_distances.defjvp
def _squared_distances_jvp(
    points: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (a, b), (da, db) = points, tangents
    own = jnp.sum(a * da, 1)[:, None] + jnp.sum(b * db, 1)
    return _squared_distances(a, b), 2 * (own - da @ b.T - a @ db.T)


@dataclass(eq=False)
class _Radial(Kernel):
    """amplitude² times a profile of r² = Σ ((a - b) / lengthscale)².

    The lengthscale may also be a d by d matrix L, and then r = |L⁻¹ (a - b)|.
    """

    lengthscale: ArrayLike = 1.0
    amplitude: ArrayLike = 1.0

    def profile(self, r2: Array) -> Array:
        raise NotImplementedError

    @property
    def _along_inputs(self) -> bool:
        return jnp.asarray(self.lengthscale).ndim < 2

    def _log_spectrum_of(self, unit: Callable[[Array], Array], frequencies: Any) -> Array:
        """From the log spectral density at unit scales, as a function of the squared frequency."""
        lengths = _per_input("lengthscale", self.lengthscale, frequencies)
        volume = jnp.sum(jnp.log(lengths * jnp.ones(frequencies.shape[1])))
        squared = jnp.sum((frequencies * lengths) ** 2, 1)
        return jnp.log(jnp.square(self.amplitude)) + volume + unit(squared)

    def _scaled(self, gaps: Array) -> Array:
        if jnp.shape(jnp.asarray(self.lengthscale)) == gaps.shape[-1:] * 2:
            return gaps @ jnp.linalg.inv(jnp.asarray(self.lengthscale, float)).T
        return gaps / _per_input("lengthscale", self.lengthscale, gaps)

    def evaluate(self, a: Array, b: Array) -> Array:
        return jnp.square(self.amplitude) * self.profile(jnp.sum(self._scaled(a - b) ** 2))

    def _distances(self, a: Array, b: Array) -> Array:
        origin = jax.lax.stop_gradient(a[0])  # removes a large offset before it is rounded
        return _squared_distances(self._scaled(a - origin), self._scaled(b - origin))

    def _matrix(self, a: Array, b: Array) -> Array:
        return jnp.square(self.amplitude) * self.profile(self._distances(a, b))

    def slopes(self, a: Array, b: Array) -> Array:
        r2, origin = self._distances(a, b), jax.lax.stop_gradient(a[0])
        by_r2 = jnp.square(self.amplitude) * jax.jvp(self.profile, (r2,), (jnp.ones_like(r2),))[1]
        pull = jax.grad(lambda gaps: jnp.sum(self._scaled(gaps) ** 2))  # linear in the gaps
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
        return self._along_inputs

    def log_spectrum(self, frequencies: Any) -> Array:
        constant = frequencies.shape[1] * math.log(2 * math.pi)
        return self._log_spectrum_of(lambda squared: (constant - squared) / 2, frequencies)


class _Matern(_Radial):
    order: float

    @property
    def spectral(self) -> bool:
        return self._along_inputs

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
        return True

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
class Periodic(Kernel):
    """amplitude² exp(-2 Σ sin²(π (a - b) / period) / lengthscale²), summed over coordinates."""

    lengthscale: ArrayLike = 1.0
    amplitude: ArrayLike = 1.0
    period: ArrayLike = 1.0

    @property
    def separable(self) -> bool:
        return True

    def evaluate(self, a: Array, b: Array) -> Array:
        chord = jnp.sin(jnp.pi * (a - b) / _per_input("period", self.period, a))
        scaled = chord / _per_input("lengthscale", self.lengthscale, a)
        return jnp.square(self.amplitude) * jnp.exp(-2 * jnp.sum(scaled**2))


@dataclass(eq=False)
class AR1(Kernel):
    """The stationary law of g(t + 1) = persistence g(t) + volatility ε, on one input.

    That is volatility² persistence^|a - b| / (1 - persistence²). A negative persistence needs
    inputs that are whole steps apart.
    """

    persistence: ArrayLike = 0.5
    volatility: ArrayLike = 1.0

    @property
    def differentiable(self) -> bool:
        return False

    @property
    def markov(self) -> bool:
        return True

    def evaluate(self, a: Array, b: Array) -> Array:
        if len(a) != 1:
            raise ValueError(f"AR1 takes one input, but the points have {len(a)}")
        persistence, lag = jnp.asarray(self.persistence, float), jnp.abs(a[0] - b[0])
        decay = jnp.where(lag > 0, persistence ** jnp.where(lag > 0, lag, 1), 1)
        return jnp.square(self.volatility) * decay / (1 - persistence**2)


@dataclass(eq=False)
class Linear(Kernel):
    """amplitude² Σ a b / lengthscale²."""

    lengthscale: ArrayLike = 1.0
    amplitude: ArrayLike = 1.0

    def evaluate(self, a: Array, b: Array) -> Array:
        lengthscale = _per_input("lengthscale", self.lengthscale, a)
        return jnp.square(self.amplitude) * jnp.dot(a / lengthscale, b / lengthscale)


@dataclass(eq=False)
class Polynomial(Kernel):
    """amplitude² (offset + Σ a b / lengthscale²)^degree."""

    lengthscale: ArrayLike = 1.0
    amplitude: ArrayLike = 1.0
    degree: int = 2
    offset: ArrayLike = 1.0

    def evaluate(self, a: Array, b: Array) -> Array:
        base = Linear(self.lengthscale).evaluate(a, b) + self.offset
        return jnp.square(self.amplitude) * base**self.degree


@dataclass(eq=False)
class Constant(Kernel):
    """amplitude², the kernel of a random level."""

    amplitude: ArrayLike = 1.0

    @property
    def separable(self) -> bool:
        return True

    def evaluate(self, a: Array, b: Array) -> Array:
        return jnp.square(jnp.asarray(self.amplitude, float))


class Additive(Kernel):
    """Σᵢ kᵢ(aᵢ, bᵢ). Give one kernel for each coordinate, or a single one that they all share."""

    def __init__(self, *parts: Kernel | list[Kernel]) -> None:
        self.parts = [k for part in parts for k in ([part] if isinstance(part, Kernel) else part)]

    @property
    def differentiable(self) -> bool:
        return all(part.differentiable for part in self.parts)

    def _each(self, inputs: int) -> list[tuple[slice, Kernel]]:
        parts = self.parts * inputs if len(self.parts) == 1 else self.parts
        if len(parts) != inputs:
            raise ValueError(f"Additive has {len(parts)} kernels for {inputs} coordinate(s)")
        return [(slice(i, i + 1), part) for i, part in enumerate(parts)]

    def evaluate(self, a: Array, b: Array) -> Array:
        return sum((k.evaluate(a[i], b[i]) for i, k in self._each(len(a))), jnp.zeros(()))

    def _matrix(self, a: Array, b: Array) -> Array:
        terms = (k._matrix(a[:, i], b[:, i]) for i, k in self._each(a.shape[1]))
        return sum(terms, jnp.zeros(()))


@dataclass(eq=False)
class _Pair(Kernel):
    left: Kernel
    right: Kernel

    @property
    def differentiable(self) -> bool:
        return self.left.differentiable and self.right.differentiable

    def combine(self, left: Array, right: Array) -> Array:
        raise NotImplementedError

    def evaluate(self, a: Array, b: Array) -> Array:
        return self.combine(self.left.evaluate(a, b), self.right.evaluate(a, b))

    def _matrix(self, a: Array, b: Array) -> Array:
        return self.combine(self.left._matrix(a, b), self.right._matrix(a, b))


class _Sum(_Pair):
    def combine(self, left: Array, right: Array) -> Array:
        return left + right

    @property
    def spectral(self) -> bool:
        return self.left.spectral and self.right.spectral

    def log_spectrum(self, frequencies: Any) -> Array:
        return jnp.logaddexp(*(k.log_spectrum(frequencies) for k in (self.left, self.right)))


class _Product(_Pair):
    def combine(self, left: Array, right: Array) -> Array:
        return left * right

    @property
    def separable(self) -> bool:
        return self.left.separable and self.right.separable


def _as_kernel(value: Kernel | ArrayLike) -> Kernel:
    """A number in a sum or product stands for itself, as a variance."""
    return value if isinstance(value, Kernel) else Constant(jnp.sqrt(value))
