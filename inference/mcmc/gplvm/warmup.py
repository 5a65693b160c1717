"""How the tuned route finds its ladder. Nothing is added, or tuned, once warm-up ends.

1. A few replicas, half of them with their rows scrambled, anneal apart from one another. Noise is
   added to the likelihood and slowly taken away, which finds far better modes than optimising does.
2. If they then agree on the distances between rows, one level is enough. Otherwise they are heated
   until they do, and that is the hottest level.
3. The levels between are spaced to reject swaps equally often.
"""

from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from ..runner import Position
from .ladder import Hold, Ladder, evenly_rejecting
from .state import Tally, TunedState
from .target import Target, axes_scaled

_REPLICAS = 6
_MOST_LEVELS = 24
_PAIRS = 100
_FIRST_BLUR, _FASTEST_FALL = 0.55, 0.002  # the fall is for each sweep
# As shares of the warm-up.
_WINDOW, _ANNEALED, _ANNEALED_ALONE, _SEARCHED = 0.04, 0.2, 0.7, 0.56
_RESPACINGS = (0.64, 0.76, 0.9)
_SHORTEST_WINDOW, _SHORTEST_SEARCH = 10, 50
_HEATS = (0.5, 0.35, 0.25, 0.17, 0.12, 0.08)
_MELTED = 0.3
_LEVELS_PER_REJECTION = 1.6
# Times the precision at the cold level. A stiffer hold keeps the lengthscales from wandering where
# they move fastest, and under a softer one the hot levels drift away and replicas never return.
_HOLD_STIFFNESS = 2.0
_TRIPS_WANTED = 1.0  # in each iteration
_SHORTEST_LADDER, _MOST_MOVES = 10, 128
_WARMUP_EFFORT = 0.5  # as a share of the moves that a draw can afford
_BRIEF, _LONG = 88e3, 340e3  # microseconds for one draw of one chain


def affordable_moves(target: Target, work: float) -> int:
    """Of one level, in each iteration. It is from sizes and not a clock, so that seeds reproduce.

    A default run then takes a few minutes on two cores for up to 60 rows. It takes up to four
    times as long for more rows, or where only that pays for a short ladder.
    """
    rows = target.shape[0]
    algebra = rows * target.rank * (0.17 + 0.0021 * target.rank) * target.factorisations
    microseconds = work * (250 + 9 * rows + algebra + 0.5 * rows * target.outputs)
    moves = np.interp(rows, [60, 100], [_BRIEF, _LONG]) / microseconds
    return int(np.clip(max(moves, min(_SHORTEST_LADDER, _LONG / microseconds)), 1, _MOST_MOVES))


