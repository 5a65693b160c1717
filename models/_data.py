"""Checks on the data that zoo models receive. Every error names the argument or column."""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from latentzoo.gp.messages import from_data, note

Data = Any  # an array, a list, a Series or a DataFrame
_MOST_CLASSES = 20


class Columns(NamedTuple):
    """The informative columns of a table, with their training means and standard deviations."""

    values: np.ndarray
    names: list[Any]
    centre: np.ndarray
    spread: np.ndarray


def choice(option: str, value: Any, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{option} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def _table(argument: str, data: Data) -> pd.DataFrame:
    if isinstance(data, jax.core.Tracer):
        raise ValueError(
            f"{argument} is traced, but zoo models check and scale their data: pass plain arrays, "
            "and leave jit_model_args=False"
        )
    if isinstance(data, pd.DataFrame | pd.Series):
        table = pd.DataFrame(data)
    elif np.ndim(data) in (1, 2):
        table = pd.DataFrame(data if isinstance(data, list) else np.asarray(data))
    else:
        raise ValueError(f"{argument} must have one or two dimensions, not shape {np.shape(data)}")
    if table.empty:
        raise ValueError(f"{argument} is empty: it has shape {table.shape}")
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"{argument} has two columns named {twice!r}")
    return table


def _where(argument: str, table: pd.DataFrame, column: Any) -> str:
    anonymous = table.shape[1] == 1 and not isinstance(column, str)
    return argument if anonymous else f"column {column!r} of {argument}"


def _reject(where: str, bad: np.ndarray, values: Any, rule: str) -> None:
    if bad.any():
        row = int(np.argmax(bad))
        found = np.asarray(values)[row : row + 1].tolist()[0]
        raise ValueError(f"{where} {rule}, but row {row} (counting from 0) holds {found!r}")


def _numbers(where: str, column: pd.Series, allow_missing: bool = False) -> np.ndarray:
    if pd.api.types.is_datetime64_any_dtype(column):
        column = (column - pd.Timestamp(0, tz=column.dt.tz)) / pd.Timedelta(days=1)
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    missing = column.isna().to_numpy()
    _reject(where, np.isnan(values) & ~missing, column, "must hold numbers")
    _reject(where, np.isinf(values), values, "must be finite, with no infinity")
    if not allow_missing:
        _reject(where, missing, values, "must have no missing values")
    return values


def columns(
    argument: str, data: Data, *, allow_missing: bool = False, keep_constant: bool = False
) -> Columns:
    """A numeric table. Later calls for one fit are matched to its columns, by name if named."""
    table = _table(argument, data)
    named = all(isinstance(name, str) for name in table.columns)

    def read(name: Any) -> np.ndarray:
        return _numbers(_where(argument, table, name), table[name], allow_missing)

    def describe() -> dict[str, Any]:
        if len(table) < 2:
            raise ValueError(f"{argument} has one row, and a fit needs at least two")
        kept, centre, spread = [], [], []
        for position, name in enumerate(table.columns):
            seen = pd.Series(read(name)).dropna()
            if seen.nunique() > 1 or keep_constant:
                kept.append(position)
                centre.append(seen.mean())
                spread.append(seen.std(ddof=0))
            else:
                fault = "constant" if len(seen) else "empty"
                note(f"{_where(argument, table, name)} is {fault}, so it was dropped")
        if not kept:
            raise ValueError(f"every column of {argument} is constant")
        names = list(table.columns) if named else list(range(table.shape[1]))
        return {
            "names": names,
            "kept": kept,
            "centre": np.array(centre),
            "spread": np.array(spread),
        }

    fitted = from_data(f"{argument}_columns", describe)
    names = [fitted["names"][position] for position in fitted["kept"]]
    if named and isinstance(names[0], str):
        if absent := [name for name in names if name not in table]:
            raise ValueError(
                f"{argument} lacks the fitted column(s) {', '.join(map(repr, absent))}"
            )
        found = names
    elif table.shape[1] == len(fitted["names"]):
        found = list(table.columns[fitted["kept"]])
    else:
        raise ValueError(
            f"{argument} has {table.shape[1]} column(s), but the fit had {len(fitted['names'])}"
        )
    values = np.column_stack([read(name) for name in found])
    return Columns(values, names, fitted["centre"], fitted["spread"])


