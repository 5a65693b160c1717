"""Climbs a stochastic bound by Adam, with a step that falls each time the bound stops rising."""

from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from numpyro.optim import Adam

from latentzoo.gp.support.compiling import jit_lightly

from .objectives import Limits
from .preconditioning import ROUND
from .restarts import Restart, Search
from .stochastic import Stochastic

_STEP_SIZES = (0.03, 0.01, 0.003, 0.001)
_LEAST_STEPS = 10  # in an iteration, which is otherwise one pass over the rows
_DECODER_FIRST = 200  # steps in which only the inducing values move, or the start would be lost
_SQUARES_KEPT = 0.99  # a row's own parameters are updated only once in a pass
_WEIGHTS, _SHARED = -2, -1  # in place of a row, for entries that belong to none


class AdamSearch(Search):
    objective: Stochastic

    def __init__(self, objective: Stochastic, seed: int, tolerance: float) -> None:
        super().__init__(objective, seed, tolerance)
        self._value = jit_lightly(self._on_positions(objective.value))
        self._iteration = jit_lightly(self._iterate)

    def value_and_grad(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """The gradient is never taken on all rows at once, and zeros stand in for it."""
        return float(self._value(position, None)), np.zeros_like(position)

    def _owners(self) -> np.ndarray:
        """For each entry of a position, its row."""
        blank = self.point(np.zeros(self._ends[-1]) + 0.5)
        owners = jax.tree.map(lambda part: np.full(part.shape, _SHARED), blank)
        by_row = np.indices(blank.log_sd.shape)[0]
        owners.theta[self.objective.joint.entries(self.objective.inputs.site)] = by_row.ravel()
        weights = jax.tree.map(lambda part: np.full(part.shape, _WEIGHTS), blank.weights)
        leaves = jax.tree.leaves(owners._replace(log_sd=by_row, weights=weights))
        return np.concatenate(leaves, axis=None)

    def _iterate(self, state: Any, key: Array, step_size: Array, owners: Array, box: Any) -> Any:
        objective, adam = self.objective, Adam(step_size, b2=_SQUARES_KEPT)
        rows, size, whole = objective.rows, objective.batch, objective.batch == objective.rows
        passes, keys = -(-_LEAST_STEPS // (rows // size)), jax.random.split(key)

        def shuffled(key: Array) -> Array:
            return jax.random.permutation(key, rows)[: rows // size * size].reshape(-1, size)

        def step(state: Any, batch: tuple[Array, Array]) -> tuple[Any, None]:
            chosen, white = batch

            def loss(position: Array) -> Array:
                return -objective.value_on(self.point(position), None if whole else chosen, white)

            grad = jax.grad(loss)(adam.get_params(state))
            count, moved = adam.update(grad, state)
            in_batch = (owners < 0) | whole | jnp.zeros(rows, bool).at[chosen].set(True)[owners]
            moves = in_batch & ((owners == _WEIGHTS) | (count > _DECODER_FIRST))
            moves &= (adam.get_params((count, moved)) >= box[0]) & jnp.isfinite(grad).all()
            moves &= adam.get_params((count, moved)) <= box[1]
            kept = jax.tree.map(lambda new, old: jnp.where(moves, new, old), moved, state[1])
            return (count, kept), None

        batches = jax.vmap(shuffled)(jax.random.split(keys[0], passes)).reshape(-1, size)
        latent_dim = int(np.prod(objective.joint.shapes[objective.inputs.site][1:]))
        white = jax.random.normal(keys[1], (*batches.shape, latent_dim))
        return jax.lax.scan(step, state, (batches, white))[0]

    def advance(self, climb: Restart, iterations: int, limits: Limits | None = None) -> None:
        """Until a round at the smallest step gains less than the tolerance, or for `iterations`."""
        adam, sizes, count = Adam(0.0), list(_STEP_SIZES), climb.ascent.iterations
        state, last = adam.init(climb.ascent.position), count + iterations
        fixed = jax.device_put((self._owners(), self._bounds(limits or {})))
        while sizes and count < last:
            length, began = min(ROUND, last - count), np.array(adam.get_params(state))
            for key in self.rng.integers(2**32, size=(length, 2), dtype=np.uint32):
                state = jax.block_until_ready(self._iteration(state, key, sizes[0], *fixed))
                self.on_iteration(count := count + 1, climb.ascent.value)
            position = np.array(adam.get_params(state))
            value = self.value_and_grad(position)[0]
            # A step with no finite gradient is dropped, so standing still is no sign of a peak.
            failed = not np.isfinite(value) or np.array_equal(position, began)
            gain = -np.inf if failed else value - climb.ascent.value
            climb.ascent = climb.ascent._replace(iterations=count, gain=abs(gain))
            if gain > 0:
                climb.ascent = climb.ascent._replace(position=position, value=value)
            elif not np.isfinite(gain):
                state = adam.init(climb.ascent.position)
            self._record(climb, count, climb.ascent.position, climb.ascent.value)
            if gain < self.tolerance and length == ROUND:
                sizes.pop(0)
        climb.converged = not sizes and bool(np.isfinite(climb.ascent.gain))
