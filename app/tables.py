"""Reads tables as people save them. A file gives the clean result, or an error that says where."""

import itertools
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from latentzoo.gp.messages import note

from .table_files import Reading, read_cells

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n", "?", ".", "-", "--"}
_INDEX_NAMES = re.compile(r"(?i:(.*[ _.])?id|index|row(names?)?|no\.?|#|unnamed: \d+)|.*[a-z]I[Dd]")
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean):?", re.IGNORECASE)
_SUMMARY_ROWS = 5  # at the foot of a table
_LIKE_A_NUMBER = "[-+\u2212]?[0-9.,' \u00a0\u202f]+([eE][-+]?[0-9]+)?"
_CELLS_CONSULTED = 2000  # of each column, for the decimal mark
_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ].*)?"
_MARKS = {".": ",", ",": "."}  # the decimal mark, and the thousands mark that goes with it


def column_key(name: str) -> str:
    return " ".join(name.split()).casefold()


def _as_numbers(cells: pd.Series, decimal: str) -> pd.Series:
    grouping = f"[{re.escape(_MARKS[decimal])} \u00a0\u202f']"
    cells = cells.str.replace("\u2212", "-")
    grouped = cells.str.fullmatch(
        rf"[-+]?[1-9]\d{{0,2}}({grouping}\d{{3}})+({re.escape(decimal)}\d*)?"
    )
    cells = cells.mask(grouped, cells.str.replace(grouping, "", regex=True))
    cells = cells.mask(cells.str.contains(_MARKS[decimal], regex=False))
    return pd.to_numeric(cells.str.replace(decimal, "."), errors="coerce").astype(float)


