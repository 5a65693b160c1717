"""From a CSV, TSV or xlsx file to its cells as text, under their column names."""

import csv
import io
import re
import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import ParseError

import pandas as pd

from latentzoo.gp.messages import note

MOST_BYTES = 50 * 2**20
_SEPARATORS = ("\t", ";", ",", "|")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
Rows = dict[int, list[str]]  # the rows that hold anything, by their line in the file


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
    rows, separator = (_sheet_rows(path, reading), None) if is_workbook(path) else _text_rows(path)
    return _under_header(path, rows, reading.header_line), separator


def _check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(f"{path} holds more than the limit of {MOST_BYTES // 2**20} MB")


def _text_rows(path: Path) -> tuple[Rows, str]:
    def split(separator: str, most: int | None = None) -> Rows:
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

    try:
        text = path.read_text("utf-8-sig")
        separator = max(_SEPARATORS, key=evenness)
        rows = split(separator)
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(
            f"{path} is not a table in UTF-8 text: save it as CSV UTF-8 or as xlsx ({error})"
        ) from None
    for line, cells in rows.items():
        for cell in cells:
            swallowed = cell.partition("\n")[2]
            if swallowed and swallowed.count(separator) >= max(len(cells) - 1, 1):
                raise ValueError(
                    f"{path}, line {line - cell.count(chr(10))} or just above: a quotation mark "
                    "takes in the rows below it. Close it, or remove it"
                )
    return rows, separator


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

    lines = enumerate(sheets[chosen[0]].map(as_text).to_numpy().tolist(), start=1)
    return {line: cells for line, cells in lines if any(cells)}


def _find_header(path: Path, rows: Rows) -> int:
    """The first line as full as the rows usually are. The header of an index may be blank."""
    filled = {line: sum(map(bool, cells)) for line, cells in rows.items()}
    usual = Counter(list(filled.values())[::-1]).most_common(1)[0][0]
    first = next(line for line, cells in rows.items() if filled[line] + (not cells[0]) >= usual)
    header = rows[first]
    numbered = header == [str(number) for number in range(len(header))]
    if all(_NUMBER.fullmatch(name) for name in header if name) and not numbered:
        raise ValueError(
            f"{path}, line {first}: expected column names, but found numbers. Add a header row, "
            "or give its place with --header-line N"
        )
    if first != min(rows):
        note(f"the lines above line {first} of {path} were taken as a title, and skipped")
    return first


def _under_header(path: Path, rows: Rows, first: int | None) -> pd.DataFrame:
    if len(rows) < 2:
        raise ValueError(f"{path} needs a header row and at least one row of data")
    top, *rest = rows.values()
    if (
        len(top) > 1
        and all(top)
        and all(len(cells) == len(top) + 1 and cells[-1] for cells in rest)
    ):
        top.insert(0, "")  # R writes no name above its row names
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
    table = pd.DataFrame(padded, index=list(body), columns=header, dtype=str)
    table = table.loc[:, (table != "").any().to_numpy() | (table.columns != "")]
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"{path}, line {first}: two columns are named {twice!r}")
    return table
