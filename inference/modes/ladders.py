"""Where to look for modes: values of θ that take each kernel through all its correlations.

No parameter is known to be a lengthscale. Each is moved far into its prior's tails, and gets a rung
whenever the correlations, at lags from the inputs' spacing to their range, have changed enough. A
lengthscale so gets a log grid over that span, a period many rungs, and a noise none.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from latentzoo.gp.kernels.base import Kernel
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.tracing.joint import Joint

_OFFSETS = np.linspace(-10, 10, 401)  # in prior standard deviations
_LAGS = 24
_STRETCH = 12  # gaps in a row
_RUNG_GAP = 0.45  # as a share of the most that a correlation changes; about a factor of 2 in length
_LEAST_CHANGE = 1e-3
_MOST_RUNGS = 64


class Ladder(NamedTuple):
    """Values for some entries of θ, with a row for each rung, from rough functions to smooth."""

    entries: list[int]
    rungs: np.ndarray


def _correlations(inputs: Any, kernel: Kernel) -> Array:
    """Between the inputs' corner and points along each input from it."""
    xp: Any = jnp if isinstance(inputs, jax.core.Tracer) else np
    points = xp.sort(xp.asarray(inputs, float).reshape(len(inputs), -1), axis=0)
    gaps, span = xp.diff(points, axis=0), points[-1] - points[0]
    gaps = xp.vstack([xp.where(gaps > 0, gaps, np.nan), span])
    # The spacing is that of the densest stretch, where a cycle may show that the rest cannot.
    run = min(_STRETCH, len(points) - 1) or 1
    densest = xp.vstack([points[run:] - points[:-run], span]).min(0) / run
    spacing = xp.clip(densest, xp.nanmin(gaps, axis=0), xp.nanmedian(gaps, axis=0))
    lags = spacing ** (1 - (share := np.linspace(0, 1, _LAGS)[:, None])) * (span / 2) ** share
    others = (points[0] + lags[..., None] * np.eye(len(span))).reshape(-1, len(span))
    variances = jax.vmap(kernel.evaluate)(others, others) * kernel(points[0], points[0])
    return kernel.matrix(points[:1], others)[0] / jnp.sqrt(variances)


class Kernels:
    """A model's kernels as functions of θ, which costs no factorisation."""

    def __init__(self, joint: Joint) -> None:
        def describe(theta: Array) -> tuple[Array, dict[str, Any]]:
            correlations, jitters = [jnp.zeros(1)], {}
            for mark in joint.run(theta).marks.values():
                for name, (prior, inputs, _) in mark.smooths().items():
                    correlations.append(_correlations(inputs, prior.kernel))
                    jitters[name] = prior.added_variance()
            return jnp.concatenate(correlations), jitters

        self._describe = jit_lightly(lambda thetas: jax.lax.map(describe, thetas))

    def prepare(self, parameters: int) -> None:
        self._describe.prepare(np.zeros((len(_OFFSETS), parameters)))

    def jitters(self, theta: np.ndarray) -> dict[str, float]:
        found = self._describe(np.tile(theta, (len(_OFFSETS), 1)))[1]
        return {name: float(np.asarray(each)[0].max()) for name, each in found.items()}

    def ladders(self, middle: np.ndarray, spread: np.ndarray) -> list[Ladder]:
        """One for each entry of θ that changes a correlation, and first one for all together."""
        ladders = []
        for entry in range(len(middle)):
            thetas = np.tile(middle, (len(_OFFSETS), 1))
            thetas[:, entry] += spread[entry] * _OFFSETS
            correlations = np.nan_to_num(self._describe(thetas)[0], posinf=0, neginf=0)
            if places := _rungs(correlations):
                ladders.append(Ladder([entry], thetas[places, entry, None]))
        if len(ladders) < 2:
            return ladders
        count = int(np.median([len(ladder.rungs) for ladder in ladders]))
        together = [each[np.linspace(0, len(each) - 1, count).astype(int)] for _, each in ladders]
        return [Ladder([ladder.entries[0] for ladder in ladders], np.hstack(together)), *ladders]


def _rungs(correlations: np.ndarray) -> list[int]:
    """Which rows to take. Of too many, those nearest the prior's middle."""
    if (change := np.ptp(correlations, axis=0).max()) < _LEAST_CHANGE:
        return []
    rows = range(len(correlations))
    first, *rest = rows if correlations[0].mean() <= correlations[-1].mean() else rows[::-1]
    places = [first]
    for row in rest:
        if np.abs(correlations[row] - correlations[places[-1]]).max() > _RUNG_GAP * change:
            places.append(row)
    kept = sorted(places[1:], key=lambda row: abs(_OFFSETS[row]))[:_MOST_RUNGS]
    return [row for row in places if row in kept]
