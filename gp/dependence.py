"""Proves how a function's outputs depend on its inputs, by reading its JAX program.

The proof is conservative: an operation that it does not know may depend on its inputs in any way.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
from jax import numpy as jnp
from jax.extend.core import Literal


class Dependence(NamedTuple):
    degree: float  # as a polynomial in the inputs: 0 if constant, infinity if not a polynomial
    separable: bool  # each entry is a sum of terms, and each term reads one input entry
    layout: Hashable | None  # if each entry reads one input entry, a token that says which

    @property
    def source(self) -> Hashable | None:
        """The number of the input array that each entry reads one entry of, if there is one."""
        token = self.layout
        while isinstance(token, tuple):
            token = token[0]
        return token


CONSTANT = Dependence(0, True, None)
_ANYTHING = Dependence(math.inf, False, None)

_MOVES = {
    "broadcast_in_dim", "dynamic_slice", "gather", "reshape", "rev", "slice", "split", "squeeze",
    "transpose", "unstack",
}  # fmt: skip
_SUMS = {"concatenate", "cumsum", "pad", "reduce_sum", "stack"}
_LINEAR = {"add", "add_any", "copy", "neg", "sub"}
_ELEMENTWISE = _LINEAR | {
    "abs", "acos", "acosh", "and", "asin", "asinh", "atan", "atan2", "atanh", "bessel_i0e",
    "bessel_i1e", "cbrt", "ceil", "clamp", "convert_element_type", "cos", "cosh", "digamma", "div",
    "eq", "erf", "erf_inv", "erfc", "exp", "exp2", "expm1", "floor", "ge", "gt", "igamma",
    "igammac", "integer_pow", "is_finite", "le", "lgamma", "log", "log1p", "logistic", "lt", "max",
    "min", "mul", "ne", "not", "or", "pow", "rem", "round", "rsqrt", "select_n", "sign", "sin",
    "sinh", "sqrt", "square", "stop_gradient", "tan", "tanh", "xor", "polynomial",
}  # fmt: skip
_CALLS = {"checkpoint", "closed_call", "custom_jvp_call", "custom_vjp_call", "jit", "pjit"}


def dependence(function: Callable[[Any, Any], Any], fixed: Any, varied: Any) -> Any:
    """For each array that `function(fixed, varied)` returns, its `Dependence` on `varied`."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)(fixed, varied)
    inputs = [CONSTANT] * len(jax.tree.leaves(fixed))
    inputs += [Dependence(1, True, leaf) for leaf in range(len(jax.tree.leaves(varied)))]
    return jax.tree.unflatten(jax.tree.structure(shapes), _follow(program, inputs))


def _follow(program: Any, inputs: Sequence[Dependence]) -> list[Dependence]:
    program = getattr(program, "jaxpr", program)
    known = dict(zip(program.invars, inputs, strict=True))

    def read(variable: Any) -> Dependence:
        return CONSTANT if isinstance(variable, Literal) else known.get(variable, CONSTANT)

    for equation in program.eqns:
        operands = [read(variable) for variable in equation.invars]
        if not any(operand.degree for operand in operands):
            continue
        if equation.primitive.name in _CALLS:
            inner = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
            results = _follow(inner, operands)
        else:
            results = [_apply(equation, operands, index) for index in range(len(equation.outvars))]
        known.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in program.outvars]


def _apply(equation: Any, operands: list[Dependence], output: int) -> Dependence:
    name, varied = equation.primitive.name, [operand for operand in operands if operand.degree]
    degree = max(operand.degree for operand in varied)
    separable = all(operand.separable for operand in varied)
    only_first = len(varied) == 1 and operands[0].degree > 0
    if name in _MOVES and only_first:
        # Indices are not compared, so two gathers never count as the same layout.
        how = object() if len(operands) > 1 else repr(equation.params)
        moved = (varied[0].layout, name, how, output, equation.invars[0].aval.shape)
        return Dependence(degree, separable, None if varied[0].layout is None else moved)
    if name in _SUMS or (name == "dot_general" and len(varied) == 1):
        return Dependence(degree, separable, None)
    same_shape = equation.invars[0].aval.shape == equation.outvars[0].aval.shape
    if name not in _ELEMENTWISE and not (name == "bitcast_convert_type" and same_shape):
        return _ANYTHING

    layouts = {operand.layout for operand in varied}
    layout = layouts.pop() if len(layouts) == 1 else None
    if (
        name in _LINEAR
        or (name == "mul" and len(varied) == 1)
        or (name == "div" and only_first)
        or (name == "select_n" and not operands[0].degree)
        or (name == "convert_element_type" and equation.params["new_dtype"] == jnp.float64)
    ):
        return Dependence(degree, separable, layout)
    power = {"square": 2, "integer_pow": equation.params.get("y")}.get(name)
    if name == "mul":
        degree = sum(operand.degree for operand in varied)
    else:
        degree = degree * power if power and power > 0 else math.inf
    return Dependence(degree, layout is not None, layout)
