"""The picture of what a fit found, chosen by the shape of its model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from latentzoo.inference.arviz_compat import assemble
from latentzoo.inference.fit import Fit, draw_count, group, with_role
from latentzoo.inference.storage import missing_arguments, named_arguments

from .embedding_plots import plot_gplvm
from .plots import plain_text
from .prediction import MOST_JOINT_POINTS, predict

_DRAWS_PER_CHAIN = 60
_LINE_POINTS, _MAP_SIDE, _MOST_PANELS = 80, 30, 6
_OVER = ["chain", "draw"]


@plain_text
def plot_model(fit: Fit) -> tuple[Figure, str]:
    """A figure and its caption, for a model with a Gaussian latent."""
    if with_role(fit, "embedding"):
        caption = "Each row's mean place in the latent space, within one standard deviation."
        return plot_gplvm(fit), caption
    if fit.model is None or missing_arguments(fit) or "x" not in named_arguments(fit):
        return _latent_at_rows(fit), "The latent at the fitted rows, with 90% intervals."
    response = _Response(fit)
    if len(response.varying) == 2:
        return response.over_two_inputs(), "The posterior mean response, under the data."
    caption = "The mean response with its 90% interval, and the data."
    if len(response.varying) > 1:
        caption += " Each panel varies one input, with the others at their medians."
    if len(response.varying) > _MOST_PANELS:
        caption += f" The {_MOST_PANELS} that move it most are shown."
    return response.along_each_input(), caption


def _latent_at_rows(fit: Fit) -> Figure:
    name = with_role(fit, "latent")[0]
    draws = group(fit, "posterior")[name]
    low, middle, high = draws.quantile([0.05, 0.5, 0.95], _OVER).values.reshape(
        3, draws.shape[2], -1
    )
    first = np.asarray(fit.args[0] if fit.args else ())
    one_input = first.size == len(middle) and first.dtype.kind in "iuf"
    place = first.ravel() if one_input else np.arange(len(middle))
    figure = Figure((6.4, 4), layout="constrained")
    axes = figure.subplots()
    axes.vlines(place, low[:, 0], high[:, 0], alpha=0.35)
    axes.plot(place, middle[:, 0], ".")
    axes.set(
        xlabel="input" if one_input else "row", ylabel=name + ", first output" * (draws.ndim > 3)
    )
    return figure


class _Response:
    """The mean response of a model of `(x, y)`, for unit exposure if it has one."""

    def __init__(self, fit: Fit) -> None:
        arguments = named_arguments(fit)
        x, y = arguments["x"], arguments.get("y")
        self.x = pd.DataFrame(x if isinstance(x, pd.DataFrame | pd.Series) else np.asarray(x))
        self.varying = [name for name in self.x if self.x[name].nunique() > 1]
        self.y = np.ravel(next(iter(group(fit, "observed_data").values()))).astype(float)
        self.name, self.options = str(getattr(y, "name", None) or "y"), dict[str, Any]()
        if arguments.get("exposure") is not None:
            self.y = self.y / np.ravel(arguments["exposure"])
            self.name, self.options = f"{self.name} per unit exposure", {"exposure": 1.0}
        if classes := fit.constants.get("classes"):
            self.name = f"P({self.name} is {classes[-1]})"
        step = max(draw_count(fit) // _DRAWS_PER_CHAIN, 1)
        few = group(fit, "posterior").isel(draw=slice(None, None, step))
        self.fit = replace(fit, idata=assemble({"posterior": few}, fit.idata.attrs))

    def _range(self, name: Any, points: int) -> np.ndarray:
        column = self.x[name] if self.x[name].dtype.kind == "M" else self.x[name].astype(float)
        return np.asarray(column.min() + (column.max() - column.min()) * np.linspace(0, 1, points))

    def _points(self, varied: dict[Any, np.ndarray]) -> pd.DataFrame:
        return pd.DataFrame({name: varied.get(name, self.x[name].median()) for name in self.x})

    def _mean(self, points: pd.DataFrame) -> xr.DataArray:
        smooth = len(points) <= MOST_JOINT_POINTS
        return predict(self.fit, points, joint=smooth, progress=False, **self.options)["mean"]

    def _label(self, name: Any) -> str:
        return name if isinstance(name, str) else f"input {name}"

    def over_two_inputs(self) -> Figure:
        grids = np.meshgrid(*(self._range(name, _MAP_SIDE) for name in self.varying))
        points = self._points(
            {n: grid.ravel() for n, grid in zip(self.varying, grids, strict=True)}
        )
        mean = self._mean(points).mean(_OVER).values.reshape(grids[0].shape)
        limits = min(mean.min(), self.y.min()), max(mean.max(), self.y.max())
        figure = Figure((6.4, 4.6), layout="constrained")
        axes = figure.subplots()
        colours: dict[str, Any] = {"cmap": "RdBu_r", "vmin": limits[0], "vmax": limits[1]}
        filled = axes.contourf(*grids, mean, np.linspace(*limits, 21), **colours)
        across, up = (self.x[name] for name in self.varying)
        axes.scatter(across, up, 22, self.y, edgecolor="0.8", **colours)
        figure.colorbar(filled, label=self.name)
        axes.set(xlabel=self._label(self.varying[0]), ylabel=self._label(self.varying[1]))
        return figure

    def along_each_input(self) -> Figure:
        count = max(_LINE_POINTS * 2 // len(self.varying), 20)
        ranges = [self._range(name, count) for name in self.varying]
        lines = [self._points({name: r}) for name, r in zip(self.varying, ranges, strict=True)]
        mean = self._mean(pd.concat(lines, ignore_index=True))
        low, high = mean.quantile([0.05, 0.95], _OVER)
        bands = np.stack([low, mean.mean(_OVER), high]).reshape(3, -1, count)
        shown = np.argsort(-np.ptp(bands[1], axis=1))[:_MOST_PANELS]
        across, down = min(len(shown), 2), (len(shown) + 1) // 2
        figure = Figure((6.4, 1.8 + 2 * down), layout="constrained")
        panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
        for axes, index in zip(panels, shown, strict=False):
            name, (low, middle, high) = self.varying[index], bands[:, index]
            axes.plot(self.x[name], self.y, ".", color="0.45", alpha=0.5, markersize=4)
            axes.fill_between(ranges[index], low, high, alpha=0.3)
            axes.plot(ranges[index], middle)
            axes.set_xlabel(self._label(name))
            axes.tick_params("x", rotation=30 * (self.x[name].dtype.kind == "M"))
        for unused in panels[len(shown) :]:
            unused.remove()
        figure.supylabel(self.name, fontsize="medium")
        return figure