class Schedule:
    def __init__(
        self, target: Target, length: int, anneals: bool, options: Any, work: float
    ) -> None:
        self.target, self.length, self.options = target, length, options
        self.budget, levels = affordable_moves(target, work), options["levels"]
        if (levels or 1) > 1 and length < _SHORTEST_SEARCH:
            raise ValueError(f"a ladder of levels needs a warmup of at least {_SHORTEST_SEARCH}")
        # Too few levels for their span would hardly ever swap.
        self._heats = [
            beta for beta in _HEATS if levels or _levels_for(self._barrier(beta)) <= self.budget
        ]
        searches = levels != 1 and self._heats and length >= _SHORTEST_SEARCH
        self.replicas = _REPLICAS if searches else 1
        self.slots = max(_MOST_LEVELS, options["levels"] or 0) if searches else 1
        self.annealed = int((_ANNEALED if searches else _ANNEALED_ALONE) * length)
        self._first_blur = (
            min(_FIRST_BLUR, _FASTEST_FALL * self.annealed * self.first_sweeps()) * anneals
        )
        window, searched = max(int(_WINDOW * length), _SHORTEST_WINDOW), _SEARCHED * length
        self._searching = range(window, int(searched) + 1, window)
        later = [int(share * length) for share in _RESPACINGS if length >= 4 * _SHORTEST_WINDOW]
        self.adapt_at = [*self._searching, *later]
        rng, rows = np.random.default_rng(0), target.shape[0]
        first = rng.integers(rows, size=_PAIRS)
        self._pairs = first, (first + rng.integers(1, rows, _PAIRS)) % rows

    def blur(self, left: Any) -> Array:
        remaining = jnp.maximum(left - self.length + self.annealed, 0)
        return self._first_blur * remaining / max(self.annealed, 1)

    def first_sweeps(self) -> np.int64:
        return self._sweeps(self.replicas, 6 if self.replicas > 1 else 4, _WARMUP_EFFORT)

    def _sweeps(self, levels: int, wanted: float, effort: float = 1.0) -> np.int64:
        affordable = max(round(effort * self.budget / levels), 3 if levels == 1 else 1)
        return np.int64(self.options["sweeps"] or np.clip(np.ceil(wanted), 1, affordable))

    def blank_tally(self) -> Tally:
        rows, latent_dim = self.target.shape
        scales = self.target.joint.size - rows * latent_dim + latent_dim
        moments = np.zeros((2, self.slots, _PAIRS + scales))
        return Tally(np.float64(0), np.zeros(self.slots), np.float64(0), moments)

    def observe(self, state: TunedState, p_swap: Array, returned: Array) -> TunedState:
        """After each sweep: add to the tally, and move the hold against any drift of hot levels."""
        (places, others, _), ladder, hold = state.points, state.ladder, state.aids.hold
        gaps = jnp.linalg.norm(places[:, self._pairs[0]] - places[:, self._pairs[1]], axis=2)
        scales = jax.vmap(self.target.scales)(others)
        values = jnp.hstack([gaps, scales])
        new = Tally(1, p_swap, returned, jnp.stack([values, values**2]))
        tally = jax.tree.map(jnp.add, state.warmup.tally, new)
        heat = (1 - ladder.betas) * (jnp.arange(self.slots) < ladder.levels)
        drift = heat @ (scales - state.warmup.aim) / jnp.maximum(heat @ heat, 0.1)
        hold = hold._replace(centre=hold.centre - drift / (10 + tally.sweeps))
        return state._replace(
            aids=state.aids._replace(hold=hold), warmup=state.warmup._replace(tally=tally)
        )

    def adapt(self, state: TunedState, iteration: int, visited: Position) -> TunedState:
        """`visited` is one chain's."""
        ladder, tally = state.ladder, state.warmup.tally
        betas = ladder.betas[: ladder.levels]
        mean, square = tally.moments[:, : ladder.levels] / tally.sweeps
        state = self._with_mass(state, iteration)
        if betas[0] == 1:
            state = self._with_sites(state, iteration, visited)
            state = self._with_hold(state, mean[betas == 1, _PAIRS:], square[betas == 1, _PAIRS:])
        if len(betas) > 1 and betas[0] == betas[-1]:
            if iteration > self.annealed + self._searching.step or iteration == self._searching[-1]:
                disagreement = _disagreement(mean[:, :_PAIRS], square[:, :_PAIRS])
                state = self._heated(state, disagreement, iteration == self._searching[-1])
        elif len(betas) > 1 and iteration not in self._searching:
            state = self._respaced(state, _WARMUP_EFFORT if iteration < self.adapt_at[-1] else 1.0)
        return state._replace(warmup=state.warmup._replace(tally=self.blank_tally()))

    def _with_mass(self, state: TunedState, iteration: int) -> TunedState:
        scores, basis = state.warmup.scores, state.warmup.basis
        if not (scores.count and all(np.isfinite(each).all() for each in scores)):
            return state
        kept = 0.0 if iteration <= self.annealed / 2 else 0.5  # the first gradients are far off
        return state._replace(
            aids=state.aids._replace(mass=scores.mass(basis, self.target.shape[1])),
            warmup=state.warmup._replace(scores=jax.tree.map(lambda sums: kept * sums, scores)),
        )

    def _with_sites(self, state: TunedState, iteration: int, visited: Position) -> TunedState:
        if self.target.laplace is None:
            return state
        picks = range(iteration - self._searching.step, iteration)
        recent = [jax.tree.map(itemgetter(pick), visited[:2]) for pick in picks]
        return state._replace(
            aids=state.aids._replace(expansion=self.target.laplace.around(recent))
        )

    def _with_hold(self, state: TunedState, means: np.ndarray, squares: np.ndarray) -> TunedState:
        """From the cold level's moments. Lengthscales are held only in their sorted order."""
        aim, variance = means.mean(0), np.mean(squares - means**2, 0)
        held = np.append(~axes_scaled(state.aids.stretch).any(1), np.ones(self.target.shape[1]))
        centre = state.aids.hold.centre + aim - state.warmup.aim
        hold = Hold(centre, _HOLD_STIFFNESS * held / np.maximum(variance, 1e-4))
        return state._replace(
            aids=state.aids._replace(hold=hold), warmup=state.warmup._replace(aim=aim)
        )

    def _heated(self, state: TunedState, disagreement: float, last: bool) -> TunedState:
        beta, levels = state.ladder.betas[0], self.options["levels"]
        melted = disagreement < _MELTED and not (beta == 1 and levels)
        if beta == 1 and melted:
            # Between independent draws of most distances. The slowest few take many times longer.
            steps = disagreement * float(state.warmup.tally.sweeps)
            ladder = Ladder.of(np.ones(1), self.slots)
            return state._replace(ladder=ladder, sweeps=self._sweeps(1, 2 * steps))
        if beta == 1:  # spare slots keep the cold replicas
            state = _from_slots(state, np.arange(self.slots) % self.replicas)
        hotter = next((each for each in self._heats if each < beta), beta)
        if not (melted or last or hotter == beta):
            betas = np.full(self.replicas, hotter)
            return state._replace(ladder=Ladder.of(betas, self.slots))
        hottest = beta if melted else hotter
        betas = np.geomspace(1, hottest, self._levels(self._barrier(hottest)))
        slots = np.arange(self.slots)
        state = _from_slots(state, slots % self.replicas + self.replicas * (slots < len(betas) / 2))
        sweeps = self._sweeps(len(betas), np.inf, _WARMUP_EFFORT)
        return state._replace(ladder=Ladder.of(betas, self.slots), sweeps=sweeps)

    def _barrier(self, hottest: float) -> float:
        """The sum of the swaps' rejection rates, for a Gaussian with as many dimensions."""
        return np.sqrt(np.prod(self.target.shape) / 2 / np.pi) * -np.log(hottest)

    def _levels(self, barrier: float) -> int:
        return self.options["levels"] or min(_levels_for(barrier), self.budget, _MOST_LEVELS)

    def _respaced(self, state: TunedState, effort: float) -> TunedState:
        (old, levels, *_), tally = state.ladder, state.warmup.tally
        rejections = 1 - tally.p_swap[: levels - 1] / tally.sweeps
        betas = evenly_rejecting(old[:levels], rejections, self._levels(rejections.sum()))
        padded = Ladder.of(betas, self.slots)
        nearest = np.abs(np.log(padded.betas[:, None] / old[:levels])).argmin(1)
        wanted = _TRIPS_WANTED * tally.sweeps / max(tally.round_trips, 1e-3)
        state = _from_slots(state, nearest)
        return state._replace(ladder=padded, sweeps=self._sweeps(len(betas), wanted, effort))


def _levels_for(barrier: float) -> int:
    return max(1 + round(_LEVELS_PER_REJECTION * barrier), 2)


def _disagreement(means: np.ndarray, squares: np.ndarray) -> float:
    """The share of a distance's variance that lies between replicas, for the worse distances."""
    between, within = means.var(0, ddof=1), np.mean(squares - means**2, 0)
    return float(np.quantile(between / (between + within + 1e-300), 0.9))


def _from_slots(state: TunedState, sources: np.ndarray) -> TunedState:
    points, step_sizes = jax.tree.map(itemgetter(sources), (state.points, state.step_sizes))
    return state._replace(points=points, step_sizes=step_sizes)
