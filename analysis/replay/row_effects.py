"""Which of a fit's sampled sites carry over to new rows, and whether they cover those rows."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from jax import Array
from jax import numpy as jnp
from numpyro import handlers

from latentzoo.gp.jaxpr.dependence import dependence
from latentzoo.gp.jaxpr.indexing import index_past_the_end
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.data import Data, shape_of, take_rows
from latentzoo.gp.support.declaration import ROW
from latentzoo.gp.support.notes import PredictionWarning, note
from latentzoo.gp.tracing.ima import defer_ima
from latentzoo.gp.tracing.joint import numbers_in
from latentzoo.gp.tracing.mark import collecting_marks, realise
from latentzoo.inference.core.layout import Layout
from latentzoo.inference.results.groups import group, with_role

from .arguments import NewArguments
from .fitted_draws import Draw
from .responses import Unobserved

_FAR_BELOW = -(10**8)  # an index that wrapping round does not bring into range


def shared_parameters(arguments: NewArguments) -> list[str]:
    """The sampled sites that carry over. One with a value for each row is drawn afresh."""
    names, shapes = with_role(arguments.fit, "parameter"), arguments.training.shapes
    if absent := [
        name for name in (*names, *with_role(arguments.fit, "latent", "term")) if name not in shapes
    ]:
        raise ValueError(f"this is not the fitted model: it has no site {absent[0]!r}")
    if not has_new_rows(arguments):
        return names
    declared = arguments.declared.sites
    names = [name for name in names if ROW not in declared.get(name, ())]
    if not any(name not in declared and _as_long_as_rows(arguments, name) for name in names):
        return names
    shorter = {name: _all_but_last_row(arguments.stored[name]) for name in arguments.row_wise}
    probed = Layout(arguments.bound(arguments.stored | shorter)).shapes
    return [name for name in names if name in declared or probed.get(name) == shapes[name]]


def _all_but_last_row(data: Data) -> Data:
    if isinstance(data, list | tuple):
        return data[:-1]
    return take_rows(data, np.arange(shape_of(data)[0] - 1))


def has_new_rows(arguments: NewArguments) -> bool:
    return any(name in arguments.new for name in arguments.row_wise)


def _as_long_as_rows(arguments: NewArguments, site: str) -> bool:
    return bool(arguments.row_counts & set(arguments.training.shapes[site]))


def read_beside(
    arguments: NewArguments, layout: Layout, names: list[str], held: Collection[str]
) -> list[str]:
    """Those of the named sites that still matter once the `held` ones have been given values."""
    if not (names and held):
        return names

    def matters(name: str) -> bool:
        def numbers(rest: Draw, own: Draw) -> Array:
            return _distributions(arguments, arguments.values, rest | own)

        rest, own = ({n: np.ones(layout.shapes[n]) for n in each} for each in (held, [name]))
        return bool(dependence(numbers, rest, own).degree)

    return list(filter(matters, names))


def note_effects(
    arguments: NewArguments, layout: Layout, shared: list[str], redrawn: list[str]
) -> None:
    """Say what becomes of each site that the new rows could take in more than one way."""
    if redrawn:
        note(
            f"the values of {', '.join(map(repr, redrawn))} belong to the fitted rows, so they are "
            "drawn afresh from the prior, as for new rows. To keep the fitted values, call "
            "predict(fit) with no new data, or posterior_predictive(fit)",
            PredictionWarning,
        )
    counts = {n for site in (*layout.latents, *layout.responses) for n in layout.shapes[site][:1]}
    for name in shared:
        fitted, now = arguments.training.shapes[name], layout.shapes.get(name)
        if now not in (None, fitted):
            note(
                f"site {name!r} was fitted with shape {fitted}, but the new data gives it {now}. "
                "The fitted values are used, which is right only if levels are numbered as in the "
                "fit: compute their list with latentzoo.from_data",
                PredictionWarning,
            )
        elif name in arguments.declared.sites:
            continue
        elif has_new_rows(arguments) and counts & arguments.row_counts & set(fitted):
            note(
                f"site {name!r} has as many values as the fit had rows, and they are kept for the "
                "new rows. To say which is meant, give its dimensions to latentzoo.declare",
                PredictionWarning,
            )


def require_fitted_levels(arguments: NewArguments, shared: list[str]) -> None:
    """JAX would give a level past the last one its effect, and count a negative one backwards."""
    posterior = group(arguments.fit, "posterior")
    held: Draw = {name: posterior[name].values[0, 0] for name in shared}
    if index := _index_past_the_end(arguments, arguments.values, held):
        raise ValueError(
            f"with the new data, the index in {index} lies past the end of its array, so it names "
            "a level that the fit has no effect for. To predict a new level from its prior, fit a "
            "model whose array has an entry for it"
        )
    if all(np.size(value) < 2 for value in held.values()):
        return
    for name, new in arguments.new.items():
        if (codes := _codes(new)).size and (fitted := _codes(arguments.stored.get(name))).size:
            with suppress(IndexError, ValueError):  # NumPy's arrays and terms refuse a far index
                _note_unfitted_codes(arguments, held, name, codes, fitted)


def _note_unfitted_codes(
    arguments: NewArguments, held: Draw, name: str, codes: np.ndarray, fitted: np.ndarray
) -> None:
    """A code that acts as an absurd one does has no effect of its own."""

    def replacing(chosen: np.ndarray, code: int) -> dict[str, Any]:
        return arguments.values | {name: np.where(chosen, code, codes.astype(int))}

    low, high = codes < fitted.min(), codes > fitted.max()
    if low.any() and (index := _index_past_the_end(arguments, replacing(low, _FAR_BELOW), held)):
        note(
            f"{name} is lower in the new data than in the fit. If that makes the index in {index} "
            "negative, as pandas' code for an unseen level is, it counts from the last level, and "
            "the result is wrong",
            PredictionWarning,
        )
    elif (low | high).any():
        tried = arguments.values, *(replacing(low | high, c) for c in (_FAR_BELOW, fitted.max()))
        given, absurd, known = jit_lightly(
            lambda held: [_distributions(arguments, values, held) for values in tried]
        )(held)
        if np.array_equal(given, absurd) and not np.array_equal(given, known):
            note(
                f"{name} holds a level that the fit did not, and the model gives it no effect at "
                "all: to predict it from its prior, fit a model whose array has an entry for it",
                PredictionWarning,
            )


def _codes(value: Any) -> np.ndarray:
    """Empty, unless the value is an array or a series of whole numbers."""
    whole = getattr(getattr(value, "dtype", None), "kind", None) == "i"
    return np.asarray(value) if whole else np.zeros(0)


def _index_past_the_end(
    arguments: NewArguments, values: Mapping[str, Any], held: Draw
) -> str | None:
    return index_past_the_end(partial(_distributions, arguments, values), held)


def _distributions(arguments: NewArguments, values: Mapping[str, Any], held: Draw) -> Array:
    """The numbers in every site's distribution and every mark, with these arguments."""
    with (
        handlers.block(),
        collecting_marks() as marks,
        handlers.trace() as trace,
        handlers.seed(rng_seed=0),
        handlers.substitute(data=held),
        Unobserved(),
        defer_ima({}),
        realise(lambda mark: mark.record(jnp.ones(mark.field_shape))),
    ):
        arguments.bound(values)()
    parts = [site["fn"] for site in trace.values() if site["type"] == "sample"]
    parts += [(m.prior.fingerprint(), m.prior.variances(), m.mean, m.scale) for m in marks]
    return jnp.concatenate(numbers_in(parts))
