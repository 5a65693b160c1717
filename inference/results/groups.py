"""Reads the groups, roles and attributes that a fit holds."""

import json
from enum import StrEnum
from typing import Any, Protocol

import xarray as xr

from latentzoo.gp.support.advice import Advice
from latentzoo.gp.support.notes import ConvergenceWarning, note

from ..core.arviz_compat import groups_of

DRAW_DIMS = ["chain", "draw"]
INTERVAL = (0.05, 0.95)  # the quantiles that tables and plots show
SAMPLED = ("parameter", "embedding")  # the roles of the sites that have priors of their own
SHORTFALL, JITTER, MISSED_MODE = "shortfall", "jitter_as_noise", "missed_mode"
UNSUPPORTED, UNCHECKED = "unsupported_sources", "unchecked"
REMARKS = "remarks"  # the attribute in which a method adds lines to the notes of `diagnose`
# Attributes that each fail a run, with a few words for them. They hold a line for each finding.
FLAWS = {
    SHORTFALL: "an approximation that is not adequate",
    JITTER: "a jitter that acts as noise",
    MISSED_MODE: "a mode that no chain visited",
    UNSUPPORTED: "sources that the data do not support",
    UNCHECKED: "checks that were not made",
}
ADVICE = "advice"  # the attribute that holds the same findings as JSON
NEIGHBOUR_CHECK = "neighbour_check"  # the attribute with each Vecchia prior's `Shifts`, as JSON
THINNING = "thin_latents"  # the attribute, if the group "latents" holds one draw in so many
ROUTE = "route"  # the attribute that holds a `Grounds`


class Grounds(StrEnum):
    """Why a run took its route."""

    REQUESTED = "requested"
    BLOCK = "block"
    LOCATION_SCALE = "location_scale"  # the block sampler, where a second latent sets the scale
    ROW_BLOCKS = "row_blocks"  # the block sampler, with a block of site precision for each row
    LOOSE_SCALE = "loose_scale"  # NUTS, because few rows inform that scale
    TUNED = "tuned"
    UNTUNED = "untuned"  # an embedding that the tuned route does not suit
    NOT_BLOCK = "not_block"


class Run(Protocol):
    """The part of a `Fit` that a run file always holds, and that needs no model function."""

    idata: Any
    constants: dict[str, Any]


def group(fit: Run, name: str) -> xr.Dataset:
    """One group of `fit.idata` as a plain Dataset, which is empty if the group is absent."""
    if not hasattr(fit, "idata"):
        raise TypeError(f"expected a Fit from latentzoo.sample or load, not {type(fit).__name__}")
    return groups_of(fit.idata).get(name, xr.Dataset())


def draw_count(fit: Run) -> int:
    """In each chain."""
    return group(fit, "posterior").sizes["draw"]


def thinning_of(fit: Run) -> int:
    return int(fit.idata.attrs.get(THINNING, 1))


def complete_draws(fit: Run) -> xr.Dataset:
    """The posterior, at the draws for which every site was kept."""
    posterior, long = group(fit, "posterior"), group(fit, "latents")
    return (
        posterior.isel(draw=slice(None, None, thinning_of(fit))).assign(long) if long else posterior
    )


def is_optimised(fit: Run) -> bool:
    return "objective" in group(fit, "posterior").attrs


def with_role(fit: Run, *roles: str) -> list[str]:
    """The posterior's sites in these roles, in that order.

    A "parameter" is moved by the sampler, a "latent" is a `latent_gp` or a `latent_sum`, a "term"
    is a part of the latter, an "embedding" is the latent inputs of the former, "auxiliary" sites
    belong to a variant, and the rest are "derived".
    """
    sites = [*group(fit, "posterior").items(), *group(fit, "latents").items()]
    return [str(name) for role in roles for name, site in sites if site.attrs.get("role") == role]


def chain_draws(fit: Run) -> xr.Dataset:
    """The model's own sites, as floats. An optimised fit has none, since it is no Markov chain."""
    draws = group(fit, "posterior")
    dropped = list(draws.data_vars) if is_optimised(fit) else with_role(fit, "auxiliary")
    return draws.drop_vars(dropped, errors="ignore").astype(float, copy=False)


def seconds(fit: Run) -> dict[str, float]:
    """An older run did not time its diagnostics."""
    attrs, phases = fit.idata.attrs, ("compile", "warmup", "sampling", "diagnostics")
    return {p: float(attrs[key]) for p in phases if (key := f"{p}_seconds") in attrs}


def record_seconds(fit: Run, attrs: dict[str, float]) -> None:
    """In both places that hold a run's attributes."""
    fit.idata.attrs.update(attrs)
    fit.idata["posterior"].attrs.update(attrs)


def flaws(fit: Run) -> dict[str, list[Advice]]:
    """What the checks after the fit found, by their keys in `FLAWS`."""
    stored = json.loads(fit.idata.attrs.get(ADVICE, "{}"))
    return {kind: [Advice(*each) for each in stored[kind]] for kind in FLAWS if kind in stored}


def keep_flaws(fit: Run, kind: str, findings: list[Advice]) -> None:
    """In the fit, for `diagnose`."""
    if findings:
        fit.idata.attrs[kind] = "\n".join(finding.text() for finding in findings)
        fit.idata.attrs[ADVICE] = json.dumps(flaws(fit) | {kind: findings})


def record_flaws(fit: Run, kind: str, findings: list[Advice]) -> None:
    """Keep each finding, and warn of it."""
    keep_flaws(fit, kind, findings)
    for finding in findings:
        note(finding.text(), ConvergenceWarning)
