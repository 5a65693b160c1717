"""Reads and checks the data of a term: labels, times, columns of numbers, and graphs."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import numpy as jnp
from scipy import sparse

from ..linalg.cholesky import upper_factor
from ..support.data import Data, as_floats, as_instants, as_table, is_named, matching_places
from ..support.validation import listed


def one_column(what: str, data: Data) -> pd.Series:
    if isinstance(data, jax.core.Tracer):
        raise ValueError(f"its {what} must be plain data, and neither sampled nor traced")
    table = as_table(what, data)
    if table.shape[1] != 1 or table.empty:
        raise ValueError(f"its {what} must be one column, but the shape is {table.shape}")
    column = table.iloc[:, 0]
    if (gaps := np.flatnonzero(column.isna())).size:
        raise ValueError(f"its {what} have a missing value in row {gaps[0]}, counting from 0")
    return column


def levels_and_codes(what: str, data: Data) -> tuple[pd.Index, np.ndarray]:
    """The levels are sorted, unless they are declared categories. Those need not all occur."""
    column = one_column(what, data)
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, levels = column.cat.codes.to_numpy(), column.cat.categories
    else:
        codes, levels = pd.factorize(column, sort=True)
    return pd.Index(as_instants(pd.Series(levels)).to_numpy()), codes.astype(int)


def times_and_labels(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """For each row. Dates count in days, and periods in their own steps."""
    column = one_column("times", data)
    times = as_floats(column)
    if (wrong := np.flatnonzero(~np.isfinite(times))).size:
        raise ValueError(
            f"its times must be numbers or dates, not {listed(column.iloc[wrong[:1]])}"
        )
    return times, as_instants(column).to_numpy()


def places(data: Data, rows: np.ndarray) -> pd.DataFrame | None:
    """These rows of a smooth's inputs, unless the inputs are computed from parameters."""
    if isinstance(data, jax.core.Tracer):
        return None
    return as_table("inputs", data).iloc[rows].reset_index(drop=True).apply(as_instants)


def numbers(what: str, data: Data) -> tuple[Any, pd.Index]:
    """A matrix with a row for each row of data, and its columns' names or numbers."""
    if isinstance(data, jax.core.Tracer):
        if data.ndim not in (1, 2):
            raise ValueError(f"its {what} must have one or two dimensions, not shape {data.shape}")
        matrix = jnp.asarray(data, float).reshape(len(data), -1)
        return matrix, pd.RangeIndex(matrix.shape[1])
    table = as_table(what, data)
    if table.empty:
        raise ValueError(f"its {what} is empty")
    values = np.column_stack([as_floats(column) for _, column in table.items()])
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(
            f"its {what} must hold finite numbers, but row {row} of column "
            f"{table.columns.tolist()[column]!r} is {listed(table.iloc[[row], column])}"
        )
    named = is_named(table) and table.columns.is_unique
    return values, table.columns if named else pd.RangeIndex(table.shape[1])


def holds_numbers(data: Data) -> bool:
    return isinstance(data, jax.Array) or one_column("groups", data).dtype.kind in "biuf"


def parameter(
    what: str, value: Any, count: int = 1, within: tuple[float, float] = (0, np.inf)
) -> Any:
    """One number, or `count` of them. Those that are known must lie `within`."""
    value = value if isinstance(value, jax.core.Tracer) else _floats(what, value)
    if value.shape not in ((), (1,), (count,)):
        each = f", or {count} of them" if count > 1 else ""
        raise ValueError(f"its {what} must be one number{each}, but has shape {value.shape}")
    low, high = within
    if isinstance(value, np.ndarray) and not np.all(
        np.isfinite(value) & (value >= low) & (value <= high)
    ):
        raise ValueError(f"its {what} must be finite, and from {low} to {high}, not {value}")
    return value.reshape(()) if value.size == 1 else value


def _floats(what: str, value: Any) -> Any:
    if any(isinstance(each, jax.core.Tracer) for each in jax.tree.leaves(value)):
        return jnp.asarray(value, float)
    try:
        return np.asarray(value, float)
    except TypeError:
        raise TypeError(f"a term's {what} must be numbers, not a {type(value).__name__}") from None


