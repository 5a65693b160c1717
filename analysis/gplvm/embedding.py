"""A GPLVM's embedding, and points given in its frame."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from jax import Array
from numpy.typing import ArrayLike

from latentzoo.gp.support.data import as_array, shape_of, take_rows
from latentzoo.inference.results.declared import declaration, require_embedding
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.gplvm_frame import frames
from latentzoo.inference.results.groups import group

from ..replay.arguments import NewArguments, require_model
from ..replay.fitted_draws import Draw, Fitted
from ..replay.responses import Setup
from .modes import Mode, in_mode
from .undeclared import takes_points

_ORIGIN, _AXES = "/origin", "/axes"  # no site can have these names


def embedding(fit: Fit, *, mode: Mode = None) -> np.ndarray:
    """The mean of a GPLVM's latents in lengthscales.

    Sampled draws are first centred, and rotated or reflected to agree, starting from the frame of
    the first. An optimised fit keeps its own frame. `orient` turns either to a canonical one. The
    lengthscale is the site that the decoder's kernel takes as its own. If that is computed, or the
    kernel is a combination, it is the site named `lengthscale`. With neither, the latents are
    unscaled, as they are in a model that has no site of that name and declares no embedding.

    Args:
        fit: of a GPLVM, from `sample`, `optimize` or `load`.
        mode: a number from `modes`, or "all" to average them. By default, the leading one.

    Returns:
        An array of shape (rows, latent dimensions).
    """
    return frames(in_mode(fit, mode)).points.mean((0, 1))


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


def table_argument(fit: Fit) -> str:
    """The argument that holds a GPLVM's data. Undeclared, it is the first."""
    declared = declaration(fit)
    named = declared.response if declared.arguments is not None else None
    return named or next(iter(inspect.signature(require_model(fit)).parameters))


def stand_ins(fit: Fit, rows: int) -> dict[str, Any]:
    """For a GPLVM's data and any inputs of its embedding, to give the model its number of rows."""
    stored = inspect.signature(require_model(fit)).bind(*fit.args, **fit.kwargs).arguments
    declared = declaration(fit)
    names = [table_argument(fit), *filter(declared.by_row, [declared.inputs])]
    return {n: take_rows(stored[n], np.arange(rows) % shape_of(stored[n])[0]) for n in names if n}


def points_to_decode(
    fit: Fit, new_args: tuple[Any, ...], options: Mapping[str, Any]
) -> np.ndarray | None:
    """The points that `predict` was given, unless it was given data."""
    found = require_embedding(fit)
    if not (found.declared or takes_points(fit, len(new_args), options)):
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
