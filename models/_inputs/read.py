"""Checks on the data that zoo models receive. Every error names the argument or column."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentzoo.gp.support.data import (
    DURATION,
    FORMAT_1,
    NUMBER,
    as_floats,
    as_instants,
    as_table,
    column_name,
    is_named,
    kind_of,
    kinds_constant,
    require_kind,
    shape_of,
)
from latentzoo.gp.support.data import Data as Data
from latentzoo.gp.support.messages import from_data
from latentzoo.gp.support.notes import DataWarning, note
from latentzoo.gp.support.validation import listed

from .observations import Observations

_MOST_CLASSES = 20
_RARE_SHARE = 0.2  # of the commonest class's rows
_SPREADSHEET_ERROR = re.compile(r"#[A-Z][A-Z/0_]*[!?]|#N/A|#GETTING_DATA|Err:5\d\d")


class Columns(NamedTuple):
    """The informative columns of a table, with their training means and standard deviations."""

    values: np.ndarray
    names: list[Any]
    centre: np.ndarray
    spread: np.ndarray


def distinct_columns(argument: str, data: Data) -> pd.DataFrame:
    table = as_table(argument, data)
    if table.empty:
        raise ValueError(f"{argument} is empty: it has shape {table.shape}")
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"{argument} has two columns named {twice!r}")
    return table


def _in_format_1() -> bool:
    return from_data(FORMAT_1, lambda: False)


def reject(where: str, bad: np.ndarray, values: Any, rule: str) -> None:
    if bad.any():
        row = int(np.argmax(bad))
        found = np.asarray(values)[row : row + 1].tolist()[0]
        raise ValueError(f"{where} {rule}, but row {row} (counting from 0) holds {found!r}")


def _floats(
    argument: str, table: pd.DataFrame, allow_missing: bool, units: list[str] | None = None
) -> np.ndarray:
    """Durations count in days, or in each column's one of `units`."""
    plain = np.array([dtype.kind in "biuf" for dtype in table.dtypes])
    values = np.empty(table.shape)
    # At once, since tables can be wide.
    values[:, plain] = table.loc[:, plain].to_numpy(float, na_value=np.nan)
    for place in np.flatnonzero(~plain).tolist():
        values[:, place] = as_floats(table.iloc[:, place], units[place] if units else "D")
    missing = table.isna().to_numpy()
    faults = {
        "must hold numbers": np.isnan(values) & ~missing,
        "must be finite, with no infinity": np.isinf(values),
        "must have no missing values": missing & (not allow_missing),
    }
    for rule, bad in faults.items():
        if bad.any():
            place = int(np.argmax(bad.any(0)))
            where = column_name(argument, table, table.columns.tolist()[place])
            reject(where, bad[:, place], table.iloc[:, place], rule)
    return values


def _numbers(argument: str, table: pd.DataFrame, allow_missing: bool = False) -> np.ndarray:
    """Later calls for one fit must give each column the kind that it had, such as durations."""
    kinds, format_1, units = [kind_of(dtype) for dtype in table.dtypes], _in_format_1(), None
    fitted = from_data(kinds_constant(argument), lambda: kinds)
    for place, (now, before) in enumerate(zip(kinds, fitted, strict=True)):
        if now != before and table.iloc[:, place].notna().any():
            where = column_name(argument, table, table.columns.tolist()[place])
            require_kind(where, now, before, format_1)
    if format_1 and DURATION in fitted:  # these runs counted in the unit of the fitted column
        units = from_data(f"{argument}_units", lambda: [_unit(each) for _, each in table.items()])
    return _floats(argument, table, allow_missing, units)


def _unit(column: pd.Series) -> str:
    return as_instants(column).dt.unit if kind_of(column.dtype) == DURATION else "D"


def columns(
    argument: str, data: Data, *, allow_missing: bool = False, keep_constant: bool = False
) -> Columns:
    """A numeric table. Later calls for one fit are matched to its columns, by name if named."""
    table = distinct_columns(argument, data)
    fitted = from_data(
        f"{argument}_columns", lambda: _describe(argument, table, allow_missing, keep_constant)
    )
    names = [fitted["names"][position] for position in fitted["kept"]]
    if is_named(table) and isinstance(names[0], str):
        if absent := [name for name in names if name not in table]:
            raise ValueError(f"{argument} lacks the fitted column(s) {listed(absent)}")
        table = table[names]
    elif table.shape[1] == len(fitted["names"]):
        table = table.iloc[:, fitted["kept"]]
    else:
        raise ValueError(
            f"{argument} has {table.shape[1]} column(s), but the fit had {len(fitted['names'])}"
        )
    values = _numbers(argument, table, allow_missing)
    return Columns(values, names, fitted["centre"], fitted["spread"])


