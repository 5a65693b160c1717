"""The exact prior of Matern kernels on one input, in time and memory linear in the rows.

A Matern process f of order d - ½ solves (D + 1)ᵈ f = white noise, when time is counted in units
of lengthscale / √(2d - 1), so d numbers hold all that its past says of its future (Hartikainen
and Särkkä, 2010). The state here is (D + 1)ᵏ f for k < d. In that basis every entry of the
transition and of the noise is one positive term, and nothing cancels at small gaps.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from scipy.special import comb

from ..kernels.base import Kernel, _Sum
from ..kernels.stationary import Matern12, Matern32, Matern52
from ..linalg import kalman
from ..linalg.gaussian_sites import Sites, Whitening, standard_normal_log_density
from ..linalg.kalman import Innovations, Observations, Order, Posterior, StateSpace
from ..linalg.missing_cells import Gaps
from .base import KernelPrior, Prior, Scalable
from .dense import DensePrior

_STATES: dict[type, int] = {Matern12: 1, Matern32: 2, Matern52: 3}  # a subclass may differ
_FORGOTTEN = 750.0  # a lag whose exp(-lag) is zero
_SERIES_TERMS = 18  # enough for double precision below 1


def _terms(kernel: Kernel) -> list[Any]:
    return _terms(kernel.left) + _terms(kernel.right) if isinstance(kernel, _Sum) else [kernel]


def has_states(kernel: Kernel) -> bool:
    """Whether it is a Matern 1/2, 3/2 or 5/2 kernel that can read one input, or a sum of them."""
    return all(
        type(term) in _STATES
        and (term.dims is None or np.ravel(term.dims).tolist() == [0])
        and jnp.asarray(term.lengthscale).shape in ((), (1,))
        for term in _terms(kernel)
    )


def _poisson_masses(count: int, mean: Array) -> list[Array]:
    return [jnp.exp(-mean) * mean**k / math.factorial(k) for k in range(count)]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _poisson_tails(count: int, mean: Array) -> list[Array]:
    """The chances of reaching m = 1 to `count`: the incomplete gamma function P(m, mean)."""
    *masses, last = _poisson_masses(count + 1, mean)
    ratios = jnp.array([1 / math.perm(count + k, k) for k in reversed(range(_SERIES_TERMS))])
    series = last * jnp.polyval(ratios, mean, unroll=_SERIES_TERMS)
    tail = jnp.where(mean < 1, series, 1 - sum(masses))
    return [sum(masses[m:], tail) for m in range(1, count + 1)]


@_poisson_tails.defjvp
def _poisson_tails_jvp(count: int, values: tuple[Array], tangents: tuple[Array]) -> tuple:
    slopes = _poisson_masses(count, *values)
    return _poisson_tails(count, *values), [slope * tangents[0] for slope in slopes]


def _patterns(sizes: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The matrices that a term's masses multiply in the transition, and its tails in the noise."""
    transitions, noises, identity = [], [], np.eye(sum(sizes))
    starts = np.cumsum([0, *sizes[:-1]])
    # The recursions read the first entry, so the first term's value makes way for the total.
    change = np.vstack([identity[starts].sum(0), identity[1:]])
    for start, size in zip(starts, sizes, strict=True):
        into, back = change[:, start : start + size], np.linalg.inv(change)[start : start + size]
        transitions += [into @ np.eye(size, k=k) @ back for k in range(size)]
        depth = np.arange(size)[::-1]  # how often the white noise is integrated to give each entry
        both = depth[:, None] + depth
        stationary = comb(both, depth) / 2.0**both
        stationary /= stationary[0, 0]
        noises += [into @ (stationary * (both == k)) @ into.T for k in range(2 * size - 1)]
    return np.array(transitions), np.array(noises)


def _state_space(kernel: Kernel, times: np.ndarray) -> StateSpace:
    """At the times, sorted. An endless gap follows the last, so its noise is the stationary one."""
    terms, gaps = _terms(kernel), np.diff(np.sort(times))
    sizes, masses, tails = [_STATES[type(term)] for term in terms], [], []
    for term, size in zip(terms, sizes, strict=True):
        rate = math.sqrt(2 * size - 1) / jnp.abs(jnp.asarray(term.lengthscale, float))
        lags = jnp.append(jnp.minimum(rate * gaps, _FORGOTTEN), _FORGOTTEN)
        masses += _poisson_masses(size, lags)
        tails += [jnp.square(term.amplitude) * p for p in _poisson_tails(2 * size - 1, 2 * lags)]
    pairs = zip((masses, tails), _patterns(sizes), strict=True)
    return StateSpace(*(jnp.tensordot(jnp.stack(a), b, (0, 0))[..., None] for a, b in pairs))


