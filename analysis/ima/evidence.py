"""What the data alone say about whether some estimates are independent sources."""

from itertools import combinations

import numpy as np
from scipy import stats
from scipy.spatial.distance import cdist

from .sources import to_unit_cube

_DEGREE = 3
_MOST_ROWS = 600  # of a regression
_LENGTHSCALES, _RIDGES = (0.5, 1.0, 2.0), (1e-4, 1e-2, 1.0)


def dependences(sources: np.ndarray) -> np.ndarray:
    """For each pair, the squared correlations between polynomials of their ranks, summed.

    Monotone maps leave it alone. What chance would give is taken off.
    """
    ranks = 2 * (stats.rankdata(sources, axis=0) - 0.5) / len(sources) - 1
    basis = np.polynomial.legendre.legvander(ranks.T, _DEGREE)[..., 1:]
    basis = (basis - basis.mean(1, keepdims=True)) / (basis.std(1, keepdims=True) + 1e-12)
    sums = [np.sum((a.T @ b / len(a)) ** 2) for a, b in combinations(basis, 2)]
    return np.array(sums or [_DEGREE**2 / len(sources)]) - _DEGREE**2 / len(sources)


def dependence_by_chance(rows: int, pairs: int, level: float) -> float:
    """What the largest of `dependences` exceeds with this probability, for independent sources."""
    return float(stats.chi2.isf(level / pairs, _DEGREE**2) - _DEGREE**2) / rows


def p_two_gaussian(parts: list[np.ndarray]) -> float:
    """The p-value of there being two Gaussian sources, which could be turned at will.

    Each part holds rows to which its sources' map was not fitted. All must reject it, since a
    poor map's outliers would.
    """
    if parts[0].shape[1] < 2:
        return 0.0
    return float(max(np.sort(stats.shapiro(part[:5000], axis=0).pvalue)[-2] for part in parts))


def shared_scale(sources: np.ndarray) -> float:
    """For the worst pair, the evidence that they swell together, less that for their axes.

    Both are z-scores. A pair of Student's t has the first alone: it is not Gaussian, but is as good
    after any rotation. Independent sources have the second alone.
    """
    rows, worst = len(sources), -np.inf
    sizes = stats.zscore(stats.norm.ppf(to_unit_cube(sources, "empirical")) ** 2)
    for pair in map(list, combinations(range(sources.shape[1]), 2)):
        points = stats.zscore(sources[:, pair]) @ [1, 1j]
        weights = stats.rankdata(np.abs(points)) ** 2.0
        lobes = np.abs(np.exp(1j * np.outer([3, 4], np.angle(points))) @ weights).max()
        together = sizes[:, pair].prod(1).sum() / np.sqrt(rows)
        worst = max(worst, together - lobes / np.sqrt(weights @ weights / 2))
    return float(worst)


def unexplained(sources: np.ndarray, y: np.ndarray) -> float:
    """The median share of a row that a regression on the sources misses, when it is left out.

    The columns are standardised, or one in large units would decide alone.
    """
    step, y = -(-len(y) // _MOST_ROWS), y / y.std(0)
    y, sources = y[::step] - np.median(y, 0), sources[::step] / (sources.std(0) + 1e-300)
    squares, errors = cdist(sources, sources, "sqeuclidean") / sources.shape[1], []
    for lengthscale in _LENGTHSCALES:
        values, vectors = np.linalg.eigh(np.exp(-squares / lengthscale**2 / 2))
        for ridge in _RIDGES:
            scaled = vectors / (values + ridge)
            left_out = scaled @ (vectors.T @ y) / np.sum(scaled * vectors, 1)[:, None]
            errors.append(np.median(np.sum(left_out**2, 1)))
    sizes = np.sum(y**2, 1)
    return float(min(errors) / (np.median(sizes) or sizes.mean()))
