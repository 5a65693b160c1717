"""A model's arguments and constants as JSON. Nothing here can name code to run."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro.distributions import Distribution

from .fit import Unsaved


def encode(value: Any) -> Any:
    """JSON for `value`, in which anything that is not plain data becomes an "unsaved" entry."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (list, tuple):
        return {"type": type(value).__name__, "items": [encode(item) for item in value]}
    if isinstance(value, dict):
        return {"type": "dict", "items": [[encode(k), encode(v)] for k, v in value.items()]}
    if isinstance(value, pd.DataFrame):
        columns = [encode(column) for _, column in value.reset_index(drop=True).items()]
        return {"type": "table", "columns": columns, **_index_of(value)}
    if isinstance(value, pd.Series):
        if isinstance(value.dtype, pd.DatetimeTZDtype):
            value = value.dt.tz_convert(None)
        content = {"name": encode(value.name), "values": encode(value.to_numpy())}
        return {"type": "series", **content, **_index_of(value)}
    if isinstance(value, np.ndarray | jax.Array | pd.Index | pd.api.extensions.ExtensionArray):
        array = np.asarray(value)
        flat = (array.astype(np.int64) if array.dtype.kind in "mM" else array).ravel().tolist()
        return {
            "type": "jax" if isinstance(value, jax.Array) else "array",
            "dtype": array.dtype.str,
            "shape": array.shape,
            "items": flat if array.dtype.kind in "biufUmM" else [encode(item) for item in flat],
        }
    return {"type": "unsaved", "description": _described(value)}


def _index_of(value: pd.DataFrame | pd.Series) -> dict[str, Any]:
    plain = value.index.equals(pd.RangeIndex(len(value))) and value.index.name is None
    levels = map(value.index.get_level_values, range(value.index.nlevels))
    return {} if plain else {"index": [encode(pd.Series(level)) for level in levels]}


def _indexed(value: Any, node: dict[str, Any]) -> Any:
    if "index" not in node:
        return value
    levels = [decode(level) for level in node["index"]]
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
            return _indexed(pd.concat([decode(column) for column in node["columns"]], axis=1), node)
        case "series":
            return _indexed(pd.Series(decode(node["values"]), name=decode(node["name"])), node)
        case "array" | "jax":
            items = [decode(item) for item in node["items"]]
            array = np.array(items, node["dtype"]).reshape(node["shape"])
            return jax.numpy.asarray(array) if node["type"] == "jax" else array
    return Unsaved(node["description"])


def is_complete(value: Any) -> bool:
    """Whether nothing inside a decoded value was left out of the file."""
    return not any(isinstance(leaf, Unsaved) for leaf in jax.tree.leaves(value))
