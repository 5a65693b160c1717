"""Pictures of a point pattern's intensity, and of a series' volatility."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from latentzoo.gp.support.data import as_array
from latentzoo.inference.results.declared import declaration
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import DRAW_DIMS, INTERVAL, group, with_role
from latentzoo.inference.storage.run_file import named_arguments

from .style import NotebookFigure


def _first_latent(fit: Fit) -> xr.DataArray:
    return group(fit, "posterior")[with_role(fit, "latent")[0]]


def plot_intensity(fit: Fit) -> Figure:
    """A curve on a line, and a map in the plane. A third coordinate is integrated out."""
    declared, figure = declaration(fit), NotebookFigure((6.4, 5), layout="constrained")
    names, edges = list(declared.edges or ()), [*map(np.asarray, (declared.edges or {}).values())]
    limits, sides = np.array([each[[0, -1]] for each in edges]), [len(each) - 1 for each in edges]
    given = named_arguments(fit).get(str(declared.response)) if declared.is_pattern else None
    points = as_array([] if given is None else given).astype(float).reshape(-1, len(sides))
    intensity, axes = xr.ufuncs.exp(_first_latent(fit)), figure.subplots()
    mean = intensity.mean(DRAW_DIMS).values.reshape(sides)
    if len(sides) == 1:
        centres = (edges[0][1:] + edges[0][:-1]) / 2
        axes.fill_between(centres, *intensity.quantile(INTERVAL, DRAW_DIMS), alpha=0.3)
        axes.plot(centres, mean)
        axes.plot(points, np.zeros(len(points)), "|", color="0.3")
        axes.set(xlabel=names[0], ylabel="points per unit length")
        return figure
    if len(sides) == 3:
        mean = mean.mean(2) * np.ptp(limits[2])
    cells = axes.pcolormesh(*edges[:2], mean.T, vmin=0, rasterized=True)
    axes.plot(*points.T[:2], "o", color="white", markersize=3, markeredgecolor="0.2", mew=0.4)
    figure.colorbar(cells, label="points per unit area")
    widths = np.ptp(limits[:2], axis=1)
    axes.set(xlabel=names[0], ylabel=names[1], box_aspect=np.clip(widths[1] / widths[0], 0.25, 4))
    return figure


def plot_volatility(fit: Fit) -> Figure:
    sd = xr.ufuncs.exp(_first_latent(fit) / 2)
    figure = NotebookFigure((6.4, 4.6), layout="constrained")
    above, below = figure.subplots(2, sharex=True)
    for returns in group(fit, "observed_data").values():
        above.plot(returns.values, color="0.35", linewidth=0.5)
    below.fill_between(range(sd.shape[-1]), *sd.quantile(INTERVAL, DRAW_DIMS), alpha=0.3, lw=0)
    below.plot(sd.mean(DRAW_DIMS), linewidth=1)
    above.set(ylabel="return")
    below.set(xlabel="step", ylabel="sd of the return", ylim=(0, None))
    return figure
