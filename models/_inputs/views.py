"""Splits a GPLVM's table into views, each of which has a decoder of its own."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from latentzoo.gp.support.data import by_name_constant, is_named
from latentzoo.gp.support.messages import from_data
from latentzoo.gp.support.notes import DataWarning, note
from latentzoo.gp.support.validation import listed, nearest

from . import read
from .table import COUNTS, Table, argument_of, read_table

Views = Mapping[str, Iterable[Any]] | None
Likelihoods = str | Mapping[str, str]


def read_views(
    y: read.Data | None,
    rows: int | None,
    views: Views,
    likelihood: Likelihoods,
    scale: str,
    exposure: read.Data | None,
) -> list[Table]:
    """With no `y`, as in a forecast, every cell of that many `rows` is missing."""
    if y is None and rows is None:
        raise ValueError("y is needed: only a fitted GPLVM with time= can predict without a table")
    parts: dict[Any, Any] = {None: y} if views is None else _split(y, views)
    likelihoods = _by_view(likelihood, list(parts))
    if exposure is not None and not set(likelihoods) & set(COUNTS):
        raise ValueError(f"exposure is for counts, not for the likelihood {likelihood!r}")
    rows = next((len(part) for part in parts.values() if views and part is not None), rows)
    return [
        read_table(_blank(view, rows) if part is None else part, family, scale, exposure, view)
        for (view, part), family in zip(parts.items(), likelihoods, strict=True)
    ]


def _by_view(likelihood: Likelihoods, views: list[Any]) -> list[str]:
    if not isinstance(likelihood, Mapping):
        return [likelihood] * len(views)
    if unknown := [name for name in likelihood if name not in views]:
        raise ValueError(f"likelihood names {unknown[0]!r}, which is not one of the views")
    return [likelihood.get(view, "gaussian") for view in views]


def _blank(view: str | None, rows: Any) -> np.ndarray:
    def unfitted() -> Any:
        raise ValueError("y is needed to fit a GPLVM")

    fitted = from_data(f"{argument_of(view)}_columns", unfitted)
    return np.full((rows, len(fitted["names"])), np.nan)


def _split(y: read.Data | None, views: Mapping[str, Iterable[Any]]) -> dict[str, Any]:
    """A new table with names may lack whole views. Their parts are None."""
    if not (isinstance(views, Mapping) and views and all(isinstance(n, str) and n for n in views)):
        raise TypeError(f"views must be a dict from each view's name to its columns, not {views!r}")
    if y is None:
        return dict.fromkeys(views)
    table = read.distinct_columns("y", y)
    from_data(by_name_constant("y"), lambda: True)
    fitted = from_data("views", lambda: _places(table, views))
    labels, places = fitted["labels"], dict(fitted["places"])
    if not (is_named(table) and isinstance(labels[0], str)):
        if table.shape[1] != len(labels):
            raise ValueError(f"y has {table.shape[1]} column(s), but the fit had {len(labels)}")
        return {name: table.set_axis(labels, axis=1).iloc[:, places[name]] for name in views}
    present = {name: [labels[i] for i in places[name] if labels[i] in table] for name in views}
    if not any(present.values()):
        raise ValueError(f"y has none of the fitted columns {listed(labels)}")
    absent = [name for name, columns in present.items() if not columns]
    if absent and (unknown := [label for label in table.columns if label not in labels]):
        note(
            f"y has no column of view {absent[0]!r}, which is taken to be missing. It has others "
            f"that the fit had not: {listed(unknown)}",
            DataWarning,
        )
    return {name: table[columns] if columns else None for name, columns in present.items()}


def _places(table: pd.DataFrame, views: Mapping[str, Iterable[Any]]) -> dict[str, Any]:
    labels, owners, places = table.columns.tolist(), dict[int, str](), dict[str, list[int]]()
    for name, columns in views.items():
        if isinstance(columns, slice) or np.asarray(columns).dtype == bool:
            raise TypeError(f"view {name!r} must list its columns: pass y.columns[...] for these")
        columns = (
            list(columns) if np.iterable(columns) and not isinstance(columns, str) else [columns]
        )
        if not columns:
            raise ValueError(f"view {name!r} has no columns")
        for column in columns:
            if column not in labels:
                raise ValueError(
                    f"view {name!r} lists {column!r}, which is not a column of y. "
                    + nearest(str(column), labels)
                )
            if (place := labels.index(column)) in owners:
                raise ValueError(
                    f"column {column!r} is in view {owners[place]!r} and again in view {name!r}: "
                    "list it once"
                )
            owners[place] = name
        places[name] = [labels.index(column) for column in columns]
    if spare := [label for place, label in enumerate(labels) if place not in owners]:
        note(f"the columns of y that are in no view are left out: {listed(spare)}", DataWarning)
    return {"labels": labels, "places": list(places.items())}
