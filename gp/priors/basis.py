"""The Hilbert-space approximation of Solin and Särkkä: a sum of the sine waves of a box.

K = Ψ diag(S) Ψᵀ + jitter, where S is the kernel's spectral density at each wave's frequency.
Conditioning on sites costs O(n m + m³) for m waves.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.typing import ArrayLike

from ..kernels.base import Kernel
from ..linalg.cholesky import half_log_det, upper_factor
from ..linalg.gaussian_sites import Sites, Whitening
from ..linalg.low_rank import Factor, LowRank, WeightPosterior
from ..linalg.sine_basis import Box, Waves
from ..support.notes import ApproximationWarning, note
from .approximation import Shortfall
from .base import Approximate, KernelPrior

# Close to the rules of Riutort-Mayol et al. (2023) for the number of waves and the boundary.
_MOST_VARIANCE_LOST = 0.02
_MOST_MIRROR_CORRELATION = 0.1
_RANGE = 1.1  # times the fitted one, within which a prediction counts as covered


@dataclass(frozen=True)
class _Matrix:
    """Stands in for an array that is only ever multiplied."""

    times: Callable[[Array], Array]
    against: Callable[[Array], Array]

    def __matmul__(self, right: Array) -> Array:
        return self.times(right)

    @property
    def T(self) -> "_Matrix":
        return _Matrix(self.against, self.times)


class Conditioned(NamedTuple):
    """The noise has a row for each wave, and then one for each point's jitter."""

    waves: Waves
    scales: Array
    weights: WeightPosterior
    kept: Array  # the share of each row's jitter that its site leaves
    offset: Array
    jitter: Array
    evidence: Array

    def log_evidence(self) -> Array:
        return self.evidence

    def field(self, white: Array) -> Array:
        shared, own = jnp.split(white, [len(self.scales)])
        smooth = self.waves.times(self.scales * self.weights.draw(shared))
        return self.kept * smooth + self.offset + jnp.sqrt(self.kept * self.jitter) * own


@dataclass(frozen=True, eq=False)
class BasisPrior(KernelPrior, Approximate):
    kernel: Kernel
    x: np.ndarray
    box: Box
    jitter: ArrayLike | None = None
    predicts_jointly = True

    @property
    def waves(self) -> Waves:
        return self.box.waves(self.x)

    def _scales(self) -> Array:
        """√S, through its logarithm, so that a wave which has died out has a finite slope."""
        return jnp.exp(self.kernel.log_spectrum(self.box.frequencies()) / 2)[:, None]

    def _gram(self, weights: Array) -> Array:
        return self._scales() * self.waves.gram(weights) * self._scales().T

    def _factor(self) -> Factor:
        root = jnp.full((self.rows, 1), jnp.sqrt(self.added_variance()))
        scales, waves = self._scales() / root[0], self.waves
        scaled: Any = _Matrix(
            lambda w: waves.times(scales * w), lambda v: scales * waves.against(v)
        )
        gram = scales * waves.gram(jnp.ones(self.rows)) * scales.T
        return Factor(root, scaled, upper_factor(gram + jnp.eye(len(gram))))

    def noise_shape(self, outputs: int) -> tuple[int, ...]:
        return len(self.box.frequencies()) + self.rows, outputs

    def draw(self, white: Array) -> Array:
        return self._factor().draw(white)

    def log_density(self, field: Array) -> Array:
        return self._factor().log_density(field)

    def condition(self, sites: Sites) -> Conditioned:
        jitter, scales = jnp.asarray(self.added_variance()), self._scales()
        kept = jnp.broadcast_to(1 / (1 + jitter * sites.precision), sites.target.shape)
        pull = kept * sites.precision * sites.target
        shift = scales * self.waves.against(pull)
        weights = WeightPosterior.given(jax.vmap(self._gram, 1)(kept * sites.precision), shift)
        fit = jnp.vdot(shift, weights.mean) + jnp.sum(jnp.log(kept) - pull * sites.target)
        evidence = fit / 2 - half_log_det(weights.factors)
        return Conditioned(self.waves, scales, weights, kept, jitter * pull, jitter, evidence)

    def low_rank(self) -> LowRank:
        features = self.waves.matrix() * self._scales().T
        return LowRank(jnp.full(self.rows, self.added_variance()), features)

    def whitening(self, sites: Sites) -> Whitening:
        return self.low_rank().whitening(sites)

    def predict(self, field: Array, new: KernelPrior, key: Array, joint: bool) -> Array:
        """Beyond the fitted range the waves die away, so the variance they lose is put back."""
        scales, jitter, points = self._scales(), self.added_variance(), np.asarray(new.x)
        gram = self._gram(jnp.ones(self.rows)) / jitter
        weights = WeightPosterior.given(gram[None], scales * self.waves.against(field) / jitter)
        shared, own = jax.random.split(key)
        drawn = scales * weights.draw(jax.random.normal(shared, weights.mean.shape))
        variance = jnp.full(len(points), jitter)
        beyond = (abs(points - self.box.centre) > _RANGE * np.array(self.box.half_range)).any(1)
        if beyond.any():
            note(
                f"{beyond.sum()} point(s) lie beyond the range that the basis functions were laid "
                "out for, so the approximation is unchecked there, and it fades to independent "
                'prior draws: to extrapolate, fit with approximation="none"',
                ApproximationWarning,
            )
            covered = self.box.waves(points[beyond]).matrix() ** 2 @ scales[:, 0] ** 2
            variance = variance.at[beyond].add(jnp.maximum(self._variance() - covered, 0))
        white = jax.random.normal(own, (len(points), field.shape[1]))
        return self.box.waves(points).times(drawn) + jnp.sqrt(variance)[:, None] * white

    def shortfalls(self) -> dict[Shortfall, Array]:
        """The box's walls act as mirrors, and waves past the last one are lost."""
        margins = np.diag(2 * (self.box.boundary - 1) * np.array(self.box.half_range))
        mirrored = self.kernel.matrix(margins, 0 * margins[:1]).max() / self._variance()
        middle = self.box.waves(np.array([self.box.centre])).matrix()[0]
        lost = 1 - middle**2 @ self._scales()[:, 0] ** 2 / self._variance()
        too_long = mirrored > _MOST_MIRROR_CORRELATION
        return {
            Shortfall.TOO_LONG: too_long,
            Shortfall.TOO_SHORT: ~too_long & (lost > _MOST_VARIANCE_LOST),
        }
