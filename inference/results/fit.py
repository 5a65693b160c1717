"""The result of inference."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from latentzoo.gp.support.messages import Model

from ..core.arviz_compat import assemble, groups_of
from .groups import group, seconds
from .kinds import results_of
from .summary import as_html, as_text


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
        """The coordinates: a variant, "marginal", "tuned", "block", "laplace" or "inducing"."""
        return self.idata.attrs["variant"]

    @property
    def reason(self) -> str:
        """Why this sampler and variant were used."""
        return self.idata.attrs["reason"]

    @property
    def seconds(self) -> dict[str, float]:
        """All the wall time, under "compile", "warmup", "sampling" and "diagnostics"."""
        return seconds(self)

    def select_chains(self, *chains: int) -> "Fit":
        """A fit with only these chains.

        It says nothing of the chains left out, so diagnose the whole fit. It cannot be resumed.
        A GPLVM's modes and frame are found anew from these chains, so call `orient` afterwards.

        Args:
            chains: their numbers.

        Returns:
            A new fit.
        """
        known = group(self, "posterior")["chain"].values.tolist()
        if not chains or any(chain not in known or chains.count(chain) > 1 for chain in chains):
            raise ValueError(f"name one or more of the chains {known}, each once, not {chains}")
        groups = {
            name: data.sel(chain=list(chains)) if "chain" in data.dims else data
            for name, data in groups_of(self.idata).items()
        }
        selected = replace(self, idata=assemble(groups, self.idata.attrs))
        results_of(selected).forget_findings()
        return selected

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)
