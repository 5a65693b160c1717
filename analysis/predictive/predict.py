"""`predict`: a fitted model at new inputs, or a GPLVM at points of its latent space."""

import inspect
from collections.abc import Mapping
from typing import Any

import xarray as xr
from jax import Array

from latentzoo.gp.support.declaration import Picture
from latentzoo.gp.support.notes import PredictionWarning, note
from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.gp.support.validation import check_count
from latentzoo.inference.core import runtime
from latentzoo.inference.results.declared import declaration
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import with_role

from ..gplvm.embedding import frame_by_draw, latents_at, points_to_decode, stand_ins
from ..gplvm.modes import Mode, in_mode, split_mode
from ..replay.arguments import NewArguments, require_model
from ..replay.fitted_draws import Draw, Fitted, Replay
from ..replay.responses import rerun
from ..replay.row_effects import (
    has_new_rows,
    note_effects,
    read_beside,
    require_fitted_levels,
    shared_parameters,
)

MOST_JOINT_POINTS = 500


@one_thread_at_a_time
def predict(
    fit: Fit,
    *new_args: Any,
    joint: bool | None = None,
    mode: Mode = None,
    seed: int = 0,
    progress: bool = True,
    model_kwargs: Mapping[str, Any] | None = None,
    **new_options: Any,
) -> xr.Dataset:
    """Posterior predictive draws at new inputs, over the fit's chains and draws.

    A sampled site with a value for each row is drawn afresh for new rows, with a warning. With no
    new data, the rows are the fitted ones. A MAP fit gives 1,000 draws at its fitted parameters.

    Args:
        fit: from `sample`, `optimize` or `load`.
        new_args: the model's arguments, without the response. Options of the fit are kept, but one
            with a value for each row, such as `exposure`, must be given anew. For a GPLVM, one
            array of points in the frame of its `embedding`, which are decoded to rows of data.
            Latent inputs whose prior reads an argument, as for errors in x, make no GPLVM. For a
            point pattern, one array of locations.
        joint: whether a draw is of the whole function, at a cost cubic in the number of points, or
            of each point apart. Pointwise summaries are the same. By default, draws are joint up to
            500 points, and a warning says when they are not.
        mode: for decoding points, as for `embedding`. Its draws are repeated to fill the chains.
        seed: one seed gives one result.
        progress: whether to show a progress bar.
        model_kwargs: model options whose names are also keywords of this function.
        new_options: any of the model's arguments, by name.

    Returns:
        A Dataset with each latent under its own name, `y`, and the response's `mean`: for two
        classes, the probability of the later one in the `class` coordinate, and for more, that of
        each. With several observed sites, each has its own name and `<name>_mean`.
    """
    check_count("seed", seed, 0)
    runtime.enable_float64()
    mode, options = split_mode(fit, mode, {**new_options, **(model_kwargs or {})})
    points, named = points_to_decode(fit, new_args, options), {}
    if points is None and mode is not None:
        raise ValueError("mode is for decoding points of a GPLVM's embedding")
    if points is not None:
        fit = in_mode(fit, mode)
        named, new_args = stand_ins(fit, len(points)), new_args[1:]
    elif len(new_args) == 1 and (inputs := _locations(fit)):
        named, new_args = {inputs: new_args[0]}, new_args[1:]
    arguments = NewArguments(fit, new_args, options, named)
    layout = arguments.layout(stand_ins=() if points is None else named)
    placed = {} if points is None else latents_at(fit, points, layout)
    shared = shared_parameters(arguments)
    require_fitted_levels(arguments, shared)
    roles = with_role(fit, "parameter") + with_role(fit, "embedding")
    sampled = [name for name in roles if name not in placed]
    shared = shared if has_new_rows(arguments) else sampled
    redrawn = [name for name in sampled if name not in shared]
    note_effects(arguments, layout, shared, read_beside(arguments, layout, redrawn, placed))
    count = max((layout.shapes[name][0] for name in layout.costly_to_join), default=0)
    whole = count <= MOST_JOINT_POINTS if joint is None else joint
    if joint is None and not whole:
        note(
            f"each of the {count} points is drawn apart: pass joint=True for whole functions",
            PredictionWarning,
        )

    def given(key: Array, draw: Draw, fitted: Fitted) -> Draw:
        values = {name: draw[name] for name in shared}
        return values | {name: value_at(draw) for name, value_at in placed.items()}

    replay = Replay(fit, None, 1000, frame_by_draw(fit) if placed else None)
    drawn = rerun(replay, layout, given, bool(whole), seed, "predicting" if progress else None)
    return drawn.assign_attrs(joint=int(whole))


def _locations(fit: Fit) -> str | None:
    """The argument for the places at which a point pattern's intensity is wanted."""
    declared, takes = declaration(fit), inspect.signature(require_model(fit)).parameters
    name = declared.inputs if declared.picture == Picture.INTENSITY else None
    return name if name in takes else None
