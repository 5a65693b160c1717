"""Each kind of term beside its covariance between rows, built in NumPy from the definitions."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import block_diag

import latentzoo as lz

T, RNG, ROWS = lz.terms, np.random.default_rng(0), 120
X = RNG.normal(size=(ROWS, 2))
SLOPE = RNG.normal(size=ROWS)
GROUP = RNG.permutation(np.arange(ROWS) % 3)
GROUP_NAMES = np.array(["a", "b", "c"])[GROUP]
TIMES = np.cumsum(RNG.uniform(0.5, 2, 9))
WHEN = RNG.permutation(np.arange(ROWS) % 9)
# A lattice of 7 by 8, a path of three, and a lone node.
AREA = RNG.permutation(np.arange(ROWS) % 60)
_CELLS = np.arange(56).reshape(7, 8)
EDGES = np.vstack(
    [
        np.c_[_CELLS[:-1].ravel(), _CELLS[1:].ravel()],
        np.c_[_CELLS[:, :-1].ravel(), _CELLS[:, 1:].ravel()],
        [[56, 57], [58, 57]],
    ]
)
ADJACENCY = np.zeros((60, 60))
ADJACENCY[*EDGES.T] = ADJACENCY[*EDGES.T[::-1]] = 1
DEGREES = np.diag(ADJACENCY.sum(1))
CORRELATION = np.array([[1, 0.6], [0.6, 1]])


def scaled_inverse(precision):
    covariance = np.linalg.pinv(precision, 1e-12, hermitian=True)
    return covariance / np.exp(np.log(np.diag(covariance)).mean())


def walk_steps(times, order, period=None):
    """A row for each independent standard normal step."""
    count, rows = len(times), []
    at = np.r_[times, times[:order] + (period or 0)]
    for i in range(count if period else count - order):
        row, first = np.zeros(count), at[i + 1] - at[i]
        weights = np.array([-1, 1]) / np.sqrt(first)
        if order == 2:
            second = at[i + 2] - at[i + 1]
            weights = np.array([1 / first, -1 / first - 1 / second, 1 / second])
            weights /= np.sqrt((first + second) / 2)
        row[(i + np.arange(order + 1)) % count] = weights
        rows.append(row)
    return np.array(rows)


def walk(times, order, period=None):
    steps = walk_steps(times, order, period)
    return scaled_inverse(steps.T @ steps)


def rbf(x):
    return np.exp(-(np.subtract.outer(x, x) ** 2) / 2 / 3**2)


def at(covariance, codes):
    return covariance[np.ix_(codes, codes)]


_LAPLACIAN = DEGREES - ADJACENCY
ICAR = block_diag(*(scaled_inverse(_LAPLACIAN[s, s]) for s in (np.s_[:56], np.s_[56:59])), 1)
SAME_GROUP, LAGS = at(np.eye(3), GROUP), np.abs(np.subtract.outer(TIMES, TIMES))
LINE = np.outer(TIMES - TIMES.mean(), TIMES - TIMES.mean())
CAR = DEGREES + np.eye(60) - 0.9 * ADJACENCY


def smooth(sd, **options):
    return T.gp("u", lz.kernels.RBF(3.0, sd), TIMES[WHEN], jitter=1e-4 * sd**2, **options)


# Each makes a term from its sd, and has its covariance between rows at an sd of 1.
TERMS = {
    "linear": (lambda sd: T.linear("u", X, sd * np.array([1, 2])), X * [1, 4] @ X.T),
    "linear by group": (lambda sd: T.linear("u", X, sd, by=GROUP_NAMES), X @ X.T * SAME_GROUP),
    "iid": (lambda sd: T.iid("u", AREA, sd), at(np.eye(60), AREA)),
    "iid for each row": (lambda sd: T.iid("u", np.arange(ROWS), sd), np.eye(ROWS)),
    "correlated slopes": (
        lambda sd: T.iid("u", AREA, sd, design=X, correlation=np.linalg.cholesky(CORRELATION)),
        at(np.eye(60), AREA) * (X @ CORRELATION @ X.T),
    ),
    "gp": (smooth, at(rbf(TIMES) + 1e-4 * np.eye(9), WHEN)),
    "gp at each row": (
        lambda sd: T.gp("u", lz.kernels.RBF(3.0, sd), 4 * SLOPE, jitter=1e-4 * sd**2),
        rbf(4 * SLOPE) + 1e-4 * np.eye(ROWS),
    ),
    "gp by group": (
        lambda sd: smooth(sd, by=pd.Categorical(GROUP)),
        at(rbf(TIMES) + 1e-4 * np.eye(9), WHEN) * SAME_GROUP,
    ),
    "basis": (
        lambda sd: smooth(sd, basis=60, boundary=5.0),
        at(rbf(TIMES) + 1e-4 * np.eye(9), WHEN),
    ),
    "ar1": (lambda sd: T.ar1("u", TIMES[WHEN], sd, 0.7), at(0.7**LAGS, WHEN)),
    "walk": (lambda sd: T.random_walk("u", TIMES[WHEN], sd), at(walk(TIMES, 1), WHEN)),
    "varying walk": (
        lambda sd: T.random_walk("u", TIMES[WHEN], sd, by=SLOPE),
        at(walk(TIMES, 1), WHEN) * np.outer(SLOPE, SLOPE),
    ),
    "walk of order 2 by group": (
        lambda sd: T.random_walk("u", TIMES[WHEN], sd, 2, slope_sd=0.3 * sd, by=GROUP_NAMES),
        at(walk(TIMES, 2) + 0.09 * LINE, WHEN) * SAME_GROUP,
    ),
    "cyclic walk": (
        lambda sd: T.random_walk("u", TIMES[WHEN] + 20 * GROUP, sd, 2, cyclic=20),
        at(walk(TIMES, 2, 20), WHEN),
    ),
    "icar": (lambda sd: T.icar("u", AREA, sparse.csr_array(ADJACENCY), sd), at(ICAR, AREA)),
    "bym2": (
        lambda sd: T.bym2("u", AREA, EDGES, sd, 0.8),
        at(0.8 * ICAR + 0.2 * np.eye(60), AREA),
    ),
    "own precision": (
        lambda sd: T.precision(
            "u",
            AREA,
            [(sd**-2, DEGREES + np.eye(60)), (-0.9 * sd**-2, sparse.csr_array(ADJACENCY))],
        ),
        at(np.linalg.inv(CAR), AREA),
    ),
    "space by time": (
        lambda sd: T.product(
            "u", T.bym2("s", AREA, EDGES, sd, 0.8), T.random_walk("t", GROUP, 1.0)
        ),
        at(0.8 * ICAR + 0.2 * np.eye(60), AREA) * at(walk(np.arange(3.0), 1), GROUP),
    ),
    "gp by a series": (
        lambda sd: T.product("u", smooth(sd), T.ar1("t", GROUP, 1.0, -0.5)),
        at(rbf(TIMES) + 1e-4 * np.eye(9), WHEN) * (-0.5) ** np.abs(np.subtract.outer(GROUP, GROUP)),
    ),
}
