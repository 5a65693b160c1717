"""How recovered latents agree with known sources."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.optimize import linear_sum_assignment

from latentzoo.gp.support.validation import check_choice


def _columns(name: str, values: ArrayLike) -> np.ndarray:
    table = np.asarray(values, float)
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or len(table) < 2 or not table.size:
        raise ValueError(f"{name} must have shape (rows, d) with two rows or more: {table.shape}")
    if not np.isfinite(table).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return table


def mcc(true: ArrayLike, estimated: ArrayLike, method: str = "pearson") -> float:
    """The mean absolute correlation of true and estimated sources, under the best matching.

    Args:
        true: with a source in each column.
        estimated: likewise. Spare columns are left unmatched, and a constant one scores 0.
        method: "pearson", or "spearman" to forgive any monotone distortion of a source.

    Returns:
        A number from 0 to 1.
    """
    check_choice("method", method, ["pearson", "spearman"])
    first, second = _columns("true", true), _columns("estimated", estimated)
    if len(first) != len(second) or first.shape[1] > second.shape[1]:
        raise ValueError(
            f"true has shape {first.shape} and estimated has {second.shape}: they need the same "
            "rows, and an estimate for each source"
        )
    if not np.ptp(first, axis=0).all():
        raise ValueError("a true source is constant, so it has no correlation")

    def unit(table: np.ndarray) -> np.ndarray:
        table = stats.rankdata(table, axis=0) if method == "spearman" else table
        centred = table - table.mean(0)
        return centred / np.where(
            np.ptp(table, axis=0) > 0, np.linalg.norm(centred, axis=0), np.inf
        )

    correlations = np.abs(unit(first).T @ unit(second)).clip(max=1)
    return float(correlations[linear_sum_assignment(correlations, maximize=True)].mean())


def to_unit_cube(latents: ArrayLike, cdf: str = "uniform") -> np.ndarray:
    """Each column through a distribution function, to plot it beside sources on the unit cube.

    Args:
        latents: of shape (rows, d).
        cdf: "uniform" on the column's range, as in Reizinger et al., "normal" with its mean and
            variance, or its own "empirical" one.

    Returns:
        An array of the same shape.
    """
    check_choice("cdf", cdf, ["uniform", "normal", "empirical"])
    table = _columns("latents", latents)
    if not np.ptp(table, axis=0).all():
        raise ValueError("a column of latents is constant, so it cannot fill the unit interval")
    if cdf == "uniform":
        return (table - table.min(0)) / np.ptp(table, axis=0)
    if cdf == "normal":
        return stats.norm.cdf(stats.zscore(table))
    return (stats.rankdata(table, axis=0) - 0.5) / len(table)
