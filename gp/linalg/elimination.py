"""Plans a sparse Cholesky factorisation from the pattern alone, once for a whole run.

Each round eliminates many variables of low degree, no two of them adjacent, so that its arithmetic
is one array operation (multiple minimum degree; Liu 1985). What is left once the graph has filled
in is the tail, which LAPACK factorises as a dense matrix.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from ..support.memory import device_memory_limit
from ..support.remembering import remembered

_SMALLEST_TAIL = 40
_DENSE_SHARE = 0.17  # a variable adjacent to this share of the rest is cheaper in the tail
_DEGREE_FACTOR, _DEGREE_SLACK = 1.3, 3
_CHUNKS_IN_A_ROUND, _SMALLEST_CHUNK, _LARGEST_CHUNK = 4, 16, 4096
_BYTES_FOR_AN_UPDATE, _BYTES_FOR_A_TAIL_ENTRY = 400, 320  # with four chains, and gradients


@dataclass(frozen=True, eq=False)
class Plan:
    """The factor's storage holds the pivots, the entries below them, the tail, a zero and a one.

    The last two pad the chunks. Within a chunk, no operation reads what another writes.
    """

    order: np.ndarray  # the variables, as they are eliminated
    pivots: int  # how many come before the tail
    rows: np.ndarray  # of the entries below the pivots, in that order
    columns: np.ndarray
    places: np.ndarray  # in the storage, of the entries that the plan was made for
    updates: np.ndarray  # (chunks, 4, width): where a -= b c / d finds each of its four numbers
    sweeps: np.ndarray  # (chunks, width): the entries, for a triangular solve

    @property
    def tail(self) -> int:
        return len(self.order) - self.pivots

    @property
    def storage(self) -> int:
        return self.pivots + len(self.rows) + self.tail**2 + 2


@remembered(32)
def plan_for(size: int, rows: np.ndarray, columns: np.ndarray) -> Plan:
    """For a symmetric matrix with these entries, in either triangle. Repeated ones are summed."""
    rounds, tail, (below, pivot) = _eliminate(size, rows, columns)
    order = np.concatenate([*rounds, tail])
    rank, pivots = np.argsort(order), size - len(tail)
    keys = np.sort(rank[pivot] * size + rank[below])
    pivot, below = np.divmod(keys, size)
    zero = pivots + len(keys) + len(tail) ** 2

    def place(row: np.ndarray, column: np.ndarray) -> np.ndarray:
        in_tail = len(keys) + (column - pivots) * len(tail) + row - pivots
        offset = np.where(column < pivots, np.searchsorted(keys, column * size + row), in_tail)
        return np.where((row == column) & (column < pivots), column, pivots + offset)

    # Each entry meets itself, and those above it in its column.
    counts = np.arange(len(keys)) - np.searchsorted(pivot, pivot) + 1
    lower = np.repeat(np.arange(len(keys)), counts)
    upper = lower - (np.repeat(np.cumsum(counts), counts) - 1 - np.arange(len(lower)))
    updates = place(below[lower], below[upper]), pivots + lower, pivots + upper, pivot[lower]
    ends = np.searchsorted(pivot, np.cumsum([0, *map(len, rounds)]))
    first, second = rank[rows], rank[columns]
    return Plan(
        order,
        pivots,
        below,
        pivot,
        place(np.maximum(first, second), np.minimum(first, second)),
        _chunked(np.stack(updates), np.searchsorted(lower, ends), [zero, zero, zero, zero + 1]),
        _chunked(np.arange(len(keys))[None], ends, [len(keys)])[:, 0],
    )


def _eliminate(
    size: int, rows: np.ndarray, columns: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """The variables of each round and of the tail, and the factor's (row, column) entries."""
    graph = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (size, size))
    graph = graph + graph.T + sparse.eye_array(size, dtype=bool)
    left, rounds, entries, updates = np.arange(size), [], [np.zeros((2, 0), int)], 0.0
    rng = np.random.default_rng(0)
    while len(left) > _SMALLEST_TAIL:
        degrees = np.diff(graph.indptr) - 1
        if degrees.min() > _DENSE_SHARE * len(left):
            break
        chosen = _independent(graph, degrees, rng)
        updates += np.sum(degrees[chosen] * (degrees[chosen] + 1.0)) / 2
        _require_room(size, updates * _BYTES_FOR_AN_UPDATE)
        rest = graph[~chosen]
        links = rest[:, chosen]
        below, pivot = links.tocoo().coords
        entries.append(np.stack([left[~chosen][below], left[chosen][pivot]]))
        rounds.append(left[chosen])
        graph, left = rest[:, ~chosen] + links @ links.T, left[~chosen]
    _require_room(size, updates * _BYTES_FOR_AN_UPDATE + len(left) ** 2 * _BYTES_FOR_A_TAIL_ENTRY)
    return rounds, left, np.hstack(entries)


def _independent(
    graph: sparse.csr_array, degrees: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A maximal set of variables of low degree that are not adjacent, by Luby's method."""
    open_ = degrees <= _DEGREE_FACTOR * degrees.min() + _DEGREE_SLACK
    priority = degrees + rng.permutation(len(degrees)) / len(degrees)
    chosen = np.zeros(len(degrees), bool)
    while open_.any():
        bids = np.where(open_, priority, np.inf)
        chosen |= open_ & (bids == np.minimum.reduceat(bids[graph.indices], graph.indptr[:-1]))
        open_ &= ~(graph @ chosen)
    return chosen


def _require_room(size: int, needed: float) -> None:
    if needed > (limit := device_memory_limit()):
        raise ValueError(
            f"the sparse factor of {size:,} effects needs over {needed / 1e9:,.1f} GB, and this "
            f"machine has {limit / 1e9:,.1f} GB: use fewer levels, or cross fewer terms"
        )


def _chunked(operations: np.ndarray, ends: np.ndarray, padding: list[int]) -> np.ndarray:
    """Each round, which lies between two `ends`, is padded to whole chunks."""
    typical = ends[-1] // (_CHUNKS_IN_A_ROUND * len(ends))
    width = int(np.clip(typical, _SMALLEST_CHUNK, _LARGEST_CHUNK))
    parts = [operations[:, :0]]
    for start, end in pairwise(ends):
        parts += [operations[:, start:end], np.tile(np.c_[padding], (start - end) % width)]
    return np.hstack(parts).reshape(len(padding), -1, width).swapaxes(0, 1).astype(np.int32)
