"""Reads a formula's values from a table. New tables are read as the fitted one was."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from latentzoo.gp.support.data import (
    NUMBER,
    Data,
    as_floats,
    as_table,
    by_name_constant,
    extended_places,
    kind_of,
    matching_places,
    require_kind,
)
from latentzoo.gp.support.messages import from_data
from latentzoo.gp.support.validation import listed, nearest

from .._inputs.read import reject
from .syntax import Formula
from .values import Value

_MOST_NUMERIC_LEVELS = 7  # of a factor whose levels are spelt as numbers, unless it is in C()


def named_table(data: Data) -> pd.DataFrame:
    return as_table("data", pd.DataFrame(data) if isinstance(data, Mapping) else data)


def _describe(column: pd.Series) -> dict[str, Any]:
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    kind = pd.api.types.infer_dtype(column)
    is_text = kind in ("string", "boolean", "mixed", "mixed-integer", "bytes")
    return {"kind": kind_of(column.dtype), "holds_labels": declared or is_text}


class Rows:
    def __init__(self, data: Data, formula: Formula) -> None:
        self.table = named_table(data)
        if self.table.empty:
            raise ValueError(f"data is empty: it has shape {self.table.shape}")
        names = [name for value in (*formula.left, *formula.right) for name in value.columns]
        self._fitted = from_data(
            by_name_constant("data"),
            lambda: {name: _describe(self._column(name)) for name in names},
        )

    def __len__(self) -> int:
        return len(self.table)

    def has(self, value: Value | None) -> bool:
        return value is None or all(name in self.table for name in value.columns)

    def _column(self, name: str) -> pd.Series:
        if name not in self.table:
            raise ValueError(f"data has no column {name!r}. {nearest(name, self.table.columns)}")
        if (column := self.table[name]).ndim > 1:
            raise ValueError(f"data has two columns named {name!r}")
        return column.reset_index(drop=True)

    def where(self, value: Value) -> str:
        return f"column {value.label!r}" if isinstance(value.tree, str) else value.label

    def holds_labels(self, value: Value) -> bool:
        is_text = isinstance(value.tree, str) and self._fitted[value.tree]["holds_labels"]
        return value.as_factor or is_text

    def _checked(self, name: str, allow_missing: bool) -> pd.Series:
        column, where = self._column(name), f"column {name!r}"
        missing = column.isna().to_numpy()
        reject(where, missing & (not allow_missing), column, "must have no missing values")
        if not missing.all() and (kind := kind_of(column.dtype)) != self._fitted[name]["kind"]:
            if _describe(column)["holds_labels"] and kind == NUMBER:
                raise ValueError(
                    f"{where} holds text, but the fit had times: see pandas.to_datetime"
                )
            require_kind(where, kind, self._fitted[name]["kind"], False)
        return column

    def numbers(self, value: Value, allow_missing: bool = False) -> np.ndarray:
        """Dates count in days. What is missing is NaN."""
        missing = np.zeros(len(self), bool)

        def numbers_in(name: str) -> np.ndarray:
            column = self._checked(name, allow_missing)
            values, gaps = as_floats(column), column.isna().to_numpy()
            reject(f"column {name!r}", np.isnan(values) & ~gaps, column, "must hold numbers")
            missing[gaps] = True
            return values

        values = value.compute(numbers_in) * np.ones(len(self))
        reject(self.where(value), ~np.isfinite(values) & ~missing, values, "must be finite")
        return values

    def series(self, value: Value, allow_missing: bool = False) -> pd.Series:
        """A lone column keeps its type, such as dates or text."""
        if isinstance(value.tree, str):
            column = self._checked(value.tree, allow_missing)
        else:
            column = pd.Series(self.numbers(value, allow_missing), name=value.label)
        if not value.levels:
            return column
        seen, levels = column.notna().to_numpy(), pd.Index(value.levels)
        codes = np.where(seen, levels.get_indexer(_as_text(column)), -1)
        reject(
            self.where(value),
            seen & (codes < 0),
            column,
            f"must hold the levels {listed(list(levels))}",
        )
        return pd.Series(pd.Categorical.from_codes(codes, levels, ordered=True), name=value.label)

    def coordinates(self, value: Value) -> pd.Series:
        """Numbers, dates or durations."""
        numbers, column = self.numbers(value), self.series(value)
        return pd.Series(numbers, name=value.label) if self.holds_labels(value) else column

    def centre_and_spread(self, value: Value) -> tuple[float, float]:
        """In the fitted rows."""

        def measure() -> list[float]:
            if np.ptp(numbers) == 0:
                raise ValueError(f"{self.where(value)} is constant: every row holds {numbers[0]:g}")
            return [float(numbers.mean()), float(numbers.std())]

        numbers = self.numbers(value)
        centre, spread = from_data(f"scale of {value.label}", measure)
        return centre, spread

    def factor(self, value: Value) -> pd.Categorical:
        """With the levels that the fitted rows had, the reference first. No other is allowed."""
        column, where = self.series(value), self.where(value)

        def levels() -> pd.Series:
            if not (value.as_factor or isinstance(column.dtype, pd.CategoricalDtype)):
                _require_real_text(value.label, column)
            found = _levels(where, column, unused=False)
            first = 0 if value.reference is None else matching_places(found, [value.reference])[0]
            if first < 0:
                raise ValueError(
                    f"{where} has no level {value.reference!r}: it has {listed(found.tolist())}"
                )
            return pd.Series(found[[first]].append(found.delete(first)))

        fitted = pd.Index(from_data(f"levels of {value.label} from {value.reference}", levels))
        codes = matching_places(fitted, _plain(column))
        reject(where, codes < 0, column, f"must hold the fitted levels {listed(fitted.tolist())}")
        return pd.Categorical.from_codes(codes, fitted)

    def groups(self, values: Iterable[Value]) -> pd.Categorical:
        """Each row's group. Levels that the fit did not have come after those that it did."""
        first, *others = values = list(values)
        column, label = self.series(first), ":".join(value.label for value in values)
        for other in others:
            column = _as_text(column) + ":" + _as_text(self.series(other)).str.replace(":", "\\:")
        where = label if others else self.where(first)
        fitted = pd.Index(
            from_data(f"groups of {label}", lambda: pd.Series(_levels(where, column, unused=True)))
        )
        codes, unseen = extended_places(fitted, _plain(column))
        return pd.Categorical.from_codes(codes, fitted.append(unseen) if len(unseen) else fitted)


