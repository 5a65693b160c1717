"""The plot of a shortest path through an embedding."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import DRAW_DIMS, INTERVAL

from ..gplvm.embedding import in_frame
from ..gplvm.modes import Mode
from .embedding import draw_embedding, shown_axes
from .style import NotebookFigure, plain_text

_MOST_COLUMNS = 6


@plain_text
def plot_geodesic(
    fit: Fit,
    path: xr.Dataset,
    labels: Any = None,
    *,
    mode: Mode = None,
    units: str = "lengthscales",
) -> Figure:
    """A path over the embedding, beside the decoded means of the six columns that change most.

    Args:
        fit: of a GPLVM, from `sample`, `optimize` or `load`.
        path: from `geodesic`.
        labels: as for `plot_embedding`.
        mode: the one that `geodesic` was given.
        units: likewise.

    Returns:
        A Matplotlib figure. Its bands are 90% intervals.
    """
    if not (isinstance(path, xr.Dataset) and {"path", "distance"} <= set(path)):
        raise TypeError("path must be the result of latentzoo.geodesic")
    fit, figure = (
        in_frame(fit, mode, units, warn=False),
        NotebookFigure((11, 4.6), layout="constrained"),
    )
    left, right = figure.subplots(1, 2)
    draw_embedding(left, fit, labels)
    if (points := path["path"].values[:, shown_axes(fit)]).shape[1] == 1:
        left.axvspan(*points[[0, -1], 0], color="k", alpha=0.1)
    else:
        left.plot(*points[[0, -1]].T, "k:", *points.T, "k.-", *points[0], "ko")
    columns = [
        (str(label), site.isel({site.dims[3]: place}))
        for name, site in path.items()
        if (name == "mean" or str(name).removesuffix("_mean") in set(path) - {name})
        and site.ndim == 4
        for place, label in enumerate(site[site.dims[3]].values)
    ]
    # By their change against their uncertainty, since columns may come in any units.
    changes = [
        np.ptp(d.mean(DRAW_DIMS).values) / (d.std(DRAW_DIMS).values.mean() + 1e-300)
        for _, d in columns
    ]
    chosen, lines = [columns[i] for i in np.argsort(-np.nan_to_num(changes))[:_MOST_COLUMNS]], []
    for _, draws in chosen:
        scaled = (draws - draws.mean()) / (draws.std() + 1e-300)
        lines += right.plot(path["distance"], scaled.mean(DRAW_DIMS))
        right.fill_between(path["distance"], *scaled.quantile(INTERVAL, DRAW_DIMS), alpha=0.15)
    right.legend(lines, [name for name, _ in chosen], fontsize="small")
    right.set(xlabel="distance along the path", ylabel="decoded mean, standardised along the path")
    return figure
