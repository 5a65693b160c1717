"""Advances chains in compiled chunks, in parallel.

Every random number comes from (seed, chain, iteration), and `RunState` holds only arrays. So the
draws do not depend on where chunks end, and a run can continue from any state that it reached.
"""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from latentzoo.gp.joint import Fields

from .machine import seconds_compiling

Tree = Any  # arrays in nested tuples and dicts
_CHUNK_ROWS = 128
_CHUNK_SECONDS = 1.0


class Position(NamedTuple):
    theta: Array
    fields: Fields  # empty unless the sampler holds the Gaussian fields apart from θ


class Sampler(Protocol):
    """A Markov transition. `step` is pure and compiled; `adapt` runs in Python between chunks."""

    adapt_at: Sequence[int]

    def blank(self) -> Tree:
        """A state with the right shapes and types, which costs no computation."""
        ...

    def start(self, key: Any, chains: int) -> list[Tree]: ...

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


def _key(seed: int, *stream: int) -> np.ndarray:
    return np.random.SeedSequence(seed, spawn_key=stream).generate_state(2)


def _at_iteration(key: Array, iteration: Array) -> Array:
    # Threefry is a cipher, so keys that differ at all give unrelated streams. Hashing them first,
    # as `fold_in` does, would only add compile time.
    return key + jnp.array([0, 1], jnp.uint32) * iteration.astype(jnp.uint32)


class Runner:
    """Compiles a sampler, and the function `record(key, position)` that makes a kept draw.

    Compilation goes on in the background, while `start` finds where the chains begin.
    """

    def __init__(
        self, sampler: Sampler, record: Callable[[Array, Position], Tree], seed: int, pool: Executor
    ) -> None:
        def keep(key: Array, first: Array, count: Array, positions: Position) -> Tree:
            def step(row: Array, _: Tree) -> tuple[Tree, Tree]:
                position = jax.tree.map(lambda rows: rows[row], positions)
                return (), record(_at_iteration(key, first + row), position)

            return _repeat(step, (), count)[1]

        self.sampler, self.seed, self.pool = sampler, seed, pool
        self._numbers = _key(seed), np.int64(0), np.int64(0)
        self._compiled: dict[Hashable, Future[Any]] = {}
        positions = self._lower(sampler.blank()).out_info[1][0]
        self._keep = jax.jit(keep).lower(*self._numbers, positions).compile()

    def _advance(self, key: Array, first: Array, count: Array, state: Tree) -> Tree:
        def step(row: Array, state: Tree) -> tuple[Tree, Tree]:
            state, position, stats = self.sampler.step(_at_iteration(key, first + row), state)
            return state, (position, stats)

        return _repeat(step, state, count)

    def _lower(self, state: Tree) -> Any:
        lowered = jax.jit(self._advance).lower(*self._numbers, state)
        self._compiled[jax.tree.structure(state)] = self.pool.submit(lowered.compile)
        return lowered

    def _advance_for(self, state: Tree) -> Any:
        """Adaptation may change a state's structure, to bring in a move that is slow to compile."""
        if jax.tree.structure(state) not in self._compiled:
            self._lower(state)
        return self._compiled[jax.tree.structure(state)].result()

    def start(self, chains: int) -> RunState:
        began, compiling = time.perf_counter(), seconds_compiling()
        run = RunState(self.sampler.start(_key(self.seed), chains))
        run.seconds["warmup"] = time.perf_counter() - began - (seconds_compiling() - compiling)
        return run

    def run(self, run: RunState, warmup: int, total: int) -> Iterator[RunState]:
        """Advance `run` to `total` iterations, yielding it after each chunk."""
        count = 1
        while run.iteration < total:
            warming = run.iteration < warmup
            stop = min(at for at in (*self.sampler.adapt_at, warmup, total) if at > run.iteration)
            advance = self._advance_for(run.chains[0])
            began, steps = time.perf_counter(), min(count, stop - run.iteration)
            self._chunk(advance, run, steps, warming)
            elapsed = time.perf_counter() - began
            count = int(np.clip(steps * _CHUNK_SECONDS / elapsed, 1, min(4 * count, _CHUNK_ROWS)))
            if run.iteration in self.sampler.adapt_at:
                run.chains = self.sampler.adapt(run.chains, run.iteration, join(run.visited))
            if run.iteration >= warmup:
                run.visited.clear()
            run.seconds["warmup" if warming else "sampling"] += time.perf_counter() - began
            yield run

    def _chunk(self, advance: Any, run: RunState, steps: int, warming: bool) -> None:
        def one_chain(chain: int) -> tuple[Tree, Tree]:
            span = np.int64(run.iteration), np.int64(steps)
            stepping, keeping = (_key(self.seed, chain, stream) for stream in range(2))
            state, (positions, stats) = advance(stepping, *span, run.chains[chain])
            rows = positions if warming else (self._keep(keeping, *span, positions), stats)
            return state, jax.tree.map(lambda leaf: np.asarray(leaf)[:steps], rows)

        states, rows = zip(*self.pool.map(one_chain, range(len(run.chains))), strict=True)
        chunk = jax.tree.map(lambda *chains: np.stack(chains), *rows)
        (run.visited if warming else run.kept).append(chunk)
        run.chains, run.iteration = list(states), run.iteration + steps
