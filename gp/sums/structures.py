"""The constant precisions of random walks and graphs, scaled as by Sørbye and Rue (2014)."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, laplacian
from scipy.sparse.linalg import SuperLU, splu

from ..support.remembering import remembered

_NUMBERS_AT_ONCE = 2**20
_MOST_STIFFNESS = 1e13  # past this, float64 loses a walk's smoothest changes


class Structure(NamedTuple):
    matrix: sparse.coo_array
    null: sparse.csc_array  # orthonormal columns, along which the effects are zero
    pins: np.ndarray  # a level for each, such that fixing them leaves no flat direction
    log_det: float  # of the eigenvalues that are not zero
    scales: np.ndarray  # by level, the factor that the matrix was multiplied by


def factorised(matrix: sparse.sparray) -> SuperLU:
    """With no exchange of rows, so that U has a Cholesky factor's pivots."""
    return splu(
        sparse.csc_array(matrix),
        "MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )


def increments(times: np.ndarray, order: int, period: float | None) -> sparse.csr_array:
    """The map from a walk's values to independent standard normals (Lindgren and Rue 2008)."""

    def differences(count: int) -> sparse.csr_array:
        ring = sparse.eye_array(count, k=1) + sparse.eye_array(count, k=1 - count)
        return sparse.csr_array(ring - sparse.eye_array(count))[: count if period else count - 1]

    gaps = np.diff(np.append(times, times[0] + period) if period else times)
    if order == 1:
        return sparse.diags_array(gaps**-0.5) @ differences(len(times))
    bends = differences(len(gaps))
    slopes = sparse.diags_array(1 / gaps) @ differences(len(times))
    return sparse.diags_array((abs(bends) @ gaps / 2) ** -0.5) @ bends @ slopes


def require_accuracy(times: np.ndarray, order: int) -> None:
    closest, span = np.diff(times).min(), np.ptp(times)
    if len(times) * (span / closest) ** order * len(times) ** (order - 1) > 100 * _MOST_STIFFNESS:
        raise ValueError(
            f"its {len(times):,} times span {span / closest:,.0f} times their smallest gap, which "
            f"is too fine for a walk of order {order} in float64: round them to a coarser grid"
        )


@remembered(16)
def walk(times: np.ndarray, order: int, period: float | None) -> Structure:
    if len(times) <= order:
        raise ValueError(f"a walk of order {order} needs {order + 1} distinct times or more")
    require_accuracy(times, order)
    steps, count = increments(times, order, period), 1 if period else order
    null = np.linalg.qr(np.vander(times - times.mean(), count, increasing=True)).Q
    pins = np.array([0, len(times) - 1][:count])
    return _scaled(steps.T @ steps, sparse.csc_array(null), pins, np.zeros(len(times), int))


@remembered(16)
def graph(adjacency: sparse.csr_array) -> Structure:
    """Each part is scaled apart, and a lone node is standard normal (Freni-Sterrantino 2018)."""
    parts = connected_components(adjacency, directed=False)[1]
    _, firsts, sizes = np.unique(parts, return_index=True, return_counts=True)
    members = sparse.csc_array((sizes[parts] ** -0.5, (np.arange(len(parts)), parts)))
    matrix = laplacian(adjacency) + sparse.diags_array((sizes[parts] == 1).astype(float))
    return _scaled(matrix, members[:, sizes > 1], firsts[sizes > 1], parts)


def _scaled(
    matrix: sparse.sparray, null: sparse.csc_array, pins: np.ndarray, parts: np.ndarray
) -> Structure:
    """So that in each part, the geometric mean of the variances is 1."""
    size, strengths = len(parts), matrix.diagonal()[pins]
    pinned = factorised(matrix + sparse.coo_array((strengths, (pins, pins)), (size, size)))
    variances, width = np.empty(size), max(_NUMBERS_AT_ONCE // size, 1)
    for first in range(0, size, width):
        units = np.eye(size, min(width, size - first), -first)
        units -= null @ (null.T @ units)
        variances[first : first + width] = np.sum(units * pinned.solve(units), 0)
    scales = np.exp(np.bincount(parts, np.log(variances)) / np.bincount(parts))[parts]
    log_det = np.log(pinned.U.diagonal()).sum() - pinning_log_det(null, pins)
    log_det += np.log(scales).sum() - np.log(strengths * scales[pins]).sum()
    scaled = sparse.csr_array(sparse.diags_array(scales) @ matrix).tocoo()
    return Structure(scaled, null, pins, float(log_det), scales)


def pinning_log_det(null: sparse.csc_array, pins: np.ndarray) -> float:
    """What pins of unit strength add to the log of a precision's pseudo-determinant."""
    at_pins, gram = sparse.csr_array(null)[pins].toarray(), (null.T @ null).toarray()
    return float(2 * np.linalg.slogdet(at_pins)[1] - np.linalg.slogdet(gram)[1])
