"""`predict`: a fitted model at new inputs, or a GPLVM at points of its latent space."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from latentzoo.gp.support.notes import PredictionWarning, note
from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.gp.support.validation import check_count
from latentzoo.inference.core import runtime
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import SAMPLED, with_role

from ..kinds import Mode, analysis_of
from ..replay.responses import Setup
from ..replay.row_effects import (
    has_new_rows,
    note_effects,
    read_beside,
    require_fitted_levels,
    shared_parameters,
)
from .running_summary import RunningSummary

MOST_JOINT_POINTS = 500
DRAWS_FROM_MODE = 1000
STATISTIC, EXCEEDS = "statistic", "p_exceeds"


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
        new_options: any of the model's arguments by name, such as a GPLVM's `time`. For decoding
            points, also `units`, as for `embedding`.

    Returns:
        A Dataset with each latent and term at the rows under its own name, `y`, and the response's
        `mean`: for two classes, the probability of the later one in the `class` coordinate, and for
        more, that of each. With several observed sites, each has its own name and `<name>_mean`.
    """
    setup, shared = _prepared(fit, new_args, {**new_options, **(model_kwargs or {})}, mode, seed)
    count = setup.layout.costly_to_join
    whole = count <= MOST_JOINT_POINTS if joint is None else joint
    if joint is None and not whole:
        note(
            f"each of the {count} points is drawn apart: pass joint=True for whole functions",
            PredictionWarning,
        )
    drawn = setup.rerun(
        shared, DRAWS_FROM_MODE, bool(whole), seed, "predicting" if progress else None
    )
    return drawn.assign_attrs(joint=int(whole))


@one_thread_at_a_time
def predict_summary(
    fit: Fit,
    *new_args: Any,
    quantiles: Sequence[float] = (0.05, 0.5, 0.95),
    threshold: float | None = None,
    mode: Mode = None,
    seed: int = 0,
    progress: bool = True,
    model_kwargs: Mapping[str, Any] | None = None,
    **new_options: Any,
) -> xr.Dataset:
    """The means, sds and quantiles of `predict` at each point, without holding its draws.

    Quantiles are exact up to 33 million numbers for a site. Past that they come from a sketch,
    whose error is about that of 4,000 independent draws.

    Args:
        fit: from `sample`, `optimize` or `load`.
        new_args: as for `predict`.
        quantiles: probabilities from 0 to 1.
        threshold: adds the statistic "p_exceeds", the probability of being above it.
        mode: as for `predict`.
        seed: one seed gives one result.
        progress: whether to show a progress bar.
        model_kwargs: model options whose names are also keywords of this function.
        new_options: any of the model's arguments, by name.

    Returns:
        The sites of `predict`, over the dimension `statistic` in place of chains and draws. Its
        labels are "mean", "sd", and such as "5%".
    """
    shares = np.ravel(quantiles)
    if shares.dtype.kind not in "iuf" or not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(f"quantiles must be probabilities from 0 to 1, not {quantiles!r}")
    if threshold is not None and np.isnan(threshold):
        raise ValueError("threshold must be a number, not NaN")
    setup, shared = _prepared(fit, new_args, {**new_options, **(model_kwargs or {})}, mode, seed)
    replay, one_draw = setup.replaying(shared, DRAWS_FROM_MODE, False)
    count = replay.shape[0] * replay.shape[1]
    running: dict[str, RunningSummary] = {}
    for batch in replay.in_batches(one_draw, seed, "predicting" if progress else None):
        running = running or {
            n: RunningSummary(v.shape[1:], count, threshold) for n, v in batch.items()
        }
        for name, draws in batch.items():
            running[name].add(draws)
    values = {name: each.statistics(shares.tolist()) for name, each in running.items()}
    labels = ["mean", "sd", *map(percent, shares), *([] if threshold is None else [EXCEEDS])]
    return setup.labelled(values, (STATISTIC,)).assign_coords({STATISTIC: labels})


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def _prepared(
    fit: Fit, new_args: tuple[Any, ...], options: dict[str, Any], mode: Mode, seed: int
) -> tuple[Setup, list[str]]:
    """What the model is rerun with, and the sampled sites that carry over."""
    check_count("seed", seed, 0)
    runtime.enable_float64()
    setup = analysis_of(fit).for_prediction(new_args, options, mode)
    return setup, carried_over(setup)


def carried_over(setup: Setup) -> list[str]:
    """The sampled sites that keep their fitted values."""
    arguments, layout, placed, fit = (
        setup.arguments,
        setup.layout,
        setup.placed,
        setup.arguments.fit,
    )
    shared = shared_parameters(arguments)
    require_fitted_levels(arguments, shared)
    sampled = [name for name in with_role(fit, *SAMPLED) if name not in placed]
    shared = shared if has_new_rows(arguments) else sampled
    redrawn = [name for name in sampled if name not in shared]
    note_effects(arguments, layout, shared, read_beside(arguments, layout, redrawn, placed))
    return shared
