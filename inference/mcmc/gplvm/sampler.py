"""Each iteration is a trajectory of NUTS (Hoffman and Gelman 2014), and then a round of jumps.

Warm-up anneals: it adds noise to the likelihood and slowly takes it away, which finds far better
modes than optimising does. Nothing is added, or tuned, once warm-up ends.
"""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.flatten_util import ravel_pytree
from numpyro.infer import NUTS
from numpyro.infer.hmc_util import dual_averaging

from latentzoo.gp.conditioning.laplace import Expansion
from latentzoo.gp.conditioning.structure import Structure
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.validation import check_count, check_positive
from latentzoo.gp.tracing.joint import Fields, Joint

from ...core.starts import Starts
from ..kernels.sampler import check_options
from ..metropolis import acceptance, choose
from ..runner import Position
from . import jumps
from .mass import Fisher, Mass
from .start import AnnealedStart
from .target import ScaledLatents, Target

OPTIONS = {"target_accept_prob": 0.8, "max_tree_depth": 8, "jumps": 40}
_ANNEALED = 0.7  # the share of the warm-up in which the blur falls to nothing
_FIRST_BLUR, _FASTEST_FALL = 0.55, 0.002  # the fall is for each iteration
_ANNEALING_DEPTH = 4
_RETUNINGS = (0.25, 0.5, 0.7, 0.85)  # as shares of the warm-up
_RECENT = 0.12
_ROUGH_EFFORT, _FINAL_EFFORT = 10, 25
_POINTS_AVERAGED = 32
_FIRST_STEP = 0.1
_begin_averaging, _average = dual_averaging()


class TunedState(NamedTuple):
    point: ScaledLatents
    mass: Mass
    groups: jumps.Groups
    neighbours: Any
    stretch: Any
    expansion: Expansion | None
    averaging: Any  # of the log step size
    step_size: Any
    warmup_left: Any


