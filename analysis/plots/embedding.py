"""Plots of a GPLVM's latents."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure

from latentzoo.inference.results.declared import declaration, require_embedding
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.gplvm_frame import OWN_UNITS, frames, lengthscales
from latentzoo.inference.results.groups import group, is_optimised

from ..gplvm.dimensions import dimensions
from ..gplvm.embedding import in_frame
from ..gplvm.modes import Mode, in_mode, shown_mode
from .chains import draw_c_ima_by_chain
from .style import NotebookFigure, plain_text

_MOST_COLOURS, _MOST_ANNOTATIONS = 10, 60
_WITHIN_ONE_SD = 1 - np.exp(-1 / 2)  # of a Gaussian in the plane
AXIS_NAMES = [f"latent {number} (lengthscales)" for number in (1, 2)]


@plain_text
def plot_embedding(
    fit: Fit, labels: Any = None, *, mode: Mode = None, units: str = "lengthscales"
) -> Figure:
    """Each row along the two latents that vary most, in an ellipse that holds 39% of its draws.

    For a Gaussian, that is one standard deviation. With dynamics, a line joins rows in time.

    Args:
        fit: of a GPLVM, from `sample`, `optimize` or `load`.
        labels: one for each row. By default, those that `latentzoo fit --label` kept.
        mode: a number from `modes`, or "all" to average them. By default, the leading one.
        units: as for `embedding`.

    Returns:
        A Matplotlib figure.
    """
    figure = NotebookFigure((6, 5), layout="constrained")
    draw_embedding(figure.subplots(), in_frame(fit, mode, units, warn=False), labels)
    return figure


def shown_axes(fit: Fit) -> list[int]:
    """The two along which the rows spread most, in their own order."""
    return sorted(np.argsort(-frames(fit).points.mean((0, 1)).std(0), kind="stable")[:2])


def draw_embedding(axes: Any, fit: Fit, labels: Any) -> None:
    draws = np.concatenate(frames(fit).points)[..., shown := shown_axes(fit)]
    unit = "" if OWN_UNITS in fit.idata.attrs else " (lengthscales)"
    names = [f"latent {axis + 1}{unit}" for axis in shown]
    points, rows = draws.mean(0), np.arange(draws.shape[1])
    labels = _labels(fit, labels, len(rows))
    axes.set_title(shown_mode(fit), fontsize="medium")
    if draws.shape[2] == 1:
        _scatter_by_label(axes, np.column_stack([points, rows]), labels)
        axes.errorbar(points[:, 0], rows, xerr=draws.std(0)[:, 0], fmt="none", c="0.7", zorder=0)
        axes.set(xlabel=names[0], ylabel="row")
        return
    gaps = (draws - points).swapaxes(0, 1)
    variances, directions = np.linalg.eigh(gaps.mT @ gaps / len(draws))
    # A few draws in a far place would swell an ellipse of the covariance, so it is scaled to fit.
    squares = np.sum((gaps @ directions) ** 2 / np.maximum(variances, 1e-300)[:, None], 2)
    variances = np.maximum(variances, 0) * np.quantile(squares, _WITHIN_ONE_SD, 1)[:, None]
    widths, heights = 2 * np.sqrt(variances).T
    angles = np.degrees(np.arctan2(directions[:, 1, 0], directions[:, 0, 0]))
    # A wide ellipse is paler, so that a few loosely placed rows do not hide the rest.
    areas = widths * heights + 1e-300
    alpha = np.clip(0.14 * np.median(areas) / areas, 0.035, 0.2)
    style = {"facecolor": _scatter_by_label(axes, points, labels), "alpha": alpha, "zorder": 0}
    axes.add_collection(
        EllipseCollection(
            widths,
            heights,
            angles,
            units="xy",
            offsets=points,
            offset_transform=axes.transData,
            **style,
        )
    )
    for order in orders_in_time(fit):
        axes.plot(*points[order].T, c="0.6", lw=0.7, zorder=0)
    axes.set(xlabel=names[0], ylabel=names[1])
    reach = np.median(heights) / 2
    axes.update_datalim([points.min(0) - reach, points.max(0) + reach])
    axes.set_aspect("equal", "datalim")


def orders_in_time(fit: Fit) -> list[np.ndarray]:
    """Of the rows of each sequence, if the model declares them."""
    return [np.asarray(rows) for rows in declaration(fit).paths or []]


def _labels(fit: Fit, labels: Any, rows: int) -> pd.Series | None:
    if labels is None:
        kept = group(fit, "constant_data").get("label")
        return None if kept is None else pd.Series(kept.values)
    if np.shape(labels) != (rows,):
        raise ValueError(f"labels must have one entry for each of {rows} rows: {np.shape(labels)}")
    return pd.Series(labels).reset_index(drop=True)


def _scatter_by_label(axes: Any, points: np.ndarray, labels: pd.Series | None) -> Any:
    """Returns the colour of each point, or of them all."""
    size = np.clip(2000 / len(points), 5, 24)
    if labels is None:
        axes.scatter(*points.T, size)
        return "C0"
    codes, names = pd.factorize(labels, sort=True, use_na_sentinel=False)
    if len(names) <= _MOST_COLOURS:
        drawn = [axes.scatter(*points[codes == code].T, size) for code in range(len(names))]
        axes.legend(drawn, map(str, names), title=labels.name)
        return [f"C{code}" for code in codes]
    numbers = pd.to_numeric(labels, errors="coerce")
    if numbers.notna().all():
        axes.figure.colorbar(axes.scatter(*points.T, size, numbers), label=labels.name)
    else:
        axes.scatter(*points.T, size)
        for code, name in enumerate(names[:_MOST_ANNOTATIONS]):
            axes.annotate(str(name)[:20], points[codes == code].mean(0), size=6)
    return "0.5"


@plain_text
def plot_relevance(fit: Fit, *, mode: Mode = None) -> Figure:
    """How many lengthscales one standard deviation of each latent spans, with 90% intervals.

    An axis near zero is hardly used. Sampled axes can swap, so each draw's are sorted. With several
    views, each has a bar of its information about the axis, as `dimensions` gives it.

    Args:
        fit: of a GPLVM, from `sample`, `optimize` or `load`.
        mode: a number from `modes`, or "all" to average them. By default, the leading one.

    Returns:
        A Matplotlib figure.
    """
    fit = in_mode(fit, mode, warn=False)
    if len(require_embedding(fit).decoders) > 1:
        return _relevance_by_view(fit)
    latent_dim = frames(fit).points.shape[3]
    if (site := lengthscales(fit)) is None:
        raise ValueError(
            "relevance is read from a site that holds the lengthscale: this fit has none"
        )
    relevance = np.ones(latent_dim) / site.values.reshape(site.shape[0] * site.shape[1], -1)
    if not is_optimised(fit):
        relevance = -np.sort(-relevance)
    low, middle, high = np.quantile(relevance, [0.05, 0.5, 0.95], 0)
    figure = NotebookFigure((5, 3.2), layout="constrained")
    axes, numbers = figure.subplots(), np.arange(1, latent_dim + 1)
    axes.bar(numbers, middle, yerr=None if is_optimised(fit) else [middle - low, high - middle])
    across = "latent dimension" + ("" if is_optimised(fit) else ", from most to least relevant")
    axes.set(xlabel=across, ylabel="1 / lengthscale", xticks=numbers)
    axes.set_title(shown_mode(fit), fontsize="medium")
    return figure


def _relevance_by_view(fit: Fit) -> Figure:
    found = dimensions(fit, progress=False)
    information = np.concatenate(found["information"].values)
    if not is_optimised(fit):  # by who uses an axis, and then by how much
        users = np.tensordot(
            np.concatenate(found["used"].values), 2.0 ** np.arange(information.shape[1]), (1, 0)
        )
        order = np.lexsort([-information.sum(1), -users])
        information = np.take_along_axis(information, order[:, None], 2)
    low, middle, high = np.quantile(information, [0.05, 0.5, 0.95], 0)
    figure = NotebookFigure((6, 3.4), layout="constrained")
    axes, numbers, width = figure.subplots(), 1 + np.arange(middle.shape[1]), 0.8 / len(middle)
    bars = [
        axes.bar(numbers - 0.4 + (view + 0.5) * width, middle[view], width, yerr=errors)
        for view, errors in enumerate(np.stack([middle - low, high - middle], 1))
    ]
    axes.set_yscale("symlog", linthresh=1)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="latent dimension", ylabel="information about a row's place", xticks=numbers)
    axes.set_title(shown_mode(fit), fontsize="medium")
    axes.legend(bars, found["decoder"].values)
    return figure


@plain_text
def plot_gplvm(fit: Fit, labels: Any = None, mode: Mode = None) -> Figure:
    """The embedding, beside c_IMA: its posterior in each chain, or its path in each restart."""
    if not np.any(group(fit, "posterior").get("c_ima", 0)):  # it is 0 with one latent
        return plot_embedding(fit, labels, mode=mode)
    figure = NotebookFigure((10, 4.8), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[3, 2])
    draw_embedding(left, in_mode(fit, mode, warn=False), labels)
    if is_optimised(fit):
        contrasts = group(fit, "optimisation")["c_ima"]
        run, step = contrasts.dims
        for number, series in enumerate(contrasts):
            series = series.dropna(step)
            right.plot(series[step], series, linewidth=0.7, label=f"{run} {number}")
        right.set(xlabel=step, ylabel="c_IMA")
        right.legend()
    else:
        draw_c_ima_by_chain(right, fit)
    return figure
