"""A traced program with its data taken out, so that one compilation serves any data of a shape.

A model reads its data as NumPy, so JAX finds them as constants, at any depth of calls and loops.
Here they become arguments. What is left is a tuple that can be compared, and run with no reference
to the model: two programs with equal skeletons therefore compute the same function.
"""

import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.extend.core import Literal, Primitive

from .remembering import digest

CALLS = {"closed_call", "custom_jvp_call", "custom_vjp_call", "jit", "pjit", "remat2"}
_PLAIN_NUMBERS = {0.0, 0.5, 1.0, 2.0, np.inf}  # the compiler simplifies arithmetic with these
_FEW_INDICES = 8
_LONG_CALL = 50  # equations


class Fixed(NamedTuple):
    """A constant that stays in the program. One entry stands for an array of equal ones."""

    entries: bytes
    dtype: np.dtype
    shape: tuple[int, ...]

    def value(self) -> np.ndarray:
        entries = np.frombuffer(self.entries, self.dtype)
        if entries.size == 1:
            return np.broadcast_to(entries[0], self.shape)
        return entries.reshape(self.shape)


Operand = int | Fixed  # a variable's number, which is unique in the whole skeleton


class Step(NamedTuple):
    primitive: Primitive
    params: tuple[tuple[str, Any], ...]
    operands: tuple[Operand, ...]
    outputs: tuple[int, ...]
    has_effects: bool
    bodies: tuple["Skeleton", ...] = ()  # of a loop or a branch


class Skeleton(NamedTuple):
    inputs: tuple[int, ...]
    steps: tuple[Step, ...]
    results: tuple[Operand, ...]

    def run(self, values: Sequence[Any], outer: dict[int, Any] | None = None) -> list[Any]:
        """A body also reads the `outer` variables. Calls are inlined, so never differentiate it."""
        known = {} if outer is None else outer
        known.update(zip(self.inputs, values, strict=True))

        def read(operands: Sequence[Operand]) -> list[Any]:
            return [each.value() if isinstance(each, Fixed) else known[each] for each in operands]

        for step in self.steps:
            known.update(zip(step.outputs, _apply(step, read(step.operands), known), strict=True))
        return read(self.results)


class Ahead(NamedTuple):
    """Data that a long call computes from a few constants, such as a Beta prior's normaliser.

    It is a program of its own, so that the several programs of a fit do not each compile it.
    """

    skeleton: Skeleton
    data: list[Any]
    shape: tuple[int, ...]
    dtype: np.dtype