def _vector(argument: str, data: Data, rows: int, beside: str = "x") -> tuple[str, pd.Series]:
    table = _table(argument, data)
    if table.shape[1] != 1:
        raise ValueError(f"{argument} must be one column, but it has shape {table.shape}")
    if len(table) != rows:
        raise ValueError(f"{argument} has {len(table)} rows, but {beside} has {rows}")
    return _where(argument, table, table.columns[0]), table.iloc[:, 0]


def real(argument: str, data: Data, rows: int) -> np.ndarray:
    return _numbers(*_vector(argument, data, rows))


def series(argument: str, data: Data) -> np.ndarray:
    """One column of numbers, in which NaN is missing."""
    return _numbers(*_vector(argument, data, len(_table(argument, data))), allow_missing=True)


def coordinates(
    argument: str, data: Data, count: int, fitted: list[str] | None = None
) -> tuple[np.ndarray, list[str] | None]:
    """Points and the names of their columns, if named. Those are matched to the `fitted` names."""
    table = _table(argument, data)
    if any(map(pd.api.types.is_datetime64_any_dtype, table.dtypes)):
        raise ValueError(f"{argument} holds dates: give them, and the window, as numbers of days")
    names = list(table) if all(isinstance(name, str) for name in table) else None
    if names and fitted:
        if absent := [name for name in fitted if name not in names]:
            raise ValueError(f"{argument} lacks the fitted column {absent[0]!r}")
        table = table[fitted]
    if table.shape[1] != count:
        raise ValueError(f"{argument} has {table.shape[1]} column(s), but the window has {count}")
    return np.column_stack([_numbers(_where(argument, table, c), table[c]) for c in table]), names


def positive(argument: str, data: Data, rows: int, beside: str = "x") -> np.ndarray:
    data = np.full(rows, data) if np.ndim(data) == 0 else data
    where, column = _vector(argument, data, rows, beside)
    values = _numbers(where, column)
    _reject(where, values <= 0, values, "must be positive")
    return values


def counts(argument: str, data: Data, rows: int) -> np.ndarray:
    where, column = _vector(argument, data, rows)
    return as_counts(where, _numbers(where, column))


def as_binary(where: str, values: np.ndarray) -> np.ndarray:
    _reject(where, (values != 0) & (values != 1), values, "must hold only 0 and 1")
    return values.astype(int)


def as_counts(where: str, values: np.ndarray) -> np.ndarray:
    _reject(where, values < 0, values, "must hold counts, which cannot be negative")
    _reject(where, values % 1 != 0, values, "must hold counts, which are whole numbers")
    return values.astype(int)


def labels(argument: str, data: Data | None, rows: int) -> tuple[list[Any], np.ndarray | None]:
    """The classes in sorted order, and each row's position among them."""
    if data is None:
        return from_data("classes", lambda: [0, 1]), None
    where, column = _vector(argument, data, rows)
    _reject(where, column.isna().to_numpy(), column, "must have no missing labels")
    _reject(where, column.isin([np.inf, -np.inf]).to_numpy(), column, "must be finite")

    def classes() -> list[Any]:
        found = sorted(set(column.tolist()), key=lambda label: (isinstance(label, str), label))
        if len(found) == 1:
            raise ValueError(f"{where} has only one class, {found[0]!r}, and needs two")
        fractional = any(isinstance(label, float) and label % 1 for label in found)
        if len(found) > (2 if fractional else _MOST_CLASSES):
            shown = ", ".join(map(repr, found[:5])) + ", ..." * (len(found) > 5)
            raise ValueError(
                f"{where} has {len(found)} distinct values ({shown}), but there can be at most "
                f"{_MOST_CLASSES} classes, named by text or whole numbers"
            )
        return found

    known = from_data("classes", classes)
    places = {label: place for place, label in enumerate(known)}
    codes = np.array([places.get(label, -1) for label in column.tolist()])
    _reject(where, codes < 0, column, f"must hold the fitted classes {known}")
    return known, codes
