"""The block sampler's moves where sites are poor, as when classes nearly separate.

An amplitude and the noise then pin each other. Throughout, `grads` are the slopes in θ of the log
of each field's prior scale.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .moves import GRADIENT, LATENT, WALK, Proposal
from .tuning import USEFUL_STEP, Tuner, pooled_steps

_GUIDING_STEP = 0.15  # under this, a gradient move cannot finish its quarter turn
_STRIDE = 0.3  # in an amplitude's logarithm
_WALK_SHARE = 0.9  # of the moves; each costs a tenth of a gradient move
_WALKING_SWEEPS = 12
_LEAST_GROWTH = 0.5  # of a field with its amplitude, for its sites to grow in step


def needs_exact_grad(proposal: Proposal, tuners: Sequence[Tuner], last: bool) -> bool:
    """Whether the surrogate has misled the gradient move, and the target's own slope has not."""
    step = pooled_steps(tuners)[GRADIENT]
    if proposal.follows_target:
        return step > USEFUL_STEP or last  # a change needs a window to tune in
    return proposal.gradient_share is not None and step < _GUIDING_STEP and not last


def may_rescale(before: Proposal, tuner: Tuner, grads: np.ndarray, stretch: np.ndarray) -> bool:
    """It is tried first, since early draws tell little, and given up if it does not suit."""
    if np.linalg.matrix_rank(grads) < len(grads):
        return False
    if not tuner.adapting:
        return before.rescales
    if not before.follows_target:
        return True
    grows = np.all(np.sum(stretch * grads, 1) >= _LEAST_GROWTH * np.sum(grads**2, 1))
    return before.rescales and bool(grows and tuner.steps[WALK] > USEFUL_STEP)


def _steps(tuner: Tuner, parameters: int, before: Proposal) -> np.ndarray:
    """Those of the surrogate's moves say nothing about these."""
    return np.array((tuner if before.follows_target else Tuner.first(parameters, 1, True)).steps)


def rescaling(
    proposal: Proposal, tuner: Tuner, grads: np.ndarray, thetas: np.ndarray, before: Proposal
) -> tuple[Proposal, Tuner]:
    """Trajectories of the amplitudes, and then a gradient move on the target itself."""
    steps, half = _steps(tuner, grads.shape[1], before), np.float64(0.5)
    steps[WALK] = steps[WALK] if before.rescales else steps[LATENT] / 2
    axes = np.maximum(np.std(thetas @ grads.T, 0), _STRIDE)[:, None] * np.linalg.pinv(grads).T
    return (
        Proposal(*proposal[:2], half, half, axes, np.linalg.pinv(axes).T),
        tuner._replace(steps=steps, sweeps=np.int64(2)),
    )


def walking(
    proposal: Proposal, tuner: Tuner, grads: np.ndarray, before: Proposal
) -> tuple[Proposal, Tuner]:
    """Rare gradient moves on the target itself, between many cheap walks of the amplitudes."""
    walk = np.float64(_WALK_SHARE * grads.any())
    sweeps = (_WALKING_SWEEPS // (2 if tuner.adapting else 1)) if walk else 1
    axes = _STRIDE * np.linalg.qr(np.linalg.pinv(grads).T).R
    return (
        Proposal(*proposal[:2], walk, 1 - walk, axes),
        tuner._replace(steps=_steps(tuner, grads.shape[1], before), sweeps=np.int64(sweeps)),
    )


def stretch(grads: np.ndarray, thetas: np.ndarray, fields: Mapping[str, Any]) -> np.ndarray:
    """The share of each field's `grads` with which the size of its draws has grown."""
    growth = []
    for name, grad in zip(sorted(fields), grads, strict=True):
        prior = (thetas - thetas.mean(0)) @ grad
        drawn = np.log(np.mean(np.square(fields[name]), (1, 2))) / 2
        growth.append(np.linalg.lstsq(prior[:, None], drawn - drawn.mean())[0])
    return np.clip(growth, 0, 1) * grads
