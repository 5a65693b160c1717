"""`geodesic`: a shortest path through a GPLVM's embedding, and the rows along it."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.gp.support.validation import check_count
from latentzoo.inference.results.fit import Fit

from ..gplvm.embedding import decoding, embedding, in_frame, points_in_frame
from ..gplvm.modes import Mode
from ..gplvm.shortest_path import shortest_path
from .predict import DRAWS_FROM_MODE, MOST_JOINT_POINTS, carried_over


@one_thread_at_a_time
def geodesic(
    fit: Fit,
    start: Any,
    end: Any,
    *,
    steps: int = 30,
    near_rows: bool = True,
    mode: Mode = None,
    units: str = "lengthscales",
    seed: int = 0,
    progress: bool = True,
    model_kwargs: Mapping[str, Any] | None = None,
    **new_options: Any,
) -> xr.Dataset:
    """The shortest path between two points under the expected metric E[JᵀJ], and its decoding.

    J is as for c_IMA, so lengths are in the standardised columns of f. The metric is conditioned on
    the data, and averaged over 16 draws. The path is a local minimum: the better of two.

    Args:
        fit: of a GPLVM, from `sample`, `optimize` or `load`.
        start: the number of a fitted row, or a point in the frame of `embedding`.
        end: likewise.
        steps: the number of points to return, with both ends.
        near_rows: whether to avoid places where the decoder is less sure than at any row or
            at the ends. Otherwise the path may cut across a hole, such as a ring's.
        mode: a number from `modes`, or "all" to average them. By default, the leading one.
        units: as for `embedding`.
        seed: one seed gives one result.
        progress: whether to show a progress bar.
        model_kwargs: model options whose names are also keywords of this function.
        new_options: options of the model for decoding, such as `exposure`.

    Returns:
        What `predict` gives at those points, with the points as `path` and the length up to each
        as `distance`. They are equally far apart.
    """
    check_count("steps", steps, 2, MOST_JOINT_POINTS)
    check_count("seed", seed, 0)
    fit = in_frame(fit, mode, units)
    ends = np.vstack([_point(fit, "start", start), _point(fit, "end", end)])
    options = {**new_options, **(model_kwargs or {})}
    decoding(fit, np.repeat(ends[:1], steps, 0), options)  # for any error, before the long work
    path, length = shortest_path(fit, ends, steps, near_rows)
    setup, activity = decoding(fit, path, options), "decoding" if progress else None
    drawn = setup.rerun(carried_over(setup), DRAWS_FROM_MODE, True, seed, activity)
    rows = drawn[setup.layout.latents[-1]].dims[2]
    distance = np.linspace(0, length, steps)
    return drawn.assign(path=((rows, "latent"), path), distance=(rows, distance))


def _point(fit: Fit, name: str, given: Any) -> np.ndarray:
    if isinstance(given, Integral):
        rows = embedding(fit)
        check_count(f"{name}, as a row's number,", given, 0, len(rows) - 1)
        return rows[int(given)]
    if len(point := points_in_frame(fit, np.atleast_1d(given))) != 1:
        raise ValueError(f"{name} must be one point or a row's number, not {len(point)} points")
    return point[0]
