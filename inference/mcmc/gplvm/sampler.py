"""The tuned route: each chain is a ladder of its own, and its draws are those of the cold level."""

from collections.abc import Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from latentzoo.gp.conditioning.structure import Structure
from latentzoo.gp.support import device
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.validation import check_count, check_positive
from latentzoo.gp.tracing.joint import Fields, Joint

from ...core.starts import Starts
from ..kernels.sampler import check_options
from ..runner import Position
from .ladder import Hold, Ladder
from .mass import Mass, Scores, smooth_basis
from .moves import Aids, Level, Moves
from .rows import similar_rows
from .start import AnnealedStart
from .state import TunedState, Warmup
from .target import ScaledLatents, Target
from .warmup import Schedule

OPTIONS = {
    "target_accept_prob": 0.8,
    "max_tree_depth": 4,
    "jumps": 2,
    "levels": None,
    "sweeps": None,
}
_MOST = {"levels": 100, "sweeps": 10_000}
_FIRST_STEP = 0.1
_TOTALS = ("diverging", "retries", "n_steps", "round_trips")  # over the sweeps; the rest are means


class Moved(NamedTuple):
    """One level, after its moves."""

    point: ScaledLatents
    fields: Fields
    stats: dict[str, Array]
    grad: Any
    step_size: Array
    height: Array  # what the swaps compare


def _taking(state: TunedState, slot: Array, moved: Moved) -> TunedState:
    warmup, beta = state.warmup, state.ladder.betas[slot]
    scores = jax.lax.cond(
        warmup.left > 0,
        lambda: warmup.scores.add(moved.point.others, moved.grad, beta, warmup.basis),
        lambda: warmup.scores,
    )
    return state._replace(
        points=jax.tree.map(lambda all_, own: all_.at[slot].set(own), state.points, moved.point),
        step_sizes=state.step_sizes.at[slot].set(moved.step_size),
        warmup=warmup._replace(scores=scores),
    )


