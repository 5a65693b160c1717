"""Every difference between ArviZ 0.23 and 1.x that this library meets."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

_LEGACY = version("arviz").startswith("0.")


@cache
def _arviz(plots: bool = False) -> Any:
    """Imported only once needed, since that takes a second. 1.x can leave out Matplotlib."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
        if _LEGACY:
            # Its first import in a day writes a file, and fails if another process does so at once.
            with suppress(FileNotFoundError):
                import_module("arviz")
        return import_module("arviz" if plots or _LEGACY else "arviz_stats")


def assemble(groups: Mapping[str, xr.Dataset], attrs: Mapping[str, Any]) -> Any:
    """The installed ArviZ's own container."""
    if _LEGACY:
        return _arviz().InferenceData(attrs=dict(attrs), **groups)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})


def groups_of(idata: Any) -> dict[str, xr.Dataset]:
    if _LEGACY:
        return {name: idata[name] for name in idata.groups()}
    return {name: node.to_dataset() for name, node in idata.children.items()}


def diagnostic_figure(kind: str, draws: xr.Dataset, size: tuple[float, float]) -> Any:
    """ArviZ's "rank", "trace" or "ess" plot of scalar sites, in one column."""
    from matplotlib import pyplot
    from matplotlib.figure import Figure

    az = _arviz(plots=True)
    if not _LEGACY:
        plot = getattr(az, "plot_ess_evolution" if kind == "ess" else f"plot_{kind}")
        layout = {"col_wrap": 1, "figure_kwargs": {"figsize": size, "layout": "constrained"}}
        draws = draws.rename({name: str(name).replace("/", "∕") for name in draws})  # a path's mark
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            drawn = plot(assemble({"posterior": draws}, {}), backend="matplotlib", **layout)
        pyplot.close(figure := drawn.viz["figure"].item())
        return figure
    figure = Figure(size, layout="constrained")
    axes = figure.subplots(len(draws), squeeze=False)
    if kind == "trace":  # it insists on drawing densities too
        unseen = Figure().subplots(len(draws), squeeze=False)
        az.plot_trace(draws, axes=np.hstack([unseen, axes]), compact=False)
    elif kind == "rank":
        az.plot_rank(draws, ax=axes)
    else:
        az.plot_ess(draws, kind="evolution", n_points=8, ax=axes)
    return figure


def _by_entry(measure: str, values: np.ndarray, **options: Any) -> np.ndarray:
    """`values` has shape (chain, draw, entry)."""
    draws = xr.Dataset({"value": (("chain", "draw", "entry"), values)})
    return getattr(_arviz(), measure)(draws, **options)["value"].values


bulk_ess = partial(_by_entry, "ess", method="bulk")
tail_ess = partial(_by_entry, "ess", method="tail", prob=(0.05, 0.95))
rhat = partial(_by_entry, "rhat")
mcse = partial(_by_entry, "mcse")  # of the `method` "mean" or "sd"


def leave_one_out(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each observation's score and Pareto k, from log likelihoods over (chain, draw, row)."""
    az, data = _arviz(), xr.Dataset({"y": (("chain", "draw", "row"), terms)})
    efficiency = az.ess(terms.sum(-1), method="mean", relative=True).item()
    with warnings.catch_warnings(action="ignore"):  # the caller gives its own, with the cause
        found = az.loo(assemble({"log_likelihood": data}, {}), pointwise=True, reff=efficiency)
    return np.asarray(found.loo_i if _LEGACY else found.elpd_i), np.asarray(found.pareto_k)
