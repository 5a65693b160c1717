"""The result of inference."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from latentzoo.gp.support.messages import Model, note

from ..core.arviz_compat import assemble, groups_of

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


@dataclass(frozen=True)
class Unsaved:
    """Stands in for an argument, such as a function or a prior, that a run file cannot hold."""

    description: str


@dataclass(eq=False, repr=False)
class Fit:
    """A model, the arguments that it was fitted with, and the draws.

    Attributes:
        model: the model function, or None for a loaded run whose function was not given.
        args: its positional arguments.
        kwargs: its keyword arguments.
        idata: the draws, statistics and data, in the installed ArviZ's own container.
        constants: the model's `from_data` values.
    """

    model: Model | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    idata: Any
    constants: dict[str, Any] = field(default_factory=dict)
    _sampler_state: np.ndarray | None = field(default=None, init=False)

    @property
    def sampler(self) -> str:
        return self.idata.attrs["sampler"]

    @property
    def variant(self) -> str:
        """The coordinates used: a variant, "marginal", "tuned", "block" or "laplace"."""
        return self.idata.attrs["variant"]

    @property
    def reason(self) -> str:
        """Why this sampler and variant were used."""
        return self.idata.attrs["reason"]

    @property
    def seconds(self) -> dict[str, float]:
        """Wall time under "compile", "warmup" and "sampling"."""
        phases = ("compile", "warmup", "sampling")
        return {phase: float(self.idata.attrs[f"{phase}_seconds"]) for phase in phases}

    def select_chains(self, *chains: int) -> "Fit":
        """A fit with only these chains, such as those of a GPLVM that found one arrangement.

        It says nothing of the chains left out, so diagnose the whole fit. It cannot be resumed.
        A GPLVM's frame is found anew from these chains, so call `orient` afterwards.
        """
        known = group(self, "posterior")["chain"].values.tolist()
        if not chains or any(chain not in known or chains.count(chain) > 1 for chain in chains):
            raise ValueError(f"name one or more of the chains {known}, each once, not {chains}")
        groups = {
            name: data.sel(chain=list(chains)) if "chain" in data.dims else data
            for name, data in groups_of(self.idata).items()
        }
        attrs = {name: value for name, value in self.idata.attrs.items() if name != ORIENTATION}
        return replace(self, idata=assemble(groups, attrs))

    def __repr__(self) -> str:
        from .summary import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from .summary import as_html

        return as_html(self)


def group(fit: Fit, name: str) -> xr.Dataset:
    """One group of `fit.idata` as a plain Dataset, which is empty if the group is absent."""
    if not isinstance(fit, Fit):
        raise TypeError(f"expected a Fit from latentzoo.sample or load, not {type(fit).__name__}")
    return groups_of(fit.idata).get(name, xr.Dataset())


def record_flaws(fit: Fit, kind: str, findings: list[str]) -> None:
    """Warn of each finding, and keep its words in the fit for `diagnose`."""
    if findings:
        fit.idata.attrs[kind] = "\n".join(findings)
    for finding in findings:
        note(finding)


def draw_count(fit: Fit) -> int:
    """In each chain."""
    return group(fit, "posterior").sizes["draw"]


def is_optimised(fit: Fit) -> bool:
    return "objective" in group(fit, "posterior").attrs


def with_role(fit: Fit, role: str) -> list[str]:
    """The posterior's sites in one role.

    A "parameter" is moved by the sampler, a "latent" is a `latent_gp`, an "embedding" is the latent
    inputs of one, "auxiliary" sites belong to a variant, and the rest are "derived".
    """
    sites = group(fit, "posterior").items()
    return [str(name) for name, site in sites if site.attrs.get("role") == role]
