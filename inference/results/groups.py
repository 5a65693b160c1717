"""Reads the groups, roles and attributes that a fit holds."""

from typing import Any, Protocol

import xarray as xr

from latentzoo.gp.support.messages import note

from ..core.arviz_compat import groups_of

DRAW_DIMS = ["chain", "draw"]
INTERVAL = (0.05, 0.95)  # the quantiles that tables and plots show
FAULT = "fault"  # the attribute in which a method names a failure that only it can see
SHORTFALL, JITTER, MISSED_MODE = "shortfall", "jitter_as_noise", "missed_mode"
# Attributes that each fail a run, with a few words for them. They hold a line for each finding.
FLAWS = {
    SHORTFALL: "an approximation that is not adequate",
    JITTER: "a jitter that acts as noise",
    MISSED_MODE: "a mode that no chain visited",
}
ORIENTATION = "orientation"  # the attribute that holds a rotation of a GPLVM's frame


class Run(Protocol):
    """The part of a `Fit` that a run file always holds, and that needs no model function."""

    idata: Any
    constants: dict[str, Any]


def group(fit: Run, name: str) -> xr.Dataset:
    """One group of `fit.idata` as a plain Dataset, which is empty if the group is absent."""
    if not hasattr(fit, "idata"):
        raise TypeError(f"expected a Fit from latentzoo.sample or load, not {type(fit).__name__}")
    return groups_of(fit.idata).get(name, xr.Dataset())


def record_flaws(fit: Run, kind: str, findings: list[str]) -> None:
    """Warn of each finding, and keep its words in the fit for `diagnose`."""
    if findings:
        fit.idata.attrs[kind] = "\n".join(findings)
    for finding in findings:
        note(finding)


def draw_count(fit: Run) -> int:
    """In each chain."""
    return group(fit, "posterior").sizes["draw"]


def is_optimised(fit: Run) -> bool:
    return "objective" in group(fit, "posterior").attrs


def with_role(fit: Run, role: str) -> list[str]:
    """The posterior's sites in one role.

    A "parameter" is moved by the sampler, a "latent" is a `latent_gp`, an "embedding" is the latent
    inputs of one, "auxiliary" sites belong to a variant, and the rest are "derived".
    """
    sites = group(fit, "posterior").items()
    return [str(name) for name, site in sites if site.attrs.get("role") == role]


def seconds(fit: Run) -> dict[str, float]:
    phases = ("compile", "warmup", "sampling")
    return {phase: float(fit.idata.attrs[f"{phase}_seconds"]) for phase in phases}
