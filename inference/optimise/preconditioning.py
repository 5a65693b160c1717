"""L-BFGS in rounds, each in coordinates rescaled by the objective's curvature.

A GPLVM's curvatures span many orders of magnitude, and change as the noise falls.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import Bounds

from latentzoo.gp.support.lbfgs import ValueAndGrad, finite, maximise

ROUND = 100  # iterations
_OPTIONS = {"maxcor": 10, "ftol": 1e-10, "gtol": 1e-5}
_PROBES = 6
_PROBE_LENGTH = 1e-3  # in the rescaled coordinates, where curvatures are near 1


class LBFGSState(NamedTuple):
    position: np.ndarray
    value: float
    scale: np.ndarray
    unit: Any  # the longest scale: flat directions would otherwise get steps that overflow
    iterations: int = 0
    gain: float = np.inf  # in the last round, or predicted by the gradient if that is more

    @classmethod
    def at(cls, position: np.ndarray, value: float, unit: Any = 1.0) -> "LBFGSState":
        return cls(position, value, np.full(len(position), 0.1) * unit, unit)


def _rescale(
    objective: ValueAndGrad,
    state: LBFGSState,
    grad: np.ndarray,
    bounds: Bounds,
    rng: np.random.Generator,
) -> np.ndarray:
    """One step towards scales that give each row of the Hessian unit length."""
    free, products = bounds.lb < bounds.ub, []
    for signs in rng.choice([-1.0, 1.0], (_PROBES, len(grad))):
        step = _PROBE_LENGTH * state.scale * signs * free
        outside = (state.position + step < bounds.lb) | (state.position + step > bounds.ub)
        if finite(*(probe := objective(state.position + np.where(outside, -step, step)))):
            products.append(state.scale * (probe[1] - grad) / _PROBE_LENGTH)
    if not products:
        return state.scale
    lengths = np.sqrt(np.mean(np.square(products), 0))
    return np.minimum(state.scale / np.sqrt(np.maximum(lengths, 1e-4)), state.unit)


def lbfgs_round(
    objective: ValueAndGrad,
    state: LBFGSState,
    bounds: Bounds,
    iterations: int,
    rng: np.random.Generator,
    watch: Callable[[np.ndarray, float], None],
) -> LBFGSState:
    """One round. `watch` sees each iteration's position and value."""
    origin = np.clip(state.position, bounds.lb, bounds.ub)
    first, grad = objective(origin)
    if not finite(first, grad):
        return state._replace(value=-np.inf)
    scale = _rescale(objective, state._replace(position=origin), grad, bounds, rng)
    best: list[Any] = [first, origin, grad]

    def gain_at(position: np.ndarray) -> tuple[float, np.ndarray]:
        value, grad = objective(position)
        if finite(value, grad) and value > best[0]:
            best[:] = value, position, grad
        return value - first, grad

    watching, wall = lambda _: watch(best[1], best[0]), lambda: 1.0 + abs(first - best[0])
    taken = maximise(gain_at, origin, scale, iterations, watching, bounds, wall, **_OPTIONS)[1]
    value, position, grad = best
    # SciPy's verdict is not used: a failed line search stops it where the gradient is steep.
    step = np.clip(position + scale**2 * grad, bounds.lb, bounds.ub) - position
    gain = max(value - first, float(step @ grad) / 2)
    return LBFGSState(position, value, scale, state.unit, state.iterations + max(taken, 1), gain)
