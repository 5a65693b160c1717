"""The three parameterisations of a model, each a plain NumPyro model with the same posterior."""

import functools
from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np

from .mark import Mark, realise, sample_centered, sample_noncentered
from .messages import Model, outside_traces
from .riemannian import whiten

_DATA_SETS_KEPT = 4
_wrapped: WeakKeyDictionary[Model, tuple[Model, str]] = WeakKeyDictionary()


def unwrap(model: Model) -> tuple[Model, str | None]:
    """The model inside a variant wrapper, and the variant's name if there is a wrapper."""
    return next((inner for wrapper, inner in _wrapped.items() if wrapper is model), (model, None))


def _register(wrapper: Model, model: Model, variant: str) -> Model:
    functools.update_wrapper(wrapper, model, updated=())
    _wrapped[wrapper] = model, variant
    return wrapper


def _realised(model: Model, method: Callable[[Mark], jax.Array], variant: str) -> Model:
    model, _ = unwrap(model)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with realise(method):
            return model(*args, **kwargs)

    return _register(wrapper, model, variant)


def centered(model: Model) -> Model:
    """The model with each latent sampled directly, as f ~ N(mean, K)."""
    return _realised(model, sample_centered, "centered")


def noncentered(model: Model) -> Model:
    """The model with `<name>_white` ~ N(0, I) and f = mean + L `<name>_white`, the default."""
    return _realised(model, sample_noncentered, "noncentered")


def riemannian(model: Model) -> Model:
    """The model with `<name>_white` whitened by the Fisher metric, so nearly N(0, I) a posteriori.

    The metric is fitted when the model first meets a data set. `<name>_white` has meaning only
    with that data, so predict from f or with `latentzoo.predict`.
    """
    model, _ = unwrap(model)
    fitted: dict[Hashable, Callable[[], Any]] = {}

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        leaves, layout = jax.tree.flatten((args, kwargs))
        data = layout, *map(_fingerprint, leaves)
        if data not in fitted:
            if len(fitted) == _DATA_SETS_KEPT:
                del fitted[next(iter(fitted))]
            fitted[data] = outside_traces(lambda: whiten(lambda: model(*args, **kwargs)))
        return fitted[data]()

    return _register(wrapper, model, "riemannian")


def _fingerprint(argument: Any) -> Hashable:
    if isinstance(argument, jax.core.Tracer):
        raise ValueError(
            "the Riemannian variant is fitted to the data, so it cannot take traced arguments: "
            "leave jit_model_args=False"
        )
    if not hasattr(argument, "__array__"):
        return argument if isinstance(argument, str | int | float) else id(argument)
    values = np.asarray(argument)
    content = repr(values.tolist()) if values.dtype == object else values.tobytes()
    return values.shape, content, tuple(getattr(argument, "columns", ()))


VARIANTS: dict[str, Callable[[Model], Model]] = {
    "centered": centered,
    "noncentered": noncentered,
    "riemannian": riemannian,
}
