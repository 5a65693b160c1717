"""Linear independent component analysis, by turning each pair of axes through every angle."""

from itertools import combinations

import numpy as np
from scipy.stats import ortho_group

_ANGLES = np.arange(30) * np.pi / 60
_TURNS = np.array([[[np.cos(a), np.sin(a)], [-np.sin(a), np.cos(a)]] for a in _ANGLES])


def _by_cumulants(columns: np.ndarray) -> np.ndarray:
    """The entropy, to second order in the skewness and kurtosis. It has few false optima."""
    squares = columns**2
    return -((squares * columns).mean(-1) ** 2) / 12 - ((squares**2).mean(-1) - 3) ** 2 / 48


def _by_spacings(columns: np.ndarray) -> np.ndarray:
    """The entropy, from the gaps between sorted values. It suits any shape."""
    ordered, gap = np.sort(columns), max(int(np.sqrt(columns.shape[-1])), 1)
    return np.log(ordered[..., gap:] - ordered[..., :-gap] + 1e-9).mean(-1)


def independent_axes(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The matrix that whitens the rows, and leaves their coordinates the least entropy."""
    rows = rows - rows.mean(0)
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(rows.T)))
    matrix = (vectors / np.sqrt(np.maximum(values, 1e-12 * values.max()))).T
    matrix = ortho_group.rvs(len(matrix), random_state=rng) @ matrix if len(matrix) > 1 else matrix
    for entropy in 6 * [_by_cumulants] + 3 * [_by_spacings]:
        for pair in map(list, combinations(range(len(matrix)), 2)):
            best = np.argmin(entropy(_TURNS @ (matrix[pair] @ rows.T)).sum(1))
            matrix[pair] = _TURNS[best] @ matrix[pair]
    return matrix
