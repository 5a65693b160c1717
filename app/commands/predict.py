"""`latentzoo predict`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from latentzoo.analysis.kinds import Mode
from latentzoo.analysis.predictive.predict import EXCEEDS, percent, predict, predict_summary
from latentzoo.gp.support.declaration import declaration_of
from latentzoo.inference.core.files import atomically
from latentzoo.inference.results.declared import declaration, embedding_of
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import DRAW_DIMS, INTERVAL, with_role
from latentzoo.inference.storage.run_file import named_arguments
from latentzoo.models._formula.rows import named_table

from ..tables.columns import Columns
from ..tables.files import Reading
from ..tables.formula_columns import columns_for, formula_in, input_columns
from ..tables.model_call import find_model
from ..tables.table import Table, column_key, spreadsheet_safe
from ..zoo import load
from .output import check_writable, say
from .project import at_times, decoded, has_only_times, in_chosen_mode, projected


class Extras(NamedTuple):
    """The columns that flags add."""

    exceeds: float | None
    sd: bool

    def statistics(self, fit: Fit, data: Any, **keywords: Any) -> xr.Dataset:
        return predict_summary(fit, data, quantiles=INTERVAL, threshold=self.exceeds, **keywords)


def run(
    run_file: Path,
    model_name: str | None,
    path: Path | None,
    reading: Reading,
    flags: Columns,
    settings: dict[str, Any],
    out: Path,
    overwrite: bool,
    decode: bool,
    horizon: int | None,
    mode: Mode,
    chosen: dict[str, list[str]],
    exceeds: float | None,
    sd: bool,
) -> None:
    check_writable(out, overwrite, inputs=(path or run_file, run_file))
    fit = load(run_file, None if model_name is None else find_model(model_name))
    if fit.model is None:
        name = fit.idata.attrs["model"]
        raise ValueError(f"{run_file} is a run of your own model: pass --model FILE.py:{name}")
    forecasts = declaration_of(fit.model).is_series
    if horizon is not None and not forecasts:
        raise ValueError(f"--horizon is for stochastic_volatility, and {run_file} is another model")
    if (path is None) == (horizon is None):
        needs = "a TABLE or --horizon, but not both" if forecasts else "a TABLE"
        raise ValueError(f"predict needs {needs}")
    if chosen and not declaration_of(fit.model).takes_formula:
        raise ValueError(f"--{next(iter(chosen))} is for a formula, and {run_file} has none")
    if exceeds is not None and (forecasts or embedding_of(fit) or np.isnan(exceeds)):
        raise ValueError(
            "--exceeds takes a number, and a model that has inputs and a mean response"
        )
    if sd and (forecasts or embedding_of(fit)):
        raise ValueError("--sd is for a model that has inputs and a mean response")
    extras = Extras(exceeds, sd)
    table = Table.read(path, reading) if path else None
    if embeds := bool(embedding_of(fit)):
        if flags.target:
            raise ValueError("a GPLVM has no target: leave out --target")
        fit = in_chosen_mode(fit, mode)
    elif decode or mode is not None:
        flag = "--decode" if decode else "--mode"
        raise ValueError(f"{flag} is for a GPLVM, and {run_file} has no embedding")
    if forecasts or table is None:
        summary = _forecast(fit, table, horizon, flags, settings)
    elif declaration_of(fit.model).takes_formula:
        summary = _by_formula(fit, table, flags, settings | chosen, extras)
    elif embeds and not (decode or flags.inputs) and has_only_times(fit, table):
        summary = at_times(fit, table, flags, settings)
    elif decode:
        summary = decoded(fit, table, flags, settings)
    else:
        fitted = Columns.of(fit)
        columns = replace(
            flags,
            inputs=_in_fitted_order(flags.inputs, fitted.inputs),
            exposure=flags.exposure or fitted.exposure,
            dates=fitted.dates,
            options=None if embeds else fitted.options,
        )
        summarise = projected if embeds else partial(_predicted, extras=extras)
        summary = summarise(fit, table, columns, settings)
    with atomically(out) as unfinished:
        spreadsheet_safe(summary).to_csv(unfinished, index=False)
    say(f"Wrote {out}")


def _predicted(
    fit: Fit, table: Table, columns: Columns, settings: dict[str, Any], extras: Extras
) -> pd.DataFrame:
    target = Columns.of(fit).target
    scored = target if target is not None and table.has(target) else None
    columns = replace(columns, target=columns.target or scored).found_in(table)
    x, by_row = columns.arguments_for(fit, table)
    say(columns.describe(table))
    classes: Any = declaration(fit).coords.get("class")
    truth = None if columns.target is None else _truth(table, columns.target, classes)
    prediction = extras.statistics(fit, x, **settings, **by_row)
    if classes is None and "class" in prediction.dims:
        classes = prediction["class"].values.tolist()
    summary = _summarise(prediction, classes, extras)
    if declaration(fit).is_pattern:
        say("The mean is the intensity: the expected number of points per unit area.")
        summary = summary.drop(columns=["y_lower", "y_upper", "y_sd"], errors="ignore")
    if truth is not None:
        say(f"Scores for {columns.target}: {_scores(summary, truth, classes)}")
    return summary.join(table.numbers(columns.inputs or []), rsuffix="_input")


def _by_formula(
    fit: Fit, table: Table, flags: Columns, settings: dict[str, Any], extras: Extras
) -> pd.DataFrame:
    if given := [name for name, value in vars(flags).items() if value]:
        raise ValueError(f"the formula names the columns: leave out --{given[0]}")
    arguments = named_arguments(fit)
    formula = formula_in(arguments).choosing(settings.get("terms"), settings.get("without"))
    data = columns_for(formula, table, named_table(arguments["data"]))
    say(f"Read {len(data)} rows from {table.path}: {', '.join(data.columns)}")
    trials = formula.trials.columns if formula.trials else []
    if formula.trials and set(trials) <= set(data):
        say(f"The mean is the expected number of successes in {formula.trials.label} trials.")
    prediction = extras.statistics(fit, data, **settings)
    classes: Any = declaration(fit).coords.get("class")
    summary, response = _summarise(prediction, classes, extras), formula.response
    if formula.event:
        say("These are true times, with no censoring, so they are not scored.")
    elif set(response.columns) <= set(data) and formula == formula_in(arguments):
        truth = response.compute(lambda name: _truth(table, table.find(name), classes))
        say(f"Scores for {response.label}: {_scores(summary, truth, classes)}")
    shown = dict.fromkeys(name for name in (*input_columns(formula), *trials) if name in data)
    return summary.join(data[list(shown)], rsuffix="_input")


def _forecast(
    fit: Fit, table: Table | None, horizon: int | None, flags: Columns, settings: dict[str, Any]
) -> pd.DataFrame:
    """The sd of each coming return. A table's rows are those returns, and they are scored."""
    if table is not None:
        table.require_no_empty_line()
    steps = horizon if table is None else len(table.cells)
    drawn = predict(fit, horizon=steps, **settings)
    sd = xr.ufuncs.exp(drawn[with_role(fit, "latent")[0]] / 2)
    summary = pd.DataFrame({"step": np.arange(sd.shape[-1]) + 1, "sd": sd.mean(DRAW_DIMS)})
    summary["sd_lower"], summary["sd_upper"] = sd.quantile(INTERVAL, DRAW_DIMS)
    summary["y_lower"], summary["y_upper"] = drawn["y"].quantile(INTERVAL, DRAW_DIMS)
    target = flags.target or next(iter(flags.inputs or Columns.of(fit).inputs or []), None)
    if table is not None:
        if target is None:
            raise ValueError("pass --target COL, to name the returns in the table")
        truth = _truth(table, table.find(target), None)
        covered = summary["y_lower"].le(truth) & summary["y_upper"].ge(truth)
        say(f"90% intervals cover {covered.sum()} of the {np.isfinite(truth).sum()} returns")
    return summary


