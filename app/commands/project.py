"""`latentzoo predict` for a GPLVM: rows to latents, or latents or times to rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from latentzoo.analysis.gplvm.embedding import embedding
from latentzoo.analysis.gplvm.modes import Mode, in_mode, modes, shown_mode
from latentzoo.analysis.gplvm.project import project
from latentzoo.analysis.predictive.predict import predict
from latentzoo.analysis.replay.responses import output_names
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import DRAW_DIMS, INTERVAL, group

from ..tables.columns import Columns
from ..tables.table import Table
from .output import say, warn


def in_chosen_mode(fit: Fit, mode: Mode) -> Fit:
    chosen = in_mode(fit, mode, warn=False)
    if mode is None and len(modes(fit)) > 1:
        words = shown_mode(chosen)
        warn(f"Warning: this uses {words}: see latentzoo report, and pass --mode to choose")
    return chosen


def _latent_names(fit: Fit) -> list[str]:
    return [f"latent_{axis + 1}" for axis in range(embedding(fit).shape[1])]


def _summary(names: list[Any], centre: xr.DataArray, draws: xr.DataArray) -> pd.DataFrame:
    parts = np.stack([centre, *draws.quantile(INTERVAL, DRAW_DIMS)], -1)
    headings = [f"{name}{end}" for name in names for end in ("", "_lower", "_upper")]
    return pd.DataFrame(parts.reshape(len(parts), -1), columns=headings)


def projected(fit: Fit, table: Table, columns: Columns, settings: dict[str, Any]) -> pd.DataFrame:
    label = Columns.of(fit).label
    label = table.find(label) if label is not None and table.has(label) else None
    columns = replace(columns, label=label).found_in(table)
    y, by_row = columns.arguments_for(fit, table)
    say(columns.describe(table))
    z = project(fit, y, **settings, **by_row)["z"]
    summary = _summary(names := _latent_names(fit), z.median(DRAW_DIMS), z)
    summary.insert(0, "line", table.lines)
    if label is None:
        return summary
    nearest = KDTree(embedding(fit)).query(summary[names])[1]
    differ = np.mean(group(fit, "constant_data")["label"].values[nearest] != table.text(label))
    say(f"For {differ:.1%} of {len(summary)} rows, the nearest fitted row has another {label}.")
    return summary.join(table.text(label), rsuffix="_input")


def decoded(fit: Fit, table: Table, flags: Columns, settings: dict[str, Any]) -> pd.DataFrame:
    exposure = flags.exposure or Columns.of(fit).exposure
    columns = Columns(None, flags.inputs or _latent_names(fit), exposure).found_in(table)
    say(columns.describe(table))
    points, by_row = columns.arguments(table, None)
    return _rows(fit, predict(fit, points, joint=False, **settings, **by_row))


def has_only_times(fit: Fit, table: Table) -> bool:
    """Whether the fit took its times from a column, and the table has none of its data."""
    fitted = Columns.of(fit)
    return bool(fitted.options) and not any(map(table.has, fitted.inputs or []))


def at_times(fit: Fit, table: Table, flags: Columns, settings: dict[str, Any]) -> pd.DataFrame:
    names = dict(Columns.of(fit).options or {})
    if exposure := flags.exposure or Columns.of(fit).exposure:
        names["exposure"] = exposure
    given = {option: table.column(table.find(name)) for option, name in names.items()}
    say(f"Read {len(table.cells)} rows from {table.path}: {', '.join(names.values())}")
    summary = _rows(fit, predict(fit, joint=False, **settings, **given))
    return summary.join(pd.concat(given.values(), axis=1), rsuffix="_input")


def _rows(fit: Fit, drawn: xr.Dataset) -> pd.DataFrame:
    """The columns of each view in turn."""
    responses, parts = tuple(map(str, group(fit, "observed_data"))), []
    for draws, mean in (output_names(name, responses) for name in responses):
        if drawn[draws].ndim != 4:
            raise ValueError("the command line decodes to tables of responses: use lz.predict")
        names = list(drawn[drawn[draws].dims[3]].values)
        parts.append(_summary(names, drawn.get(mean, drawn[draws]).mean(DRAW_DIMS), drawn[draws]))
    return pd.concat(parts, axis=1)
