"""The three parameterisations of a model, each a plain NumPyro model with the same posterior."""

import functools
import pickle
import sys
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any

import jax
import numpy as np

from ..support.messages import Model, outside_traces
from ..tracing.mark import Mark, realise, sample_centered, sample_noncentered
from .riemannian import whiten

_DATA_SETS_KEPT = 4


class _Variant:
    """A model in other coordinates. Unlike a closure, it can be pickled."""

    def __init__(self, model: Model, variant: str, run: Model) -> None:
        functools.update_wrapper(self, model, updated=())
        self.model, self.variant, self._run = model, variant, run

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(*args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Model:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        # As a decorator it has taken the model's name, so pickle can find only the wrapper.
        return name if found is self else (VARIANTS[self.variant], (self.model,))


def unwrap(model: Model) -> tuple[Model, str | None]:
    """The model inside a variant wrapper, and the variant's name if there is a wrapper."""
    return (model.model, model.variant) if isinstance(model, _Variant) else (model, None)


def _realised(model: Model, method: Callable[[Mark], jax.Array], variant: str) -> Model:
    model, _ = unwrap(model)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with realise(method):
            return model(*args, **kwargs)

    return _Variant(model, variant, wrapper)


def centered(model: Model) -> Model:
    """The model with each latent sampled directly, as f ~ N(mean, K).

    Args:
        model: a NumPyro model function.

    Returns:
        A NumPyro model with the same arguments and posterior.
    """
    return _realised(model, sample_centered, "centered")


def noncentered(model: Model) -> Model:
    """The model with `<name>_white` ~ N(0, I) and f = mean + L `<name>_white`, the default.

    Args:
        model: a NumPyro model function.

    Returns:
        A NumPyro model with the same arguments and posterior.
    """
    return _realised(model, sample_noncentered, "noncentered")


def riemannian(model: Model) -> Model:
    """The model with `<name>_white` whitened by the Fisher metric, so nearly N(0, I) a posteriori.

    The metric is fitted when the model first meets a data set. `<name>_white` has meaning only
    with that data, so predict from f or with `latentzoo.predict`.

    Args:
        model: a NumPyro model function.

    Returns:
        A NumPyro model with the same arguments and posterior.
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

    return _Variant(model, "riemannian", wrapper)


def _fingerprint(argument: Any) -> Hashable:
    if isinstance(argument, jax.core.Tracer):
        raise ValueError(
            "the Riemannian variant is fitted to the data, so it cannot take traced arguments: "
            "leave jit_model_args=False"
        )
    if not hasattr(argument, "__array__"):
        return argument if isinstance(argument, str | int | float) else id(argument)
    if type(argument) is np.ndarray or isinstance(argument, jax.Array):
        values = np.asarray(argument)
        content = repr(values.tolist()) if values.dtype == object else values.tobytes()
        return values.shape, values.dtype, content
    return pickle.dumps(argument)  # which also holds any names, mask, zone and declared order


VARIANTS: dict[str, Callable[[Model], Model]] = {
    "centered": centered,
    "noncentered": noncentered,
    "riemannian": riemannian,
}
