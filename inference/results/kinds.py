"""How a run's draws are read. Only through here does other code meet what an embedding adds."""

from dataclasses import dataclass

import xarray as xr

from . import gplvm_invariants, gplvm_modes
from .declared import embedding_of
from .groups import Run, chain_draws, is_optimised


@dataclass
class Results:
    """Of a model whose sites can be taken as they are."""

    fit: Run

    def comparable(self) -> xr.Dataset:
        """The quantities that mean the same in every run of one model."""
        return chain_draws(self.fit)

    def monitored(self) -> xr.Dataset:
        """The quantities on which the run's convergence is judged."""
        return self.comparable()

    def record_findings(self) -> None:
        """Keep in the fit whatever is worked out from all its chains together."""

    def forget_findings(self) -> None:
        """Remove that, once the chains have changed."""


class EmbeddingResults(Results):
    """Of a GPLVM, whose latents can turn, and can settle in several modes."""

    def comparable(self) -> xr.Dataset:
        if is_optimised(self.fit):
            return super().comparable()
        return gplvm_invariants.comparable(self.fit)

    def monitored(self) -> xr.Dataset:
        if is_optimised(self.fit):
            return super().monitored()
        return gplvm_invariants.monitored(self.fit)

    def record_findings(self) -> None:
        gplvm_modes.record_modes(self.fit)

    def forget_findings(self) -> None:
        gplvm_modes.forget_modes(self.fit)


def results_of(fit: Run) -> Results:
    return EmbeddingResults(fit) if embedding_of(fit) else Results(fit)