class TunedSampler:
    def __init__(
        self,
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
        self.target, self.starts, self.warmup = Target(joint, structure), starts, warmup
        self.fisher = Fisher(self.target)
        self.adapt_at: Sequence[int] = sorted(
            {at for share in _RETUNINGS if (at := int(share * warmup)) >= 10}
        )
        self._tightest = 2 / np.sqrt(np.prod(self.target.shape))  # a log scale that all rows inform
        self._anneals = (
            structure.gaussian and not starts.held[joint.entries(self.target.site)].any()
        )
        self._log_density = jax.jit(self.target.log_density)  # traced once, though used often

    def _blur(self, warmup_left: Any) -> Array:
        length = int(_ANNEALED * self.warmup) * self._anneals
        fall = min(_FIRST_BLUR / max(length, 1), _FASTEST_FALL)
        return fall * jnp.maximum(warmup_left - self.warmup + length, 0)

    def _nuts_step(self, key: Array, state: TunedState) -> tuple[ScaledLatents, Any]:
        zeros, unravel = ravel_pytree(jax.tree.map(jnp.zeros_like, state.point))
        blur = self._blur(state.warmup_left)

        def potential(step: Array) -> Array:
            point = state.mass.shift(state.point, unravel(step))
            return -self._log_density(point, state.expansion, blur)[0]

        depth = int(np.ravel(self.options["max_tree_depth"])[-1])
        kernel = NUTS(
            potential_fn=potential,
            step_size=state.step_size,
            adapt_step_size=False,
            adapt_mass_matrix=False,
            max_tree_depth=(min(depth, _ANNEALING_DEPTH), depth),
        )
        begun = kernel.init(key, 1, zeros, (), {})  # its iteration 0 has the shorter limit
        nuts_state = kernel.sample(begun._replace(i=(blur == 0).astype(begun.i.dtype)), (), {})
        return state.mass.shift(state.point, unravel(nuts_state.z)), nuts_state

    def _jump(
        self, key: Array, state: TunedState
    ) -> tuple[ScaledLatents, Array, Fields, dict[str, Array]]:
        """The first pass moves nothing. It only computes the density, without compiling it anew."""
        count = self.options["jumps"] * self.target.unbounded
        kinds = np.array([0, *np.resize([0, 1, 2, 3, 4, 2, 3, 4, 2, 4], count)])
        keys, blur = jax.random.split(key), self._blur(state.warmup_left)
        aids = state.stretch, state.groups, state.neighbours
        normal = jax.random.normal(keys[0], (count + 1, 3, self.target.shape[1]))
        uniform = jax.random.uniform(keys[1], (count + 1, 6))

        def attempt(
            old: tuple[ScaledLatents, Array, Fields], row: tuple[Any, ...]
        ) -> tuple[Any, Array]:
            first, kind, normal, uniform = row
            point, ratio = jumps.propose(kind, old[0], *aids, normal, uniform)
            point = choose(first, old[0], point)
            density, fields = self._log_density(point, state.expansion, blur)
            p_accept = acceptance(density - old[1] + ratio)
            return choose(first | (uniform[5] < p_accept), (point, density, fields), old), p_accept

        begun = state.point, jnp.zeros(()), state.point.white
        rows = np.arange(count + 1) == 0, kinds, normal, uniform
        (point, density, fields), p_accepts = jax.lax.scan(attempt, begun, rows)
        rates = {
            f"{name}_acceptance_rate": jnp.mean(p_accepts[1:][kinds[1:] == kind])
            for kind, name in enumerate(jumps.KINDS)
            if kind in kinds[1:]
        }
        return point, density, fields, rates

    def step(self, key: Array, state: TunedState) -> tuple[TunedState, Position, dict[str, Array]]:
        nuts_key, jump_key = jax.random.split(key)
        point, nuts_state = self._nuts_step(nuts_key, state)
        point, density, fields, stats = self._jump(jump_key, state._replace(point=point))
        stats |= {"lp": density, "step_size": state.step_size, "energy": nuts_state.energy}
        stats |= {"acceptance_rate": nuts_state.accept_prob, "diverging": nuts_state.diverging}
        stats["n_steps"] = nuts_state.num_steps

        averaging = _average(
            self.options["target_accept_prob"] - nuts_state.accept_prob, state.averaging
        )
        step_size = jnp.exp(jnp.where(state.warmup_left == 1, averaging[1], averaging[0]))
        tuned = state._replace(
            averaging=averaging, step_size=step_size, warmup_left=state.warmup_left - 1
        )
        state = choose(state.warmup_left > 0, tuned, state)._replace(point=point)
        return state, Position(self.target.theta(point)[0], fields), stats

    def blank(self) -> TunedState:
        target = self.target
        point = target.split(np.zeros(target.joint.size))
        return TunedState(
            point,
            Mass.unit(point),
            jumps.Groups.blank(target.shape[0]),
            jumps.neighbours(point.places),
            np.zeros((len(point.others), target.shape[1])),
            target.laplace.blank() if target.laplace else None,
            jax.device_get(_begin_averaging(np.log(_FIRST_STEP))),
            np.float64(_FIRST_STEP),
            np.int64(self.warmup),
        )

    def start(self, key: Array, chains: int) -> list[TunedState]:
        target, blank, states = self.target, self.blank(), []
        rng, blur = np.random.default_rng(np.asarray(key)), float(self._blur(self.warmup))
        stretch = target.stretch(self.starts.first_usable(key, 0, target.split).others)
        sites_at = jit_lightly(target.sites)
        ascend = AnnealedStart(target, stretch, self.starts.held, blur)
        for chain in range(chains):
            point, theta, expansion, _ = self.starts.first_usable(key, chain, ascend)
            sites = jax.device_get(sites_at(theta, expansion)).values()
            data = np.hstack([np.sqrt(r) * y for r, y in sites if len(y) == target.shape[0]])
            mass = self.fisher.mass([point], expansion, blur, _ROUGH_EFFORT, rng)
            states.append(
                blank._replace(
                    point=point,
                    mass=mass._replace(others=mass.others * self._tightest),
                    groups=jumps.Groups.of(point.places),
                    neighbours=jumps.neighbours(data),
                    stretch=stretch,
                    expansion=expansion,
                )
            )
        return states

    def adapt(
        self, states: list[TunedState], iteration: int, visited: Position
    ) -> list[TunedState]:
        """Each chain is tuned to its own recent draws, since chains may lie in different modes."""
        target, retuned, blur = self.target, [], float(self._blur(self.warmup - iteration))
        first = iteration - max(int(_RECENT * self.warmup), 10)
        picks = np.unique(np.linspace(first, iteration - 1, _POINTS_AVERAGED).astype(int))
        effort = _FINAL_EFFORT if iteration == self.adapt_at[-1] else _ROUGH_EFFORT
        for chain, state in enumerate(jax.device_get(states)):
            recent = [jax.tree.map(itemgetter((chain, pick)), tuple(visited)) for pick in picks]
            points = [target.point(theta) for theta, _ in recent]
            expansion = target.laplace.around(recent) if target.laplace else None
            rng = np.random.default_rng([chain, iteration])
            mass = self.fisher.mass(points, expansion, blur, effort, rng)
            # Between a parameter's own spread and its spread given the places.
            spread = np.maximum(np.std([point.others for point in points], 0), 1e-3)
            retuned.append(
                state._replace(
                    mass=mass._replace(others=np.sqrt(spread * np.minimum(spread, self._tightest))),
                    groups=jumps.Groups.of(np.hstack([point.places for point in points[::4]])),
                    expansion=expansion,
                    averaging=jax.device_get(_begin_averaging(np.log(state.step_size))),
                )
            )
        return retuned