def adjacency(graph: Any, levels: pd.Index) -> sparse.csr_array:
    """From a table of edges, in either direction or both, or from a matrix over the levels."""
    size = len(levels)
    if sparse.issparse(graph):
        if graph.shape != (size, size):
            raise ValueError(f"its graph has shape {graph.shape}, but there are {size} labels")
        matrix = sparse.csr_array(graph, dtype=float, copy=True)
        matrix.eliminate_zeros()
        if not (np.isfinite(matrix.data).all() and (matrix.data > 0).all()):
            raise ValueError("its graph must hold each edge's positive weight, such as 1")
        if sparse.triu(matrix, 1).nnz and sparse.tril(matrix, -1).nnz:
            require_symmetric("graph", matrix)
    else:
        edges = as_table("graph", graph)
        if edges.shape[1] != 2:
            raise ValueError(
                "its graph must have two columns, with the labels of each edge, but has "
                f"{edges.shape[1]}: pass a matrix as scipy.sparse.csr_array(matrix)"
            )
        ends = pd.Index(edges.to_numpy(object).ravel())
        if ((codes := matching_places(levels, ends)) < 0).any():
            raise ValueError(
                f"its graph has an edge to the unknown label {listed(ends[codes < 0].unique())}. "
                "To give an effect to an area with no rows, pass the labels as a pandas "
                "Categorical that has it among its categories"
            )
        matrix = sparse.csr_array((np.ones(len(edges), bool), codes.reshape(-1, 2).T), (size, size))
    if matrix.diagonal().any():
        raise ValueError(f"its graph joins {listed(levels[matrix.diagonal() != 0])} to itself")
    return sparse.csr_array(matrix.maximum(matrix.T), dtype=float)


def require_symmetric(what: str, matrix: sparse.csr_array) -> None:
    gaps = abs(matrix - matrix.T).tocoo()
    if gaps.nnz and gaps.max() > 1e-10 * abs(matrix).max():
        i, j = (int(each[gaps.data.argmax()]) for each in gaps.coords)
        raise ValueError(
            f"its {what} is not symmetric: entry ({i}, {j}) is {matrix[i, j]:g}, but ({j}, {i}) "
            f"is {matrix[j, i]:g}"
        )


def correlation(given: Any, count: int) -> Any:
    """A Cholesky factor is known by its upper zeros. Only the identity is both, and is the same."""
    if given is None:
        return np.eye(count)
    matrix = given if isinstance(given, jax.core.Tracer) else _floats("correlation", given)
    if count == 2 and matrix.size == 1:
        matrix = np.eye(2) + matrix.reshape(()) * (1 - np.eye(2))
    if matrix.shape != (count, count):
        raise ValueError(f"its correlation has shape {matrix.shape}, for {count} column(s)")
    xp: Any = np if isinstance(matrix, np.ndarray) else jnp
    matrix = xp.where(xp.any(xp.triu(matrix, 1) != 0), matrix, matrix @ matrix.T)
    if xp is np and not (
        np.allclose(matrix, matrix.T)
        and np.allclose(np.diag(matrix), 1)
        and np.linalg.eigvalsh(matrix)[0] > 0
    ):
        raise ValueError("its correlation must be symmetric and definite, with a diagonal of ones")
    return matrix


def correlation_root(given: Any, count: int) -> Any:
    """A constant Cholesky factor is kept, since its product may be too near singular."""
    matrix = given if isinstance(given, jax.core.Tracer) else _floats("correlation", given)
    if isinstance(matrix, np.ndarray) and matrix.shape == (count, count):
        is_factor = not np.triu(matrix, 1).any() and np.diag(matrix).all()
        if is_factor and np.allclose(np.linalg.norm(matrix, axis=1), 1):
            return matrix
    return upper_factor(jnp.asarray(correlation(matrix, count))).T


def weighted_matrices(given: Any) -> list[tuple[Any, Any]]:
    """Each is sparse, unless it is the only one and is computed from parameters."""
    if isinstance(given, jax.core.Tracer):
        parts = [(1.0, given)]
    else:
        is_sum = isinstance(given, list) and all(
            isinstance(each, tuple) and len(each) == 2 and np.ndim(each[1]) == 2 for each in given
        )
        parts = [
            (parameter("weight", weight, 1, (-np.inf, np.inf)), sparse.csr_array(each, dtype=float))
            for weight, each in (given if is_sum else [(1.0, given)])
        ]
    shapes = sorted({each.shape for _, each in parts})
    if len(shapes) != 1 or shapes[0] != shapes[0][:1] * 2:
        raise ValueError(
            f"its precision must be square, but has shape {listed(list(map(str, shapes)))}"
        )
    return parts


def positions(data: Data, size: int) -> np.ndarray:
    index = as_floats(column := one_column("indices", data))
    if (wrong := np.flatnonzero(~np.isin(index, np.arange(size)))).size:
        raise ValueError(
            f"its index must be whole numbers from 0 to {size - 1}, but row {wrong[0]} has "
            f"{listed(column.iloc[wrong[:1]])}"
        )
    return index.astype(int)
