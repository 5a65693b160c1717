"""A GPLVM's embedding, and points given in its frame."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from jax import Array
from numpy.typing import ArrayLike

from latentzoo.gp.support.data import as_array
from latentzoo.gp.support.notes import PredictionWarning, note
from latentzoo.gp.support.validation import check_choice
from latentzoo.inference.core.arviz_compat import assemble, groups_of
from latentzoo.inference.results.declared import declaration, require_embedding
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.gplvm_frame import OWN_UNITS, frames, turns_to_agree
from latentzoo.inference.results.groups import group

from ..replay.arguments import NewArguments
from ..replay.fitted_draws import Draw, Fitted
from ..replay.responses import Setup
from .modes import Mode, in_mode
from .stand_ins import has_dynamics, stand_ins
from .undeclared import takes_points

_ORIGIN, _AXES = "/origin", "/axes"  # no site can have these names
_LEAST_SPREAD_KEPT = 0.9  # by the mean of the draws as they are, of that after aligning them


def embedding(fit: Fit, *, mode: Mode = None, units: str = "lengthscales") -> np.ndarray:
    """The mean of a GPLVM's latents, by default in lengthscales.

    Sampled draws are first centred, and rotated or reflected to agree, starting from the frame of
    the first. An optimised fit keeps its own frame. `orient` turns either to a canonical one. The
    lengthscale is the site that the decoder's kernel takes as its own. If that is computed, or the
    kernel is a combination, it is the site named `lengthscale`. With neither, the latents are
    unscaled, as they are in a model that has no site of that name and declares no embedding.

    Args:
        fit: of a GPLVM, from `sample`, `optimize` or `load`.
        mode: a number from `modes`, or "all" to average them. By default, the leading one.
        units: "z" takes the latents as they are, for a prior that fixes their axes, as for
            pseudotime. It warns if the draws turn or flip.

    Returns:
        An array of shape (rows, latent dimensions).
    """
    return frames(in_frame(fit, mode, units)).points.mean((0, 1))


def in_frame(fit: Fit, mode: Mode, units: str, warn: bool = True) -> Fit:
    """The fit of `in_mode`, whose frame is in these units."""
    check_choice("units", units, ["lengthscales", "z"])
    fit = in_mode(fit, mode, warn)
    if units != "z":
        return fit
    fit = replace(fit, idata=assemble(groups_of(fit.idata), {**fit.idata.attrs, OWN_UNITS: 1}))
    centred = (z := frames(fit).points) - z.mean(2, keepdims=True)
    spreads = [np.std(each.mean((0, 1))) for each in (centred, centred @ turns_to_agree(centred))]
    if spreads[0] < _LEAST_SPREAD_KEPT * spreads[1]:
        note(
            "the draws of z turn or flip, so their mean in its own units is a blur: give z a prior "
            'that fixes its axes, or leave out units="z"',
            PredictionWarning,
        )
    return fit


def frame_by_draw(fit: Fit) -> dict[str, np.ndarray]:
    """What a `Replay` must carry for `frame_of`."""
    return dict(zip((_ORIGIN, _AXES), frames(fit)[1:], strict=True))


def frame_of(draw: Draw) -> tuple[Array, Array]:
    """For a GPLVM's draw, z = origin + point @ axes, for a point in the embedding's frame."""
    return draw[_ORIGIN], draw[_AXES]


def points_in_frame(fit: Fit, points: ArrayLike) -> np.ndarray:
    """The user's points in a GPLVM's latent space, checked, with one in each row."""
    latent_dim = int(np.prod(group(fit, "posterior")[require_embedding(fit).site].shape[3:]))
    if isinstance(points, xr.DataArray) and "latent" in points.dims:
        points = points.transpose(..., "latent")
    table = as_array(points).astype(float)
    if table.ndim == 1:
        table = table[:, None] if latent_dim == 1 else table[None]
    if table.shape[1:] != (latent_dim,) or not len(table):
        raise ValueError(
            f"the points must have shape (count, {latent_dim}), like the embedding, not "
            f"{np.shape(points)}: to place rows of data, use latentzoo.project"
        )
    if not np.isfinite(table).all():
        raise ValueError("the points contain NaN or infinity")
    return table


def points_to_decode(
    fit: Fit, new_args: tuple[Any, ...], options: Mapping[str, Any]
) -> np.ndarray | None:
    """The points that `predict` was given, unless it was given data."""
    found = require_embedding(fit)
    if not (
        found.declared or (not has_dynamics(fit) and takes_points(fit, len(new_args), options))
    ):
        return None
    if len(new_args) == 1:
        return points_in_frame(fit, new_args[0])
    if new_args or not (found.declared and declaration(fit).inputs):
        raise TypeError("for a GPLVM, predict takes one array of points in the latent space")
    return None  # the embedding follows the model's inputs, which may be given by name


def decoding(fit: Fit, points: np.ndarray, options: Mapping[str, Any]) -> Setup:
    """With a row at each point of the frame."""
    site, named = require_embedding(fit).site, stand_ins(fit, len(points))
    arguments = NewArguments(fit, (), options, named)
    layout = arguments.layout(stand_ins=named)

    def place(key: Array, draw: Draw, fitted: Fitted) -> Array:
        origin, axes = frame_of(draw)
        return (origin + points @ axes).reshape(layout.shapes[site])

    return Setup(arguments, layout, {site: place}, frame_by_draw(fit))
