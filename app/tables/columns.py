"""Which of a table's columns become which of a model's arguments."""

import csv
import json
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from latentzoo.gp.support.data import as_floats, as_table
from latentzoo.gp.support.declaration import declaration_of
from latentzoo.gp.support.messages import Model
from latentzoo.inference.results.fit import Fit

from .table import Table

_ATTRIBUTE = "table_columns"
_CLASSES_LISTED = 20


def _dates(inputs: pd.DataFrame) -> list[bool]:
    return [dtype.kind == "M" for dtype in inputs.dtypes]


@dataclass(frozen=True)
class Columns:
    """The part that each of a table's columns plays."""

    target: str | None = None
    inputs: list[str] | None = None
    exposure: str | None = None
    label: str | None = None
    dates: list[bool] | None = None  # of a fit: whether each input held dates
    options: dict[str, str] | None = None  # the column for each other argument by row, as for time

    @classmethod
    def from_flags(
        cls, target: str | None, inputs: str | None, exposure: str | None, label: str | None = None
    ) -> "Columns":
        return cls(target, next(csv.reader([inputs])) if inputs else None, exposure, label)

    @classmethod
    def of(cls, fit: Fit) -> "Columns":
        """As the command line stored them, or as a Python caller's DataFrames name them."""
        if _ATTRIBUTE in fit.idata.attrs:
            return cls(**json.loads(fit.idata.attrs[_ATTRIBUTE]))
        x, y = (*fit.args, None, None)[:2]
        x, y = fit.kwargs.get("x", x), fit.kwargs.get("y", y)
        names = [getattr(each, "name", None) for each in (y, fit.kwargs.get("exposure"), x)]
        inputs = list(getattr(x, "columns", names[2:]))
        if not all(isinstance(name, str) for name in inputs):
            return cls(names[0], None, names[1])
        return cls(names[0], inputs, names[1], dates=_dates(as_table("x", x)))

    def store(self, fit: Fit) -> None:
        fit.idata.attrs[_ATTRIBUTE] = json.dumps(asdict(self))

    def found_in(self, table: Table) -> "Columns":
        """In the table's own spellings. Unless inputs are named, every other column is one."""
        target, exposure, label = (
            None if name is None else table.find(name)
            for name in (self.target, self.exposure, self.label)
        )
        options = {option: table.find(name) for option, name in (self.options or {}).items()}
        special = [
            name for name in (target, exposure, label, *options.values()) if name is not None
        ]
        inputs = (
            [table.find(name) for name in self.inputs] if self.inputs else table.others(special)
        )
        if twice := [name for name, count in Counter([*special, *inputs]).items() if count > 1]:
            raise ValueError(f"column {twice[0]!r} is named twice: it can play only one part")
        dates = [table.holds_dates(name) for name in inputs]
        for name, now, before in zip(inputs, dates, self.dates or dates, strict=False):
            if now != before:
                kinds = ("dates", "numbers") if now else ("numbers", "dates")
                raise ValueError(f"column {name!r} holds {kinds[0]}, but the fit had {kinds[1]}")
        return Columns(target, inputs, exposure, label, dates, options or None)

    def describe(self, table: Table) -> str:
        """What was read, and what was left out."""
        parts = {"target": self.target, "exposure": self.exposure, "label": self.label}
        parts |= self.options or {}
        used = {*(self.inputs or []), *parts.values()}
        unused = [name or "(unnamed)" for name in table.cells.columns if name not in used]
        parts = {"inputs": ", ".join(self.inputs or []), **parts, "left out": ", ".join(unused)}
        listed = "; ".join(f"{part} {names}" for part, names in parts.items() if names)
        return f"Read {len(table.cells)} rows from {table.path}: {listed}"

    def describe_classes(self, table: Table) -> str:
        """With their sizes, since a rare class is often a slip of the keyboard."""
        assert self.target is not None
        sizes = table.column(self.target, allow_missing=True).value_counts().sort_index()
        listed = [f"{label!r} ({size})" for label, size in sizes.head(_CLASSES_LISTED).items()]
        listed += ["..."] if len(sizes) > _CLASSES_LISTED else []
        return f"Classes of {self.target}, with their rows: {', '.join(listed)}"

    def arguments(self, table: Table, model: Model | None) -> tuple[Any, dict[str, Any]]:
        """The inputs and any exposure: named columns if the model takes tables, or else arrays."""
        declared = declaration_of(model)
        observed = declared.inputs is None and declared.by_row(declared.response)
        x = table.numbers(self.inputs or [], allow_missing=declared.takes_tables and observed)
        options = {} if self.exposure is None else {"exposure": table.column(self.exposure)}
        options |= {option: table.column(name) for option, name in (self.options or {}).items()}
        if declared.takes_tables:
            return x, options
        floats = np.column_stack([as_floats(x[name]) for name in x])
        return floats, {name: value.to_numpy(float) for name, value in options.items()}

    def arguments_for(self, fit: Fit, table: Table) -> tuple[Any, dict[str, Any]]:
        """The same for a fitted model, with the inputs under the names that it knows."""
        (x, options), names = self.arguments(table, fit.model), Columns.of(fit).inputs
        if names and len(names) == x.shape[1] and declaration_of(fit.model).takes_tables:
            x.columns = names
        return x, options