def _describe(
    argument: str, table: pd.DataFrame, allow_missing: bool, keep_constant: bool
) -> dict[str, Any]:
    if len(table) < 2:
        raise ValueError(f"{argument} has one row, and a fit needs at least two")
    values = np.ascontiguousarray(_floats(argument, table, allow_missing).T)
    least, most = np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
    kept = (least < most) | keep_constant
    if not kept.any():
        raise ValueError(f"every column of {argument} is constant")
    faults = []
    for fault, found in (("constant", ~kept & (least == most)), ("empty", ~kept & np.isnan(least))):
        if len(names := table.columns[found].tolist()) == 1:
            faults.append(f"column {names[0]!r} of {argument} is {fault}")
        elif names:
            faults.append(f"{len(names)} columns of {argument} are {fault} ({listed(names)})")
    if faults:
        subject = "it was" if np.sum(~kept) == 1 else "they were"
        note(f"{' and '.join(faults)}, so {subject} dropped from the fit", DataWarning)
    return {
        "names": list(table.columns) if is_named(table) else list(range(table.shape[1])),
        "kept": np.flatnonzero(kept).tolist(),
        "centre": np.nanmean(values[kept], 1),
        "spread": np.nanstd(values[kept], 1),
        "labels": table.columns.tolist(),
        "constant": np.where(kept, np.nan, least),
    }


def whole_table(argument: str) -> tuple[list[Any], list[int], np.ndarray] | None:
    """Of the table that `columns` read: every label, the kept positions, and the constants.

    There is none for a run stored in format 1.
    """
    fitted = from_data(f"{argument}_columns", dict[str, Any])
    return (fitted["labels"], fitted["kept"], fitted["constant"]) if "labels" in fitted else None


def _vector(argument: str, data: Data, rows: int, beside: str = "x") -> tuple[str, pd.DataFrame]:
    table = distinct_columns(argument, data)
    if table.shape[1] != 1:
        raise ValueError(f"{argument} must be one column, but it has shape {table.shape}")
    if len(table) != rows:
        raise ValueError(f"{argument} has {len(table)} rows, but {beside} has {rows}")
    return column_name(argument, table, table.columns[0]), table


def real(argument: str, data: Data | None, rows: int) -> Observations:
    if data is None:
        return Observations()
    where, table = _vector(argument, data, rows)
    return Observations.of(where, _numbers(argument, table, allow_missing=True)[:, 0])


def one_column(argument: str, data: Data) -> pd.Series:
    """One column of any type, as it is."""
    table = distinct_columns(argument, data)
    return _vector(argument, table, len(table))[1].iloc[:, 0].reset_index(drop=True)


def series(argument: str, data: Data) -> np.ndarray:
    """One column of numbers, in which NaN is missing."""
    table = distinct_columns(argument, data)
    return _numbers(argument, _vector(argument, table, len(table))[1], allow_missing=True)[:, 0]


def require_no_times(argument: str, table: pd.DataFrame) -> None:
    """For a point pattern, whose window and points must be in one unit."""
    allowed = (NUMBER, DURATION) if _in_format_1() else (NUMBER,)
    if any(kind_of(dtype) not in allowed for dtype in table.dtypes):
        raise ValueError(
            f"{argument} holds dates or durations: give points and window as numbers of days"
        )


def coordinates(
    argument: str, data: Data, count: int, fitted: list[str] | None = None
) -> tuple[np.ndarray, list[str] | None]:
    """Points and the names of their columns, if named. Those are matched to the `fitted` names."""
    table = distinct_columns(argument, data)
    names = list(table) if is_named(table) else None
    if names and fitted and (count > 1 or len(shape_of(data)) > 1 or isinstance(data, pd.Series)):
        if absent := [name for name in fitted if name not in names]:
            raise ValueError(f"{argument} lacks the fitted column {absent[0]!r}")
        table = table[fitted]
    require_no_times(argument, table)
    if table.shape[1] != count:
        raise ValueError(f"{argument} has {table.shape[1]} column(s), but the window has {count}")
    return _numbers(argument, table), names


