"""Warm-up of the block sampler's proposals. Nothing here changes once warm-up ends."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax import numpy as jnp

from .moves import GRADIENT, INDEPENDENT, Proposal

# By kind of move: independent (which has no step), walk, gradient, latent.
_TARGET_ACCEPTANCE = np.array([0.0, 0.3, 0.75, 0.85])
_LARGEST_STEP = np.array([1.0, 3.0, 1.2, 0.8])

_FEW_PARAMETERS = 10
_WALKABLE_PARAMETERS = 5
_USEFUL_GRADIENT_STEP = 0.05
_USEFUL_INDEPENDENT_ACCEPTANCE = 0.2
_MOST_SWEEPS = 16
_GUIDING_STEP = 0.15  # under this, a gradient move cannot finish its quarter turn
_AMPLITUDE_STRIDE = 0.3  # in its logarithm
_AMPLITUDE_WALKS = 0.9  # their share of the moves; each costs a tenth of a gradient move
_AMPLITUDE_SWEEPS = 12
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

    def learn(self, kind: Array | int, p_accept: Array) -> "Tuner":
        """Robbins-Monro on the log step size."""
        this = self.adapting & (jnp.arange(4) == kind)
        nudge = this * (p_accept - _TARGET_ACCEPTANCE) / jnp.sqrt(self.tried + 4)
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
    walk_is_slow = parameters > _WALKABLE_PARAMETERS and gradient_step > _USEFUL_GRADIENT_STEP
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


def _pooled_steps(tuners: Sequence[Tuner]) -> np.ndarray:
    return np.exp(np.mean([np.log(tuner.steps) for tuner in tuners], 0))


def retune(
    centre: np.ndarray,
    factor: np.ndarray,
    tuners: Sequence[Tuner],
    cheap: bool,
    sweeps: int | None,
    last: bool,
) -> tuple[Proposal, Tuner]:
    """One proposal and one tuner for chains that adapt together.

    Independent proposals are cheap but grow rarer to accept as θ grows. While they pay, more
    sweeps make up for the rejections; after that, gradient moves take over. A `cheap` sweep costs
    little beside compiling, so twice as many are made.
    """
    tried = sum(tuner.tried[INDEPENDENT] for tuner in tuners)
    rate = sum(tuner.accepted[INDEPENDENT] for tuner in tuners) / max(tried, 1)
    steps = _pooled_steps(tuners)
    walk, gradient = shares(rate, centre.shape[-1], steps[GRADIENT])
    fresh = 1 if gradient else rate * (1 - walk)  # roughly, new values of θ in each sweep
    wanted = min(round((2 if cheap else 1) / max(fresh, 0.01)), _MOST_SWEEPS)
    return (
        Proposal(centre, factor, walk, gradient),
        Tuner(steps, np.zeros(4), np.zeros(4), np.int64(sweeps or wanted), np.bool_(not last)),
    )


def needs_exact_grad(proposal: Proposal, tuners: Sequence[Tuner], last: bool) -> bool:
    """Whether the surrogate has misled the gradient move, and the target's own slope has not."""
    step = _pooled_steps(tuners)[GRADIENT]
    if proposal.walk_axes is not None:
        return step > _USEFUL_GRADIENT_STEP or last  # a change needs a window to tune in
    return proposal.gradient_share is not None and step < _GUIDING_STEP and not last


def around_amplitudes(
    proposal: Proposal, tuner: Tuner, grads: np.ndarray, sweeps: int | None, first: bool
) -> tuple[Proposal, Tuner]:
    """Rare gradient moves on the target itself, between many cheap walks of the amplitudes.

    Where the sites are poor, an amplitude and the noise pin each other, and must take many turns.
    `grads` are those of each field's log scale in θ.
    """
    walk = _AMPLITUDE_WALKS * grads.any()
    wanted = (_AMPLITUDE_SWEEPS // (2 if tuner.adapting else 1)) if walk else 1
    steps = Tuner.first(grads.shape[1], sweeps, True).steps if first else tuner.steps
    return (
        proposal._replace(
            walk_share=np.float64(walk),
            gradient_share=np.float64(1 - walk),
            walk_axes=_AMPLITUDE_STRIDE * np.linalg.qr(np.linalg.pinv(grads).T).R,
        ),
        tuner._replace(steps=steps, sweeps=np.int64(sweeps or wanted)),
    )


def stretch(grads: np.ndarray, thetas: np.ndarray, fields: Mapping[str, Any]) -> np.ndarray:
    """The share of each field's `grads` with which the size of its draws has grown."""
    growth = []
    for name, grad in zip(sorted(fields), grads, strict=True):
        prior = (thetas - thetas.mean(0)) @ grad
        drawn = np.log(np.mean(np.square(fields[name]), (1, 2))) / 2
        growth.append(np.linalg.lstsq(prior[:, None], drawn - drawn.mean())[0])
    return np.clip(growth, 0, 1) * grads
