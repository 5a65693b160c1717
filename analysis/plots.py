"""Matplotlib figures of fits. Names from the user's data are drawn as plain text."""

from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from latentzoo.inference.convergence import is_optimised
from latentzoo.inference.fit import Fit, group

from .latents import embedding

plain_text = matplotlib.rc_context({"text.parse_math": False})
_MOST_COLOURS, _MOST_ANNOTATIONS = 10, 60


@plain_text
def plot_efficiency(table: pd.DataFrame) -> Figure:
    """Effective draws per second for each row of `compare`, with unconverged runs hatched."""
    figure = Figure((7, 1.3 + 0.45 * len(table)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [str(name) for name in table.index],
        table["ess_per_second"],
        color=np.where(table["converged"], "C0", "0.8"),
        hatch=["" if converged else "//" for converged in table["converged"]],
        log=True,
    )
    speeds = zip(table["ess_per_second"], table["converged"], strict=True)
    labels = [f"{speed:,.1f}" + ", not converged" * (not ok) for speed, ok in speeds]
    axes.bar_label(bars, labels, padding=3)
    axes.set_xlim(right=10 * table["ess_per_second"].max())
    axes.xaxis.set_major_formatter("{x:g}")  # the default is written as maths
    axes.xaxis.set_minor_formatter("")
    axes.invert_yaxis()
    axes.set_xlabel("smallest bulk ESS per second of sampling")
    return figure


def _scatter_by_label(axes: Any, points: np.ndarray, labels: pd.Series) -> None:
    names = sorted(set(labels))
    if len(names) > _MOST_COLOURS:
        numbers = pd.to_numeric(labels, errors="coerce")
        if numbers.notna().all():
            axes.figure.colorbar(axes.scatter(*points.T, c=numbers), label=labels.name)
            return
        axes.scatter(*points.T, s=10)
        for name in names[:_MOST_ANNOTATIONS]:
            axes.annotate(str(name)[:20], points[(labels == name).to_numpy()].mean(0), size=6)
        return
    drawn = [
        axes.scatter(*points[(labels == name).to_numpy()].T, edgecolor="white") for name in names
    ]
    axes.legend(drawn, map(str, names), title=labels.name)


@plain_text
def plot_gplvm(fit: Fit, labels: pd.Series | None) -> Figure:
    """The first two latents, beside c_IMA along each chain or each restart."""
    points = embedding(fit)[:, :2]
    names = [f"latent {number} (lengthscales)" for number in (1, 2)]
    figure = Figure((10, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    if points.shape[1] == 1:
        points, names[1] = np.column_stack([points, np.arange(len(points))]), "row"
    else:
        left.set_aspect("equal")
    if labels is None:
        left.scatter(*points.T, edgecolor="white")
    else:
        _scatter_by_label(left, points, labels)
    left.set(xlabel=names[0], ylabel=names[1])

    if "c_ima" not in group(fit, "posterior"):
        right.remove()
        return figure
    contrasts = group(fit, "optimisation" if is_optimised(fit) else "posterior")["c_ima"]
    run, step = contrasts.dims
    for number, series in enumerate(contrasts):
        series = series.dropna(step)
        right.plot(series[step], series, linewidth=0.7, label=f"{run} {number}")
    right.set(xlabel=step, ylabel="c_IMA")
    right.legend()
    return figure
