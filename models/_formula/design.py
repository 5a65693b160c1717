"""Design matrices. formulaic codes the factors, so that no column repeats what others hold."""

import math
import re
from typing import Any

import numpy as np
import pandas as pd

from latentzoo.gp.support.messages import from_data
from latentzoo.gp.support.validation import listed

from .rows import Rows
from .syntax import Predictors
from .values import Value

MOST_COLUMNS = 1000
_COLLINEAR = 1e-10  # the least share of a column's length that the earlier ones must leave


def design_matrix(term: str, predictors: Predictors, rows: Rows) -> pd.DataFrame:
    """Its columns are labelled Intercept, a, a[level], a[level]:b and so on."""
    from formulaic import model_matrix

    words = {value: f"x{number}" for number, value in enumerate(predictors.values)}
    read: dict[Value, Any] = {
        v: rows.factor(v) if rows.holds_labels(v) else rows.numbers(v) for v in words
    }
    levels = {v: each.categories for v, each in read.items() if isinstance(each, pd.Categorical)}
    _require_few_columns(term, predictors, levels)
    # It sees only our own words and codes, so it has no text of the user's to evaluate.
    coded = {
        words[v]: each.rename_categories(range(len(levels[v]))) if v in levels else each
        for v, each in read.items()
    }
    products = (":".join(map(words.__getitem__, product)) for product in predictors.products)
    frame = pd.DataFrame(coded | {"row": np.zeros(len(rows))})
    matrix = model_matrix(
        " + ".join([str(int(predictors.intercept)), *products]), frame, context={}
    )

    def label(found: re.Match[str]) -> str:
        value = predictors.values[int(found[1])]
        return f"{value.label}[{levels[value][int(found[2])]}]" if found[2] else value.label

    labels = [re.sub(r"x(\d+)(?:\[(?:T\.)?(\d+)\])?", label, name) for name in matrix.columns]
    table = pd.DataFrame(np.asarray(matrix, float), columns=labels)
    return table[from_data(f"columns of {term}", lambda: _independent(table))]


def _require_few_columns(term: str, predictors: Predictors, levels: dict[Value, Any]) -> None:
    def width(product: tuple[Value, ...]) -> int:
        return math.prod(len(levels[value]) - 1 for value in product if value in levels)

    if (total := predictors.intercept + sum(map(width, predictors.products))) > MOST_COLUMNS:
        widest = ":".join(value.label for value in max(predictors.products, key=width))
        raise ValueError(
            f"{term} would have {total:,} coefficients or more, and the limit is {MOST_COLUMNS:,}. "
            f"Most are for {widest}: give it a random effect, as in (1 | {widest}), or if it is "
            "meant as numbers, convert it from text"
        )


def _independent(table: pd.DataFrame) -> list[str]:
    """The labels, if no column is a combination of those before it."""
    labels, lengths = list(table.columns), np.linalg.norm(table, axis=0)
    if len(labels) > MOST_COLUMNS:
        raise ValueError(
            f"there are {len(labels):,} coefficients, and the limit is {MOST_COLUMNS:,}"
        )
    if not lengths.all():
        raise ValueError(
            f"the column {labels[np.argmin(lengths)]!r} is zero in every row, so nothing informs "
            "its coefficient: if no row combines those levels, merge some, or write (1 | a:b)"
        )
    upper = np.linalg.qr(table.to_numpy() / lengths, mode="r")
    left = np.append(np.abs(np.diag(upper)), 0)
    if (last := int(np.argmax(left < _COLLINEAR))) == len(table) < len(labels):
        raise ValueError(f"there are {len(labels):,} coefficients, and only {len(table):,} rows")
    if last < len(labels):
        weights = np.abs(np.linalg.solve(upper[:last, :last], upper[:last, last]))
        others = [labels[place] for place in np.flatnonzero(weights > 1e-6 * weights.max())]
        raise ValueError(
            f"the column {labels[last]!r} is collinear with {listed(others)}: remove one of them"
        )
    if len(twice := table.columns[table.columns.duplicated()]):
        raise ValueError(f"two coefficients are labelled {twice[0]!r}: rename a column")
    return labels
