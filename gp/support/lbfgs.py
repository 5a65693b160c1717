"""Climbs a log density by SciPy's L-BFGS-B."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy.optimize import Bounds, minimize

ValueAndGrad = Callable[[np.ndarray], tuple[Any, Any]]


def maximise(
    objective: ValueAndGrad,
    start: np.ndarray,
    scale: np.ndarray | float,
    steps: int,
    until: Callable[[np.ndarray], Any] = lambda _: False,
    bounds: Bounds | None = None,
    wall: Callable[[], float] = lambda: 1e100,
    **options: float,
) -> tuple[np.ndarray, int]:
    """Where it ends, which need not be a maximum, and its iterations. It steps in `scale`s.

    Given infinity, SciPy reports success. A finite `wall` in its place makes it shorten the step.
    """

    def at(step: np.ndarray) -> np.ndarray:
        position = start + scale * step
        return position if bounds is None else np.clip(position, bounds.lb, bounds.ub)

    def watch(step: np.ndarray) -> None:
        if until(at(step)):
            raise StopIteration

    def descent(step: np.ndarray) -> tuple[float, np.ndarray]:
        value, grad = jax.device_get(objective(at(step)))
        return (
            (-float(value), -grad * scale) if finite(value, grad) else (wall(), np.zeros_like(step))
        )

    limits = None
    if bounds is not None and np.isfinite([bounds.lb, bounds.ub]).any():
        limits = Bounds((bounds.lb - start) / scale, (bounds.ub - start) / scale)
    settings = {"method": "L-BFGS-B", "bounds": limits, "options": {"maxiter": steps, **options}}
    found = minimize(descent, np.zeros_like(start), jac=True, callback=watch, **settings)
    return at(found.x), found.nit


def climb(
    objective: ValueAndGrad,
    start: np.ndarray,
    scale: np.ndarray | float = 1.0,
    steps: int = 25,
    until: Callable[[np.ndarray], bool] = lambda _: False,
) -> np.ndarray:
    """A rough maximum, for a start or a proposal."""
    if not start.size or until(start):
        return start
    return maximise(objective, start, scale, steps, until, gtol=0.1)[0]


def finite(value: Any, grad: Any) -> bool:
    return bool(np.isfinite(value) and np.isfinite(grad).all())
