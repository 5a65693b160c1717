"""Carries out an elimination `Plan` in JAX, so that it compiles once and has every derivative."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from .cholesky import half_log_det, solve_lower, solve_upper, upper_factor
from .elimination import Plan

_IN_BOUNDS = "promise_in_bounds"


def take(array: Any, index: Any) -> Array:
    """`array[index]`, without the checks that cost more than the reading does."""
    return jnp.asarray(array).at[index].get(mode=_IN_BOUNDS, wrap_negative_indices=False)


def added(array: Array, index: Any, terms: Any) -> Array:
    return array.at[index].add(terms, mode=_IN_BOUNDS, wrap_negative_indices=False)


def times(size: int, rows: np.ndarray, columns: np.ndarray, values: Any, right: Array) -> Array:
    """The matrix that has `size` rows and these entries, times another."""
    return added(jnp.zeros((size, right.shape[1])), rows, values[:, None] * take(right, columns))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseFactor:
    """A root L of a precision, with L Lᵀ equal to it. It is NaN if there is none."""

    plan: Plan = field(metadata={"static": True})
    roots: Array  # of the pivots
    multipliers: Array  # the entries below each pivot, divided by it
    tail: Array  # upper triangular

    @classmethod
    def of(cls, plan: Plan, values: Any) -> "SparseFactor":
        """From the values of the entries that the plan was made for."""
        return _factorise(plan, values)

    def half_log_det(self) -> Array:
        return jnp.sum(jnp.log(self.roots)) + half_log_det(self.tail)

    @jax.jit
    def solve_lower(self, right: Array) -> Array:
        """L⁻¹ right."""
        head, tail = jnp.split(self._swept(take(right, self.plan.order), False), [self.plan.pivots])
        tail = solve_lower(self.tail, tail) if self.plan.tail else tail
        return jnp.vstack([head / self.roots[:, None], tail])

    @jax.jit
    def solve_upper(self, right: Array) -> Array:
        """L⁻ᵀ right, which is a draw if `right` is standard normal."""
        head, tail = jnp.split(right, [self.plan.pivots])
        tail = solve_upper(self.tail, tail) if self.plan.tail else tail
        swept = self._swept(jnp.vstack([head / self.roots[:, None], tail]), True)
        return take(swept, np.argsort(self.plan.order))

    def _swept(self, right: Array, transposed: bool) -> Array:
        """Solves with the unit lower triangular matrix of multipliers, or with its transpose."""
        plan = self.plan
        if not len(plan.rows):
            return right
        ends = (plan.columns, plan.rows) if transposed else (plan.rows, plan.columns)
        targets, sources = (np.append(each, 0).astype(np.int32)[plan.sweeps] for each in ends)
        weights = take(jnp.append(-self.multipliers, 0), plan.sweeps)

        def step(solved: Array, chunk: tuple[Array, ...]) -> tuple[Array, None]:
            return added(solved, chunk[0], chunk[2][:, None] * take(solved, chunk[1])), None

        def sweep(chunks: tuple[Any, ...], reverse: bool, _: Any, right: Array) -> Array:
            return jax.lax.scan(step, right, chunks, reverse=reverse)[0]

        return jax.lax.custom_linear_solve(
            lambda x: x + times(len(x), *ends, self.multipliers, x),
            right,
            partial(sweep, (targets, sources, weights), transposed),
            partial(sweep, (sources, targets, weights), not transposed),
        )


@partial(jax.jit, static_argnums=0)
def _factorise(plan: Plan, values: Array) -> SparseFactor:
    def update(storage: Array, chunk: Any) -> tuple[Array, None]:
        lower, upper, pivot = take(storage, chunk[1:])
        return added(storage, chunk[0], -lower * upper / pivot), None

    storage = added(jnp.zeros(plan.storage).at[-1].set(1), plan.places, values)
    if len(plan.updates):
        storage = jax.lax.scan(update, storage, plan.updates)[0]
    pivots, entries, tail = jnp.split(storage[:-2], [plan.pivots, plan.pivots + len(plan.rows)])
    tail = tail.reshape(plan.tail, plan.tail)
    tail = upper_factor(tail + jnp.triu(tail, 1).T) if plan.tail else tail
    return SparseFactor(plan, jnp.sqrt(pivots), entries / take(pivots, plan.columns), tail)
