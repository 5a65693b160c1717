"""From a model's name and a table to the call that fits it."""

import json
import os
import runpy
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentzoo.gp.support.declaration import declaration_of
from latentzoo.gp.support.messages import Model

from ..zoo import ZOO
from .columns import Columns
from .files import Reading
from .formula_columns import columns_for, formula_in, input_columns, read_graph
from .table import Table


def model_call(
    model_name: str, path: Path, reading: Reading, columns: Columns, options: dict[str, Any]
) -> tuple[Model, Table, Columns, list[Any], dict[str, Any]]:
    """The model, its table and columns, and its arguments and keywords."""
    model = find_model(model_name)
    declared = declaration_of(model)
    if declared.takes_formula:
        return model, *_with_formula(model_name, path, reading, columns, options)
    series, pattern = declared.is_series, declared.is_pattern
    if series and columns.target is not None:  # the series is its only column
        if columns.inputs:
            raise ValueError(f"{model_name} takes rows as equal steps in time: leave out --inputs")
        columns = replace(columns, target=None, inputs=[columns.target])
    supervised = declared.by_row(declared.inputs) and declared.by_row(declared.response)
    if declared.arguments and declared.response and supervised != (columns.target is not None):
        instead = "--inputs X,Y" if pattern else "--label COL"
        fault = "needs --target COL" if supervised else f"has no target: use {instead}"
        raise ValueError(f"{model_name} {fault}")
    by_name = {n: v for n, v in options.items() if declared.by_row(n) and isinstance(v, str)}
    table = Table.read(path, reading)
    columns = replace(columns, options=by_name).found_in(table)
    names = columns.inputs or []
    if series:
        if len(names) != 1:
            raise ValueError(f"{model_name} needs --target COL, to say which of {names} to fit")
        table.require_no_empty_line()
    x, by_row = columns.arguments(table, model)
    data, options = [x], by_row | {n: v for n, v in options.items() if n not in by_name}
    if pattern:
        data.append(_window(options.pop("window", None), names, reading))
        if isinstance(file := options.get("covariates"), str):
            options["covariates"] = _at_places(Path(file), names, reading)
    if columns.target is not None and declared.takes_tables:
        data.append(table.column(columns.target, allow_missing=model in ZOO.values()))
    elif columns.target is not None:
        data.append(table.numbers([columns.target]).to_numpy()[:, 0])
    return model, table, columns, data, options


def _with_formula(
    model_name: str, path: Path, reading: Reading, columns: Columns, options: dict[str, Any]
) -> tuple[Table, Columns, list[Any], dict[str, Any]]:
    if flags := [name for name, given in vars(columns).items() if given]:
        raise ValueError(f"{model_name} takes its columns from --formula: leave out --{flags[0]}")
    formula, table = formula_in(options), Table.read(path, reading)
    data = columns_for(formula, table)
    target, *others = (name for value in formula.left for name in value.columns)
    inputs = [table.find(name) for name in dict.fromkeys([*input_columns(formula), *others])]
    graph = {"graph": read_graph(options["graph"])} if "graph" in options else {}
    return table, Columns(table.find(target), inputs), [data], options | graph


def _window(given: Any, names: list[str], reading: Reading) -> Any:
    """It is never guessed, because the points cannot show where else the survey looked."""
    if isinstance(given, dict):
        return given
    try:
        limits = np.array(given.split(",") if isinstance(given, str) else given, float)
        return limits.reshape(len(names), 2).tolist()
    except (TypeError, ValueError):
        if isinstance(given, str) and (Path(given).suffix[1:2].isalpha() or os.path.isfile(given)):
            return _polygon(Path(given), names, reading)
        raise ValueError(
            f"--window needs a minimum and maximum for each of {', '.join(names)}, as in "
            "--window 0,10,0,5, or a file with a polygon: to choose other columns, pass --inputs"
        ) from None


def _polygon(path: Path, names: list[str], reading: Reading) -> Any:
    if not path.is_file():
        raise FileNotFoundError(f"there is no window file at {path}")
    if len(names) != 2:
        raise ValueError(f"a polygon needs two coordinates, not {names}: pass --inputs X,Y")
    if path.suffix.lower() in (".shp", ".gpkg", ".kml", ".zip"):
        raise ValueError(f"--window reads GeoJSON or a table of vertices: convert {path} to one")
    if path.suffix.lower() in (".geojson", ".json"):
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is not GeoJSON: {error}") from None
    vertices = _at_places(path, names, reading)
    if vertices.shape[1] > 2:
        raise ValueError(
            f"{path} must hold one ring, in the columns {names[0]} and {names[1]} alone, but has "
            f"{vertices.columns[2]!r} too: for holes or several parts, use GeoJSON"
        )
    if len(vertices) < 3:
        raise ValueError(f"{path} has {len(vertices)} row(s), but a polygon needs three vertices")
    return vertices


def _at_places(path: Path, names: list[str], reading: Reading) -> pd.DataFrame:
    """A table's coordinates, spelt as the points' are, and then its other columns of numbers."""
    table = Table.read(path, Reading())
    table = replace(table, decimal=table.decimal or reading.decimal)
    own = [table.find(name) for name in names]
    others = table.others(own) if set(table.cells.columns) - {"", *own} else []
    columns = {name: table.column(name, allow_missing=True) for name in others}
    return table.numbers(own).set_axis(names, axis=1).join(pd.DataFrame(columns))


def find_model(name: str) -> Model:
    if name in ZOO:
        return ZOO[name]
    file, _, function = name.rpartition(":")
    if not file.endswith(".py"):
        raise ValueError(f"there is no model {name!r}: use {', '.join(ZOO)}, or file.py:function")
    if not Path(file).is_file():
        raise FileNotFoundError(f"there is no model file at {file}")
    sys.path.insert(0, str(Path(file).resolve().parent))  # as `python file.py` would
    try:
        model = runpy.run_path(file).get(function)
    except (SyntaxError, ImportError) as error:
        raise ValueError(f"{file} could not be run: {error}") from error
    if not callable(model):
        raise ValueError(f"{file} defines no function named {function!r}")
    return model
