"""A model's arguments and constants as JSON. Nothing here can name code to run."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro.distributions import Distribution

from ..results.fit import Unsaved
from .records import RECORDS, as_series

FORMAT_VERSION = 2
_ARRAYS = np.ndarray | jax.Array | pd.Index | pd.api.extensions.ExtensionArray


def encode(value: Any, version: int = FORMAT_VERSION) -> Any:
    """JSON for `value`, in which anything that is not plain data becomes an "unsaved" entry.

    Format 1 is still written for digests, which its runs need in order to be resumed.
    """
    inner = partial(encode, version=version)
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = float(value) if value.dtype.kind == "f" else value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (list, tuple):
        return {"type": type(value).__name__, "items": [inner(item) for item in value]}
    if isinstance(value, dict):
        return {"type": "dict", "items": [[inner(k), inner(v)] for k, v in value.items()]}
    if isinstance(value, pd.DataFrame):
        columns = [inner(column) for _, column in value.reset_index(drop=True).items()]
        return {"type": "table", "columns": columns, **_index_of(value, version)}
    if isinstance(value, pd.Series):
        if version == 1 and isinstance(value.dtype, pd.DatetimeTZDtype):
            value = value.dt.tz_convert(None)
        values = value.to_numpy() if version == 1 else value.array
        content = {"name": inner(value.name), "values": inner(values)}
        return {"type": "series", **content, **_index_of(value, version)}
    for name, record in RECORDS.items() if version > 1 else ():
        if record.holds(value):
            return {"type": name, "parts": [inner(part) for part in record.parts(value)]}
    if isinstance(value, _ARRAYS) or (version > 1 and _is_array_like(value)):
        array = np.asarray(value)
        array = array.astype(float) if array.dtype == np.longdouble else array
        flat = (array.astype(np.int64) if array.dtype.kind in "mM" else array).ravel().tolist()
        return {
            "type": "jax" if isinstance(value, jax.Array) else "array",
            "dtype": "T" if version > 1 and array.dtype.kind == "T" else array.dtype.str,
            "shape": array.shape,
            "items": flat if array.dtype.kind in "biufUmM" else [inner(item) for item in flat],
        }
    return {"type": "unsaved", "description": _described(value)}


def as_json(value: Any, version: int = FORMAT_VERSION) -> str:
    return json.dumps(encode(value, version))


def _is_array_like(value: Any) -> bool:
    """Whatever else NumPy reads as an array, but not a named tuple, whose type is code."""
    if isinstance(value, type | tuple | str):
        return False
    return hasattr(value, "__array__") or (
        isinstance(value, Sequence) and all(map(np.isscalar, value))
    )


def _index_of(value: pd.DataFrame | pd.Series, version: int) -> dict[str, Any]:
    plain = value.index.equals(pd.RangeIndex(len(value))) and value.index.name is None
    levels = map(value.index.get_level_values, range(value.index.nlevels))
    return {} if plain else {"index": [encode(pd.Series(level), version) for level in levels]}


def _indexed(value: Any, node: dict[str, Any]) -> Any:
    if "index" not in node:
        return value
    levels = [decode(level) for level in node["index"]]
    if any(isinstance(level, Unsaved) for level in levels):
        return Unsaved(type(value).__name__)
    return value.set_axis(pd.MultiIndex.from_arrays(levels) if levels[1:] else pd.Index(levels[0]))


def _described(value: Any) -> str:
    """Enough to tell one prior from another."""
    if isinstance(value, Unsaved):
        return value.description
    if not isinstance(value, Distribution):
        return getattr(value, "__name__", type(value).__name__)
    names = [name for name in value.arg_constraints if name in vars(value)]
    numbers = [getattr(value, name) for name in names] or jax.tree.leaves(value)
    shown = (np.array2string(np.asarray(each), threshold=20) for each in numbers)
    return f"{type(value).__name__}({', '.join(shown)})"


def decode(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    match node["type"]:
        case "list":
            return [decode(item) for item in node["items"]]
        case "tuple":
            return tuple(decode(item) for item in node["items"])
        case "dict":
            return {decode(key): decode(value) for key, value in node["items"]}
        case "table":
            columns = [decode(column) for column in node["columns"]]
            if any(isinstance(column, Unsaved) for column in columns):
                return Unsaved("DataFrame")
            return _indexed(pd.concat(columns, axis=1), node) if columns else pd.DataFrame()
        case "series":
            if isinstance(values := decode(node["values"]), Unsaved):
                return values
            return _indexed(as_series(values, decode(node["name"])), node)
        case "array" | "jax":
            items, dtype = [decode(item) for item in node["items"]], np.dtype(node["dtype"])
            flat = np.fromiter(items, object) if dtype.kind == "O" else np.array(items, dtype)
            array = flat.reshape(node["shape"])
            return jax.numpy.asarray(array) if node["type"] == "jax" else array
        case "unsaved":
            return Unsaved(node["description"])
    parts = [decode(part) for part in node["parts"]]
    return RECORDS[node["type"]].build(*parts) if is_complete(parts) else Unsaved(node["type"])


def is_complete(value: Any) -> bool:
    """Whether nothing inside a decoded value was left out of the file."""
    if isinstance(value, dict):
        return is_complete(list(value.values()))
    if isinstance(value, np.ndarray | pd.Series) and value.dtype == object:
        return is_complete(np.ravel(value).tolist())
    if isinstance(value, list | tuple):
        return all(map(is_complete, value))
    return not isinstance(value, Unsaved)
