"""A point pattern, checked against its window and counted in cells."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentzoo.gp.support.data import as_array
from latentzoo.gp.support.declaration import declare
from latentzoo.gp.support.messages import from_data

from . import read

_MOST_CELLS = 512**2


class Pattern(NamedTuple):
    places: np.ndarray  # the cells' centres, or the locations to predict at
    counts: np.ndarray | None
    area: float  # of a cell, or 1 for locations, so that their mean count is the intensity
    widths: np.ndarray  # of the window
    log_intensity: float  # the fitted pattern's mean


def read_pattern(
    points: read.Data | None,
    window: Any,
    grid: Any,
    locations: read.Data | None,
    named_kernel: bool,
) -> Pattern:
    limits = _limits(window)
    sides, widths = _sides(grid, len(limits)), np.ptp(limits, axis=1)

    def describe() -> dict[str, Any]:
        if locations is not None:
            raise ValueError("locations are for prediction: call predict(fit, locations)")
        names, count = None, 100
        if points is not None:
            found, names = read.coordinates("points", points, len(limits))
            count = len(found)
        log_intensity = float(np.log(count / widths.prod()))
        return {"names": names, "log_intensity": log_intensity, "limits": limits, "sides": sides}

    fitted = from_data("pattern", describe)
    names = fitted["names"] or [*"xyz"[: len(sides)]]
    edges = zip(names, limits, sides, strict=True)
    declare(edges={name: np.linspace(a, b, side + 1) for name, (a, b), side in edges})
    if named_kernel:
        declare(sites={"lengthscale": ["input"]}, coords={"input": names})
    if locations is not None:
        places = read.coordinates("locations", locations, len(limits), fitted["names"])[0]
        return Pattern(places, None, 1.0, widths, fitted["log_intensity"])
    cells = np.indices(sides.tolist()).reshape(len(sides), -1).T
    centres, counts = limits[:, 0] + (cells + 0.5) * widths / sides, None
    if points is not None:
        found = read.coordinates("points", points, len(limits))[0]
        _require_inside(found, limits)
        counts = np.histogramdd(found, sides, limits.tolist())[0].astype(int).ravel()
    return Pattern(centres, counts, (widths / sides).prod(), widths, fitted["log_intensity"])


def _limits(window: Any) -> np.ndarray:
    try:
        given = np.atleast_2d(as_array(window))
        limits = given.astype(float)
    except (TypeError, ValueError):
        limits = np.zeros(0)
    if limits.shape not in ((1, 2), (2, 2), (3, 2)) or not np.isfinite(limits).all():
        raise ValueError(f"window must be [(xmin, xmax), (ymin, ymax)], not {window!r}")
    read.require_no_times("window", pd.DataFrame(given))
    if (limits[:, 0] >= limits[:, 1]).any():
        raise ValueError(f"each minimum of the window must be below its maximum: {limits.tolist()}")
    return limits


def _sides(grid: Any, inputs: int) -> np.ndarray:
    sides = np.asarray(grid)
    if sides.dtype.kind not in "iu" or sides.shape not in ((), (inputs,)) or sides.min() < 2:
        raise ValueError(f"grid must be a whole number from 2, or one for each side, not {grid!r}")
    sides = sides * np.ones(inputs, int)
    if (cells := sides.prod(dtype=float)) > _MOST_CELLS:
        raise ValueError(f"grid makes {cells:,.0f} cells, over the limit of {_MOST_CELLS:,}")
    return sides


def _require_inside(points: np.ndarray, limits: np.ndarray) -> None:
    outside = np.flatnonzero(((points < limits[:, 0]) | (points > limits[:, 1])).any(1))
    if len(outside):
        raise ValueError(
            f"{len(outside)} of the points lie outside the window {limits.tolist()}, the first "
            f"being {points[outside[0]].tolist()} in row {outside[0]} (counting from 0)"
        )
