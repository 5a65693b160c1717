"""From a CSV, TSV or xlsx file to its cells as text, under their column names."""

import csv
import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import ParseError

import pandas as pd

from latentzoo.gp.support.notes import DataWarning, note

from .separators import NUMBER, Rows, split_text

MOST_BYTES = 50 * 2**20


@dataclass(frozen=True)
class Reading:
    """The flags that settle what a file leaves in doubt."""

    decimal: str | None = None
    date_format: str | None = None
    sheet: str | None = None
    header_line: int | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be . or , and not {self.decimal!r}")

    def as_flags(self) -> list[str]:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return [f"--{name.replace('_', '-')} {value}" for name, value in given.items()]


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def read_cells(path: Path, reading: Reading) -> tuple[pd.DataFrame, str | None]:
    """The cells, indexed by line, and the separator if the file is text."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no table at {path}")
    _check_size(path, path.stat().st_size)
    if reading.sheet is not None and not is_workbook(path):
        raise ValueError(f"--sheet is for xlsx files, and {path} is not one")
    if is_workbook(path):
        return _under_header(path, _sheet_rows(path, reading), reading.header_line), None
    rows, separator = _text_rows(path, reading)
    return _under_header(path, rows, reading.header_line), separator


def _check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(f"{path} holds more than the limit of {MOST_BYTES // 2**20} MB")


def _text_rows(path: Path, reading: Reading) -> tuple[Rows, str]:
    try:
        return split_text(path, path.read_text("utf-8-sig"), reading.header_line)
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(
            f"{path} is not a table in UTF-8 text: save it as CSV UTF-8 or as xlsx ({error})"
        ) from None


def _sheet_rows(path: Path, reading: Reading) -> Rows:
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        _check_size(path, unpacked)
        sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False)
    except (zipfile.BadZipFile, KeyError, OSError, ParseError) as error:
        raise ValueError(f"{path} is damaged, or is not an xlsx workbook ({error})") from None
    filled = [name for name, sheet in sheets.items() if not sheet.empty]
    if not filled:
        return {}
    chosen = [name for name in filled if reading.sheet in (None, name)]
    if len(chosen) != 1:
        raise ValueError(f"{path} has the sheets {filled}: choose one with --sheet NAME")

    def as_text(cell: object) -> str:
        text = str(cell).strip()
        return text.replace(".", reading.decimal or ".") if isinstance(cell, float) else text

    lines = enumerate(([*map(as_text, row)] for row in sheets[chosen[0]].to_numpy()), start=1)
    return {line: cells for line, cells in lines if any(cells)}


def _find_header(path: Path, rows: Rows) -> int:
    """The first line as full as the rows usually are. The header of an index may be blank."""
    filled = {line: sum(map(bool, cells)) for line, cells in rows.items()}
    usual = Counter(list(filled.values())[::-1]).most_common(1)[0][0]
    first = next(line for line, cells in rows.items() if filled[line] + (not cells[0]) >= usual)
    header = rows[first]
    numbered = header == [str(number) for number in range(len(header))]
    if all(NUMBER.fullmatch(name) for name in header if name) and not numbered:
        raise ValueError(
            f"{path}, line {first}: expected column names, but found numbers. Add a header row, "
            "or give its place with --header-line N"
        )
    if first != min(rows):
        note(
            f"the lines above line {first} of {path} were taken as a title, and skipped",
            DataWarning,
        )
    return first


def _under_header(path: Path, rows: Rows, first: int | None) -> pd.DataFrame:
    if len(rows) < 2:
        raise ValueError(f"{path} needs a header row and at least one row of data")
    first = _find_header(path, rows) if first is None else first
    body = {line: cells for line, cells in rows.items() if line > first}
    if first not in rows or not body:
        raise ValueError(f"{path}, line {first}: expected column names, and rows below them")
    header = rows[first]
    named = max(position for position, name in enumerate(header) if name) + 1
    for line, cells in body.items():
        if len(cells) < named or any(cells[len(header) :]):
            raise ValueError(
                f"{path}, line {line}: {len(cells)} cell(s), but the header on line {first} has "
                f"{named}. Mend the row, or give the header's place with --header-line N"
            )
    padded = [(cells + [""] * len(header))[: len(header)] for cells in body.values()]
    table = pd.DataFrame(padded, index=list(body), columns=header, dtype=object)
    table = table.loc[:, (table != "").any().to_numpy() | (table.columns != "")]
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"{path}, line {first}: two columns are named {twice!r}")
    return table