def _apply(step: Step, values: list[Any], known: dict[int, Any]) -> Sequence[Any]:
    params, bodies = dict(step.params), step.bodies
    if not bodies:
        found = step.primitive.bind(*values, **params)
        return found if step.primitive.multiple_results else [found]
    if step.primitive.name == "cond":
        return lax.switch(values[0], [lambda each=each: each.run([], known) for each in bodies])
    if step.primitive.name == "while":
        test, body = bodies
        return lax.while_loop(lambda c: test.run(c, known)[0], lambda c: body.run(c, known), values)
    carried = params.pop("carried")

    def one_row(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        results = bodies[0].run([*carry, *row], known)
        return results[:carried], results[carried:]

    last, rows = lax.scan(one_row, values[:carried], values[carried:], **params)
    return [*last, *rows]


def split(program: Any) -> tuple[Skeleton, list[Any]]:
    """A closed jaxpr's skeleton, and the data that it takes before the program's own arguments."""
    reader = _Reader()
    inputs, steps, results = reader.body(program, [])
    needed: set[Operand] = set()
    whole = _pruned(Skeleton(inputs, (*reader.once, *steps), results), needed)
    data = {number: value for number, value in reader.data.values() if number in needed}
    return whole._replace(inputs=(*data, *inputs)), list(data.values())


_split_call = functools.lru_cache(8)(split)  # JAX traces a function once for each shape


def _pruned(skeleton: Skeleton, needed: set[Operand]) -> Skeleton:
    """Without the steps that nothing reads. The variables that are read join `needed`."""
    needed.update(skeleton.results)
    steps = []
    for step in reversed(skeleton.steps):
        if step.has_effects or not needed.isdisjoint(step.outputs):
            needed.update(step.operands)
            bodies = tuple(_pruned(body, needed) for body in step.bodies)
            steps.append(step._replace(bodies=bodies) if bodies else step)
    return skeleton._replace(steps=tuple(reversed(steps)))


class _Reader:
    def __init__(self) -> None:
        self.numbers = itertools.count()
        self.data: dict[Hashable, tuple[int, Any]] = {}  # by content, so that copies are one
        self.once: list[Step] = []  # work on the data alone, which is taken out of every loop
        self.from_data: set[int] = set()
        self.small: dict[int, np.ndarray] = {}  # the data of a few entries, by number

    def constant(self, value: Any, aval: Any) -> Operand:
        if type(aval) is not jax.core.ShapedArray or not isinstance(aval.dtype, np.dtype):
            return self.data.setdefault(id(value), (next(self.numbers), value))[0]  # a key or a ref
        array = np.asarray(value, aval.dtype)
        exact = array.dtype.kind in "biu"
        if (exact and array.size <= _FEW_INDICES) or not array.size:
            return Fixed(array.tobytes(), array.dtype, array.shape)
        first = array.flat[0]
        if (exact or abs(first) in _PLAIN_NUMBERS) and (array == first).all():
            return Fixed(first.tobytes(), array.dtype, array.shape)
        number = self.data.setdefault(digest(array), (next(self.numbers), array))[0]
        self.from_data.add(number)
        if array.size <= _FEW_INDICES:
            self.small[number] = array
        return number

    def ahead(self, equation: Any, operands: Sequence[Operand]) -> Operand | None:
        """The one result of a conversion or a long call, if it reads only small constants."""
        name, (result, *others) = equation.primitive.name, (v.aval for v in equation.outvars)
        long = name in ("jit", "pjit") and len(equation.params["jaxpr"].eqns) >= _LONG_CALL
        if not (long or name == "convert_element_type") or equation.effects or others:
            return None
        if result.dtype != np.float64 or result.size > _FEW_INDICES:
            return None
        values = [x.value() if isinstance(x, Fixed) else self.small.get(x) for x in operands]
        if any(x is None or x.size > _FEW_INDICES for x in values):
            return None
        if not long:
            return self.constant(values[0], result)
        skeleton, data = _split_call(equation.params["jaxpr"])
        if any(step.bodies for step in skeleton.steps):  # in an unused branch, it might never end
            return None
        entry = next(self.numbers), Ahead(skeleton, data + values, result.shape, result.dtype)
        self.data[entry[0], Ahead] = entry
        self.from_data.add(entry[0])
        return entry[0]

    def body(self, program: Any, given: Sequence[Operand]) -> Skeleton:
        """As a function of its inputs after those `given`."""
        count = len(getattr(program, "jaxpr", program).invars) - len(given)
        inputs, steps = tuple(itertools.islice(self.numbers, count)), list[Step]()
        results = self.inline(program, [*given, *inputs], steps)
        return Skeleton(inputs, tuple(steps), results)

    def inline(
        self, program: Any, given: Sequence[Operand], steps: list[Step]
    ) -> tuple[Operand, ...]:
        jaxpr = getattr(program, "jaxpr", program)
        known = dict(zip(jaxpr.invars, given, strict=True))
        for variable, value in zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True):
            known[variable] = self.constant(value, variable.aval)

        def read(atoms: Sequence[Any]) -> tuple[Operand, ...]:
            return tuple(
                self.constant(a.val, a.aval) if isinstance(a, Literal) else known[a] for a in atoms
            )

        for equation in jaxpr.eqns:
            outputs = self.equation(equation, read(equation.invars), steps)
            known.update(zip(equation.outvars, outputs, strict=True))
        return read(jaxpr.outvars)

    def equation(
        self, equation: Any, operands: tuple[Operand, ...], steps: list[Step]
    ) -> Sequence[Operand]:
        name, params = equation.primitive.name, equation.params
        if equation.outvars and (known := self.ahead(equation, operands)) is not None:
            return [known]
        if name in CALLS:
            return self.inline(params.get("jaxpr") or params["call_jaxpr"], operands, steps)
        if name == "custom_linear_solve":
            sizes = params["const_lengths"]
            own = operands[sizes.matvec + sizes.vecmat :][: sizes.solve]
            return self.inline(params["jaxprs"].solve, own + operands[sum(sizes) :], steps)
        params, operands, bodies = self.control_flow(equation, operands)
        outputs = tuple(itertools.islice(self.numbers, len(equation.outvars)))
        effects = bool(equation.effects)
        step = Step(equation.primitive, tuple(params.items()), operands, outputs, effects, bodies)
        if not (bodies or effects) and self.reads_only_data(operands) and not _grows(equation):
            self.from_data.update(outputs)
            steps = self.once
        steps.append(step)
        return outputs

    def reads_only_data(self, operands: Sequence[Operand]) -> bool:
        return all(isinstance(each, Fixed) or each in self.from_data for each in operands)

    def control_flow(
        self, equation: Any, operands: tuple[Operand, ...]
    ) -> tuple[dict[str, Any], tuple[Operand, ...], tuple[Skeleton, ...]]:
        """A step's parameters, operands and bodies. What a loop never changes is no operand."""
        name, params = equation.primitive.name, equation.params
        if name == "cond":
            return {}, operands[:1], tuple(self.body(b, operands[1:]) for b in params["branches"])
        if name == "while" and not params["cond_jaxpr"].out_avals[0].shape:
            first, last = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            test = self.body(params["cond_jaxpr"], operands[:first])
            return (
                {},
                operands[last:],
                (test, self.body(params["body_jaxpr"], operands[first:last])),
            )
        if name == "scan":
            body = params["jaxpr"]
            carried = _unstacked(equation.outvars, body.out_avals)
            held = _unstacked(equation.invars, body.in_avals) - carried
            settings = {key: params[key] for key in ("length", "reverse", "unroll")}
            return (
                settings | {"carried": carried},
                operands[held:],
                (self.body(body, operands[:held]),),
            )
        return params, operands, ()


def _unstacked(outside: Sequence[Any], inside: Sequence[Any]) -> int:
    """How many of a scan's variables have no axis of steps. Its parameters vary by release."""
    return sum(a.aval.shape == b.shape for a, b in zip(outside, inside, strict=True))


def _grows(equation: Any) -> bool:
    """A broadcast costs nothing where it is used, but would be stored whole outside the loop."""
    largest = max((each.aval.size for each in equation.invars), default=0)
    return any(each.aval.size > largest for each in equation.outvars)