def _in_fitted_order(named: list[str] | None, fitted: list[str] | None) -> list[str] | None:
    """A name that the fit had keeps its place. New names stand in for the others, in order."""
    if not named or not fitted:
        return named or fitted
    if len(named) != len(fitted):
        raise ValueError(f"--inputs names {len(named)} column(s), but the fit had {fitted}")
    known = {column_key(name): name for name in named}
    old = set(map(column_key, fitted))
    new = [name for name in named if column_key(name) not in old]
    if len(known) < len(named):
        raise ValueError("--inputs names a column twice")
    ordered = [known.get(column_key(name)) or new.pop(0) for name in fitted]
    for name, original in zip(ordered, fitted, strict=True):
        if column_key(name) != column_key(original):
            say(f"Column {name} stands for the fit's {original}")
    return ordered


def _truth(table: Table, target: str, classes: list[Any] | None) -> np.ndarray:
    """The target as numbers, with NaN for the rows that lack one."""
    if classes is None:
        return table.numbers([target], allow_missing=True).to_numpy(float)[:, 0]
    labels = table.column(target, allow_missing=True)
    codes = {key: code for code, label in enumerate(classes) for key in (label, str(label))}
    unknown = labels.notna() & ~labels.isin(list(codes))
    table.reject(unknown, target, f"is not one of the fitted classes {classes}")
    return labels.map(codes).to_numpy(float)


