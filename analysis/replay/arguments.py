"""Works out the arguments of a model for prediction: which are new, kept, or left out."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from scipy import sparse

from latentzoo.gp.support.data import note_unaligned, shape_of
from latentzoo.gp.support.messages import Model
from latentzoo.inference.core.layout import Layout
from latentzoo.inference.core.problem import bind, name_of
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import group
from latentzoo.inference.storage.run_file import missing_arguments

from .matching import holds_times, like_fitted


def require_model(fit: Fit) -> Model:
    """The fit's model function, or an error that names what `load` must be given."""
    group(fit, "posterior")
    needs = (["model"] if fit.model is None else []) + missing_arguments(fit)
    if needs or fit.model is None:
        raise ValueError(
            f"a run file holds no functions or priors, and this run of {fit.idata.attrs['model']} "
            f"needs: load(path, {', '.join(f'{name}=...' for name in needs)})"
        )
    return fit.model


class NewArguments:
    """New values replace stored ones. Stored data with a value for each row is never reused."""

    def __init__(
        self,
        fit: Fit,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
        named: Mapping[str, Any] | None = None,
    ) -> None:
        """`named` gives arguments by name, even those that the model takes by position alone."""
        self.fit, self.model = fit, require_model(fit)
        self.signature = inspect.signature(self.model)
        self.stored = self.signature.bind(*fit.args, **fit.kwargs).arguments
        try:
            self.new = self.signature.bind_partial(*args, **kwargs or {}).arguments
        except TypeError as error:
            raise TypeError(f"{name_of(self.model)}: {error}") from None
        self.new |= named or {}
        self.constants = dict(fit.constants)  # the fitted data adds any that an older run lacks
        self.training = Layout(bind(self.model, fit.args, fit.kwargs, self.constants))
        self.row_counts = self.training.row_counts
        self.declared = self.training.declared
        self.row_wise = [name for name in self.stored if self._runs_over_rows(name)]

        for name in self.new.keys() & self.stored.keys():
            new, stored = self.new[name], self.stored[name]
            if name in self.row_wise or isinstance(stored, Mapping) or holds_times(stored):
                self.new[name] = like_fitted(name, new, stored, self.constants)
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

    def _runs_over_rows(self, name: str) -> bool:
        length = shape_of(self.stored[name])[:1]
        if self.declared.arguments is None:
            if self.training.terms and sparse.issparse(self.stored[name]):
                return False  # a graph or a precision, which is over levels
            return bool(self.row_counts.intersection(length))
        return self.declared.by_row(name) and bool(length)

    def bound(self, values: Mapping[str, Any]) -> Callable[[], Any]:
        call = inspect.BoundArguments(self.signature, dict(values))  # type: ignore[arg-type]
        return bind(self.model, call.args, call.kwargs, dict(self.constants))

    def layout(self, whole: bool = True, stand_ins: Collection[str] = ()) -> Layout:
        """Of the model with the new arguments, of which `stand_ins` only set its number of rows.

        With `whole`, it restores any dropped columns.
        """
        layout = Layout(self.bound(self.values), tuple(self.training.observed), whole)
        note_unaligned({n: self.new[n] for n in self.new if n not in stand_ins}, layout.row_counts)
        return layout

    def _is_response(self, name: str) -> bool:
        try:
            without = Layout(self.bound(self.stored | {name: None}))
        except (TypeError, ValueError, AttributeError):
            return False
        return len(without.observed) < len(self.training.observed)