@dataclass(frozen=True)
class Table:
    """Cells as text, and the line of the file that each row is on."""

    path: Path
    cells: pd.DataFrame
    lines: list[int]
    decimal: str | None  # None where the file does not show which mark it uses
    date_format: str | None
    _parsed: dict[str, pd.Series] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, reading: Reading) -> "Table":
        cells, separator = read_cells(path, reading)
        decimal = reading.decimal or ("." if separator is None else _decimal_mark(cells, separator))
        lines = list(cells.index)
        table = cls(path, cells.reset_index(drop=True), lines, decimal, reading.date_format)
        for name, column in table.cells.items():
            if (sums := column.str.fullmatch(_SUMMARY))[-_SUMMARY_ROWS:].any() and sums.sum() <= 2:
                table.reject(sums, str(name), "looks like the label of a summary: remove that row")
        return table

    def require_no_empty_line(self) -> None:
        """In a series with one column, skipping one would move every later row in time."""
        skipped = [a + 1 for a, b in itertools.pairwise(self.lines) if b > a + 1]
        if skipped and len(self.cells.columns) == 1:
            raise ValueError(
                f"{self.path}, line {skipped[0]} is empty: write NA there if a value is missing, "
                "or else remove the line"
            )

    def has(self, name: str) -> bool:
        return column_key(name) in map(column_key, self.cells.columns)

    def find(self, name: str) -> str:
        """The column with this name, whatever its case and padding."""
        names = list(self.cells.columns)
        found = [n for n in names if n == name] or [
            n for n in names if column_key(n) == column_key(name)
        ]
        if len(found) != 1:
            count = "more than one column" if found else "no column"
            raise ValueError(
                f"{self.path} has {count} {name!r}: it has {', '.join(map(repr, names))}"
            )
        return found[0]

    def others(self, taken: Sequence[str]) -> list[str]:
        """The remaining columns, less any that only number the rows."""
        rest, names = [name for name in self.cells.columns if name not in taken], []
        counters = [[str(row + first) for row in range(len(self.cells))] for first in (0, 1)]
        for name in rest:
            like_index = _INDEX_NAMES.fullmatch(name)
            if not name or (like_index and self.cells[name].is_unique):
                note(f"column {name!r} looks like an index, so it was left out: see --inputs")
                continue
            if like_index or (len(rest) > 1 and self.cells[name].tolist() in counters):
                note(f"column {name!r} may only label the rows, but it is an input: see --inputs")
            names.append(name)
        if not names:
            raise ValueError(f"{self.path} has no column left to use as an input")
        return names

    def reject(self, bad: pd.Series, name: str, fault: str) -> None:
        if bad.any():
            row = bad.idxmax()
            raise ValueError(
                f"{self.path}, line {self.lines[row]}, column {name!r}: "
                f"{self.cells[name][row]!r} {fault}"
            )

    def text(self, name: str) -> pd.Series:
        return self.cells[name]

    def column(self, name: str, allow_missing: bool = False) -> pd.Series:
        """A column as numbers or dates if it is mostly those, or else as text."""
        cells = self.cells[name]
        missing = cells.str.casefold().isin(_MISSING - {"-"} if cells.eq("+").any() else _MISSING)
        if not allow_missing:
            self.reject(missing, name, "is a missing value: fill it in, or remove the row")
        if name not in self._parsed:
            self._parsed[name] = self._parse(name, cells, missing)
        return self._parsed[name]

    def _parse(self, name: str, cells: pd.Series, missing: pd.Series) -> pd.Series:
        numbers = _as_numbers(cells, self.decimal or ".")
        if self.decimal is None:
            other = _as_numbers(cells, ",")
            differ = numbers.notna() & other.notna() & (numbers != other)
            self.reject(differ, name, "is ambiguous: give the decimal mark as --decimal . or ,")
        two_labels = cells[~missing].nunique() == 2 and numbers[~missing].isna().any()
        if two_labels or 2 * numbers.notna().sum() <= (~missing).sum() > 0:
            dates = self._dates(name, cells[~missing])
            return cells.mask(missing) if dates is None else dates.reindex(cells.index)
        self.reject(
            numbers.isna() & ~missing,
            name,
            "is not a number like those around it: mend it, or see --decimal and --inputs",
        )
        self.reject(np.isinf(numbers), name, "is infinite")
        whole = not missing.any() and (numbers % 1 == 0).all() and numbers.abs().max() < 2**53
        return numbers.astype(int) if whole else numbers

    def _dates(self, name: str, cells: pd.Series) -> pd.Series | None:
        """The cells as times in UTC, or None if no format reads most of them."""
        if self.date_format or cells.str.fullmatch(_ISO_DATE).any():
            formats = {self.date_format or "ISO8601"}
        else:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                guesses = {guess_datetime_format(cells.iloc[0], first) for first in (True, False)}
            formats = {each for each in guesses if each and "%Y" in each and each != "%Y"}
            formats = {each for each in formats if not re.match("%Y.%d", each)}
        tried = [pd.to_datetime(cells, format=f, errors="coerce", utc=True) for f in formats]
        best = max(tried, key=pd.Series.count, default=None)
        if best is None or 2 * best.count() <= len(cells):
            return None
        advice = "give the format, such as --date-format %d/%m/%Y"
        self.reject(best.isna(), name, f"is not a date like those around it: mend it, or {advice}")
        for other in (other for other in tried if other.notna().all()):
            self.reject(other != best, name, f"may have the day or the month first: {advice}")
        return best.dt.tz_convert(None).dt.as_unit("us")

    def numbers(self, names: Sequence[str], allow_missing: bool = False) -> pd.DataFrame:
        """Columns of numbers or dates. True and false count as 1 and 0."""
        columns = {name: self.column(name, allow_missing) for name in names}
        for name, column in columns.items():
            if column.dtype.kind not in "ifM":
                truth = column.str.casefold().map({"true": 1.0, "false": 0.0})
                self.reject(
                    truth.isna() & column.notna(),
                    name,
                    "is text: leave the column out with --inputs or --label, or see --decimal and "
                    "--date-format",
                )
                columns[name] = truth
        return pd.DataFrame(columns)


def as_floats(columns: pd.DataFrame) -> np.ndarray:
    """Dates become days since 1970."""
    epoch, day = pd.Timestamp(0), pd.Timedelta(days=1)
    days = columns.apply(
        lambda column: (column - epoch) / day if column.dtype.kind == "M" else column
    )
    return days.to_numpy(float)


def _decimal_mark(cells: pd.DataFrame, separator: str) -> str | None:
    """The mark that the most cells need in order to be numbers. Columns of text have no say."""
    counts, commas = dict.fromkeys(_MARKS, 0), False
    for _, column in cells.items():
        column = column.drop_duplicates()
        numeric = column[column.str.fullmatch(_LIKE_A_NUMBER)]
        if 2 * len(numeric) > len(column):
            marked = numeric[numeric.str.contains("[.,]")][:_CELLS_CONSULTED]
            commas |= marked.str.contains(",").any()
            counts = {mark: n + _as_numbers(marked, mark).count() for mark, n in counts.items()}
    if counts["."] != counts[","]:
        return max(counts, key=lambda mark: counts[mark])
    return "." if separator != ";" and not commas else None


def spreadsheet_safe(table: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def guard(cell: object) -> object:
        risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if risky else cell

    return table.map(guard).rename(columns=guard)
