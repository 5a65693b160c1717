"""`latentzoo fit`."""

import inspect
import json
import warnings
from pathlib import Path
from typing import Any

import xarray as xr

from latentzoo.analysis.diagnostics import diagnose
from latentzoo.inference.arviz_compat import assemble, groups_of
from latentzoo.inference.fit import Fit
from latentzoo.inference.sampling import sample
from latentzoo.inference.storage import save
from latentzoo.tables import Table
from latentzoo.zoo import ZOO

from .output import check_writable, say, warn
from .selection import Columns, find_model


def parse_options(words: list[str]) -> dict[str, Any]:
    """`--latent-dim 2 --kernel=rbf` as keywords. A value is JSON where it can be, or else text."""
    options, words = {}, list(words)
    while words:
        flag, given, text = words.pop(0).partition("=")
        if not flag.startswith("--"):
            raise ValueError(
                f"unexpected argument {flag!r}: a model's options look like --name VALUE"
            )
        if not given:
            if not words or words[0].startswith("--"):
                raise ValueError(f"{flag} is not an option of fit, or needs a value")
            text = words.pop(0)
        try:
            value = json.loads(text)
        except ValueError as error:
            if text.startswith("{"):
                raise ValueError(f"{flag} is not valid JSON: {error}") from None
            value = text
        options[flag[2:].replace("-", "_")] = value
    return options


def sample_quietly(*args: Any, **kwargs: Any) -> Fit:
    """`sample`, for a caller that reports convergence itself."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "this run has not converged")
        return sample(*args, **kwargs)


def run(
    model_name: str,
    path: Path,
    decimal: str | None,
    columns: Columns,
    settings: dict[str, Any],
    extra: list[str],
    out: Path,
    overwrite: bool,
) -> None:
    check_writable(out, overwrite, inputs=(path,))
    model, options = find_model(model_name), parse_options(extra)
    if model_name in ZOO:
        supervised = "x" in inspect.signature(model).parameters
        if supervised != (columns.target is not None):
            fault = "needs --target COL" if supervised else "has no target: use --label COL"
            raise ValueError(f"{model_name} {fault}")
    table = Table.read(path, decimal)
    columns = columns.found_in(table)
    x, by_row = columns.arguments(table, model)
    data = [x]
    if columns.target is not None:
        own = model_name not in ZOO
        data.append(
            table.numbers([columns.target]).to_numpy()[:, 0]
            if own
            else table.column(columns.target)
        )
    target = f"; target {columns.target}" * (columns.target is not None)
    say(f"Read {len(x)} rows from {path}: inputs {', '.join(columns.inputs or [])}{target}")

    fit = sample_quietly(model, *data, **settings, **by_row, **options)
    if columns.label is not None:
        labels = xr.Dataset({"label": ("row", table.text(columns.label).to_numpy(str))})
        fit.idata = assemble(groups_of(fit.idata) | {"constant_data": labels}, fit.idata.attrs)
    columns.store(fit)
    save(fit, out)
    say(f"{fit}\nRoute: {fit.reason}.")
    verdict = diagnose(fit)
    say(f"\n{verdict.table.round({'r_hat': 3, 'ess_bulk': 0, 'ess_tail': 0})}\n")
    if verdict.ok:
        say(verdict)
    else:
        warn(f"Warning: {verdict}")
    say(f"Wrote {out}")