class TunedSampler:
    def __init__(
        self,
        kernel: str,
        joint: Joint,
        structure: Structure,
        starts: Starts,
        warmup: int,
        options: Mapping[str, Any],
    ) -> None:
        check_options("the tuned route", options, list(OPTIONS))
        self.options: dict[str, Any] = OPTIONS | dict(options)
        check_count("jumps", self.options["jumps"], 0)
        check_positive("target_accept_prob", self.options["target_accept_prob"], 1)
        for name in options.keys() & _MOST.keys():
            check_count(name, options[name], 1, _MOST[name])
        self.target, self.starts = Target(joint, structure), starts
        self.moves = Moves(self.target, kernel, self.options)
        anneals = structure.gaussian and not starts.held[joint.entries(self.target.site)].any()
        self.schedule = Schedule(self.target, warmup, anneals, self.options, self.moves.work)
        self.adapt_at: Sequence[int] = self.schedule.adapt_at

    def _advance(self, key: Array, state: TunedState, slot: Array) -> Moved:
        keys, aids, warmup = jax.random.split(key), state.aids, state.warmup
        beta, step_size = state.ladder.betas[slot], state.step_sizes[slot]
        level = Level(beta, self.schedule.blur(warmup.left), step_size)
        point = jax.tree.map(itemgetter(slot), state.points)
        point, grad, stats = self.moves.trajectory(keys[0], point, level, aids)
        point, density, rates = self.moves.metropolis(keys[1], point, level, aids)
        stats |= rates | {"lp": density.log_prior + density.log_likelihood}
        # Robbins-Monro on the log step size.
        miss = (warmup.left > 0) * (stats["acceptance_rate"] - self.options["target_accept_prob"])
        step_size *= jnp.exp(miss * 3 / (4 + warmup.tally.sweeps) ** 0.75)
        height = density.log_likelihood - aids.hold.log_factor(self.target.scales(point.others))
        return Moved(point, density.fields, stats, grad, step_size, height)

    def _advance_levels(
        self, advance: Any, keys: Array, state: TunedState, blank: Moved
    ) -> tuple[TunedState, Array, Moved]:
        """Returns the levels' heights, and the cold level's move. No level reads another's."""
        slots, levels = jnp.arange(self.schedule.slots), state.ladder.levels
        if batching := device.batching():
            used = jnp.where(slots < levels, slots, 0)
            batch = jax.vmap(advance, (0, None, 0))(keys[used], state, used)

        def level(done: Array, carried: tuple[TunedState, Array, Moved]) -> Any:
            slot, before = levels - 1 - done, carried[0]  # the cold level is last, so it is kept
            if batching:
                moved = jax.tree.map(itemgetter(slot), batch)
            else:
                moved = advance(keys[slot], before, slot)
            return _taking(before, slot, moved), carried[1].at[slot].set(moved.height), moved

        return jax.lax.fori_loop(0, levels, level, (state, jnp.zeros(len(slots)), blank))

    def step(self, key: Array, state: TunedState) -> tuple[TunedState, Position, dict[str, Array]]:
        advance, slots = jax.jit(self._advance), self.schedule.slots
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(advance, key, state, np.int64(0)))

        def sweep(number: Array, carried: tuple[TunedState, Any, Any]) -> Any:
            state, _, totals = carried
            keys = jax.random.split(jax.random.fold_in(key, number), slots + 1)
            state, heights, cold = self._advance_levels(advance, keys, state, blank)
            uniform = jax.random.uniform(keys[-1], (slots,))
            apart = state.ladder.betas[0] == state.ladder.betas[state.ladder.levels - 1]
            ladder, sources, p_swap, returned = state.ladder.exchange(heights, uniform + apart)
            points = jax.tree.map(itemgetter(sources), state.points)
            state = state._replace(points=points, ladder=ladder)
            observe = partial(self.schedule.observe, p_swap=p_swap, returned=returned)
            state = jax.lax.cond(state.warmup.left > 0, observe, lambda same: same, state)
            rate = p_swap.sum() / jnp.maximum(ladder.levels - 1, 1)
            stats = cold.stats | {"swap_acceptance_rate": rate, "round_trips": returned}
            return state, cold, jax.tree.map(jnp.add, totals, stats)

        zeros = dict.fromkeys([*blank.stats, "swap_acceptance_rate", "round_trips"], jnp.zeros(()))
        state, (point, fields, last, *_), totals = jax.lax.fori_loop(
            0, state.sweeps, sweep, (state, blank, zeros)
        )
        stats = {n: t.astype(int) if n in _TOTALS else t / state.sweeps for n, t in totals.items()}
        stats |= {"lp": last["lp"], "energy": last["energy"], "diverging": stats["diverging"] > 0}
        stats |= {"step_size": state.step_sizes[0], "sweeps": state.sweeps}
        levels = state.ladder.levels
        stats |= {"levels": levels, "hottest_beta": state.ladder.betas[levels - 1]}
        warmup = state.warmup._replace(left=jnp.maximum(state.warmup.left - 1, 0))
        return state._replace(warmup=warmup), Position(self.target.theta(point)[0], fields), stats

    def _state(self, points: list[ScaledLatents], aids: Aids) -> TunedState:
        schedule, first = self.schedule, points[0]
        padded = [points[slot % len(points)] for slot in range(schedule.slots)]
        gathered = Scores.none(aids.mass), smooth_basis(first.places), schedule.blank_tally()
        return TunedState(
            jax.tree.map(lambda *each: np.stack(each), *padded),
            Ladder.of(np.ones(len(points)), schedule.slots),
            np.full(schedule.slots, _FIRST_STEP),
            schedule.first_sweeps(),
            aids,
            Warmup(np.int64(schedule.length), *gathered, aids.hold.centre),
        )

    def blank(self) -> TunedState:
        target = self.target
        point = target.split(np.zeros(target.joint.size))
        aids = Aids(
            Mass.first(point),
            Hold(*np.zeros((2, len(point.others) + target.shape[1]))),
            target.laplace.blank() if target.laplace else None,
            similar_rows(np.arange(len(point.places))[:, None]),
            np.zeros((len(point.others), target.shape[1])),
        )
        return self._state([point], aids)

    def start(self, key: Array, chains: int) -> list[TunedState]:
        target, schedule, states = self.target, self.schedule, []
        rng, blur = np.random.default_rng(np.asarray(key)), float(schedule.blur(schedule.length))
        stretch = target.stretch(self.starts.first_usable(key, 0, target.split).others)
        sites_at, blank = jit_lightly(target.sites), self.blank().aids
        ascend = AnnealedStart(target, stretch, self.starts.held, blur)
        for chain in range(chains):
            point, theta, expansion, _ = self.starts.first_usable(key, chain, ascend)
            sites = jax.device_get(sites_at(theta, expansion)).values()
            data = [np.sqrt(r) * y for r, y in sites if len(y) == target.shape[0]]
            similar = similar_rows(np.hstack(data)) if data else blank.similar
            aids = blank._replace(expansion=expansion, similar=similar, stretch=stretch)
            replicas = [
                point._replace(places=rng.permutation(point.places)) if number % 2 else point
                for number in range(schedule.replicas)
            ]
            states.append(self._state(replicas, aids))
        return states

    def adapt(
        self, states: list[TunedState], iteration: int, visited: Position
    ) -> list[TunedState]:
        """Chains share nothing, so that R-hat compares independent ladders."""
        return [
            self.schedule.adapt(state, iteration, jax.tree.map(itemgetter(chain), visited))
            for chain, state in enumerate(jax.device_get(states))
        ]
