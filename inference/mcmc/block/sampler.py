"""The block sampler: exact MCMC that seldom needs to differentiate a Cholesky factorisation.

It runs on a `Target`, and joins the whitened posterior of Murray and Adams (2010) to split HMC
(Shahbaba et al. 2014). Where θ has several peaks, each basin has its own sites and proposal. The
sites are then still a function of θ, which is all that exactness needs. Where a stand-in makes
several moves of θ, their end is accepted by delayed acceptance (Christen and Fox 2005).
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from latentzoo.gp.linalg.pivoted import Pivots
from latentzoo.gp.support.validation import check_count

from ...core.starts import NO_START, NoStartError
from ...modes.basins import Basins, assign
from ...modes.landscape import Landscape
from ...modes.peaks import Peak
from ..kernels.sampler import check_options
from ..metropolis import acceptance, choose
from ..runner import Position
from . import tuning
from .moves import INDEPENDENT, LATENT, propose, rotate_and_kick, shortening
from .stand_in import StandIn
from .state import BlockState
from .target import BlockPoint, Target
from .warmup import Warmup

Outcome = tuple[BlockState, Array, Array]  # with the chance of acceptance, and the failed proposals
# The places of a move's uniform numbers. It is exact only if no two decisions share one.
_KIND, _JITTER, _TEST, _LATENT_JITTER, _LATENT_TEST, _SHORTENING, _BASIN, _DELAYED_TEST = range(8)


class BlockSampler:
    def __init__(self, landscape: Landscape, warmup: int, options: Mapping[str, Any]) -> None:
        check_options("block", options, ["sweeps"])
        self.sweeps = options.get("sweeps")
        if self.sweeps is not None:
            check_count("sweeps", self.sweeps, 1)
        self.landscape, self.warmup = landscape, warmup
        self.joint, self.laplace = landscape.joint, landscape.laplace
        self.adapts_to_fields = self.laplace is not None
        self.adapt_at: Sequence[int] = tuning.schedule(warmup)
        self._warmup = Warmup(landscape, warmup, self.sweeps)
        self.stand_in = StandIn(landscape)
        self._blank = self._blank_with(self.stand_in.expected)

    def _target(self, state: BlockState, theta: Array) -> Target:
        return Target(self.joint, state.basins.own(state.expansion, theta), state.pivots)

    def _move_parameters(self, state: BlockState, normal: Array, uniform: Array) -> Outcome:
        old, basins, proposal = state.point, state.basins, state.proposal
        centre, factor = basins.own(proposal[:2], old.theta)
        local, here = (
            proposal._replace(centre=centre, factor=factor),
            self._target(state, old.theta),
        )
        end, log_ratio, rate, kind = propose(
            old[:2], local, state.tuner.steps, here, normal, uniform[_KIND], uniform[_JITTER]
        )
        theta, white = end
        if basins.several:
            origin, goal = basins.of(old.theta), basins.draw(uniform[_BASIN])
            # Other moves need not look the same from the far side, so they only cross.
            unmoved = (origin != goal) & (kind != INDEPENDENT)
            (theta, white), log_ratio, kind = choose(
                unmoved, (old[:2], 0.0, INDEPENDENT), (end, log_ratio, kind)
            )
            theta, for_crossing = basins.cross(theta, origin, goal, *proposal[:2])
            log_ratio += for_crossing
        theta, white = choose(state.stale, old[:2], (theta, white))
        new = self._target(state, theta).at(theta, white)
        log_ratio += new.log_density - old.log_density
        p_accept = _once(jnp.where(state.stale, 1, acceptance(log_ratio)))
        tuner = choose(
            state.stale, state.tuner, state.tuner.learn(kind, rate * p_accept, proposal.rescales)
        )
        point = choose(uniform[_TEST] < p_accept, new, old)
        failed = _failures(new)
        return state._replace(point=point, tuner=tuner, stale=jnp.array(False)), p_accept, failed

    def _move_by_stand_in(self, state: BlockState, normal: Array, uniform: Array) -> Outcome:
        """Its moves are reversible, so only the change in the stand-in's error is judged."""

        def move(number: Array, carried: Outcome) -> Outcome:
            before, total, failures = carried
            moved, p_accept, failed = self._move_parameters(before, normal[number], uniform[number])
            return moved, total + p_accept, failures + failed

        old, count = state.point, jnp.where(state.stale, 1, state.moves)
        first = self._target(state, old.theta).standing_in(old)
        moved, total, failed = jax.lax.fori_loop(
            0, count, move, (state._replace(point=first), 0.0, 0)
        )
        new = self._target(state, moved.point.theta).completed(moved.point)
        log_ratio = new.correction - moved.point.correction - old.correction + first.correction
        p_accept = _once(jnp.where(state.stale, 1, acceptance(log_ratio)))
        point = choose(uniform[0, _DELAYED_TEST] < p_accept, new, old)
        return moved._replace(point=point), p_accept * total / count, failed + _failures(new)

    def _refreshed(self, state: BlockState) -> BlockState:
        """With no parameters to move, only new sites call for a new factorisation."""
        old, target = state.point, self._target(state, state.point.theta)
        new = jax.lax.cond(state.stale, lambda: target.completed(target.at(*old[:2])), lambda: old)
        return state._replace(point=new, stale=jnp.array(False))

    def _move_latents(
        self, state: BlockState, momentum: Array, uniform: Array
    ) -> tuple[BlockState, Array]:
        old = state.point
        at = partial(self._target(state, old.theta).given, old.theta, conditioned=old.conditioned)
        step = state.tuner.steps[LATENT]
        if state.proposal.follows_target:
            step *= shortening(uniform[_SHORTENING])
        grad = jax.grad(lambda white: at(white).correction)
        white, log_ratio = rotate_and_kick(old.white, momentum, step, uniform[_LATENT_JITTER], grad)
        new = at(white)
        p_accept = _once(acceptance(log_ratio + new.correction - old.correction))
        moved, kept = ((each.white, each.correction, each.fields) for each in (new, old))
        white, w, fields = choose(uniform[_LATENT_TEST] < p_accept, moved, kept)
        point = old._replace(white=white, correction=w, fields=fields)
        return state._replace(point=point, tuner=state.tuner.learn(LATENT, p_accept)), p_accept

    def _sweep(
        self, key: Array, number: Array, state: BlockState
    ) -> tuple[BlockState, dict[str, Array]]:
        moves, noise = state.moves, state.point.white.size
        each = state.proposal.normals_needed(noise)
        key = key.at[0].add(number.astype(key.dtype))
        normal, uniform = _random_numbers(key, moves, moves * each + noise)
        if state.proposal.rescales:  # the kinds of move take turns
            uniform = uniform.at[:, _KIND].set((number + uniform[:, _KIND]) / state.tuner.sweeps)
        for_theta, momentum = normal[: moves * each].reshape(moves, each), normal[moves * each :]
        if not self.joint.size:
            state, p_accept = self._refreshed(state), jnp.ones(())
            failed = _failures(state.point)
        elif state.pivots.chosen:
            state, p_accept, failed = self._move_by_stand_in(state, for_theta, uniform)
        else:
            state, p_accept, failed = self._move_parameters(state, for_theta[0], uniform[0])
        stats = {"acceptance_rate": p_accept, "failed_density": failed}
        if noise:
            state, p_accept = self._move_latents(state, momentum, uniform[0])
            stats["latent_acceptance_rate"] = p_accept
        return state, stats

    def step(self, key: Array, state: BlockState) -> tuple[BlockState, Position, dict[str, Array]]:
        def sweep(number: Array, carried: tuple[BlockState, Any]) -> tuple[BlockState, Any]:
            state, stats = self._sweep(key, number, carried[0])
            return state, jax.tree.map(jnp.add, carried[1], stats)

        rates = ["acceptance_rate"] + (["latent_acceptance_rate"] if state.point.white.size else [])
        zeros = {"failed_density": jnp.zeros((), int)} | {name: jnp.zeros(()) for name in rates}
        sweeps = state.tuner.sweeps
        state, stats = jax.lax.fori_loop(0, sweeps, sweep, (state, zeros))
        point = state.point
        stats |= {name: stats[name] / sweeps for name in rates}
        stats["lp"] = point.log_density - point.white @ point.white / 2
        noise = self._target(state, point.theta).noise(point.white)
        terms = self.joint.terms_of(point.conditioned, noise)
        return state, Position(point.theta, point.fields, terms), stats | {"sweeps": sweeps}

    def start(self, key: Array, chains: int) -> list[BlockState]:
        """Each chain starts at a peak, and steps back from it by a random amount."""
        landscape, starts, pivots = self.landscape, self.landscape.starts, self.stand_in.pivots(key)
        blank = self._blank_for(pivots)
        rng, states = np.random.default_rng(np.asarray(key)), []
        for chain in range(chains):
            if not (peaks := landscape.peaks_for(key, chain)):
                raise NoStartError(NO_START)
            home, own = assign(peaks, landscape.shelves, chain)

            def begin(drawn: np.ndarray, home: Peak = home) -> tuple[np.ndarray, Any]:
                theta = np.where(starts.held, drawn, home.draw(rng))
                return theta, landscape.surrogate(theta, home.place.expansion)

            theta = starts.first_usable(key, chain, begin)[0]
            white = rng.normal(size=blank.point.white.size) / 2
            point, basins = blank.point._replace(theta=theta, white=white), Basins.around(own)
            centre, expansion, curvature = basins.stack(
                [(place.theta, place.expansion, covariance) for place, covariance in own]
            )
            proposal = tuning.first_proposal(centre, curvature)
            parts = expansion, proposal, blank.tuner, curvature, basins, pivots
            states.append(BlockState(point, np.True_, *parts))
        return states

    def blank(self) -> BlockState:
        return self._blank

    def _blank_for(self, pivots: Pivots) -> BlockState:
        usual = np.shape(pivots.leading) == np.shape(self._blank.pivots.leading)
        return self._blank if usual else self._blank_with(pivots)

    def _blank_with(self, pivots: Pivots) -> BlockState:
        """Stale, so that the first sweep fills it in, which saves compiling the target twice."""
        theta, identity = np.zeros(self.joint.size), np.eye(self.joint.size)
        expansion = self.laplace.blank() if self.laplace else None
        point = Target(self.joint, expansion, pivots).blank()
        tuner = tuning.Tuner.first(self.joint.size, self.sweeps, adapting=self.warmup > 0)
        proposal = tuning.first_proposal(theta, identity)
        return BlockState(point, np.True_, expansion, proposal, tuner, identity, Basins(), pivots)

    def without_cache(self, state: BlockState) -> BlockState:
        return state._replace(point=state.point._replace(conditioned={}))

    def with_cache(self, state: BlockState, step: Callable[[Any], Any]) -> BlockState:
        """One sweep from a stale state factorises at θ, and leaves θ where it is."""

        def holding(factors: dict[str, Any]) -> BlockState:
            return state._replace(point=state.point._replace(conditioned=factors))

        once, blank = state.tuner._replace(sweeps=np.int64(1)), self._blank_for(state.pivots)
        stale = holding(blank.point.conditioned)._replace(stale=np.True_, tuner=once)
        return holding(step(stale).point.conditioned)

    def adapt(
        self, states: list[BlockState], iteration: int, visited: Position
    ) -> list[BlockState]:
        return self._warmup.adapt(states, iteration, visited)


def _failures(proposed: BlockPoint) -> Array:
    return jnp.isnan(proposed.log_density).astype(int)


def _once(p_accept: Array) -> Array:
    """XLA would compute it again for each array that it chooses, which is slow to compile."""
    return jax.lax.optimization_barrier(p_accept)


def _random_numbers(key: Array, moves: int, count: int) -> tuple[Array, Array]:
    """`count` normal ones, and ten uniform ones for each move.

    It makes one call, and uses Box-Muller, because the usual calls compile slowly.
    """
    few, many = jnp.split(jax.random.uniform(key, (2, 5 * moves + count)), [5 * moves], 1)
    normal = jnp.sqrt(-2 * jnp.log1p(-many[0])) * jnp.cos(2 * jnp.pi * many[1])
    return jax.lax.optimization_barrier((normal, few.reshape(moves, 10)))
