"""Proves how a function's outputs depend on its inputs, by reading its JAX program.

The proof is conservative: an operation that it does not know may depend on its inputs in any way,
and one with an effect, such as reading a ref, may depend on them without taking them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import numpy as jnp
from jax.extend.core import Literal

from ..support.skeleton import CALLS
from .alignment import MOVES, Alignment, common, joined, moved
from .origins import describe, is_library_rule


class Obstacle(NamedTuple):
    operation: str
    understood: bool  # it combines entries, as opposed to being closed to the proof


class Dependence(NamedTuple):
    degree: float  # as a polynomial whose derivatives JAX gets right: 0 if constant, or infinity
    separable: bool  # each entry is a sum of terms, and each term reads one input entry
    alignment: Alignment | None  # if each entry reads one input entry, which
    obstacle: Obstacle | None = None  # if there is no alignment, the operation that lost it
    custom_derivative: str | None = None  # an operation whose derivative may not be the true one

    @property
    def source(self) -> int | None:
        """The number of the input array that each entry reads one entry of, if there is one."""
        return self.alignment.source if self.alignment else None


CONSTANT = Dependence(0, True, None)

_JOINS = {"concatenate", "stack"}
_SUMS = {"cumsum", "pad"}
_REDUCTIONS = {"reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_prod", "reduce_sum"}
_LINEAR = {"add", "add_any", "copy", "name", "neg", "sub"}
_ELEMENTWISE = _LINEAR | {
    "abs", "acos", "acosh", "acospi", "and", "asin", "asinh", "asinpi", "atan", "atan2", "atan2pi",
    "atanh", "atanpi", "bessel_i0e", "bessel_i1e", "cbrt", "ceil", "clamp", "clz",
    "convert_element_type", "cos", "cosh", "cospi", "digamma", "div", "eq", "erf", "erf_inv",
    "erfc", "exp", "exp2", "exp2m1", "expm1", "floor", "fma", "fmuladd", "ge", "gt", "igamma",
    "igammac", "integer_pow", "is_finite", "le", "lgamma", "log", "log1p", "log2", "log2p1",
    "logistic", "lt", "max", "min", "mul", "ne", "nextafter", "not", "one_minus_square", "or",
    "polygamma", "polynomial", "pow", "reduce_precision", "regularized_incomplete_beta", "rem",
    "round", "rsqrt", "select_n", "shift_left", "shift_right_arithmetic", "shift_right_logical",
    "sign", "sin", "sinh", "sinpi", "sqrt", "square", "stop_gradient", "tan", "tanh", "tanpi",
    "xor", "zeta",
}  # fmt: skip
_CUSTOM = {"custom_jvp_call", "custom_vjp_call", "stop_gradient"}


def dependence(function: Callable[[Any, Any], Any], fixed: Any, varied: Any) -> Any:
    """For each array that `function(fixed, varied)` returns, its `Dependence` on `varied`."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)(fixed, varied)
    inputs = [CONSTANT] * len(jax.tree.leaves(fixed))
    for number, leaf in enumerate(jax.tree.leaves(varied)):
        inputs.append(Dependence(1, True, Alignment.of(number, np.shape(leaf))))
    return jax.tree.unflatten(jax.tree.structure(shapes), _follow(program, inputs, ()))


def _follow(
    program: Any, inputs: Sequence[Dependence], callers: tuple[Any, ...]
) -> list[Dependence]:
    program = getattr(program, "jaxpr", program)
    known = dict(zip(program.invars, inputs, strict=True))

    def read(variable: Any) -> Dependence:
        return CONSTANT if isinstance(variable, Literal) else known.get(variable, CONSTANT)

    for equation in program.eqns:
        name, path = equation.primitive.name, (*callers, equation)
        operands = [read(variable) for variable in equation.invars]
        if not (equation.effects or any(operand.degree for operand in operands)):
            continue
        if name in CALLS:
            inner = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
            results = _follow(inner, operands, path)
        else:
            results = [_step(path, operands, index) for index in range(len(equation.outvars))]
        if name in _CUSTOM:
            results = [_with_own_derivative(path, result, operands) for result in results]
        known.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in program.outvars]


def _with_own_derivative(
    path: tuple[Any, ...], result: Dependence, operands: list[Dependence]
) -> Dependence:
    """The value is the one that was followed, but the rule may give it any derivative."""
    name = path[-1].primitive.name.removesuffix("_call")
    custom = next(filter(None, (each.custom_derivative for each in operands)), None)
    if not is_library_rule(path[-1]):
        custom = custom or describe(name, *path[::-1])
    if not result.degree:  # a constant, yet with a slope
        obstacle = Obstacle(describe(name, *path[::-1]), False)
        return Dependence(math.inf, False, None, obstacle, custom)
    return result._replace(degree=math.inf, custom_derivative=custom)


def _step(path: tuple[Any, ...], operands: list[Dependence], output: int) -> Dependence:
    """One output of the last equation in `path`, with the blame for anything that it lacks."""
    equation = path[-1]
    found = None if equation.effects else _apply(equation, operands, output)
    degree, separable, alignment = found or (math.inf, False, None)
    # A sum of terms is blameless beside an operand that is not even that.
    culprits = sorted(operands, key=lambda operand: operand.separable)
    obstacle = next(filter(None, (operand.obstacle for operand in culprits)), None)
    if alignment is None and obstacle is None:
        obstacle = Obstacle(describe(equation.primitive.name, *path[::-1]), found is not None)
    custom = next(filter(None, (operand.custom_derivative for operand in operands)), None)
    return Dependence(degree, separable, alignment, obstacle, custom)


def _apply(
    equation: Any, operands: list[Dependence], output: int
) -> tuple[float, bool, Alignment | None] | None:
    """The degree, separability and alignment of one output, or None for an unknown operation."""
    name, varied = equation.primitive.name, [operand for operand in operands if operand.degree]
    before, after = equation.invars[0].aval, equation.outvars[output].aval
    degree = max(operand.degree for operand in varied)
    only_first = len(varied) == 1 and operands[0].degree > 0
    alignments = [operand.alignment for operand in varied]

    if name in MOVES and only_first:
        linear, alignment = True, alignments[0] and moved(alignments[0], equation, output)
    elif name in _JOINS:
        shared = common(alignments, before.ndim)
        linear, alignment = True, shared and joined(shared, equation)
    elif name in _REDUCTIONS:
        linear = name == "reduce_sum"
        alignment = alignments[0] and alignments[0].without(equation.params["axes"])
    elif name in _SUMS or name == "dot_general":
        linear, alignment = name in _SUMS or len(varied) == 1, None
    elif name in _ELEMENTWISE or (name == "bitcast_convert_type" and before.shape == after.shape):
        alignment = common(alignments, after.ndim)
        linear = (
            name in _LINEAR
            or (name == "mul" and len(varied) == 1)
            or (name == "div" and only_first)
            or (name == "select_n" and not operands[0].degree)
            or (name == "convert_element_type" and after.dtype == jnp.float64)
        )
    else:
        return None

    rounds = name in ("div", "dot_general") and not jnp.issubdtype(after.dtype, jnp.inexact)
    if linear and not rounds:
        return degree, all(operand.separable for operand in varied), alignment
    power = {"square": 2, "integer_pow": equation.params.get("y")}.get(name)
    if name == "mul":
        degree = sum(operand.degree for operand in varied)
    else:
        degree = degree * power if power and power > 0 else math.inf
    return degree, alignment is not None, alignment
