"""A GPLVM's draws, brought into one frame: that of its embedding."""

import json
import math
from typing import NamedTuple

import numpy as np
import xarray as xr

from .declared import require_embedding
from .groups import Run, group, is_optimised

ORIENTATION = "orientation"  # the attribute that holds a rotation of the frame
MODE_ORIENTATIONS = "mode_orientations"  # the same for the frames of single modes
OWN_UNITS = "own_units"  # the attribute, never stored, of a fit whose frame is z itself
_ALIGNMENT_PASSES = 3


class Frames(NamedTuple):
    """For each chain and draw, z = origin + point @ axes, where the point is in the frame."""

    points: np.ndarray  # the rows' latents: (chain, draw, row, latent)
    origin: np.ndarray  # (chain, draw, 1, latent)
    axes: np.ndarray  # (chain, draw, latent, latent)


def lengthscales(fit: Run) -> xr.DataArray | None:
    """The draws of the decoder's, if a site holds one for all latent dimensions or for each."""
    draws, found = group(fit, "posterior"), require_embedding(fit)
    shapes = (), (math.prod(draws[found.site].shape[3:]),)
    site = draws.get(found.lengthscale)
    return site if site is not None and site.shape[2:] in shapes else None


def turns_to_agree(points: np.ndarray) -> np.ndarray:
    """The Procrustes rotation or reflection of each centred draw, from the first's frame."""
    mean = points.reshape(-1, *points.shape[-2:])[0]
    for _ in range(_ALIGNMENT_PASSES):
        left, _, right = np.linalg.svd(np.nan_to_num(points.mT @ mean))
        mean = (points @ (left @ right)).reshape(-1, *mean.shape).mean(0)
    return left @ right


def frames(fit: Run) -> Frames:
    """Latents are measured in lengthscales. Sampled ones are also centred, and turned to agree."""
    z = group(fit, "posterior")[require_embedding(fit).site].values
    z = z.reshape(*z.shape[:3], -1)
    origin, turn = z.mean(2, keepdims=True), np.eye(z.shape[3])
    scale = np.ones_like(origin)
    if OWN_UNITS in fit.idata.attrs:
        return Frames(z, 0 * origin, turn * scale)
    if (site := lengthscales(fit)) is not None:
        scale = scale * site.values.reshape(*z.shape[:2], 1, -1)
    if is_optimised(fit):
        origin = np.zeros_like(origin)
    else:
        turn = turns_to_agree((z - origin) / scale)
    if ORIENTATION in fit.idata.attrs:
        turn = turn @ np.array(json.loads(fit.idata.attrs[ORIENTATION]))
    return Frames((z - origin) / scale @ turn, origin, turn.mT * scale)
