"""Works out the arguments of a model for prediction: which are new, kept, or left out."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from latentzoo.gp.messages import Model
from latentzoo.inference.fit import Fit, group
from latentzoo.inference.layout import Layout
from latentzoo.inference.problem import bind, name_of
from latentzoo.inference.storage import missing_arguments


def require_model(fit: Fit) -> Model:
    """The fit's model function, or an error that names what `load` must be given."""
    group(fit, "posterior")
    needs = ["model"] * (fit.model is None) + missing_arguments(fit)
    if needs or fit.model is None:
        raise ValueError(
            f"a run file holds no functions or priors, and this run of {fit.idata.attrs['model']} "
            f"needs: load(path, {', '.join(f'{name}=...' for name in needs)})"
        )
    return fit.model


def table_like_fitted(fit: Fit, rows: int) -> Any:
    """A stand-in for a GPLVM's data, which gives the model its number of rows."""
    call = inspect.signature(require_model(fit)).bind(*fit.args, **fit.kwargs)
    table = next(iter(call.arguments.values()))
    table = table.iloc if isinstance(table, pd.DataFrame | pd.Series) else np.asarray(table)
    return table[np.arange(rows) % len(table[:])]


def _length(value: Any) -> int | None:
    is_data = isinstance(value, list | tuple) or (hasattr(value, "shape") and np.ndim(value) > 0)
    return len(value) if is_data else None


def _like_stored(name: str, new: Any, stored: Any) -> Any:
    """A new table with the fitted one's columns, in their order. A constant one may be absent."""
    if _length(new) is None or not hasattr(stored, "shape") or np.ndim(stored) not in (1, 2):
        return new
    tables = [each for each in (new, stored) if isinstance(each, pd.DataFrame)]
    if len(tables) == 2 and all(isinstance(column, str) for each in tables for column in each):
        if absent := [c for c in stored if c not in new and stored[c].nunique() > 1]:
            raise ValueError(f"{name} lacks the fitted column(s) {', '.join(map(repr, absent))}")
        new = new[[column for column in stored if column in new]]
        stored = stored[new.columns]
    now, before = (_holds_dates(each) for each in (new, stored))
    if len(now) != len(before):
        raise ValueError(f"{name} has {len(now)} column(s), but the fit had {len(before)}")
    if now != before:
        raise ValueError(f"{name} must hold dates where the fit had dates, and only there")
    return new


def _holds_dates(table: Any) -> list[bool]:
    if isinstance(table, pd.DataFrame | pd.Series):
        return [dtype.kind == "M" for dtype in pd.DataFrame(table).dtypes]
    values = np.asarray(table)
    columns = pd.DataFrame(values.reshape(len(values), -1)).infer_objects()
    return _holds_dates(columns)


class NewArguments:
    """New values replace stored ones. Stored data with a value for each row is never reused."""

    def __init__(self, fit: Fit, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        self.fit, self.model = fit, require_model(fit)
        self.signature = inspect.signature(self.model)
        self.stored = self.signature.bind(*fit.args, **fit.kwargs).arguments
        try:
            self.new = self.signature.bind_partial(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{name_of(self.model)}: {error}") from None
        self.constants = dict(fit.constants)  # the fitted data adds any that an older run lacks
        self.training = Layout(bind(self.model, fit.args, fit.kwargs, self.constants))
        by_row = [*self.training.latents, *self.training.observed]
        self.row_counts = {n for name in by_row for n in self.training.shapes[name][:1]}
        self.row_wise = [n for n, value in self.stored.items() if _length(value) in self.row_counts]

        for name in self.new.keys() & self.row_wise:
            self.new[name] = _like_stored(name, self.new[name], self.stored[name])
        self.values = self.stored | self.new
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                self.values[name] = self.stored.get(name, {}) | self.new.get(name, {})
        if self.new.keys() & self.row_wise:
            for name in (name for name in self.row_wise if name not in self.new):
                if not self._is_response(name):
                    raise ValueError(
                        f"the fit had a value of {name!r} for each row, so prediction needs a new "
                        f"one: pass {name}=..."
                    )
                self.values[name] = None

    def bound(self, values: Mapping[str, Any]) -> Callable[[], Any]:
        call = inspect.BoundArguments(self.signature, dict(values))  # type: ignore[arg-type]
        return bind(self.model, call.args, call.kwargs, dict(self.constants))

    def layout(self) -> Layout:
        """Of the model with the new arguments."""
        return Layout(self.bound(self.values), tuple(self.training.observed))

    def _is_response(self, name: str) -> bool:
        try:
            without = Layout(self.bound(self.stored | {name: None}))
        except (TypeError, ValueError, AttributeError):
            return False
        return len(without.observed) < len(self.training.observed)
