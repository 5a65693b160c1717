"""The block sampler: exact MCMC that seldom needs to differentiate a Cholesky factorisation.

Gaussian sites t approximate the likelihood. Standard normal noise u is mapped to a draw g of the
prior times the sites, and the chain runs on

    log π(θ, u) = log ∫ t(g) p(g | θ) dg - ½ |u|² + w,    w = log p(y, θ | g) - log t(g),

whose marginal in (θ, g) is the posterior whatever the sites are. Good sites make w nearly flat in
u, so θ moves almost as if g were integrated out. For a Gaussian likelihood it is, and u is absent.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.flatten_util import ravel_pytree

from latentzoo.gp.compiling import jit_lightly
from latentzoo.gp.joint import Fields, Joint
from latentzoo.gp.laplace import TRUSTED_ERROR, Expansion, Laplace, climb, log_surrogate
from latentzoo.gp.marginal import log_marginal

from . import block_tuning as tuning
from .block_moves import (
    DEGREES_OF_FREEDOM,
    LATENT,
    Proposal,
    propose,
    rotate_and_kick,
)
from .kernel_sampler import check_options
from .metropolis import acceptance, choose
from .runner import Position
from .starts import Starts

_SITE_DRAWS = 128
_FEW_ROWS, _SMALL_FACTORS = 150, 10_000
_SHORT_STEP, _SHORT_STEP_SHARE = 0.4, 0.3
_SETTLED = 1.0  # a gain in log density too small to refit the first sites for


class Point(NamedTuple):
    """θ and the noise, with what has been computed from them."""

    theta: Any
    white: Any
    conditioned: dict[str, Any]  # each field's factorised prior times sites, at θ
    fields: Fields
    evidence: Array
    correction: Array  # w


class BlockState(NamedTuple):
    point: Point
    stale: Any  # the sites have changed since `point` was computed
    expansion: Expansion | None
    proposal: Proposal
    tuner: tuning.Tuner
    curvature: Any  # the covariance of θ by Laplace's method, which steadies later estimates


class BlockSampler:
    def __init__(
        self, joint: Joint, gaussian: bool, starts: Starts, warmup: int, options: Mapping[str, Any]
    ) -> None:
        check_options("block", options, ["sweeps"])
        self.sweeps = options.get("sweeps")
        if self.sweeps is not None and not (isinstance(self.sweeps, int) and self.sweeps > 0):
            raise ValueError(f"sweeps must be a whole number of at least 1, not {self.sweeps!r}")
        self.joint, self.starts, self.warmup = joint, starts, warmup
        self.adapt_at: Sequence[int] = tuning.schedule(warmup)
        self.laplace = None if gaussian else Laplace(joint)
        exact = jit_lightly(jax.value_and_grad(self._log_surrogate))
        self.surrogate = self.laplace.surrogate if self.laplace else exact
        self.noise_shapes = {} if gaussian else joint.noise_shapes

    def _log_surrogate(self, theta: Array, expansion: Expansion | None) -> Array:
        if expansion is None:
            return log_marginal(self.joint, theta)
        return log_surrogate(self.joint, theta, expansion)

    def _correction(
        self, theta: Array, white: Array, conditioned: dict[str, Any], expansion: Expansion
    ) -> tuple[Array, Fields]:
        unravel = ravel_pytree({n: jnp.zeros(shape) for n, shape in self.noise_shapes.items()})[1]
        fields = {name: conditioned[name].field(noise) for name, noise in unravel(white).items()}
        sites = expansion.at(theta)[0]
        approximation = sum(sites[name].log_density(field) for name, field in fields.items())
        return self.joint.log_density(theta, fields) - approximation, fields

    def _evaluate(self, theta: Array, white: Array, expansion: Expansion | None) -> Point:
        if expansion is None:
            return Point(theta, white, {}, {}, log_marginal(self.joint, theta), jnp.zeros(()))
        marks, sites = self.joint.run(theta).marks, expansion.at(theta)[0]
        conditioned = {name: marks[name].prior.condition(site) for name, site in sites.items()}
        evidence = sum((each.log_evidence() for each in conditioned.values()), jnp.zeros(()))
        correction, fields = self._correction(theta, white, conditioned, expansion)
        return Point(theta, white, conditioned, fields, evidence, correction)

    def _move_parameters(
        self, state: BlockState, normal: Array, uniform: Array
    ) -> tuple[BlockState, Array, Array]:
        old = state.point

        def guide(theta: Array) -> Array:
            if state.proposal.walk_axes is None:
                return self._log_surrogate(theta, state.expansion)
            point = self._evaluate(theta, old.white, state.expansion)
            return point.evidence + point.correction

        theta, log_ratio, kind = propose(
            old.theta, state.proposal, state.tuner.steps, jax.grad(guide), normal, uniform[:2]
        )
        theta = jnp.where(state.stale, old.theta, theta)
        evaluate = partial(self._evaluate, theta, old.white, state.expansion)
        # With no parameters to move, only new sites call for a new factorisation.
        new = evaluate() if self.joint.size else jax.lax.cond(state.stale, evaluate, lambda: old)
        log_ratio += new.evidence + new.correction - old.evidence - old.correction
        chance = jnp.where(state.stale, 1, acceptance(log_ratio))
        tuner = choose(state.stale, state.tuner, state.tuner.learn(kind, chance))
        point = choose(uniform[2] < chance, new, old)
        failed = jnp.isnan(new.evidence + new.correction)
        return state._replace(point=point, tuner=tuner, stale=jnp.array(False)), chance, failed

    def _move_latents(
        self, state: BlockState, momentum: Array, uniform: Array
    ) -> tuple[BlockState, Array]:
        old, expansion = state.point, state.expansion
        assert expansion is not None

        def correction(white: Array) -> tuple[Array, Fields]:
            return self._correction(old.theta, white, old.conditioned, expansion)

        def slope(white: Array) -> Array:
            return jax.grad(correction, has_aux=True)(white)[0]

        step = state.tuner.steps[LATENT]
        if state.proposal.walk_axes is not None:  # a large amplitude steepens the likelihood
            step = jnp.where(uniform[2] < _SHORT_STEP_SHARE, _SHORT_STEP * step, step)
        white, log_ratio = rotate_and_kick(old.white, momentum, step, uniform[0], slope)
        moved = white, *correction(white)
        chance = acceptance(log_ratio + moved[1] - old.correction)
        white, w, fields = choose(
            uniform[1] < chance, moved, (old.white, old.correction, old.fields)
        )
        point = old._replace(white=white, correction=w, fields=fields)
        return state._replace(point=point, tuner=state.tuner.learn(LATENT, chance)), chance

    def _sweep(self, key: Array, state: BlockState) -> tuple[BlockState, dict[str, Array]]:
        for_theta = self.joint.size + DEGREES_OF_FREEDOM
        # One call for all random numbers, and Box-Muller, because the usual calls compile slowly.
        count = 5 + for_theta + state.point.white.size
        uniform = jax.random.uniform(key, (2, count))
        normal = jnp.sqrt(-2 * jnp.log1p(-uniform[0, 5:])) * jnp.cos(2 * jnp.pi * uniform[1, 5:])
        normal, uniform = jax.lax.optimization_barrier((normal, uniform[:, :5].ravel()))
        state, chance, failed = self._move_parameters(state, normal[:for_theta], uniform[:3])
        stats = {"acceptance_rate": chance, "failed_density": failed.astype(int)}
        if self.laplace:
            state, chance = self._move_latents(state, normal[for_theta:], uniform[3:6])
            stats["latent_acceptance_rate"] = chance
        return state, stats

    def step(self, key: Array, state: BlockState) -> tuple[BlockState, Position, dict[str, Array]]:
        def sweep(number: Array, carried: tuple[BlockState, Any]) -> tuple[BlockState, Any]:
            state, stats = self._sweep(key.at[0].add(number.astype(key.dtype)), carried[0])
            return state, jax.tree.map(jnp.add, carried[1], stats)

        rates = ["acceptance_rate"] + ["latent_acceptance_rate"] * bool(self.laplace)
        zeros = {"failed_density": jnp.zeros((), int)} | {name: jnp.zeros(()) for name in rates}
        sweeps = state.tuner.sweeps
        state, stats = jax.lax.fori_loop(0, sweeps, sweep, (state, zeros))
        point = state.point
        stats |= {name: stats[name] / sweeps for name in rates}
        stats["lp"] = point.evidence + point.correction - point.white @ point.white / 2
        return state, Position(point.theta, point.fields), stats | {"sweeps": sweeps}

    def _peaks(
        self, key: Array, chains: int, spread: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray, Expansion | None]:
        """Where each chain climbs to from its own draw of the prior, the best such, and sites."""
        starts, laplace, free = self.starts, self.laplace, spread * ~self.starts.held
        expansion = None
        if laplace:
            expansion = starts.first_usable(key, 0, lambda t: laplace.fit(t, spread, _SETTLED))

        def ascend(theta: np.ndarray) -> tuple[np.ndarray, Any]:
            peak = climb(lambda t: self.surrogate(t, expansion), theta, free)
            return peak, self.surrogate(peak, expansion)

        def promise(theta: np.ndarray) -> float:
            """The surrogate's height, unless it is too good to be believed."""
            value = float(self.surrogate(theta, expansion)[0])
            limit = self.surrogate(expansion.theta, expansion)[0] if expansion else np.inf
            return value if value <= limit + TRUSTED_ERROR else -np.inf

        peaks = []
        for chain in range(chains):
            peak = starts.first_usable(key, chain, ascend)[0]
            if laplace and expansion and promise(peak) == -np.inf:
                own = starts.first_usable(key, chain, lambda t: laplace.fit(t, free, _SETTLED))
                peak, expansion = own.theta, max(expansion, own, key=laplace.height)
            peaks.append(peak)
        candidates = [*peaks, expansion.theta] if expansion else peaks
        return peaks, max(candidates, key=promise), expansion

    def start(self, key: Array, chains: int) -> list[BlockState]:
        """Each chain climbs to a peak, then steps back by a random amount."""
        spread, starts = self.starts.spread(key), self.starts
        rng = np.random.default_rng(np.asarray(key))
        peaks, best, expansion = self._peaks(key, chains, spread)

        def surrogate(theta: np.ndarray) -> tuple[Array, Array]:
            return self.surrogate(theta, expansion)

        curvature = tuning.laplace_covariance(lambda theta: surrogate(theta)[1], best, spread)
        proposal = tuning.first_proposal(best, curvature)

        blank, states = self.blank(), []
        for peak in peaks:
            theta = peak + ~starts.held * (proposal.factor @ rng.normal(size=len(peak)))
            theta = theta if np.isfinite(surrogate(theta)[0]) else peak
            white = rng.normal(size=blank.point.white.size) / 2
            point = blank.point._replace(theta=theta, white=white)
            states.append(BlockState(point, np.True_, expansion, proposal, blank.tuner, curvature))
        return states

    def blank(self) -> BlockState:
        """Stale, so that the first sweep fills it in, which saves compiling `_evaluate` twice."""
        theta, identity = np.zeros(self.joint.size), np.eye(self.joint.size)
        white = np.zeros(sum(map(math.prod, self.noise_shapes.values())))
        expansion = self.laplace.blank() if self.laplace else None
        shapes = jax.eval_shape(self._evaluate, theta, white, expansion)
        point = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        tuner = tuning.Tuner.first(self.joint.size, self.sweeps, adapting=self.warmup > 0)
        proposal = tuning.first_proposal(theta, identity)
        return BlockState(point, np.True_, expansion, proposal, tuner, identity)

    def without_cache(self, state: BlockState) -> BlockState:
        return state._replace(point=state.point._replace(conditioned={}))

    def with_cache(self, state: BlockState, step: Callable[[Any], Any]) -> BlockState:
        """One sweep from a stale state factorises at θ, and leaves θ where it is."""

        def holding(factors: dict[str, Any]) -> BlockState:
            return state._replace(point=state.point._replace(conditioned=factors))

        once = state.tuner._replace(sweeps=np.int64(1))
        stale = holding(self.blank().point.conditioned)._replace(stale=np.True_, tuner=once)
        return holding(step(stale).point.conditioned)

    def adapt(
        self, states: list[BlockState], iteration: int, visited: Position
    ) -> list[BlockState]:
        """Refit the sites and the proposal from the recent draws of all chains together."""
        recent = jax.tree.map(lambda rows: np.concatenate(rows[:, iteration // 3 :]), visited)
        last, changes = iteration == self.warmup, dict[str, Any]()
        if self.laplace and not last:
            picks = np.unique(np.linspace(0, len(recent.theta) - 1, _SITE_DRAWS).astype(int))
            points = [jax.tree.map(lambda rows, i=i: rows[i], tuple(recent)) for i in picks]
            changes = {"expansion": self.laplace.around(points), "stale": np.True_}
        rows = max(shape[0] for shape in self.joint.field_shapes.values())
        factors = sum(leaf.size for leaf in jax.tree.leaves(states[0].point.conditioned))
        cheap = rows <= _FEW_ROWS or 0 < factors <= _SMALL_FACTORS
        tuners = jax.device_get([state.tuner for state in states])
        proposal, tuner = tuning.retune(
            recent.theta, np.asarray(states[0].curvature), tuners, cheap, self.sweeps, last
        )
        if self.laplace and tuning.needs_exact_slope(before := states[0].proposal, tuners, last):
            slopes = np.asarray(self.laplace.scale_slopes(proposal.centre))
            first = before.walk_axes is None
            proposal, tuner = tuning.around_amplitudes(proposal, tuner, slopes, self.sweeps, first)
            if not last:
                stretch = tuning.stretch(slopes, recent.theta, recent.fields)
                changes["expansion"] = changes["expansion"]._replace(stretch=stretch)
        return [state._replace(**changes, proposal=proposal, tuner=tuner) for state in states]
