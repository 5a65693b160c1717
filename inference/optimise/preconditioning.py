"""L-BFGS in rounds, each in coordinates rescaled by the objective's curvature.

A GPLVM's curvatures span many orders of magnitude, and change as the noise falls.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize

ValueAndSlope = Callable[[np.ndarray], tuple[float, np.ndarray]]

ROUND = 100  # iterations
_MEMORY = 10
_PROBES = 6
_PROBE_LENGTH = 1e-3  # in the rescaled coordinates, where curvatures are near 1


class Ascent(NamedTuple):
    position: np.ndarray
    value: float
    scale: np.ndarray
    unit: Any  # the longest scale: flat directions would otherwise get steps that overflow
    iterations: int = 0
    gain: float = np.inf  # in the last round, or promised by the gradient if that is more

    @classmethod
    def at(cls, position: np.ndarray, value: float, unit: Any = 1.0) -> "Ascent":
        return cls(position, value, np.full(len(position), 0.1) * unit, unit)


def _finite(value: float, slope: np.ndarray) -> bool:
    return bool(np.isfinite(value) and np.isfinite(slope).all())


def _rescale(
    objective: ValueAndSlope,
    state: Ascent,
    slope: np.ndarray,
    bounds: Bounds,
    rng: np.random.Generator,
) -> np.ndarray:
    """One step towards scales that give each row of the Hessian unit length."""
    free, products = bounds.lb < bounds.ub, []
    for signs in rng.choice([-1.0, 1.0], (_PROBES, len(slope))):
        step = _PROBE_LENGTH * state.scale * signs * free
        outside = (state.position + step < bounds.lb) | (state.position + step > bounds.ub)
        if _finite(*(probe := objective(state.position + np.where(outside, -step, step)))):
            products.append(state.scale * (probe[1] - slope) / _PROBE_LENGTH)
    if not products:
        return state.scale
    lengths = np.sqrt(np.mean(np.square(products), 0))
    return np.minimum(state.scale / np.sqrt(np.maximum(lengths, 1e-4)), state.unit)


def climb_once(
    objective: ValueAndSlope,
    state: Ascent,
    bounds: Bounds,
    iterations: int,
    rng: np.random.Generator,
    watch: Callable[[np.ndarray, float], None],
) -> Ascent:
    """One round. `watch` sees each iteration's position and value."""
    origin = np.clip(state.position, bounds.lb, bounds.ub)
    first, slope = objective(origin)
    if not _finite(first, slope):
        return state._replace(value=-np.inf)
    scale = _rescale(objective, state._replace(position=origin), slope, bounds, rng)
    best: list[Any] = [first, origin, slope]

    def descent(step: np.ndarray) -> tuple[float, np.ndarray]:
        position = np.clip(origin + scale * step, bounds.lb, bounds.ub)
        value, slope = objective(position)
        if not _finite(value, slope):
            # Given infinity, SciPy reports success. A finite wall makes it shorten the step.
            return 1.0 + abs(first - best[0]), np.zeros_like(step)
        if value > best[0]:
            best[:] = value, position, slope
        return first - value, -slope * scale

    limits = Bounds((bounds.lb - origin) / scale, (bounds.ub - origin) / scale)
    found = minimize(
        descent,
        np.zeros_like(origin),
        jac=True,
        method="L-BFGS-B",
        bounds=limits if np.isfinite([limits.lb, limits.ub]).any() else None,
        callback=lambda _: watch(best[1], best[0]),
        options={"maxiter": iterations, "maxcor": _MEMORY, "ftol": 1e-10, "gtol": 1e-5},
    )
    value, position, slope = best
    # SciPy's verdict is not used: a failed line search stops it where the gradient is steep.
    step = np.clip(position + scale**2 * slope, bounds.lb, bounds.ub) - position
    gain = max(value - first, float(step @ slope) / 2)
    return Ascent(position, value, scale, state.unit, state.iterations + max(found.nit, 1), gain)
