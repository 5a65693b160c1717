"""Reads tables as people save them. A file gives the clean result, or an error that says where."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from latentzoo.gp.messages import note

MOST_BYTES = 100 * 2**20
_SEPARATORS = ("\t", ";", ",", "|")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "?", ".", "-", "--"}
_ROW_NUMBER_NAMES = re.compile(r"|id|index|row|no\.?|#|unnamed: \d+", re.IGNORECASE)
_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ].*)?"
_MARKS = {".": ",", ",": "."}  # the decimal mark, and the thousands mark that goes with it


def _key(name: str) -> str:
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


def _records(text: str) -> tuple[dict[int, list[str]], str]:
    """The rows that hold anything, by line number, and the separator."""

    def split(separator: str, most: int | None = None) -> dict[int, list[str]]:
        reader, rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), {}
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                rows[reader.line_num] = cells
            if len(rows) == most:
                break
        return rows

    def evenness(separator: str) -> int:
        widths = Counter(len(cells) for cells in split(separator, 50).values() if len(cells) > 1)
        return max(widths.values(), default=0)

    separator = max(_SEPARATORS, key=evenness)
    return split(separator), separator


@dataclass(frozen=True)
class Table:
    """Cells as text, indexed by their line in the file."""

    path: Path
    cells: pd.DataFrame
    decimal: str | None  # None where the file does not show which mark it uses

    @classmethod
    def read(cls, path: Path, decimal: str | None = None) -> "Table":
        if decimal not in (None, *_MARKS):
            raise ValueError(f"--decimal must be . or , and not {decimal!r}")
        if not path.is_file():
            raise FileNotFoundError(f"there is no table at {path}")
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"{path} is larger than the limit of {MOST_BYTES // 2**20} MB")
        try:
            rows, separator = _records(path.read_text("utf-8-sig"))
        except (UnicodeDecodeError, csv.Error) as error:
            raise ValueError(f"{path} is not UTF-8 text: save it as CSV UTF-8 ({error})") from None
        cells = _under_header(path, rows)
        return cls(path, cells, decimal or _decimal_mark(cells, separator))

    def has(self, name: str) -> bool:
        return _key(name) in map(_key, self.cells.columns)

    def find(self, name: str) -> str:
        """The column with this name, whatever its case and padding."""
        names = list(self.cells.columns)
        found = [n for n in names if n == name] or [n for n in names if _key(n) == _key(name)]
        if len(found) != 1:
            count = "more than one column" if found else "no column"
            raise ValueError(
                f"{self.path} has {count} {name!r}: it has {', '.join(map(repr, names))}"
            )
        return found[0]

    def others(self, taken: Sequence[str]) -> list[str]:
        """The remaining columns, less any that only number the rows."""
        names = []
        for name in (name for name in self.cells.columns if name not in taken):
            if _ROW_NUMBER_NAMES.fullmatch(name) and self.cells[name].is_unique:
                note(f"column {name!r} looks like row numbers, so it was left out: see --inputs")
            else:
                names.append(name)
        if not names:
            raise ValueError(f"{self.path} has no column left to use as an input")
        return names

    def reject(self, bad: pd.Series, name: str, fault: str) -> None:
        if bad.any():
            line = bad.idxmax()
            raise ValueError(
                f"{self.path}, line {line}, column {name!r}: {self.cells[name][line]!r} {fault}"
            )

    def text(self, name: str) -> pd.Series:
        return self.cells[name]

    def column(self, name: str, allow_missing: bool = False) -> pd.Series:
        """A column as numbers if it is mostly numbers, as days if it is dates, or else as text."""
        cells = self.cells[name]
        missing = cells.str.casefold().isin(_MISSING)
        if not allow_missing:
            self.reject(missing, name, "is a missing value: fill it in or remove the row")
        numbers = _as_numbers(cells, self.decimal or ".")
        if self.decimal is None:
            other = _as_numbers(cells, ",")
            differ = numbers.notna() & other.notna() & (numbers != other)
            self.reject(differ, name, "is ambiguous: give the decimal mark as --decimal . or ,")
        if cells[~missing].str.fullmatch(_ISO_DATE).any():
            dates = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
            numbers = (dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
        if 2 * numbers.notna().sum() <= (~missing).sum() > 0:
            return cells.mask(missing)
        self.reject(numbers.isna() & ~missing, name, "is not like the numbers or dates around it")
        self.reject(np.isinf(numbers), name, "is infinite")
        whole = not missing.any() and (numbers % 1 == 0).all() and numbers.abs().max() < 2**53
        return numbers.astype(int) if whole else numbers

    def numbers(self, names: Sequence[str], allow_missing: bool = False) -> pd.DataFrame:
        columns = {name: self.column(name, allow_missing) for name in names}
        for name, column in columns.items():
            if not pd.api.types.is_numeric_dtype(column):
                truth = column.str.casefold().map({"true": 1.0, "false": 0.0})
                advice = (
                    "is not a number or a YYYY-MM-DD date: choose columns with --inputs or --label"
                )
                self.reject(truth.isna() & column.notna(), name, advice)
                columns[name] = truth
        return pd.DataFrame(columns)


def _under_header(path: Path, rows: dict[int, list[str]]) -> pd.DataFrame:
    """Find the header below any title lines, and check that every later row fits it."""
    if len(rows) < 2:
        raise ValueError(f"{path} needs a header row and at least one row of data")
    filled = {line: sum(map(bool, cells)) for line, cells in rows.items()}
    usual = Counter(list(filled.values())[::-1]).most_common(1)[0][0]

    def heads(line: int) -> bool:
        """A title fills too few cells, though the header of an index column may be blank."""
        return filled[line] >= usual or (filled[line] == usual - 1 and not rows[line][0])

    first = next(line for line in rows if heads(line))
    header, body = rows[first], {line: cells for line, cells in rows.items() if line > first}
    if first != min(rows):
        note(f"the lines above line {first} of {path} were taken as a title, and skipped")
    if not body or _as_numbers(pd.Series(header).str.replace(",", "."), ".").notna().all():
        if header != [str(number) for number in range(len(header))] or not body:
            raise ValueError(f"{path}, line {first}: expected column names, and rows below them")
    named = max(position for position, name in enumerate(header) if name) + 1
    for line, cells in body.items():
        if len(cells) < named or any(cells[len(header) :]):
            raise ValueError(f"{path}, line {line}: {len(cells)} cells, but the header has {named}")
    padded = [(cells + [""] * len(header))[: len(header)] for cells in body.values()]
    table = pd.DataFrame(padded, index=list(body), columns=header, dtype=str)
    table = table.loc[:, (table != "").any().to_numpy() | (table.columns != "")]
    if table.columns.has_duplicates:
        raise ValueError(
            f"{path} has two columns named {table.columns[table.columns.duplicated()][0]!r}"
        )
    return table


def _decimal_mark(cells: pd.DataFrame, separator: str) -> str | None:
    """The mark that the most cells need in order to be numbers."""
    every = pd.Series(cells.to_numpy().ravel(), dtype=str)
    marked = every[every.str.contains("[.,]")]
    counts = {mark: _as_numbers(marked, mark).notna().sum() for mark in _MARKS}
    if counts["."] != counts[","]:
        return max(counts, key=lambda mark: counts[mark])
    return "." if separator != ";" and not marked.str.contains(",").any() else None


def spreadsheet_safe(table: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def guard(cell: object) -> object:
        risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if risky else cell

    return table.map(guard).rename(columns=guard)
