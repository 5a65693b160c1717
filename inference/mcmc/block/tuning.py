"""Warm-up of the block sampler's proposals. Nothing here changes once warm-up ends."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax import numpy as jnp

from .moves import GRADIENT, INDEPENDENT, Proposal

# By kind of move: independent (which has no step), walk, gradient, latent.
_TARGET_ACCEPTANCE = np.array([0.0, 0.3, 0.75, 0.85])
_RESCALING_ACCEPTANCE = np.array([0.0, 0.75, 0.75, 0.85])  # the walk is then by HMC
_LARGEST_STEP = np.array([1.0, 3.0, 1.2, 0.8])

_FEW_PARAMETERS = 10
_WALKABLE_PARAMETERS = 5
USEFUL_STEP = 0.05
_USEFUL_INDEPENDENT_ACCEPTANCE = 0.2
_MOST_SWEEPS = 16
# Between draws in a row. In 4,000 of them, these give an ESS of about 440 and 860.
_MOST_CORRELATION, _AIMED_CORRELATION = 0.8, 0.65
_MOST_GROWTH = 4
_SHORTEST_WINDOW = 8


class Tuner(NamedTuple):
    """Step sizes, and the record of acceptance in the current window, by kind of move."""

    steps: Any
    tried: Any
    accepted: Any
    sweeps: Any  # passes over θ and the latents in each iteration
    adapting: Any

    @classmethod
    def first(cls, parameters: int, sweeps: int | None, adapting: bool) -> "Tuner":
        size = max(parameters, 1)
        steps = np.array([1.0, 2 / size**0.5, 1 / size**0.25, 0.5])
        return cls(steps, np.zeros(4), np.zeros(4), np.int64(sweeps or 1), np.bool_(adapting))

    def learn(self, kind: Array | int, p_accept: Array, rescales: bool = False) -> "Tuner":
        """Robbins-Monro on the log step size."""
        this = self.adapting & (jnp.arange(4) == kind)
        aims = _RESCALING_ACCEPTANCE if rescales else _TARGET_ACCEPTANCE
        nudge = this * (p_accept - aims) / jnp.sqrt(self.tried + 4)
        return self._replace(
            steps=jnp.minimum(self.steps * jnp.exp(nudge), _LARGEST_STEP),
            tried=self.tried + this,
            accepted=self.accepted + this * p_accept,
        )


def schedule(warmup: int) -> list[int]:
    """The iterations after which the sampler is retuned."""
    early = [int(warmup * share) for share in (0.15, 0.4, 0.7)]
    return [at for at in early if at >= _SHORTEST_WINDOW] + ([warmup] if warmup else [])


def shares(
    independent_acceptance: float, parameters: int, gradient_step: float = 1.0
) -> tuple[Any, Any]:
    """How often to make the walk and the gradient move; the rest are independent proposals.

    The worse those fit, the more the walk is needed to free a chain from a tail. It is slow
    in many dimensions, though. There the gradient move takes over, unless its step has had to
    shrink to nothing, which shows that the surrogate misleads it.
    """
    walk_is_slow = parameters > _WALKABLE_PARAMETERS and gradient_step > USEFUL_STEP
    if independent_acceptance < _USEFUL_INDEPENDENT_ACCEPTANCE and walk_is_slow:
        return np.float64(0.05), np.float64(0.8)
    wanted = 1.5 * (0.82 - independent_acceptance) * 4 / max(parameters, 4)
    return np.clip(wanted, 0.1, 0.6), None


def first_proposal(peak: Any, covariance: np.ndarray) -> Proposal:
    expected = 0.6 if (size := peak.shape[-1]) <= _FEW_PARAMETERS else 0.0
    return Proposal(peak, np.linalg.cholesky(covariance), *shares(expected, size))


def fitted_gaussian(draws: np.ndarray, laplace: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The draws' mean and the factor of their covariance, which Laplace's steadies."""
    count, size = draws.shape
    centre, trust = draws.mean(0), count / (count + 10 * size)
    covariance = trust * (draws - centre).T @ (draws - centre) / count + (1 - trust) * laplace
    return centre, np.linalg.cholesky(covariance)


def pooled_steps(tuners: Sequence[Tuner]) -> np.ndarray:
    return np.exp(np.mean([np.log(tuner.steps) for tuner in tuners], 0))


def retune(
    centre: np.ndarray,
    factor: np.ndarray,
    tuners: Sequence[Tuner],
    cheap: bool,
    moves: int,
    last: bool,
) -> tuple[Proposal, Tuner]:
    """One proposal and one tuner for chains that adapt together.

    Independent proposals are cheap but grow rarer to accept as θ grows. While they pay, more
    sweeps make up for the rejections; after that, gradient moves take over. A `cheap` sweep costs
    little beside compiling, so twice as many are made.
    """
    tried = sum(tuner.tried[INDEPENDENT] for tuner in tuners)
    rate = sum(tuner.accepted[INDEPENDENT] for tuner in tuners) / max(tried, 1)
    steps = pooled_steps(tuners)
    walk, gradient = shares(rate, centre.shape[-1], steps[GRADIENT])
    # Roughly, how often a sweep gives a new value of θ.
    fresh = 1 - (1 - rate * (1 - walk)) ** moves if centre.size and not gradient else 1
    wanted = min(round((2 if cheap else 1) / max(fresh, 0.01)), _MOST_SWEEPS)
    return (
        Proposal(centre, factor, walk, gradient),
        Tuner(steps, np.zeros(4), np.zeros(4), np.int64(wanted), np.bool_(not last)),
    )


def enough_sweeps(planned: int, window: np.ndarray, made: int, variances: np.ndarray) -> int:
    """More than `planned`, if at that rate a run of the default length would not converge.

    `window` holds θ over (chain, iteration), with `made` sweeps in each iteration.
    """
    if window.shape[1] < _SHORTEST_WINDOW or not variances.size or not variances.all():
        return planned
    jumps = np.mean(np.diff(window, axis=1) ** 2, (0, 1))
    correlation = np.clip(1 - np.min(jumps / variances) / 2, 1e-6, 1 - 1e-6) ** (planned / made)
    if correlation <= _MOST_CORRELATION:
        return planned
    return round(planned * min(np.log(_AIMED_CORRELATION) / np.log(correlation), _MOST_GROWTH))
