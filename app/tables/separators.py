"""From the text of a table to its rows of cells, whatever separates them."""

import csv
import io
import itertools
import re
import warnings
from collections import Counter
from pathlib import Path

from pandas.tseries.api import guess_datetime_format

from latentzoo.gp.support.notes import DataWarning, note

Rows = dict[int, list[str]]  # the rows that hold anything, by their line in the file
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_SEPARATORS = ("\t", ";", ",", "|")
_ROWS_CONSULTED = 50
_QUOTED_OR_DECIMAL_COMMA = re.compile(r'"[^"]*"|(?<=\d),(?=\d)')
_NUMBER_WITH_SPACES = re.compile(r"[-+]?[1-9]\d{0,2}( \d{3})+([.,]\d+)?")
_NUMBER_WITH_COMMAS = re.compile(
    r"(?<![^,])[-+\u2212]?(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d{3})*"
    r",(?:\d+(?:[eE][-+]?\d+)?|\d{3}\.\d+)(?![^,])"
)


def split_text(path: Path, text: str, header_line: int | None) -> tuple[Rows, str]:
    """The rows, and the separator of their cells."""

    def evenness(separator: str) -> int:
        return _usual_width(_split(text, separator, _ROWS_CONSULTED))[1]

    separator = " " if _is_spaced(text) else max(_SEPARATORS, key=evenness)
    rows = _split(text, separator)
    _refuse_open_quotes(path, rows, separator)
    quoted = {n for n, line in enumerate(text.split("\n"), start=1) if line.startswith('"')}
    if separator == ",":
        _refuse_bare_commas(path, rows, quoted, header_line)
    if separator == " " and _may_be_thousands(rows):
        note(
            f"the spaces in {path} were taken to separate cells. If they mark thousands in a lone "
            "column, put its name in quotation marks",
            DataWarning,
        )
    if _has_row_names(rows, quoted, separator):
        rows[min(rows)].insert(0, "")
    return rows, separator


def _split(text: str, separator: str, most: int | None = None) -> Rows:
    lines = iter(io.StringIO(text))
    if separator == " ":  # R's write.table escapes a quotation mark with a backslash
        lines = (line.strip().replace('\\"', '""') + "\n" for line in lines)
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=True), {}
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            rows[reader.line_num] = cells
        if len(rows) == most:
            break
    return rows


def _usual_width(rows: Rows) -> tuple[int, int]:
    """The commonest number of cells among rows with several, and how many rows have it."""
    widths = Counter(len(cells) for cells in reversed(rows.values()) if len(cells) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def _is_spaced(text: str) -> bool:
    """Names, dates and thousands hold spaces too, so they separate only where nothing else does."""
    lines = list(itertools.islice(filter(str.strip, io.StringIO(text)), _ROWS_CONSULTED))
    bare = _QUOTED_OR_DECIMAL_COMMA.sub("", "".join(lines))
    if any(separator in bare for separator in _SEPARATORS):
        return False
    rows = _split("".join(lines), " ")
    width, count = _usual_width(rows)
    if not count or 2 * count < len(rows) or len(rows[max(rows)]) == 1:
        return False
    if _is_one_date(lines[-1].strip()):
        return False
    first = next(line for line, cells in rows.items() if len(cells) == width)
    if len(rows.get(first - 1, [])) == width - 1:  # a header with no name for R's row names
        return width > 2 or lines[first - 1].startswith('"') or _are_names(rows[first])
    return _are_names(rows[first])


def _are_names(cells: list[str]) -> bool:
    return not any(map(NUMBER.fullmatch, cells[:2])) or cells[:2] == ["0", "1"]


def _may_be_thousands(rows: Rows) -> bool:
    data = [" ".join(cells) for cells in rows.values() if NUMBER.fullmatch(cells[-1])]
    return bool(data) and all(map(_NUMBER_WITH_SPACES.fullmatch, data))


def _is_one_date(line: str) -> bool:
    """Such as 2 Jan 2024, or 2024-01-02 10:30."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        form = guess_datetime_format(line) or ""
    return "%Y" in form and any(part in form for part in ("%b", "%B", ":%M"))


def _has_row_names(rows: Rows, quoted: set[int], separator: str) -> bool:
    """R writes no name above its row names, so its header is one cell short."""
    if len(rows) < 2:
        return False
    top, *rest = rows.values()
    if not (all(top) and all(len(cells) == len(top) + 1 and cells[-1] for cells in rest)):
        return False
    if separator == " " and len({cells[0] for cells in rest}) < len(rest):
        return False  # row names never repeat, so a space has split a cell
    return len(top) > 1 or rows.keys() <= quoted


def _refuse_open_quotes(path: Path, rows: Rows, separator: str) -> None:
    for line, cells in rows.items():
        for cell in cells:
            swallowed = cell.partition("\n")[2]
            if swallowed and swallowed.count(separator) >= max(len(cells) - 1, 1):
                raise ValueError(
                    f"{path}, line {line - cell.count(chr(10))} or just above: a quotation mark "
                    "takes in the rows below it. Close it, or remove it"
                )


def _refuse_bare_commas(path: Path, rows: Rows, quoted: set[int], header_line: int | None) -> None:
    """1,5 between commas is two cells, and the row would pass for one that starts with its name."""

    def width(cells: list[str]) -> int:
        return len(cells) if cells[-1] else max(n for n, cell in enumerate(cells, 1) if cell)

    def holds_no_data(line: int) -> bool:
        cells = [cell for cell in rows[line] if cell]
        return not any(map(NUMBER.fullmatch, cells)) or cells == list(map(str, range(len(cells))))

    header = header_line or max(itertools.takewhile(holds_no_data, rows), default=0)
    if header not in rows:
        return
    named = width(rows[header])
    extra = {n: more for n, row in rows.items() if n > header and (more := width(row) - named) > 0}
    if all(more == 1 and line in quoted for line, more in extra.items()):
        return  # any extra cells are R's row names
    numbers = {line: _NUMBER_WITH_COMMAS.findall(",".join(rows[line])) for line in extra}
    if all("".join(numbers[line]).count(",") >= more for line, more in extra.items()):
        line = min(extra)
        raise ValueError(
            f"{path}, line {line}: {named + extra[line]} cells, but the header on line {header} "
            f"has {named}. A decimal comma or thousands mark, as in {numbers[line][0]}, splits a "
            "number in two: separate the cells with semicolons, or quote the numbers. Otherwise, "
            "name every column, or give the header's place with --header-line N"
        )
