"""A GPLVM's embedding, and points given in its frame."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from latentzoo.gp.support.data import as_array
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.gplvm_frame import embedding_site, frames
from latentzoo.inference.results.groups import group


def embedding(fit: Fit) -> np.ndarray:
    """The mean of a GPLVM's latents in lengthscales, with shape (rows, latent dimensions).

    Sampled draws are first centred, and rotated or reflected to agree, starting from the frame of
    the first. An optimised fit has one frame already, and keeps it. `orient` turns either to
    a canonical one. A kernel of your own with no `lengthscale` site leaves the latents unscaled.
    """
    return frames(fit).points.mean((0, 1))


def points_in_frame(fit: Fit, points: ArrayLike) -> np.ndarray:
    """The user's points in a GPLVM's latent space, checked, with one in each row."""
    latent_dim = int(np.prod(group(fit, "posterior")[embedding_site(fit)].shape[3:]))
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
