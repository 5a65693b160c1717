"""`predict`: a fitted model at new inputs, or a GPLVM at points of its latent space."""

import inspect
from collections.abc import Mapping
from typing import Any

import xarray as xr
from jax import Array

from latentzoo.gp.support.messages import note
from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.gp.support.validation import check_count
from latentzoo.inference.core import runtime
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.gplvm_frame import embedding_site
from latentzoo.inference.results.groups import with_role

from ..gplvm.embedding import points_in_frame
from ..gplvm.undeclared import LatentInputs
from ..replay.arguments import NewArguments, require_model, table_like_fitted
from ..replay.fitted_draws import Draw, Fitted, Replay, frame_of
from ..replay.responses import rerun
from ..replay.row_effects import (
    has_new_rows,
    note_effects,
    require_fitted_levels,
    shared_parameters,
)

MOST_JOINT_POINTS = 500


@one_thread_at_a_time
def predict(
    fit: Fit,
    *new_args: Any,
    joint: bool | None = None,
    seed: int = 0,
    progress: bool = True,
    model_kwargs: Mapping[str, Any] | None = None,
    **new_options: Any,
) -> xr.Dataset:
    """Posterior predictive draws at new inputs, over the fit's chains and draws.

    The result holds each latent under its own name, `mean` (of the response: for two classes, the
    probability of the later one in the `class` coordinate, and for more, that of each) and `y`.
    With several observed sites,
    each has its own name and `<name>_mean`. A MAP fit gives 1,000 draws at its fitted parameters.

    A site with a value for each row is drawn afresh for new rows, with a warning. With no new
    data, the rows are the fitted ones, and keep their values.

    Args:
        fit: from `sample`, `optimize` or `load`.
        new_args: the model's arguments, without the response. Options of the fit are kept, but
            one with a value for each row, such as `exposure`, must be given anew. For a GPLVM, one
            array of points in the frame of its `embedding`, which are decoded to rows of data.
            Latent inputs whose prior reads an argument, as for errors in x, make no GPLVM.
            For a point pattern, one array of locations.
        joint: whether a draw is of the whole function, at a cost cubic in the number of points,
            or of each point apart. Pointwise summaries are the same. By default, draws are joint
            up to 500 points, and a warning says when they are not.
        seed: one seed gives one result.
        progress: whether to show a progress bar.
        model_kwargs: model options whose names are also keywords of this function.
    """
    check_count("seed", seed, 0)
    options, places = {**new_options, **(model_kwargs or {})}, None
    runtime.enable_float64()
    embedded = with_role(fit, "embedding")
    if embedded and _decodes(fit, len(new_args), options):
        places = points_in_frame(fit, new_args[0])
        new_args = (table_like_fitted(fit, len(places)),)
    elif len(new_args) == 1 and _is_point_pattern(fit):
        options, new_args = {"locations": new_args[0], **options}, new_args[:0]
    arguments = NewArguments(fit, new_args, options)
    layout, shared = arguments.layout(), shared_parameters(arguments)
    require_fitted_levels(arguments, shared)
    sampled = with_role(fit, "parameter") + (embedded if places is None else [])
    if not has_new_rows(arguments):
        shared = sampled
    note_effects(arguments, layout, shared, [name for name in sampled if name not in shared])
    points = max((layout.shapes[name][0] for name in layout.costly_to_join), default=0)
    whole = points <= MOST_JOINT_POINTS if joint is None else joint
    if joint is None and not whole:
        note(f"each of the {points} points is drawn apart: pass joint=True for whole functions")

    def given(key: Array, draw: Draw, fitted: Fitted) -> Draw:
        values = {name: draw[name] for name in shared}
        if places is not None:
            (origin, axes), site = frame_of(draw), embedding_site(fit)
            values[site] = (origin + places @ axes).reshape(layout.shapes[site])
        return values

    activity = "predicting" if progress else None
    drawn = rerun(
        Replay(fit, None, draws_from_mode=1000), layout, given, bool(whole), seed, activity
    )
    return drawn.assign_attrs(joint=int(whole))


def _decodes(fit: Fit, count: int, options: Mapping[str, Any]) -> bool:
    """Whether the new arguments are points of an embedding, and not data that the inputs follow."""
    fitted = NewArguments(fit, (), {})
    inputs = LatentInputs(fitted)
    given = list(fitted.stored)[:count] or options or fitted.stored
    if any(map(inputs.follow, given)):
        return False
    if count != 1:
        raise TypeError("for a GPLVM, predict takes one array of points in the latent space")
    inputs.require_embedding()
    return True


def _is_point_pattern(fit: Fit) -> bool:
    takes = inspect.signature(require_model(fit)).parameters
    return "pattern" in fit.constants and "locations" in takes
