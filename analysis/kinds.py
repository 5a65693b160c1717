"""What a run's analysis covers, which differs for a model with an embedding."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from latentzoo.inference.results.convergence import Convergence
from latentzoo.inference.results.declared import embedding_of
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.gplvm_modes import ROUGH_RHAT
from latentzoo.inference.results.groups import is_optimised, thinning_of, with_role

from .gplvm.conclusions import comparison_columns, conclusions, describe, notes_on_embedding
from .gplvm.embedding import decoding, in_frame, points_to_decode
from .gplvm.modes import Mode, modes, split_frame
from .gplvm.project import placing_fitted_rows, placing_new_rows
from .replay.responses import Setup


@dataclass
class Analysis:
    """Of a model whose inputs are data. All but the first three members are for sampled runs."""

    fit: Fit

    def for_prediction(self, args: tuple[Any, ...], options: dict[str, Any], mode: Mode) -> Setup:
        """Here `mode` can only be an option of the model's own."""
        own = {} if mode is None else {"mode": mode}
        return Setup.at_new_data(self.fit, args, options | own)

    def for_imputation(self) -> Setup:
        return Setup.at_fitted_rows(self.fit)

    def for_completion(self, y_new: Any, options: dict[str, Any]) -> Setup:
        raise ValueError("only a GPLVM can fill in new rows: for new inputs, use latentzoo.predict")

    def conclusions(self, found: Convergence) -> tuple[pd.DataFrame | None, list[str]]:
        """A verdict on each subject, if they are judged apart: as a table, and in words."""
        return None, []

    def notes(self) -> list[str]:
        """For `diagnose`."""
        return []

    def can_be_ranked(self, found: Convergence) -> bool:
        """Whether `compare` may read anything into the run's ESS and Monte Carlo errors."""
        return True

    def columns(self, found: Convergence) -> dict[str, Any]:
        """Further ones for `compare`."""
        return {}

    def tables(self) -> dict[str, pd.DataFrame]:
        """Further ones for a report, by heading."""
        return {}


class EmbeddingAnalysis(Analysis):
    """Of a GPLVM."""

    def for_prediction(self, args: tuple[Any, ...], options: dict[str, Any], mode: Mode) -> Setup:
        mode, units, options = split_frame(self.fit, mode, options)
        if (points := points_to_decode(self.fit, args, options)) is not None:
            return decoding(in_frame(self.fit, mode, units or "lengthscales"), points, options)
        if mode is not None or units:
            keyword = "units" if mode is None else "mode"
            raise ValueError(f"{keyword} is for decoding points of a GPLVM's embedding")
        return super().for_prediction(args, options, None)

    def for_imputation(self) -> Setup:
        is_large = thinning_of(self.fit) > 1  # placing its rows would take longer than the fit did
        if is_optimised(self.fit) and with_role(self.fit, "embedding") and not is_large:
            return placing_fitted_rows(self.fit)
        return super().for_imputation()

    def for_completion(self, y_new: Any, options: dict[str, Any]) -> Setup:
        return placing_new_rows(self.fit, y_new, options)

    def conclusions(self, found: Convergence) -> tuple[pd.DataFrame, list[str]]:
        table = conclusions(self.fit, found)
        return table, describe(table)

    def notes(self) -> list[str]:
        return notes_on_embedding(self.fit)

    def can_be_ranked(self, found: Convergence) -> bool:
        return bool(found.table["r_hat"].max() <= ROUGH_RHAT)

    def columns(self, found: Convergence) -> dict[str, Any]:
        return comparison_columns(self.fit, found, self.can_be_ranked(found))

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"Modes": modes(self.fit)}


def analysis_of(fit: Fit) -> Analysis:
    return EmbeddingAnalysis(fit) if embedding_of(fit) else Analysis(fit)
