"""Advances chains in compiled chunks, in parallel.

Every random number comes from (seed, chain, iteration), and `RunState` holds only arrays. So the
draws do not depend on where chunks end, and a run can continue from any state that it reached.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from latentzoo.gp.joint import Fields

Tree = Any  # arrays in nested tuples and dicts
_CHUNK_ROWS = 128
_CHUNK_SECONDS = 1.0


class Position(NamedTuple):
    theta: Array
    fields: Fields  # empty unless the sampler holds the Gaussian fields apart from θ


class Sampler(Protocol):
    """A Markov transition. `step` is pure and compiled; `adapt` runs in Python between chunks."""

    adapt_at: Sequence[int]

    def start(self, key: Array, chains: int) -> list[Tree]: ...

    def step(self, key: Array, state: Tree) -> tuple[Tree, Position, dict[str, Array]]: ...

    def adapt(self, states: list[Tree], iteration: int, visited: Position) -> list[Tree]:
        """Retune from the warm-up positions so far, which have shape (chain, iteration, ...)."""
        ...


@dataclass
class RunState:
    """`visited` and `kept` are lists of chunks, whose arrays have shape (chain, iteration, ...)."""

    chains: list[Tree]
    iteration: int = 0
    visited: list[Position] = field(default_factory=list)
    kept: list[Tree] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=lambda: {"warmup": 0.0, "sampling": 0.0})


def join(chunks: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *chunks)


def _repeat(step: Callable[[Array, Tree], tuple[Tree, Tree]], state: Tree, count: Array) -> Tree:
    """`lax.scan` for a number of steps known only at run time, so one compilation serves all."""
    step = jax.jit(step)  # traced once, though used twice
    shapes = jax.eval_shape(step, np.int64(0), state)[1]
    rows = jax.tree.map(lambda leaf: jnp.zeros((_CHUNK_ROWS, *leaf.shape), leaf.dtype), shapes)

    def fill(row: Array, carried: tuple[Tree, Tree]) -> tuple[Tree, Tree]:
        state, output = step(row, carried[0])
        return state, jax.tree.map(lambda rows, new: rows.at[row].set(new), carried[1], output)

    return jax.lax.fori_loop(np.int64(0), count, fill, (state, rows))


class Runner:
    """Compiles a sampler, and the function `record(key, position)` that makes a kept draw."""

    def __init__(
        self,
        sampler: Sampler,
        record: Callable[[Array, Position], Tree],
        example: Tree,
        seed: int,
        pool: Executor,
    ) -> None:
        def key_for(stream: int, chain: Array, iteration: Array) -> Array:
            key = jax.random.fold_in(jax.random.PRNGKey(seed), 2 * chain + stream + 1)
            return jax.random.fold_in(key, iteration)

        def advance(chain: Array, first: Array, count: Array, state: Tree) -> Tree:
            def step(row: Array, state: Tree) -> tuple[Tree, Tree]:
                state, position, stats = sampler.step(key_for(0, chain, first + row), state)
                return state, (position, stats)

            return _repeat(step, state, count)

        def keep(chain: Array, first: Array, count: Array, positions: Position) -> Tree:
            def step(row: Array, _: Tree) -> tuple[Tree, Tree]:
                position = jax.tree.map(lambda rows: rows[row], positions)
                return (), record(key_for(1, chain, first + row), position)

            return _repeat(step, (), count)[1]

        self.sampler, self.pool = sampler, pool
        numbers = (np.int64(0),) * 3
        advancing = jax.jit(advance).lower(*numbers, example)
        compiling = pool.submit(advancing.compile)
        self._keep = jax.jit(keep).lower(*numbers, advancing.out_info[1][0]).compile()
        self._advance = compiling.result()

    def run(self, run: RunState, warmup: int, total: int) -> Iterator[RunState]:
        """Advance `run` to `total` iterations, yielding it after each chunk."""
        count = 1
        while run.iteration < total:
            warming = run.iteration < warmup
            stop = min(at for at in (*self.sampler.adapt_at, warmup, total) if at > run.iteration)
            began, steps = time.perf_counter(), min(count, stop - run.iteration)
            self._chunk(run, steps, warming)
            elapsed = time.perf_counter() - began
            count = int(np.clip(steps * _CHUNK_SECONDS / elapsed, 1, min(4 * count, _CHUNK_ROWS)))
            if run.iteration in self.sampler.adapt_at:
                run.chains = self.sampler.adapt(run.chains, run.iteration, join(run.visited))
            if run.iteration >= warmup:
                run.visited.clear()
            run.seconds["warmup" if warming else "sampling"] += time.perf_counter() - began
            yield run

    def _chunk(self, run: RunState, steps: int, warming: bool) -> None:
        def one_chain(chain: int) -> tuple[Tree, Tree]:
            numbers = np.int64(chain), np.int64(run.iteration), np.int64(steps)
            state, (positions, stats) = self._advance(*numbers, run.chains[chain])
            rows = positions if warming else (self._keep(*numbers, positions), stats)
            return state, jax.tree.map(lambda leaf: np.asarray(leaf)[:steps], rows)

        states, rows = zip(*self.pool.map(one_chain, range(len(run.chains))), strict=True)
        chunk = jax.tree.map(lambda *chains: np.stack(chains), *rows)
        (run.visited if warming else run.kept).append(chunk)
        run.chains, run.iteration = list(states), run.iteration + steps
