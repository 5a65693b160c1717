"""Whether a latent's prior passes through inducing points, and where they go."""

from numbers import Integral
from typing import Any

import numpy as np
from jax import Array

from .messages import note

DEFAULT_INDUCING = 50
MOST_EXACT_ROWS = 500


def place(name: str, points: Any, approximation: str | None, inducing: Any) -> np.ndarray | None:
    """None for the exact prior."""
    if approximation not in (None, "auto", "none", "inducing"):
        raise ValueError(
            f"approximation must be one of 'auto', 'none', 'inducing', not {approximation!r}"
        )
    if inducing is not None:
        if approximation == "none":
            raise ValueError("approximation='none' is the exact prior, so leave out inducing")
        return _placed(inducing, points, name)
    if approximation == "auto" and len(points) > MOST_EXACT_ROWS:
        note(
            f"{name} has {len(points):,} rows, over {MOST_EXACT_ROWS}, so its prior is "
            f"approximated through {DEFAULT_INDUCING} inducing points: set inducing to change "
            'their number, or approximation to "none" for the exact prior'
        )
    elif approximation != "inducing":
        return None
    return _placed(min(DEFAULT_INDUCING, len(points)), points, name)


def _placed(inducing: Any, points: Any, name: str) -> np.ndarray:
    """Where a latent's inducing points go: their locations, or the numbers of rows to follow.

    NumPy inputs are data, so the points are spread among them. JAX inputs may be latent, and a
    choice that read their values would make the density jump; there, evenly spaced rows serve.
    """
    rows, inputs = len(points), int(np.prod(np.shape(points)[1:]))
    if np.ndim(inducing) > 0:
        locations = np.asarray(inducing, float)
        locations = locations[:, None] if locations.ndim == 1 else locations
        if locations.shape[1:] != (inputs,) or not (
            locations.size and np.isfinite(locations).all()
        ):
            raise ValueError(
                f"the inducing locations of {name!r} must be finite, with shape (count, {inputs}), "
                f"but they have shape {locations.shape}"
            )
        return locations
    if not isinstance(inducing, Integral) or isinstance(inducing, bool) or int(inducing) < 1:
        raise ValueError(f"inducing must be a whole number of at least 1, not {inducing!r}")
    if int(inducing) > rows:
        raise ValueError(f"inducing is {inducing}, but {name!r} has only {rows} distinct rows")
    if isinstance(points, Array):
        return np.linspace(0, rows - 1, int(inducing)).round().astype(int)
    return spread_among(np.reshape(points, (rows, inputs)), int(inducing))


def spread_among(points: np.ndarray, count: int) -> np.ndarray:
    """`count` of the points: the most central, and then each time the farthest from those taken."""
    spread = points.std(0)
    scaled = (points - points.mean(0)) / np.where(spread > 0, spread, 1)
    taken, gaps = [np.argmin(np.sum(scaled**2, 1))], np.full(len(points), np.inf)
    while len(taken) < count:
        gaps = np.minimum(gaps, np.sum((scaled - scaled[taken[-1]]) ** 2, 1))
        taken.append(np.argmax(gaps))
    return points[taken]
