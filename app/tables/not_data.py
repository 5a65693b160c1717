"""Cells that would pass for data: a spreadsheet's errors and summaries, and codes for gaps."""

import re

import numpy as np

from .separators import NUMBER

# Excel translates its errors (#VALUE! is #WERT!), but keeps their shape. Err:502 is LibreOffice's.
_ERROR = re.compile(r"#[^\sa-z]+[!?]|#GETTING_DATA|#NV|#N/[A-Z]|#{3,}|Err:\d{3}")
_TOTAL = re.compile(r"((grand )?totals?|sum|mean):?", re.IGNORECASE)
_STATISTIC = re.compile(
    r"((grand|overall|column) )?((sub-?)?totals?|sums?|means?|averages?|avg|median|count|"
    r"min(imum)?|max(imum)?|variance|sd|st(d|andard)?\.? ?(dev(iation)?|err(or)?)|std)"
    r"\.?( ?\(.*\))? ?:?",
    re.IGNORECASE,
)
_NEAR_THE_FOOT = 5  # rows
_NINES = [10**digits - short for digits in range(3, 10) for short in (1, 0.1, 0.01)]
_SURE_CODES = {-nines for nines in _NINES} | {-999.25}
_CODES = _SURE_CODES | {*_NINES, -99, -99.9, -99.99}


def is_spreadsheet_error(cell: str) -> bool:
    return bool(_ERROR.fullmatch(cell))


def summary_row(columns: dict[str, list[str]]) -> tuple[str, int] | None:
    """The column and row of a label such as Total or Average, at the foot of the table."""
    for name, cells in columns.items():
        if any(map(_TOTAL.fullmatch, cells[-_NEAR_THE_FOOT:])):
            totals = [row for row, cell in enumerate(cells) if _TOTAL.fullmatch(cell)]
            if len(totals) <= 2:
                return name, totals[0]
    # "average" may be a class, so it counts only where it is new, and has no data below it.
    for row in reversed(range(1, len(next(iter(columns.values()))))):
        for name, cells in columns.items():
            if _STATISTIC.fullmatch(cells[row]) and cells.count(cells[row]) == 1:
                return name, row
        if any(NUMBER.fullmatch(cells[row]) for cells in columns.values()):
            break
    return None


def missing_value_code(numbers: np.ndarray) -> int | None:
    """The first row with a number such as -999 that lies outside the rest of its column."""
    codes = sorted(_CODES.intersection(numbers.tolist()))
    rest = numbers[~np.isin(numbers, codes) & ~np.isnan(numbers)] if codes else numbers
    for code in codes:
        beyond = max(rest.min() - code, code - rest.max()) if rest.size else np.inf
        if beyond > (0 if code in _SURE_CODES or not rest.size else np.ptp(rest)):
            return int(np.argmax(numbers == code))
    return None
