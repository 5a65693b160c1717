"""The study's plots."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from measures import HYPERPARAMETERS, correlations, split

COLOURS = {"centered": "C3", "noncentered": "C0", "riemannian": "C2", "block": "0.3"}
MARKERS = {"centered": "s", "noncentered": "o", "riemannian": "^", "block": "D"}
POINTS_SHOWN = 1000
DPI = 90


def efficiency(table: pd.DataFrame, folder: Path) -> None:
    table = table.assign(ess=table[["ess_theta", "ess_f"]].min(axis=1))
    panels = {
        "ess": "smallest bulk ESS",
        "ess_per_second": "per CPU second",
        "ess_per_1000_factorisations": "per 1,000 Cholesky factorisations",
    }
    figure = Figure((10, 3.2), layout="constrained")
    for axes, (column, title) in zip(
        figure.subplots(1, 3, sharey=True), panels.items(), strict=True
    ):
        for variant, runs in table.groupby("variant", sort=False):
            style = {"color": COLOURS[variant], "marker": MARKERS[variant], "label": variant}
            axes.scatter(runs[column], runs["sampler"], **style)
        axes.set(xscale="log", xlabel=title, axisbelow=True)
        axes.grid(color="0.9")
    axes.invert_yaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(folder / "poster_efficiency.png", dpi=DPI)


def traces(fits: dict, folder: Path) -> None:
    """The first log lengthscale in every cell, over the block sampler's central 95%."""
    lines = {
        c: np.log(fit.idata.posterior["lengthscale"].values[..., 0].ravel())
        for c, fit in fits.items()
    }
    band = np.quantile(lines.pop(next(iter(lines))), [0.025, 0.975])
    variants = list(dict.fromkeys(cell.variant for cell in lines))
    samplers = list(dict.fromkeys(cell.sampler for cell in lines))
    figure = Figure((10, 1 + 1.05 * len(samplers)), layout="constrained")
    grid = figure.subplots(len(samplers), len(variants), sharex=True, sharey=True, squeeze=False)
    for cell, line in lines.items():
        row, column = samplers.index(cell.sampler), variants.index(cell.variant)
        stride = max(len(line) // POINTS_SHOWN, 1)
        grid[row, column].axhspan(*band, color="0.9")
        shown = np.arange(0, len(line), stride)
        grid[row, column].plot(shown, line[shown], color=COLOURS[cell.variant], linewidth=0.5)
        grid[row, 0].set_ylabel(cell.sampler)
        grid[0, column].set_title(cell.variant)
    figure.supxlabel(
        "draw, with the second chain after the first (grey: the block sampler's central 95%)"
    )
    figure.supylabel("log lengthscale 1")
    figure.savefig(folder / "poster_traces.png", dpi=DPI)


def coupling(draws: dict, folder: Path) -> None:
    """Two hyperparameters, each against the latent coordinate most correlated with it."""
    figure = Figure((10, 5.2), layout="constrained")
    grid = figure.subplots(2, len(draws), sharey="row", squeeze=False)
    for column, (variant, values) in zip(grid.T, draws.items(), strict=True):
        theta, latent = split(values)
        found, stride = correlations(theta, latent), max(len(theta) // POINTS_SHOWN, 1)
        for axes, which in zip(column, (0, 2), strict=True):
            row = np.abs(found[which]).argmax()
            points = latent[::stride, row], theta[::stride, which]
            axes.scatter(*points, s=4, color=COLOURS[variant], linewidths=0)
            name = "f" if variant == "centered" else "f_white"
            axes.set_xlabel(f"{name}[{row}], correlation {found[which, row]:.2f}")
            axes.set_ylabel(f"log {HYPERPARAMETERS[which]}")
        column[0].set_title(variant)
    figure.savefig(folder / "poster_coupling.png", dpi=DPI)
