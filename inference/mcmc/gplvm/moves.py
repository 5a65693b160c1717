"""What one level does between swaps: a trajectory, a scan of the rows, and jumps."""

from collections.abc import Mapping
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.flatten_util import ravel_pytree
from numpyro.infer import NUTS

from latentzoo.gp.conditioning.laplace import Expansion

from ..metropolis import acceptance, choose
from . import jumps
from .ladder import Hold
from .mass import Mass
from .rows import RowScan
from .target import Density, ScaledLatents, Target
from .trajectory import LEAPFROG_STEPS, Outcome, retrying_hmc

_USUAL_TREE = 32
_COPY_NOISE = 3.0  # in standard deviations of each parameter, given all else


class Aids(NamedTuple):
    """What warm-up fits for all levels."""

    mass: Mass
    hold: Hold
    expansion: Expansion | None
    similar: Any
    stretch: Any


class Level(NamedTuple):
    beta: Array
    blur: Array
    step_size: Array


class Moves:
    def __init__(self, target: Target, kernel: str, options: Mapping[str, Any]) -> None:
        self.target, self.kernel = target, kernel
        self.rows = RowScan(target)
        scans = ["row"] if len(self.rows.movable) > 1 else []
        self.kinds = [*scans, *islice(cycle(jumps.KINDS), options["jumps"] * target.unbounded)]
        self.depth = int(np.ravel(options["max_tree_depth"])[-1])
        steps = min(2**self.depth, _USUAL_TREE) if kernel == "nuts" else LEAPFROG_STEPS
        # Roughly, where the defaults have 1: half is the trajectory, and a jump is a fortieth.
        self.work = 0.45 + steps / (2 * LEAPFROG_STEPS) + options["jumps"] / 40
        self._density = jax.jit(target.density)  # traced once, though used often
        self._scales = jax.jit(target.scales)

    def _tempered(self, point: ScaledLatents, level: Level, aids: Aids) -> tuple[Array, Density]:
        parts = self._density(point, aids.expansion, level.blur)
        held = (1 - level.beta) * aids.hold.log_factor(self._scales(point.others))
        return parts.log_prior + level.beta * parts.log_likelihood + held, parts

    def trajectory(
        self, key: Array, point: ScaledLatents, level: Level, aids: Aids
    ) -> tuple[ScaledLatents, ScaledLatents, dict[str, Array]]:
        """The new point, the gradient there, and statistics."""
        zeros, unravel = ravel_pytree(jax.tree.map(jnp.zeros_like, point))

        key, for_jitter, for_copy = jax.random.split(key, 3)
        # The mass must follow the noise, and a long lengthscale that squeezes its axis. It may not
        # read what the trajectory moves, so it reads a noisy copy, which is then conditioned on.
        noise = _COPY_NOISE * aids.mass.others
        copy = point.others + noise * jax.random.normal(for_copy, noise.shape)
        mass = aids.mass.at(copy).within(partial(self.target.prior_curvature, copy))

        def potential(step: Array) -> Array:
            moved = mass.shift(point, unravel(step))
            tie = jnp.sum(((moved.others - copy) / noise) ** 2) / 2
            return tie - self._tempered(moved, level, aids)[0]

        # A fixed step would resonate, and could never enter a place that is stiffer than most.
        step_size = level.step_size * jax.random.uniform(for_jitter, minval=0.6, maxval=1.2)
        move = self._nuts if self.kernel == "nuts" else retrying_hmc
        step, grad, stats = move(key, potential, zeros, step_size)
        return mass.shift(point, unravel(step)), mass.at_point(unravel(grad)), stats

    def _nuts(self, key: Array, potential: Any, position: Array, step_size: Array) -> Outcome:
        fixed = {"adapt_step_size": False, "adapt_mass_matrix": False, "potential_fn": potential}
        kernel = NUTS(step_size=step_size, max_tree_depth=self.depth, **fixed)
        end = kernel.sample(kernel.init(key, 0, position, (), {}), (), {})
        stats = {"acceptance_rate": end.accept_prob, "diverging": end.diverging}
        return Outcome(end.z, end.z_grad, stats | {"n_steps": end.num_steps, "energy": end.energy})

    def metropolis(
        self, key: Array, point: ScaledLatents, level: Level, aids: Aids
    ) -> tuple[ScaledLatents, Density, dict[str, Array]]:
        """The first pass moves nothing. It only computes the density, without compiling it anew."""
        names = ["none", *dict.fromkeys(self.kinds)]
        kinds = np.array([0, *map(names.index, self.kinds)])
        keys = jax.random.split(key, 3)
        normal = jax.random.normal(keys[0], (len(kinds), 2, self.target.shape[1]))
        uniform = jax.random.uniform(keys[1], (len(kinds), 4))

        def attempt(old: tuple[ScaledLatents, Array, Density], each: Any) -> tuple[Any, Any]:
            kind, key, normal, uniform = each
            scan = aids.expansion, level.blur, level.beta, aids.similar
            proposals = {
                "none": lambda: (old[0], jnp.zeros(())),
                "row": lambda: self.rows.propose(key, old[0], *scan),
                "turn": lambda: jumps.turn(old[0], aids.stretch, normal, uniform),
                "stretch": lambda: jumps.stretch(old[0], aids.stretch, normal, uniform),
            }
            point, log_ratio = jax.lax.switch(kind, [proposals[name] for name in names])
            new = point, *self._tempered(point, level, aids)
            p_accept = acceptance(new[1] - old[1] + log_ratio)
            moved = jnp.mean(jnp.any(point.places != old[0].places, 1), dtype=float)
            return choose((kind == 0) | (uniform[3] < p_accept), new, old), (p_accept, moved)

        zero = jnp.zeros(())
        numbers = kinds, jax.random.split(keys[2], len(kinds)), normal, uniform
        (point, _, density), (p_accepts, moved) = jax.lax.scan(
            attempt, (point, zero, Density(zero, zero, point.white)), numbers
        )
        stats = {
            f"{name}_acceptance_rate": jnp.mean(p_accepts[kinds == kind])
            for kind, name in enumerate(names)
            if kind
        }
        if "row" in names:
            stats["rows_moved"] = p_accepts[1] * moved[1]
        return point, density, stats
