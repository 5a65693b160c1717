"""Compiles a function once for all data of one shape, in the background, and with little effort."""

import functools
import os
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import jax

from .device import device, on_accelerator
from .replaceable import Replaceable
from .skeleton import Ahead, Skeleton, split

COMPILING_EVENT = "/latentzoo/compiling"
_PROGRAMS_KEPT = 64  # a fit makes about ten


@functools.cache
def _options() -> dict[str, Any]:
    """XLA's options come and go between releases, so each is tried. The user's own flags win."""
    wanted: dict[str, Any] = {
        "xla_backend_optimization_level": 1,  # with the next option, 0 miscompiles Matern 1/2
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_prefer_vector_width": 512,
    }
    accepted, nothing = {}, jax.jit(lambda: ()).lower()
    for name, value in wanted.items():
        try:
            nothing.compile({name: value})
        except jax.errors.JaxRuntimeError:
            continue
        if name not in os.environ.get("XLA_FLAGS", ""):
            accepted[name] = value
    return accepted


@functools.lru_cache(_PROGRAMS_KEPT)
def _compiled(skeleton: Skeleton, types: tuple[Any, ...], settings: Hashable) -> Future[Any]:
    """`settings` are those of JAX that lowering reads, so that a change in them is a miss."""

    def program(*values: Any) -> list[Any]:
        return skeleton.run(
            [jax.new_ref(v) if t.is_ref else v for v, t in zip(values, types, strict=True)]
        )

    lowered, thread = (
        jax.jit(program).lower(*(t.update(is_ref=False) for t in types)),
        ThreadPoolExecutor(1),
    )
    job = thread.submit(lowered.compile, {} if on_accelerator() else _options())
    thread.shutdown(wait=False)
    return job


def _type(value: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(value.shape, value.dtype, is_ref=isinstance(value, jax.Ref))


def _compiling(skeleton: Skeleton, values: list[Any]) -> Future[Any]:
    settings = device(), jax.config.jax_threefry_partitionable
    return _compiled(skeleton, tuple(map(_type, values)), settings)


def _loader(value: Any) -> Callable[[], Any]:
    """A function that gives a piece of data's present value on the device."""
    if isinstance(value, Ahead):
        job, inputs = _compiling(value.skeleton, value.data), list(map(_loader, value.data))
        return functools.cache(lambda: _awaited(job)(*(load() for load in inputs))[0])
    if isinstance(value, jax.Ref):
        holder = Replaceable.holding(value)
        return lambda: holder.value
    loaded = jax.device_put(value)
    return lambda: loaded


def form_of(tree: Any) -> Hashable:
    """Trees of one form share a compiled program."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, *((getattr(x, "shape", ()), getattr(x, "dtype", type(x))) for x in leaves)


@contextmanager
def _timed() -> Iterator[None]:
    began = time.time()  # the clock of JAX's own events
    yield
    jax.monitoring.record_event_time_span(COMPILING_EVENT, began, time.time())


def _awaited(compiling: Future[Any]) -> Any:
    with nullcontext() if compiling.done() else _timed():
        return compiling.result()


class _Prepared(NamedTuple):
    compiling: Future[Any]
    data: list[Callable[[], Any]]
    shapes: Any  # of the result
    structure: Any


class Program:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = jax.jit(function)
        self._prepared: dict[Hashable, _Prepared] = {}

    def prepare(self, *args: Any) -> Any:
        """Trace it for arguments of this form, and start compiling. Returns the result's shapes."""
        return self._for(args).shapes

    def wait(self, *args: Any) -> None:
        """Until it is compiled for this form. After that, any thread may call it."""
        prepared = self._for(args)
        for load in prepared.data:  # some are computed by programs of their own
            load()
        _awaited(prepared.compiling)

    def __call__(self, *args: Any) -> Any:
        leaves = jax.tree.leaves(args)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return self._function(*args)  # as a part of the caller's program
        prepared = self._for(args)
        data = (load() for load in prepared.data)
        return prepared.structure.unflatten(_awaited(prepared.compiling)(*data, *leaves))

    def _for(self, args: tuple[Any, ...]) -> _Prepared:
        if (prepared := self._prepared.get(form := form_of(args))) is None:
            with _timed():
                prepared = self._prepared[form] = self._trace(args)
        return prepared

    def _trace(self, args: tuple[Any, ...]) -> _Prepared:
        traced = self._function.trace(*args)
        skeleton, data = split(traced.jaxpr)
        loaders, shapes = list(map(_loader, data)), traced.out_info
        compiling = _compiling(skeleton, [*data, *traced.jaxpr.in_avals])
        return _Prepared(compiling, loaders, shapes, jax.tree.structure(shapes))


def jit_lightly(function: Callable[..., Any]) -> Program:
    """Like `jax.jit`, but the function may not close over a traced value."""
    return Program(function)
