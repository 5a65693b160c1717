"""Coordinates for a table's rows, as many as it has sources, from which those are unmixed."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

_NEIGHBOURS = 20
_LANDMARKS = 200


def _of_size_one(coordinates: np.ndarray) -> np.ndarray:
    """By medians, since a map may fling a few rows far away."""
    centred = coordinates - np.median(coordinates, 0)
    sizes = np.linalg.norm(centred, axis=1)
    return centred / (np.median(sizes) or sizes.mean())


def principal(y: np.ndarray, count: int) -> np.ndarray:
    """The leading principal components. With one for each column, they keep every angle."""
    axes, sizes, _ = np.linalg.svd(y - y.mean(0), full_matrices=False)
    return _of_size_one((axes * sizes)[:, :count])


def unbent(y: np.ndarray, count: int) -> np.ndarray:
    """Coordinates whose distances match the paths between rows, in units of the local spacing.

    This is conformal Isomap with landmarks. If the sources are uniform, the spacing of the rows
    shows how much the map has stretched each place.
    """
    points, rows = np.unique(y, axis=0, return_inverse=True)
    size = len(points)
    gaps, nearest = (
        part[:, 1:] for part in KDTree(points).query(points, min(_NEIGHBOURS + 1, size))
    )
    spacing = gaps.mean(1)
    lengths = gaps / np.sqrt(spacing[:, None] * spacing[nearest])
    ends = np.repeat(np.arange(size), gaps.shape[1]), nearest.ravel()
    landmarks = np.unique(np.linspace(0, size - 1, _LANDMARKS).astype(int))
    paths = dijkstra(csr_array((lengths.ravel(), ends), (size, size)), False, landmarks)
    squared = np.minimum(paths, 2 * paths[np.isfinite(paths)].max()) ** 2  # between clusters
    squared -= squared.mean(0)
    squared -= squared.mean(1, keepdims=True)
    axes, sizes, _ = np.linalg.svd(squared.T, full_matrices=False)
    return _of_size_one((axes * np.sqrt(sizes))[rows.ravel(), :count])
