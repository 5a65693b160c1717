"""Every difference between ArviZ 0.23 and 1.x that this library meets."""

import warnings
from collections.abc import Mapping
from typing import Any

import xarray as xr

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
    import arviz as az

_LEGACY = az.__version__.startswith("0.")


def assemble(groups: Mapping[str, xr.Dataset], attrs: Mapping[str, Any]) -> Any:
    """The installed ArviZ's own container."""
    if _LEGACY:
        return az.InferenceData(attrs=dict(attrs), **groups)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})


def groups_of(idata: Any) -> dict[str, xr.Dataset]:
    if _LEGACY:
        return {name: idata[name] for name in idata.groups()}
    return {name: node.to_dataset() for name, node in idata.children.items()}


def bulk_ess(draws: xr.Dataset) -> xr.Dataset:
    return az.ess(draws, method="bulk")


def tail_ess(draws: xr.Dataset) -> xr.Dataset:
    return az.ess(draws, method="tail", prob=(0.05, 0.95))


def rhat(draws: xr.Dataset) -> xr.Dataset:
    return az.rhat(draws)


def mcse(draws: xr.Dataset, of: str) -> xr.Dataset:
    return az.mcse(draws, method=of)
