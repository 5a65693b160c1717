"""A model's arguments and constants as JSON. Nothing here can name code to run."""

from typing import Any

import jax
import numpy as np
import pandas as pd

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
        return {"type": "table", "columns": [encode(column) for _, column in value.items()]}
    if isinstance(value, pd.Series):
        if isinstance(value.dtype, pd.DatetimeTZDtype):
            value = value.dt.tz_convert(None)
        return {"type": "series", "name": encode(value.name), "values": encode(value.to_numpy())}
    if isinstance(value, np.ndarray | jax.Array | pd.Index | pd.api.extensions.ExtensionArray):
        array = np.asarray(value)
        flat = (array.astype(np.int64) if array.dtype.kind in "mM" else array).ravel().tolist()
        return {
            "type": "jax" if isinstance(value, jax.Array) else "array",
            "dtype": array.dtype.str,
            "shape": array.shape,
            "items": flat if array.dtype.kind in "biufUmM" else [encode(item) for item in flat],
        }
    described = value.description if isinstance(value, Unsaved) else type(value).__name__
    return {"type": "unsaved", "description": described}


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
            return pd.concat([decode(column) for column in node["columns"]], axis=1)
        case "series":
            return pd.Series(decode(node["values"]), name=decode(node["name"]))
        case "array" | "jax":
            items = [decode(item) for item in node["items"]]
            array = np.array(items, node["dtype"]).reshape(node["shape"])
            return jax.numpy.asarray(array) if node["type"] == "jax" else array
    return Unsaved(node["description"])


def is_complete(value: Any) -> bool:
    """Whether nothing inside a decoded value was left out of the file."""
    return not any(isinstance(leaf, Unsaved) for leaf in jax.tree.leaves(value))
