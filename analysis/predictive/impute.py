"""`impute`: draws for the missing cells of a fitted table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from latentzoo.gp.support.data import FORMAT_1, as_table, row_labels, shape_of
from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.gp.support.validation import check_count
from latentzoo.inference.core import runtime
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import SAMPLED, group, with_role

from ..kinds import analysis_of
from ..replay.responses import output_names

_OPTIMISED_DRAWS = 200


@one_thread_at_a_time
def impute(
    fit: Fit,
    y_new: Any = None,
    *,
    seed: int = 0,
    progress: bool = True,
    model_kwargs: Mapping[str, Any] | None = None,
    **new_options: Any,
) -> xr.Dataset:
    """Draws of the fitted table with its missing cells filled in, over the fit's chains and draws.

    An optimised GPLVM holds one place for each row, which may be the wrong one for a row with gaps.
    So its draws place the rows anew, as `project` does, unless it is so large that it was thinned.
    In a model of your own, the missing cells are those that its response's `mask` hides.

    Args:
        fit: from `sample`, `optimize` or `load`.
        y_new: for a GPLVM, new rows to fill in instead, as `project` takes and places them. A table
            with names may lack whole views, which are then predicted from the others.
        seed: one seed gives one result.
        progress: whether to show a progress bar.
        model_kwargs: model options whose names are also keywords of this function.
        new_options: for new rows, options of the model, such as their `exposure`.

    Returns:
        A Dataset with the table's own labels. In `y`, missing cells are posterior predictive draws.
        `mean` is the response's mean in every cell. A dropped column holds its constant, or NaN.
        With several observed sites, as for views, each has its own name and `<name>_mean`.
    """
    check_count("seed", seed, 0)
    runtime.enable_float64()
    if (options := {**new_options, **(model_kwargs or {})}) and y_new is None:
        raise TypeError(f"impute takes {next(iter(options))!r} only with new rows")
    analysis, activity = analysis_of(fit), "imputing" if progress else None
    setup = analysis.for_imputation() if y_new is None else analysis.for_completion(y_new, options)
    arguments, layout, kept = setup.arguments, setup.layout, with_role(fit, *SAMPLED)
    observed = group(fit, "observed_data") if y_new is None else layout.observed_data()
    joint = False if setup.placed else None  # rows that have moved need their latents anew
    drawn = setup.rerun(kept, _OPTIMISED_DRAWS, joint, seed, activity, large=True)
    for name in layout.responses:
        filled = drawn[output_names(name, layout.responses)[0]].values
        np.copyto(filled, observed[name].values, "unsafe", where=layout.seen[name])
    drawn = layout.with_dropped_columns(drawn.drop_vars(layout.latents))
    if fit.constants.get(FORMAT_1):
        return drawn
    for name in layout.responses:
        site = drawn[output_names(name, layout.responses)[0]]
        drawn = drawn.assign_coords(_labels(site, list(arguments.values.values())))
    return drawn


def _labels(site: xr.DataArray, arguments: list[Any]) -> dict[Any, np.ndarray]:
    """From the arguments of the response's shape, or else those with its rows, if they agree."""
    dims, shape, labels = site.dims[2:], site.shape[2:], {}
    tables = [each for each in arguments if shape and shape_of(each) == shape]
    by_row = [each for each in arguments if shape and shape_of(each)[:1] == shape[:1]]
    for candidates in (by_row, tables):
        indexes = [index for index in map(row_labels, candidates) if index is not None]
        if indexes and all(index.equals(indexes[0]) for index in indexes):
            labels[dims[0]] = np.asarray(indexes[0])
    if (
        len(shape) == 2
        and len(tables) == 1
        and site.indexes[dims[1]].equals(pd.RangeIndex(shape[1]))
    ):
        labels[dims[1]] = np.asarray(as_table("y", tables[0]).columns)
    return labels
