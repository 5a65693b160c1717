"""`latentzoo predict` for a GPLVM: rows to latents, or with --decode, latents to rows."""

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
    drawn = predict(fit, points, joint=False, **settings, **by_row)
    if "y" not in drawn or drawn["y"].ndim != 4:
        raise ValueError("the command line decodes to one table of responses: use lz.predict")
    names = list(drawn[drawn["y"].dims[3]].values)
    return _summary(names, drawn.get("mean", drawn["y"]).mean(DRAW_DIMS), drawn["y"])
