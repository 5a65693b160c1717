"""Who wrote an equation of a JAX program: a library, or the model's author."""

from collections.abc import Iterator
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

import jax
import numpyro

_JAX = Path(jax.__file__).parent
_LIBRARIES = _JAX, Path(numpyro.__file__).parent, Path(__file__).parents[1]
_TRANSFORMATIONS = _JAX / "_src", _JAX / "_src/interpreters"  # they only pass a request on


def _in_library(file: str | None) -> bool:
    return file is not None and any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)


def _frames(equation: Any) -> Iterator[Any]:
    """The calls that made the equation, innermost first, up to the start of its tracing."""
    traceback = equation.source_info.traceback
    frames = traceback.frames if traceback else []
    return takewhile(lambda frame: not frame.function_name.startswith("trace_to_jaxpr"), frames)


def describe(name: str, *equations: Any) -> str:
    """An operation's name, and the first line of the model's own that led to the equations."""
    for equation in equations:
        for frame in _frames(equation):
            if not _in_library(frame.file_name):
                return f"`{name}` at line {frame.line_num} of {Path(frame.file_name).name}"
    return f"`{name}`"


def is_models_own(*equations: Any) -> bool:
    """Whether the model itself asked JAX for the first equation, which the rest enclose."""
    files = (frame.file_name for equation in equations for frame in _frames(equation))
    caller = next((file for file in files if not Path(file).is_relative_to(_JAX)), None)
    return caller is not None and not _in_library(caller)


def is_library_rule(equation: Any) -> bool:
    """Whether a custom derivative or `stop_gradient` is JAX's, NumPyro's or this package's own.

    Theirs serve only to keep the true derivative stable. Another may be anything.
    """
    name = equation.primitive.name
    if name == "stop_gradient":
        frames = dropwhile(lambda frame: frame.function_name != name, _frames(equation))
        caller = next((frame.file_name for frame in frames if frame.function_name != name), "")
        return _in_library(caller) and Path(caller).parent not in _TRANSFORMATIONS
    if name != "custom_jvp_call":
        return False
    program = equation.params["call_jaxpr"]
    parts = getattr(program, "jaxpr", program), equation.params["jvp_jaxpr_fun"]
    return all(_in_library(part.debug_info.func_filename) for part in parts)
