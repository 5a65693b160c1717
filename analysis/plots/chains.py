"""Plots of how the chains behaved."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from latentzoo.inference.core import arviz_compat
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import draw_count, group
from latentzoo.inference.results.kinds import results_of
from latentzoo.inference.results.measures import LEAST_DRAWS, entries
from latentzoo.inference.results.screening import suspects
from latentzoo.inference.results.summary import entry_label

from .style import plain_text

_MOST_SITES = 4


def _slowest_entries(fit: Fit) -> xr.Dataset:
    """The entry with the least ESS in each judged site, for the sites where that is least."""
    found = []
    for site in results_of(fit).monitored().values():
        values = entries(site)
        usable = np.flatnonzero(np.isfinite(values).all((0, 1)) & (np.ptp(values, (0, 1)) > 0))
        if (usable := suspects(values, usable)).size:
            ess = arviz_compat.bulk_ess(values[..., usable])
            entry = usable[np.argmin(ess)]
            label = entry_label(site, np.unravel_index(entry, site.shape[2:]))
            found.append((ess.min(), label, values[..., entry]))
    worst = sorted(found, key=lambda each: each[0])[:_MOST_SITES]
    draws = xr.Dataset({label: (("chain", "draw"), values) for _, label, values in worst})
    return draws.assign_coords({dim: np.arange(size) for dim, size in draws.sizes.items()})


@plain_text
def plot_chains(fit: Fit) -> dict[str, Figure]:
    """ArviZ's "rank", "trace" and "ess" plots, or none for a run too short to have them."""
    draws = _slowest_entries(fit) if draw_count(fit) >= 4 * LEAST_DRAWS else xr.Dataset()
    size, figures = (4.0, 0.3 + 1.7 * len(draws)), {}
    for kind in ("rank", "trace", "ess") if draws else ():
        figures[kind] = arviz_compat.diagnostic_figure(kind, draws, size)
        for axes in figures[kind].axes:
            axes.tick_params(labelsize=8)
            axes.title.set_wrap(False)  # wrapping reads text as maths, whatever the setting
            legend = axes.get_legend()
            for text in (
                axes.title,
                axes.xaxis.label,
                axes.yaxis.label,
                *getattr(legend, "texts", ()),
            ):
                text.set_fontsize(9)
            if legend:
                legend.set_title(None)
    return figures


def plot_c_ima_by_chain(fit: Fit) -> Figure:
    """Each chain's distribution of c_IMA."""
    figure = Figure((6.4, 2.8), layout="constrained")
    draw_c_ima_by_chain(figure.subplots(), fit)
    return figure


def draw_c_ima_by_chain(axes: Axes, fit: Fit) -> None:
    draws = group(fit, "posterior")["c_ima"].values
    edges = np.histogram_bin_edges(draws[np.isfinite(draws)], 30)
    for chain, values in enumerate(draws):
        axes.hist(values, edges.tolist(), histtype="step", label=f"chain {chain}")
    axes.set(xlabel="c_IMA", ylabel="draws")
    axes.legend()