def _plain(column: pd.Series) -> pd.Index:
    return pd.Index(column.to_numpy(), tupleize_cols=False)


def _as_text(column: pd.Series) -> pd.Series:
    """A whole number is spelt alike, whether its column holds integers or floats."""
    text = column.astype(str)
    return text.str.removesuffix(".0") if column.dtype.kind == "f" else text


def _require_real_text(name: str, column: pd.Series) -> None:
    """One stray word makes text of a column of numbers, which would then pass for a factor."""
    text = column.astype(str)
    numeric = pd.to_numeric(text, errors="coerce").notna() | text.str.match(r"\d{4}-\d\d-\d\d")
    if numeric.mean() > 0.5 and text[numeric].nunique() > _MOST_NUMERIC_LEVELS:
        rule = f"holds numbers or dates as text: convert them, or for a factor, write C({name})"
        reject(f"column {name!r}", ~numeric.to_numpy(), column, f"{rule}. Most are numbers")
        raise ValueError(f"column {name!r} {rule}")


def _levels(where: str, column: pd.Series, unused: bool) -> pd.Index:
    """In their declared order, or else sorted. Declared ones with no rows count if `unused`."""
    if len(present := pd.Categorical(column).remove_unused_categories().categories) < 2:
        raise ValueError(f"{where} has only one level, {present.tolist()[0]!r}, and needs two")
    return pd.Categorical(column).categories if unused else present
