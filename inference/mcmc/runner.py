"""Advances chains in compiled chunks: on threads, or on an accelerator as one batch.

Every random number comes from (seed, chain, iteration), and `RunState` holds only arrays. So the
draws do not depend on where chunks end, and a run can continue from any state that it reached.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import jax
import numpy as np
import xarray as xr
from jax import Array
from jax import numpy as jnp

from latentzoo.gp.support import device
from latentzoo.gp.support.compiling import form_of, jit_lightly
from latentzoo.gp.tracing.joint import Fields

from ..core.draws import Draws
from ..core.runtime import bytes_for_draws, seconds_at_work
from ..core.thinning import Thinning

T = TypeVar("T")
Tree = Any  # arrays in nested tuples and dicts
_CHUNK_ROWS, _CHUNK_NUMBERS = 128, 2**22
_CHUNK_SECONDS = 1.0
_LARGE_CHUNK_SECONDS = 15.0  # each call of a large model spends a while mapping fresh memory


class Position(NamedTuple):
    theta: Array
    fields: Fields  # empty unless the sampler holds the Gaussian fields apart from θ
    terms: Fields = {}  # noqa: RUF012 (never changed) from `Joint.terms_of`


class Sampler(Protocol):
    """A Markov transition. `step` is pure and compiled; `adapt` runs in Python between chunks."""

    adapt_at: Sequence[int]

    def blank(self) -> Tree:
        """A state with the right shapes and types, which costs no computation."""
        ...

    def start(self, key: Any, chains: int) -> list[Tree]: ...

    def step(self, key: Array, state: Tree) -> tuple[Tree, Position, dict[str, Array]]: ...

    def adapt(self, states: list[Tree], iteration: int, visited: Position) -> list[Tree]:
        """Retune from the warm-up positions so far, which have shape (chain, iteration, ...).

        They have no fields if the sampler has an attribute `adapts_to_fields` that is false.
        """
        ...


@runtime_checkable
class Caching(Protocol):
    """A sampler whose state has large parts that it can compute again, so they are not stored."""

    def without_cache(self, state: Tree) -> Tree: ...

    def with_cache(self, state: Tree, step: Callable[[Tree], Tree]) -> Tree:
        """`step` is the compiled transition, whose results match the dropped ones to the bit."""
        ...


class RunState(NamedTuple):
    """Arrays in `kept` and `visited` have shape (chain, iteration, ...)."""

    chains: list[Tree]
    kept: Draws  # with room for the draws to come
    iteration: int
    visited: tuple[Position, ...]  # chunks of the warm-up, while it lasts
    seconds: dict[str, float]


class Restorer:
    """Reads a stored run that has the form which the runner's sampler gives it today."""

    def __init__(self, runner: "Runner", stored: dict[str, np.ndarray]) -> None:
        self.runner, self.stored = runner, stored

    def arrays(self, blank: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The state by name, as today's `blank` one names it."""
        return self.stored

    def statistics(self, stored: xr.Dataset) -> xr.Dataset:
        """Those of the draws so far, as today's sampler records them."""
        return stored

    def model_is_unchanged(self, run: RunState, preview: np.ndarray) -> bool:
        return np.allclose(self.runner.preview(run), preview, 1e-6, 1e-9, True)


@runtime_checkable
class Upgrading(Protocol):
    """A sampler that can continue a state which it stored in an older form."""

    def restorer_for(self, stored: dict[str, np.ndarray]) -> type[Restorer]: ...


def join(chunks: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *chunks)


def _repeat(step: Callable[[Array, Tree], tuple[Tree, Tree]], state: Tree, count: Array) -> Tree:
    """`lax.scan` for a number of steps known only at run time, so one compilation serves all."""
    step = jax.jit(step)  # traced once, though used twice
    shapes = jax.eval_shape(step, np.int64(0), state)[1]
    numbers = sum(leaf.size for leaf in jax.tree.leaves(shapes))
    room = int(np.clip(_CHUNK_NUMBERS // max(numbers, 1), 1, _CHUNK_ROWS))
    rows = jax.tree.map(lambda leaf: jnp.zeros((room, *leaf.shape), leaf.dtype), shapes)

    def fill(row: Array, carried: tuple[Tree, Tree]) -> tuple[Tree, Tree]:
        state, output = step(row, carried[0])
        return state, jax.tree.map(lambda rows, new: rows.at[row].set(new), carried[1], output)

    return jax.lax.fori_loop(np.int64(0), count, fill, (state, rows))


def _for_each(function: Callable[..., Tree]) -> Callable[..., list[Tree]]:
    """`function(key, first, count, tree)` on lists of keys and trees, as one batch if several."""

    def mapped(keys: list[Array], first: Array, count: Array, trees: list[Tree]) -> list[Tree]:
        if len(trees) == 1:
            return [function(*keys, first, count, *trees)]
        stacked = jax.tree.map(lambda *each: jnp.stack(each), *trees)
        results = jax.vmap(function, (0, None, None, 0))(jnp.stack(keys), first, count, stacked)
        return [jax.tree.map(itemgetter(number), results) for number in range(len(trees))]

    return mapped


def _batches(states: list[Tree]) -> list[list[int]]:
    """The chains that each call advances. Only states of one form can be stacked."""
    batches = defaultdict(list)
    for chain, state in enumerate(states):
        batches[form_of(state) if device.batching() else chain].append(chain)
    return list(batches.values())


def random_key(seed: int, *stream: int) -> np.ndarray:
    return np.random.SeedSequence(seed, spawn_key=stream).generate_state(2)


def _at_iteration(key: Array, iteration: Array) -> Array:
    # Threefry is a cipher, so keys that differ at all give unrelated streams. Hashing them first,
    # as `fold_in` does, would only add compile time.
    return key + jnp.array([0, 1], jnp.uint32) * iteration.astype(jnp.uint32)


class Runner:
    """Compiles a sampler, and the function `record(key, theta, fields)` that makes a kept draw.

    Compilation goes on in the background, while `start` finds where the chains begin.
    """

    def __init__(
        self,
        sampler: Sampler,
        record: Callable[..., Draws],
        chains: int,
        seed: int,
        warmup: int,
        pool: Executor,
        thinning: Thinning | None = None,
    ) -> None:
        self.thinning = thinning or Thinning()

        def advance(key: Array, first: Array, count: Array, state: Tree) -> Tree:
            def step(row: Array, state: Tree) -> tuple[Tree, Tree]:
                state, position, stats = sampler.step(_at_iteration(key, first + row), state)
                return state, (position, stats)

            return _repeat(step, state, count)

        def keep(key: Array, first: Array, count: Array, positions: Position) -> Draws:
            def step(row: Array, _: Tree) -> tuple[Tree, Tree]:
                position = jax.tree.map(lambda rows: rows[row], positions)
                own = _at_iteration(key, first + row)
                drawn = record(own, position.theta, position.fields | position.terms)
                return (), self.thinning.split(drawn)

            return _repeat(step, (), count)[1]

        self.sampler, self.seed, self.warmup, self.pool = sampler, seed, warmup, pool
        self.chains, blanks = chains, [sampler.blank()] * (chains if device.batching() else 1)
        self._advance, self._keep = jit_lightly(_for_each(advance)), jit_lightly(_for_each(keep))
        self.position_shapes, stats = self._advance.prepare(*self._arguments(blanks))[0][1]
        kept = self._keep.prepare(*self._arguments([self.position_shapes] * len(blanks)))[0]
        self.draw_shapes: Draws = kept._replace(sample_stats=stats)
        leaves = jax.tree.leaves((self.position_shapes, self.draw_shapes))
        self._most_steps = min(leaf.shape[0] for leaf in leaves)

    def _arguments(self, trees: list[Tree], steps: int = 0) -> tuple[Any, ...]:
        """For a call whose random numbers do not matter, or are the same for every chain."""
        return [random_key(self.seed)] * len(trees), np.int64(0), np.int64(steps), trees

    def _compile_for(self, run: RunState) -> None:
        """Adaptation may change a state's structure, to bring in a move that is slow to compile."""
        for batch in _batches(run.chains):
            self._advance.wait(*self._arguments([run.chains[chain] for chain in batch]))
            self._keep.wait(*self._arguments([self.position_shapes] * len(batch)))

    def _step(self, batch: list[int], states: list[Tree], iteration: int, steps: int) -> list[Tree]:
        """For each chain in the batch: its state, and its positions and statistics on the way."""
        keys, own = [random_key(self.seed, c, 0) for c in batch], [states[c] for c in batch]
        return self._advance(keys, np.int64(iteration), np.int64(steps), own)

    def _by_chain(self, function: Callable[[list[int]], Iterable[T]], run: RunState) -> list[T]:
        """`function` gives a result for each chain of a batch. The batches run in parallel."""
        batches = _batches(run.chains)
        results = zip(
            batches, self.pool.map(lambda batch: [*function(batch)], batches), strict=True
        )
        found = {c: each for batch, own in results for c, each in zip(batch, own, strict=True)}
        return [found[chain] for chain in range(len(found))]

    def start(self) -> RunState:
        began = seconds_at_work()
        states = self.sampler.start(random_key(self.seed), self.chains)
        seconds = {"warmup": seconds_at_work() - began, "sampling": 0.0}
        return RunState(states, self._room(self.chains, 0), 0, (), seconds)

    def run_afresh(self, seed: int, draws: int) -> Draws:
        """A whole run, for a model whose data have been replaced. `seed` becomes the runner's."""
        self.seed = seed
        return self.draws(deque(self.run(self.start(), draws), 1)[0])

    def draws(self, run: RunState) -> Draws:
        made = max(run.iteration - self.warmup, 0)
        return self._by_site(lambda step, rows: rows[:, : -(-made // step)], run.kept)

    def _by_site(self, function: Callable[..., Any], *draws: Draws) -> Draws:
        """Map `function(step, *arrays)`, where the site is kept at one draw in `step`."""
        groups = zip(self.thinning.steps(), *draws, strict=True)
        return Draws(*(jax.tree.map(partial(function, step), *each) for step, *each in groups))

    def _room(self, chains: int, draws: int) -> Draws:
        def size(step: int, leaf: Any) -> float:
            return math.prod(leaf.shape[1:]) * leaf.dtype.itemsize / step

        def room(step: int, leaf: Any) -> np.ndarray:
            return np.empty((chains, -(-draws // step), *leaf.shape[1:]), leaf.dtype)

        each = chains * sum(jax.tree.leaves(self._by_site(size, self.draw_shapes)))
        if draws > (most := int(bytes_for_draws() // each)):
            raise ValueError(
                f"{draws:,} draws do not fit in this machine's memory, where the limit for this "
                f"model is {most:,} in each of {chains} chain(s)"
            )
        return self._by_site(room, self.draw_shapes)

    def run(self, run: RunState, draws: int) -> Iterator[RunState]:
        """Yield the state after each chunk, until the chains have `draws` draws.

        A yielded state stays valid, whenever the run is interrupted afterwards.
        """
        room = self._room(len(run.chains), draws)
        jax.tree.map(
            lambda old, new: np.copyto(new[:, : old.shape[1]], old, "unsafe"), self.draws(run), room
        )
        run, total, count = run._replace(kept=room), self.warmup + draws, 1
        stops = (*self.sampler.adapt_at, self.warmup, total)
        aim = _CHUNK_SECONDS if self._most_steps > _CHUNK_ROWS // 2 else _LARGE_CHUNK_SECONDS
        while run.iteration < total:
            phase = "warmup" if run.iteration < self.warmup else "sampling"
            steps = min(count, *(at - run.iteration for at in stops if at > run.iteration))
            self._compile_for(run)  # traced in this thread, and not timed
            began = seconds_at_work()
            run = self._chunk(run, steps)
            elapsed = seconds_at_work() - began
            count = int(np.clip(steps * aim / elapsed, 1, min(4 * count, self._most_steps)))
            if run.iteration in self.sampler.adapt_at:
                chains = self.sampler.adapt(run.chains, run.iteration, join(run.visited))
                run = run._replace(chains=chains)
            spent = {phase: run.seconds[phase] + seconds_at_work() - began}
            visited = run.visited if run.iteration < self.warmup else ()
            run = run._replace(visited=visited, seconds=run.seconds | spent)
            yield run

    def for_adapting(self, position: Position) -> Position:
        """Only what `adapt` reads, since the whole warm-up is held."""
        reads_fields = getattr(self.sampler, "adapts_to_fields", True)
        return Position(position.theta, position.fields if reads_fields else {})

    def _chunk(self, run: RunState, steps: int) -> RunState:
        first = run.iteration - self.warmup

        def store(chain: int, step: int, new: np.ndarray, kept: np.ndarray) -> None:
            due = new[-first % step :: step]
            kept[chain, -(-first // step) :][: len(due)] = due

        def advance(batch: list[int]) -> Iterable[tuple[Tree, Position | None]]:
            states, paths = zip(*self._step(batch, run.chains, run.iteration, steps), strict=True)
            if first < 0:
                visited = [_first_rows(self.for_adapting(each), steps) for each, _ in paths]
                return zip(states, visited, strict=True)
            keys, span = (
                [random_key(self.seed, c, 1) for c in batch],
                np.int64([run.iteration, steps]),
            )
            kept = self._keep(keys, *span, [positions for positions, _ in paths])
            for chain, drawn, (_, stats) in zip(batch, kept, paths, strict=True):
                rows = _first_rows(drawn._replace(sample_stats=stats), steps)
                self._by_site(partial(store, chain), rows, run.kept)
            return [(state, None) for state in states]

        states, positions = zip(*self._by_chain(advance, run), strict=True)
        chunk = (jax.tree.map(lambda *chains: np.stack(chains), *positions),) if first < 0 else ()
        return run._replace(
            chains=list(states), iteration=run.iteration + steps, visited=run.visited + chunk
        )

    def preview(self, run: RunState) -> np.ndarray:
        """What each chain's next step gives. Any change to the model or sampler alters it."""

        def numbers(batch: list[int]) -> Iterator[np.ndarray]:
            paths = [path for _, path in self._step(batch, run.chains, run.iteration, 1)]
            kept = self._keep(*self._arguments([positions for positions, _ in paths], 1))
            for drawn, (_, stats) in zip(kept, paths, strict=True):
                leaves = jax.tree.leaves(_first_rows((drawn.posterior, stats), 1))
                yield np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=float)

        self._compile_for(run)
        return np.stack(self._by_chain(numbers, run))

    def restorer(self, stored: dict[str, np.ndarray]) -> Restorer:
        if not isinstance(self.sampler, Upgrading):
            return Restorer(self, stored)
        return self.sampler.restorer_for(stored)(self, stored)

    def shrink(self, state: Tree) -> Tree:
        return self.sampler.without_cache(state) if isinstance(self.sampler, Caching) else state

    def regrow(self, state: Tree) -> Tree:
        if not isinstance(self.sampler, Caching):
            return state
        return self.sampler.with_cache(state, lambda state: self._step([0], [state], 0, 1)[0][0])


def _first_rows(tree: Tree, count: int) -> Tree:
    return jax.tree.map(lambda leaf: np.asarray(leaf)[:count], tree)
