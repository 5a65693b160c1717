"""A point pattern's covariates, from a table or from functions, at the places that need them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from latentzoo.gp.support.data import NUMBER, as_array, as_floats, as_table, kind_of, shape_of
from latentzoo.gp.support.declaration import declare
from latentzoo.gp.support.messages import from_data, outside_traces
from latentzoo.gp.support.remembering import remembered
from latentzoo.gp.support.validation import listed

from . import read
from .interpolation import surface
from .window import Window

Source = Callable[[np.ndarray], np.ndarray]  # from places to values, with NaN where it has none
_ROUNDING = 1e-12  # of a covariate's size: interpolating a constant leaves less spread than this


class Covariates(NamedTuple):
    values: np.ndarray  # a column for each, less its mean over the window
    spread: np.ndarray  # their standard deviations over the window


def read_covariates(
    covariates: Any, axes: list[str], window: Window, places: np.ndarray, areas: np.ndarray | None
) -> Covariates:
    """At cells with these `areas` in the window, or else at locations to predict at.

    A cell outside the window takes each covariate's mean.
    """
    sources = _sources(covariates, axes, window)
    names = from_data("covariate_names", lambda: list(sources))
    if absent := [name for name in names if name not in sources]:
        raise ValueError(f"covariates lacks the fitted covariate(s) {listed(absent)}")
    needed = np.ones(len(places), bool) if areas is None else areas > 0
    found = np.column_stack([sources[name](places[needed]) for name in names])
    for name, column in zip(names, found.T, strict=True):
        _require_finite(name, column, places[needed], at_locations=areas is None)
    weights = None if areas is None else areas[needed]
    fitted = from_data("covariate_scales", lambda: _scales(names, found, weights))
    declare(sites={"beta": ["coefficient"]}, coords={"coefficient": names})
    values = np.zeros((len(places), len(names)))
    values[needed] = found - fitted["centre"]
    return Covariates(values, fitted["spread"])


def _scales(names: list[str], values: np.ndarray, weights: np.ndarray | None) -> dict[str, Any]:
    centre = np.average(values, 0, weights)
    spread = np.sqrt(np.average((values - centre) ** 2, 0, weights))
    for name, level, sd in zip(names, centre, spread, strict=True):
        if sd <= _ROUNDING * abs(level):
            raise ValueError(
                f"covariate {name!r} is constant, at {level:g} in every cell of the window, so it "
                "cannot be told from the intercept: leave it out, or use a finer grid"
            )
    return {"centre": centre, "spread": spread}


def _written(place: np.ndarray) -> str:
    return f"({', '.join(f'{each:.10g}' for each in place)})"


def _require_finite(name: str, values: np.ndarray, places: np.ndarray, at_locations: bool) -> None:
    if np.isfinite(values).all():
        return
    row = int(np.argmin(np.isfinite(values)))
    if np.isinf(values[row]):
        raise ValueError(
            f"covariate {name!r} must be finite, but is {values[row]} at {_written(places[row])}: "
            "cap or transform it"
        )
    if at_locations:
        raise ValueError(
            f"covariate {name!r} does not cover row {row} (counting from 0) of locations, "
            f"{_written(places[row])}: leave that location out, or pass covariates that reach it"
        )
    raise ValueError(
        f"covariate {name!r} does not cover the window, being missing at {_written(places[row])}: "
        "give it a value there, or cut that part from the window"
    )


def _sources(covariates: Any, axes: list[str], window: Window) -> dict[str, Source]:
    sources: dict[str, Source]
    if isinstance(covariates, Mapping) and not isinstance(covariates, xr.Dataset):
        sources = {str(n): partial(_called, str(n), each, axes) for n, each in covariates.items()}
    else:
        table = _table(covariates, axes)
        own = read.coordinates("covariates", table[axes], len(axes))[0]
        sources = {
            str(name): partial(_interpolated, str(name), own, _numbers(str(name), column), window)
            for name, column in table.drop(columns=axes).items()
        }
    if not sources:
        raise ValueError("covariates holds no covariate: add one, or leave the argument out")
    return sources


def _called(name: str, function: Any, axes: list[str], places: np.ndarray) -> np.ndarray:
    form = f"a function that takes the arrays {', '.join(axes)}, and gives a number for each place"
    if not callable(function):
        raise TypeError(
            f"covariate {name!r} must be {form}: for columns of values, pass a DataFrame"
        )

    def evaluate() -> np.ndarray:
        with np.errstate(all="ignore"):  # what is not finite gets an error that says where
            return as_array(function(*places.T.copy()))

    try:
        values = outside_traces(evaluate)  # it may be written in jax.numpy
    except (TypeError, ValueError) as error:
        raise ValueError(f"covariate {name!r} must be {form}, but it failed: {error}") from error
    if values.shape not in ((), (len(places),)) or values.dtype.kind not in "biuf":
        raise ValueError(
            f"covariate {name!r} must be {form}, but for {len(places)} places it gave "
            f"{values.dtype} of shape {values.shape}"
        )
    return np.broadcast_to(values.astype(float), len(places))


def _table(covariates: Any, axes: list[str]) -> pd.DataFrame:
    if isinstance(covariates, xr.DataArray) and set(axes) & set(covariates.coords):
        covariates = covariates.to_dataset(name=covariates.name or "covariate")
    if isinstance(covariates, xr.Dataset):
        table = covariates.to_dataframe().reset_index()
        table = table[[name for name in table if name in axes or name in covariates.data_vars]]
    elif shape_of(covariates):
        table = as_table("covariates", covariates)
    else:
        raise TypeError(
            "covariates must be a table, or a dict from names to functions of the coordinates, "
            f"not a {type(covariates).__name__}"
        )
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"covariates has two columns named {twice!r}")
    if any(name not in table for name in axes):
        raise ValueError(
            f"covariates needs the points' coordinates as columns named {listed(axes)}, but "
            f"it has {listed(table.columns.tolist())}"
        )
    return table


def _numbers(name: str, column: pd.Series) -> np.ndarray:
    values = as_floats(column)
    faulty = (np.isnan(values) | (kind_of(column.dtype) != NUMBER)) & column.notna().to_numpy()
    rule = "must hold numbers (give a category as columns of 0 and 1)"
    read.reject(f"covariate {name!r}", faulty, column, rule)
    return values


@remembered(64)  # a model is traced many times
def _interpolated(
    name: str, own: np.ndarray, values: np.ndarray, window: Window, places: np.ndarray
) -> np.ndarray:
    """Only what lies inside the window has to be known."""
    if (repeated := pd.DataFrame(own).duplicated().to_numpy()).any():
        raise ValueError(
            f"covariates has several rows at {_written(own[repeated][0])}: keep one, or their mean"
        )
    faulty = np.isinf(values) & window.surrounds(own)
    _require_finite(name, values[faulty], own[faulty], at_locations=False)
    if not np.isfinite(values).any():
        return np.full(len(places), np.nan)
    measured = surface(own, np.where(np.isinf(values), np.nan, values))
    gaps = measured.gaps()
    gaps = gaps[window.surrounds(gaps)]
    _require_finite(name, np.full(len(gaps), np.nan), gaps, at_locations=False)
    return measured.at(places, lenient=window.holds(places))
