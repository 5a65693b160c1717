"""The exact prior of a Markov kernel on one input, in time and memory linear in the rows.

In sorted order each value is `slope` times the one before, plus independent noise. The same is
true given sites, with other coefficients, which one backward pass finds.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from ..kernels.base import Kernel
from ..linalg.gaussian_sites import Sites, Whitening, standard_normal_log_density
from .base import KernelPrior


def _accumulate(slope: Array, terms: Array, reverse: bool = False) -> Array:
    """g[i] = slope[i] g[i - 1] + terms[i], or in reverse with g[i + 1]."""

    def step(last: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        value = row[0] * last + row[1]
        return value, value

    return jax.lax.scan(step, jnp.zeros(terms.shape[1]), (slope, terms), reverse=reverse)[1]


class Chain(NamedTuple):
    """g[i] = slope[i] g[i - 1] + shift[i] + sd[i] white[i]."""

    slope: Array
    shift: Array
    sd: Array
    evidence: Array

    def log_evidence(self) -> Array:
        return self.evidence

    def field(self, white: Array) -> Array:
        return _accumulate(self.slope, self.shift + self.sd * white)

    def whiten(self, field: Array) -> Array:
        return (field - self.slope * jnp.roll(field, 1, 0) - self.shift) / self.sd


@dataclass(frozen=True, eq=False)
class MarkovPrior(KernelPrior):
    """The points are distinct and increasing. It needs no jitter, and takes none."""

    kernel: Kernel
    x: np.ndarray
    jitter: None = None
    predicts_jointly = True

    def added_variance(self) -> float:
        return 0.0

    def _correlations(self, gaps: np.ndarray) -> Array:
        """As a column. An infinite gap has none."""
        distinct, places = np.unique(np.where(np.isinf(gaps), 0, gaps), return_inverse=True)
        found = self.kernel.matrix(distinct, np.zeros(1)) / self._variance()
        return found[places] * np.isfinite(gaps)[:, None]

    def chain(self) -> Chain:
        slope, zero = self._correlations(np.diff(self.x[:, 0], prepend=-np.inf)), jnp.zeros(())
        return Chain(slope, zero, jnp.sqrt(self._variance() * (1 - slope**2)), zero)

    def draw(self, white: Array) -> Array:
        return self.chain().field(white)

    def log_density(self, field: Array) -> Array:
        chain = self.chain()
        volume = field.shape[1] * jnp.sum(jnp.log(chain.sd))
        return standard_normal_log_density(chain.whiten(field)) - volume

    def condition(self, sites: Sites) -> Chain:
        slope, _, sd, _ = prior = self.chain()
        own = jnp.broadcast_to(sites.precision, sites.target.shape)

        def pass_back(later: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
            precision = row[0] + later
            return row[1] * precision / (1 + row[2] * precision), precision

        rows = own, slope**2, sd**2
        precision = jax.lax.scan(pass_back, jnp.zeros(own.shape[1]), rows, reverse=True)[1]
        kept = 1 / (1 + sd**2 * precision)
        pull = _accumulate(jnp.roll(slope * kept, -1, 0), own * sites.target, reverse=True)
        shift = sd**2 * kept * pull
        mean = _accumulate(slope * kept, shift)
        # From residuals, because the usual difference of squares cancels under precise sites.
        misfit = own * (sites.target - mean) ** 2 + prior.whiten(mean) ** 2
        evidence = jnp.sum(jnp.log(kept) - misfit) / 2
        return Chain(slope * kept, shift, sd * jnp.sqrt(kept), evidence)

    def whitening(self, sites: Sites) -> Whitening:
        prior, given = self.chain(), self.condition(sites)
        return Whitening(
            to_white=lambda xi: prior.whiten(given.field(xi)),
            from_white=lambda white: given.whiten(prior.field(white)),
            log_det=jnp.sum(jnp.log(given.sd / prior.sd)),
            draw=prior.field,
        )

    def predict(self, field: Array, new: KernelPrior, key: Array, joint: bool) -> Array:
        """A prior draw, moved to meet the field by its two neighbours. It is always joint."""
        old, wanted = self.x[:, 0], np.asarray(new.x)[:, 0]
        padded, after = np.r_[-np.inf, old, np.inf], np.searchsorted(old, wanted)
        neighbours = np.clip([after - 1, after], 0, self.rows - 1)
        times = np.unique(np.r_[wanted, old[neighbours].ravel()])
        white = jax.random.normal(key, (len(times), field.shape[1]))
        draw = MarkovPrior(self.kernel, times[:, None]).draw(white)
        missed = field[neighbours] - draw[np.searchsorted(times, old[neighbours])]
        left = self._correlations(wanted - padded[after])
        right = self._correlations(padded[after + 1] - wanted)
        bridge = left * (1 - right**2) * missed[0] + right * (1 - left**2) * missed[1]
        return draw[np.searchsorted(times, wanted)] + bridge / (1 - (left * right) ** 2)
