"""What a GPLVM's run is judged on: whatever survives turning or swapping its latents."""

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from .declared import require_embedding
from .gplvm_frame import frames, lengthscales, turns_to_agree
from .groups import Run, chain_draws, group

_PAIRS = 200
_NEIGHBOURS = 3


def comparable(fit: Run) -> xr.Dataset:
    """A sampled run's sites, with distances between fixed pairs of rows in place of the latents."""
    draws = chain_draws(fit).drop_vars(require_embedding(fit).site)
    draws["row_distance"] = ("chain", "draw", "row_pair"), pair_distances(fit)
    if (site := lengthscales(fit)) is not None and site.ndim == 3:
        draws = draws.drop_vars([site.name])
        draws["sorted_lengthscale"] = ("chain", "draw", "rank"), np.sort(site.values)
    # Axes can swap and change sign, and take whatever runs over them along.
    axis = group(fit, "posterior")[require_embedding(fit).site].dims[3:4]
    for name in [name for name, site in draws.items() if axis and site.dims[2:3] == axis]:
        sizes = np.sort(np.abs(draws[name].values).reshape(*draws[name].shape[:2], -1))
        draws = draws.drop_vars([name])
        draws[f"sorted_{name}"] = ("chain", "draw", f"{name}_rank"), sizes
    return draws


def monitored(fit: Run) -> xr.Dataset:
    """Those, and the quantities that the run's own draws define."""
    draws, points = comparable(fit), frames(fit).points
    close = _distances(points, *_close_pairs(points))
    draws["neighbour_distance"] = ("chain", "draw", "neighbour_pair"), close
    draws["aligned_latent"] = ("chain", "draw", "aligned_row", "aligned_axis"), points
    return draws


def pair_distances(fit: Run, most: int = _PAIRS) -> np.ndarray:
    """Between some pairs of rows, the same in every run, with shape (chain, draw, pair)."""
    points = frames(fit).points
    return _distances(points, *_some_pairs(points.shape[2], most))


def _distances(points: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points[:, :, first] - points[:, :, second], axis=-1)


def _some_pairs(rows: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Distinct pairs of rows, chosen without listing them all."""
    total = rows * (rows - 1) // 2
    numbers = np.random.default_rng(0).choice(total, min(total, most), replace=False)
    later = ((1 + np.sqrt(1 + 8 * numbers)) // 2).astype(int)
    return numbers - later * (later - 1) // 2, later


def _close_pairs(points: np.ndarray) -> np.ndarray:
    """Rows that are neighbours in some chain, which every other chain must then confirm."""
    rows, pairs = points.shape[2], []
    for chain in np.nan_to_num(points):
        mean = np.mean(chain @ turns_to_agree(chain), 0)
        nearest = KDTree(mean).query(mean, range(1, min(_NEIGHBOURS + 1, rows) + 1))[1]
        pairs += [
            sorted((row, other)) for row in range(rows) for other in nearest[row] if other != row
        ]
    distinct = np.unique(np.reshape(pairs, (-1, 2)), axis=0).astype(int)
    return np.random.default_rng(0).permutation(distinct)[:_PAIRS].T
