"""Finds an index past the end of an array, which JAX clamps without an error."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax import numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun

from ..support.compiling import jit_lightly
from .origins import describe, is_models_own

_MARKER = 0.7390851  # in the range of a location, a scale and a probability


def index_past_the_end(function: Callable[..., Any], *args: Any) -> str | None:
    """The model's indexing operation, if what one reads out of bounds changes `function(*args)`.

    So a read that `where` discards is no fault, and nor is one with a `mode` of its own.
    """
    program = jax.make_jaxpr(function)(*args)
    if not (reads := [path for path in _reads(program.jaxpr) if is_models_own(*path[::-1])]):
        return None

    def matters(chosen: list[Any]) -> bool:
        def both(*leaves: Any) -> list[Any]:
            return [jaxpr_as_fun(each)(*leaves) for each in (program, _marking(program, chosen))]

        plain, marked = jax.device_get(jit_lightly(both)(*jax.tree.leaves(args)))
        pairs = zip(plain, marked, strict=True)
        return not all(np.allclose(a, b, rtol=1e-9, atol=0, equal_nan=True) for a, b in pairs)

    if not matters([path[-1] for path in reads]):
        return None
    guilty = next((path for path in reads if matters([path[-1]])), reads[0])
    return describe("[...]", *guilty[::-1])


def _reads(program: Any, callers: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """Each equation that indexes real numbers and trusts its index, after those that call it."""
    for equation in program.eqns:
        name, params = equation.primitive.name, equation.params
        for inner in filter(_is_program, jax.tree.leaves(params)):
            yield from _reads(getattr(inner, "jaxpr", inner), (*callers, equation))
        trusting = name == "gather" and (
            params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS
            or (params["fill_value"] is not None and np.isnan(params["fill_value"]))
        )
        if (trusting or name == "dynamic_slice") and equation.outvars[0].aval.dtype.kind == "f":
            yield (*callers, equation)


def _is_program(value: Any) -> bool:
    return isinstance(value, Jaxpr | ClosedJaxpr)


def _marking(program: Any, reads: list[Any]) -> Any:
    """The program, in which the `reads` give a value of their own when out of bounds."""
    if not _is_program(program):
        return program

    def rewritten(equation: Any) -> Any:
        if any(equation is read for read in reads):
            return _marked(equation)
        params = jax.tree.map(lambda value: _marking(value, reads), equation.params)
        return equation.replace(params=params)

    inner = getattr(program, "jaxpr", program)
    if next(_reads(inner), None) is None:
        return program
    equations = [rewritten(equation) for equation in inner.eqns]
    if inner is program:
        return program.replace(eqns=equations)
    return program.replace(jaxpr=inner.replace(eqns=equations))


def _marked(read: Any) -> Any:
    if read.primitive.name == "gather":
        filling = {"mode": lax.GatherScatterMode.FILL_OR_DROP, "fill_value": _MARKER}
        return read.replace(params=read.params | filling)
    sizes = read.params["slice_sizes"]

    def sliced(array: Array, *starts: Array) -> Array:
        axes = zip(starts, sizes, array.shape, strict=True)
        outside = [(start < 0) | (start >= length) for start, size, length in axes if size == 1]
        values = lax.dynamic_slice(array, starts, sizes)
        return jnp.where(jnp.any(jnp.array(outside)), _MARKER, values)

    call = jax.make_jaxpr(jax.jit(sliced))(*(each.aval for each in read.invars)).eqns[0]
    return call.replace(invars=read.invars, outvars=read.outvars)
