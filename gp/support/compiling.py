"""`jax.jit` with less effort from the compiler, which otherwise takes longer than a whole fit."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax


@functools.cache
def _options() -> dict[str, Any]:
    """XLA's options come and go between releases, so each is tried. The user's own flags win."""
    wanted: dict[str, Any] = {
        "xla_backend_optimization_level": 1,  # with the next option, 0 miscompiles Matern 1/2
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_prefer_vector_width": 512,
    }
    accepted = {}
    for name, value in wanted.items():
        try:
            jax.jit(lambda: ()).lower().compile({name: value})
        except jax.errors.JaxRuntimeError:
            continue
        if name not in os.environ.get("XLA_FLAGS", ""):
            accepted[name] = value
    return accepted


def jit_lightly(function: Callable[..., Any]) -> Any:
    """As fast as `jax.jit`, for a third of the compile time."""
    return jax.jit(function, compiler_options=_options())