def _summarise(statistics: xr.Dataset, classes: list[Any] | None, extras: Extras) -> pd.DataFrame:
    """From the result of `predict_summary`."""
    if extras.exceeds is not None and statistics.get("mean", xr.DataArray()).ndim != 2:
        raise ValueError("--exceeds needs a response with one mean for each row")
    if "y" not in statistics or statistics["y"].ndim != 2:
        raise ValueError("the command line predicts one response for each row: use lz.predict")
    if classes is not None and "class" in statistics["mean"].dims:
        probabilities = statistics["mean"].loc["mean"].values
        summary = pd.DataFrame(probabilities, columns=[f"p_{name}" for name in classes])
        return summary.assign(**{"class": [classes[code] for code in probabilities.argmax(1)]})

    def spread_of(site: str) -> dict[str, Any]:
        labels = dict(zip(("lower", "upper"), map(percent, INTERVAL), strict=True))
        labels |= {"sd": "sd"} if extras.sd else {}
        return {
            f"{site}_{end}": statistics[site].loc[label].values for end, label in labels.items()
        }

    summary = pd.DataFrame({"mean": statistics.get("mean", statistics["y"]).loc["mean"]})
    summary = summary.assign(**spread_of("mean") if "mean" in statistics else {})
    if extras.exceeds is not None:
        summary[EXCEEDS] = statistics["mean"].loc[EXCEEDS].values
    if classes is None:
        return summary.assign(**spread_of("y"))
    say(f"The mean is the probability of class {classes[1]!r}.")
    summary["class"] = [classes[int(probability > 0.5)] for probability in summary["mean"]]
    return summary


def _scores(summary: pd.DataFrame, truth: np.ndarray, classes: list[Any] | None) -> str:
    known = ~np.isnan(truth)
    if not known.any():
        return "none, because the column is empty"
    summary, truth = summary[known], truth[known]
    if classes is None:
        error = np.sqrt(np.mean((summary["mean"] - truth) ** 2))
        covered = np.mean((summary["y_lower"] <= truth) & (truth <= summary["y_upper"]))
        return f"RMSE {error:.4g}, 90% intervals cover {covered:.1%}, over {len(truth)} rows"
    probabilities = summary.iloc[:, : len(classes)].to_numpy()
    if "mean" in summary:
        probabilities = np.column_stack([1 - summary["mean"], summary["mean"]])
    loss = -np.mean(np.log(probabilities[np.arange(len(truth)), truth.astype(int)]))
    wrong = np.mean(probabilities.argmax(1) != truth)
    return f"log loss {loss:.3f}, error rate {wrong:.3f}, over {len(truth)} rows"