def positive(argument: str, data: Data, rows: int, beside: str = "x") -> np.ndarray:
    if not shape_of(data):
        data = np.repeat(data, rows) if isinstance(data, np.ndarray) else np.full(rows, data)
    where, table = _vector(argument, data, rows, beside)
    values = _numbers(argument, table)[:, 0]
    reject(where, values <= 0, values, "must be positive")
    return values


def counts(argument: str, data: Data | None, rows: int) -> Observations:
    if data is None:
        return Observations()
    where, table = _vector(argument, data, rows)
    values = _numbers(argument, table, allow_missing=True)[:, 0]
    as_counts(where, np.nan_to_num(values))
    return Observations.of(where, values, int)


def as_binary(where: str, values: np.ndarray) -> np.ndarray:
    reject(where, (values != 0) & (values != 1), values, "must hold only 0 and 1")
    return values.astype(int)


def as_counts(where: str, values: np.ndarray) -> np.ndarray:
    reject(where, values < 0, values, "must hold counts, which cannot be negative")
    reject(where, values % 1 != 0, values, "must hold counts, which are whole numbers")
    return values.astype(int)


def labels(argument: str, data: Data | None, rows: int) -> tuple[list[Any], Observations]:
    """The classes, in their declared order or else sorted, and each row's position among them."""
    if data is None:
        return from_data("classes", lambda: [0, 1]), Observations()
    where, table = _vector(argument, data, rows)
    known, codes = class_codes(where, table.iloc[:, 0])
    return known, Observations.of(where, codes, int)


def class_codes(where: str, column: pd.Series) -> tuple[list[Any], np.ndarray]:
    """The classes, and each row's position among them, or NaN."""
    reject(where, column.isin([np.inf, -np.inf]).to_numpy(), column, "must be finite")
    known, missing = from_data("classes", lambda: _classes(where, column)), column.isna().to_numpy()
    places = {label: place for place, label in enumerate(known)}
    codes = np.array([places.get(label, -1) for label in column.tolist()])
    reject(where, (codes < 0) & ~missing, column, f"must hold the fitted classes {known}")
    return known, np.where(missing, np.nan, codes)


def note_counts_as_classes(
    argument: str, data: Data, classes: list[Any], codes: np.ndarray
) -> bool:
    """Counts are whole numbers from 0 up, whose largest are rare or skip some."""
    declared = isinstance(as_table(argument, data).dtypes.iloc[0], pd.CategoricalDtype)
    if (
        declared
        or len(classes) < 3
        or not all(isinstance(c, int | float) and c >= 0 for c in classes)
    ):
        return False
    sizes, skips = np.bincount(codes), classes[-1] - classes[0] >= len(classes) > 3
    if alike := bool(skips or sizes[-1] <= _RARE_SHARE * sizes.max()):
        note(
            f"the {len(classes)} classes of {argument} ({listed(classes)}) look like counts, but "
            'are fitted as labels with no order: use gp_counts, or lgm with family="ordinal". If '
            "they are labels, pass them as text or as a Categorical",
            DataWarning,
        )
    return alike


def _classes(where: str, column: pd.Series) -> list[Any]:
    if (column := column.dropna()).empty:
        raise ValueError(f"{where} is missing in every row, so there is nothing to fit")
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        found = column.cat.remove_unused_categories().cat.categories.tolist()
    else:
        found = sorted(set(column.tolist()), key=lambda label: (isinstance(label, str), label))
    if len(found) == 1:
        raise ValueError(f"{where} has only one class, {found[0]!r}, and needs two")
    spellings: dict[str, Any] = {}
    for label in found:
        if _SPREADSHEET_ERROR.fullmatch(str(label).strip()):
            raise ValueError(
                f"{where} holds {label!r}, a spreadsheet's error value: mend or remove those rows. "
                f"Its classes are {listed(found)}"
            )
        twin = spellings.setdefault("".join(str(label).casefold().split()), label)
        if twin is not label:
            raise ValueError(
                f"{where} holds {twin!r} and {label!r}, which differ only in case, spacing or "
                "type: spell them alike, or rename one if they are two classes. "
                f"Its classes are {listed(found)}"
            )
    fractional = any(isinstance(label, float) and label % 1 for label in found)
    if len(found) > (2 if fractional else _MOST_CLASSES):
        raise ValueError(
            f"{where} has {len(found)} distinct values ({listed(found, 5)}), but there can be at "
            f"most {_MOST_CLASSES} classes, named by text or whole numbers"
        )
    return found
