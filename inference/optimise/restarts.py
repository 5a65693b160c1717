"""Climbs one objective from many starts, with one compilation, and keeps each climb's history."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from jax import Array
from scipy.optimize import Bounds
from scipy.special import expit

from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.messages import statically
from latentzoo.gp.tracing.joint import base_distribution

from .objectives import Limits, Objective, Parameters
from .preconditioning import ROUND, LBFGSState, lbfgs_round

RECORD_EVERY = 20  # iterations, because c_IMA can cost several gradients
_EDGE = 1e-9
_ORDINARY = 10  # spreads within this factor of 1 need no unit of their own


@dataclass
class Restart:
    """One restart. `history` holds (iteration, objective, c_IMA)."""

    ascent: LBFGSState
    converged: bool = False
    history: list[tuple[int, float, float]] = field(default_factory=list)


class Search:
    """Positions are flat arrays. A site with a uniform prior moves in its box, not by its logit,
    because its mode is often on an edge, from which a logit could never return.
    """

    def __init__(self, objective: Objective, seed: int, tolerance: float) -> None:
        self.objective, self.tolerance = objective, tolerance
        self.rng = np.random.default_rng(seed)
        self.theta_spread = np.ones(objective.joint.size)
        self.on_iteration: Callable[[int, float], None] = lambda iteration, value: None
        self._layout: Any
        leaves, self._layout = jax.tree.flatten(objective.begin(np.zeros(objective.joint.size)))
        self._shapes = [np.shape(leaf) for leaf in leaves]
        self._ends = np.cumsum([np.size(leaf) for leaf in leaves])
        uniform = statically(self._uniform_sites, np.zeros(objective.joint.size))
        self._boxed = objective.joint.entries(*uniform)
        self._value_and_grad = jit_lightly(jax.value_and_grad(self._on_positions(objective.value)))
        self._c_ima = jit_lightly(self._on_positions(objective.c_ima))

    def _on_positions(self, function: Callable[[Parameters, Any], Array]) -> Callable[..., Array]:
        return lambda position, prepared: function(self.point(position), prepared)

    def _uniform_sites(self, theta: Array) -> list[str]:
        joint = self.objective.joint
        trace = joint.run(theta).trace
        names = [n for n in joint.shapes if n != self.objective.distributed]
        return [n for n in names if type(base_distribution(trace[n]["fn"])) is dist.Uniform]

    def point(self, position: Any) -> Parameters:
        xp = position.__array_namespace__()
        if len(self._boxed):
            boxed = np.isin(np.arange(len(position)), self._boxed)
            share = xp.where(boxed, position, 0.5)
            position = xp.where(boxed, xp.log(share / (1 - share)), position)
        parts = zip(xp.split(position, self._ends[:-1]), self._shapes, strict=True)
        return self._layout.unflatten([part.reshape(shape) for part, shape in parts])

    def position(self, point: Parameters) -> np.ndarray:
        position = np.concatenate(jax.tree.leaves(point), axis=None)
        position[self._boxed] = expit(position[self._boxed]).clip(_EDGE, 1 - _EDGE)
        return position

    def prepared(self, position: np.ndarray) -> Any:
        return self.objective.prepare(self.point(position).theta)

    def value_and_grad(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        value, grad = self._value_and_grad(position, self.prepared(position))
        return float(value), np.asarray(grad)

    def c_ima(self, position: np.ndarray) -> float:
        return float(self._c_ima(position, self.prepared(position)))

    def _bounds(self, limits: Limits) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = np.full((2, self._ends[-1]), [[-np.inf], [np.inf]])
        lower[self._boxed], upper[self._boxed] = _EDGE, 1 - _EDGE
        for name, (least, most) in limits.items():
            entries = self.objective.joint.entries(name)
            if np.isin(entries, self._boxed).any():
                least, most = (expit(edge).clip(_EDGE, 1 - _EDGE) for edge in (least, most))
            lower[entries], upper[entries] = least, most
        return lower, upper

    def _units(self, point: Parameters) -> np.ndarray:
        """The size of a long step in each coordinate, since data may come in any units."""
        spreads = jax.tree.map(np.ones_like, point)._replace(
            theta=np.maximum(self.theta_spread, 1),
            locations=jax.tree.map(lambda x: np.ones_like(x) * np.std(x, 0), point.locations),
        )
        units = np.concatenate(jax.tree.leaves(spreads), axis=None)
        units[self._boxed] = 1
        return np.where((units > _ORDINARY) | ((units > 0) & (units < 1 / _ORDINARY)), units, 1)

    def start(self, point: Parameters, limits: Limits | None = None) -> Restart:
        position = self.position(point).clip(*self._bounds(limits or {}))
        climb = Restart(
            LBFGSState.at(position, self.value_and_grad(position)[0], self._units(point))
        )
        self._record(climb, 0, position, climb.ascent.value)
        return climb

    def _record(self, climb: Restart, iteration: int, position: np.ndarray, value: float) -> None:
        if climb.history and climb.history[-1][0] == iteration:
            climb.history.pop()
        climb.history.append((iteration, value, self.c_ima(position)))

    def advance(self, climb: Restart, iterations: int, limits: Limits | None = None) -> None:
        """Climb until a round gains less than the tolerance, or for `iterations` more."""
        count = climb.ascent.iterations
        last, climb.converged = count + iterations, not len(climb.ascent.position)

        def watch(position: np.ndarray, value: float) -> None:
            nonlocal count
            count += 1
            if count % RECORD_EVERY == 0:
                self._record(climb, count, position, value)
            self.on_iteration(count, value)

        while not climb.converged and count < last and np.isfinite(climb.ascent.value):
            length, before = min(ROUND, last - count), count
            bounds = Bounds(*self._bounds(limits or {}))  # SciPy refuses empty ones
            ascent = lbfgs_round(self.value_and_grad, climb.ascent, bounds, length, self.rng, watch)
            climb.ascent, count = ascent, ascent.iterations
            # A round that the limit cut short gains less for that reason alone.
            share = length / ROUND if count - before == length else 1
            climb.converged = ascent.gain < self.tolerance * share
        self._record(climb, count, climb.ascent.position, climb.ascent.value)