class Conditioned(NamedTuple):
    posterior: Posterior
    shift: Array  # the noise that `posterior.deviation` maps to the mean
    evidence: Array

    def log_evidence(self) -> Array:
        return self.evidence

    def field(self, white: Array) -> Array:
        return self.posterior.deviation(self.shift + white)


@dataclass(frozen=True, eq=False)
class StateSpacePrior(DensePrior, Scalable):
    """The same model as `DensePrior`, jitter included, for a kernel that `has_states`.

    The points, of shape (rows, 1), may be in any order. They may repeat if there is a jitter.
    """

    x: Any  # NumPy data, because it is sorted
    predicts_jointly = True
    whitened = Prior.whitened  # the dense prior's shortcut takes noise of another shape

    def __post_init__(self) -> None:
        if not has_states(self.kernel) or np.shape(self.x)[1:] != (1,):
            raise ValueError(
                "a state-space prior needs one input, and the kernel Matern12, Matern32 or "
                "Matern52, or a sum of them: for any other, use the dense prior"
            )

    @cached_property
    def _times(self) -> np.ndarray:
        return np.asarray(self.x, float)[:, 0]

    @cached_property
    def _order(self) -> Order:
        return Order.of(self._times)

    def variances(self) -> Array:
        return jnp.full(self.rows, self._variance())

    def _model(self) -> StateSpace:
        return _state_space(self.kernel, self._times)

    def _innovations(self) -> Innovations:
        return Innovations.of(self._order, self._model(), self.added_variance())

    def _observations(self, sites: Sites) -> Observations:
        seen, target = map(self._order.sort, sites)
        return Observations(target, seen, 1 + self.added_variance() * seen)

    def noise_shape(self, outputs: int) -> tuple[int, ...]:
        return self.rows, outputs

    def draw(self, white: Array) -> Array:
        return self._innovations().draw(white)

    def log_density(self, field: Array) -> Array:
        prior = self._innovations()
        volume = field.shape[1] * jnp.sum(jnp.log(prior.sd))
        return standard_normal_log_density(prior.whiten(field)) - volume

    def log_evidence(self, sites: Sites, gaps: Gaps | None = None) -> Array:
        return kalman.log_evidence(self._model(), self._observations(sites))

    def mean_given(self, sites: Sites) -> tuple[Array, Array]:
        smooth, weights = kalman.smooth(self._model(), self._observations(sites))
        mean = smooth + self.added_variance() * weights
        return self._order.unsort(mean), self._order.unsort(weights)

    def draw_given(self, sites: Sites, key: Array) -> Array:
        return self.condition(sites).field(jax.random.normal(key, sites.target.shape))

    def given_precision(self, precision: Array) -> Posterior:
        """The factor of (K⁻¹ + R)⁻¹, for a diagonal R of shape (rows,) that may hold zeros."""
        return self._innovations().given(precision[:, None])

    def condition(self, sites: Sites) -> Conditioned:  # type: ignore[override]
        posterior = self._innovations().given(sites.precision)
        shift = posterior.against(sites.times(sites.target))
        # From residuals, because the usual difference of squares cancels under precise sites.
        fit = sites.log_density(posterior.deviation(shift))
        fit -= jnp.sum(posterior.to_prior(shift) ** 2) / 2
        return Conditioned(posterior, shift, fit - _copies(sites) * posterior.half_log_det())

    def whitening(self, sites: Sites) -> Whitening:
        posterior, shift, _ = self.condition(sites)
        return Whitening(
            to_white=lambda xi: posterior.to_prior(shift + xi),
            from_white=lambda white: posterior.from_prior(white) - shift,
            log_det=-_copies(sites) * posterior.half_log_det(),
            draw=posterior.prior.draw,
        )

    def predict(self, field: Array, new: KernelPrior, key: Array, joint: bool) -> Array:
        """A prior draw at all points, moved to meet the field (Matheron's rule). Always joint."""
        times = np.r_[self._times, np.asarray(new.x, float)[:, 0]]
        order, model = Order.of(times), _state_space(self.kernel, times)
        jitter = self.added_variance()
        white = jax.random.normal(key, (len(times), field.shape[1]))
        draw = Innovations.of(order, model, jitter).draw(white)
        missed = order.sort(jnp.pad(field - draw[: self.rows], ((0, new.rows), (0, 0))))
        old = order.sort(np.arange(len(times))[:, None] < self.rows)
        moved, _ = kalman.smooth(model, Observations(missed, 1.0 * old, jnp.where(old, jitter, 1)))
        return (draw + order.unsort(moved))[self.rows :]


def _copies(sites: Sites) -> int:
    """How many outputs share each column of precision."""
    return sites.target.shape[1] // sites.precision.shape[1]
