"""A GPLVM's draws, brought into one frame: that of its embedding."""

import json
from typing import NamedTuple

import numpy as np
import xarray as xr

from .groups import ORIENTATION, Run, group, is_optimised, with_role

_ALIGNMENT_PASSES = 3


class Frames(NamedTuple):
    """For each chain and draw, z = origin + point @ axes, where the point is in the frame."""

    points: np.ndarray  # the rows' latents: (chain, draw, row, latent)
    origin: np.ndarray  # (chain, draw, 1, latent)
    axes: np.ndarray  # (chain, draw, latent, latent)


def embedding_site(fit: Run) -> str:
    if not (names := with_role(fit, "embedding")):
        raise ValueError(
            f"{fit.idata.attrs['model']} has no embedding: no latent_gp takes a sampled site as "
            "its inputs"
        )
    return names[0]


def lengthscales(draws: xr.Dataset, latent_dim: int) -> np.ndarray:
    """With shape (chain, draw, 1, latent). They are 1 unless a site of that name holds them."""
    ones = np.ones((draws.sizes["chain"], draws.sizes["draw"], 1, latent_dim))
    if "lengthscale" in draws and draws["lengthscale"].shape[2:] in ((), (latent_dim,)):
        return ones * draws["lengthscale"].values.reshape(*ones.shape[:3], -1)
    return ones


def turns_to_agree(points: np.ndarray) -> np.ndarray:
    """The Procrustes rotation or reflection of each centred draw, from the first's frame."""
    mean = points.reshape(-1, *points.shape[-2:])[0]
    for _ in range(_ALIGNMENT_PASSES):
        left, _, right = np.linalg.svd(np.nan_to_num(points.mT @ mean))
        mean = (points @ (left @ right)).reshape(-1, *mean.shape).mean(0)
    return left @ right


def frames(fit: Run) -> Frames:
    """Latents are measured in lengthscales. Sampled ones are also centred, and turned to agree."""
    draws = group(fit, "posterior")
    z = draws[embedding_site(fit)].values
    z = z.reshape(*z.shape[:3], -1)
    scale, origin, turn = (
        lengthscales(draws, z.shape[3]),
        z.mean(2, keepdims=True),
        np.eye(z.shape[3]),
    )
    if is_optimised(fit):
        origin = np.zeros_like(origin)
    else:
        turn = turns_to_agree((z - origin) / scale)
    if ORIENTATION in fit.idata.attrs:
        turn = turn @ np.array(json.loads(fit.idata.attrs[ORIENTATION]))
    return Frames((z - origin) / scale @ turn, origin, turn.mT * scale)
