"""Matplotlib figures of fits. Names from the user's data are drawn as plain text."""

import io

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

plain_text = matplotlib.rc_context({"text.parse_math": False})


class NotebookFigure(Figure):
    """Shows itself in a notebook, though pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        self.savefig(drawn := io.BytesIO(), format="png")
        return drawn.getvalue()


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
    labels = [f"{speed:,.1f}" + ("" if ok else ", not converged") for speed, ok in speeds]
    axes.bar_label(bars, labels, padding=3)
    axes.set_xlim(right=10 * table["ess_per_second"].max())
    axes.xaxis.set_major_formatter("{x:g}")  # the default is written as maths
    axes.xaxis.set_minor_formatter("")
    axes.invert_yaxis()
    axes.set_xlabel("smallest bulk ESS per second of sampling")
    return figure
