"""The optimised fit that a chain starts from."""

from typing import Any

import jax
import numpy as np

from latentzoo.gp.conditioning.laplace import Expansion
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.lbfgs import climb

from .target import ScaledLatents, Target, axes_scaled

_BLURS = (0.7, 0.5, 0.35, 0.25, 0.15, 0.05)
_STEPS = 60


class AnnealedStart:
    """Climbs by L-BFGS under a falling blur, so that the broad arrangement comes first.

    The lengthscales are held, because at a mode they would run away. So are the `held` entries.
    """

    def __init__(self, target: Target, stretch: np.ndarray, held: np.ndarray, blur: float) -> None:
        self.target, self.blurs = target, [each for each in _BLURS if each >= blur]
        given, self.size = target.split(held), int(np.prod(target.shape))
        free = ~given.others & ~axes_scaled(stretch).any(1)
        # Scaled so that the few parameters that every row informs do not set the length of a step.
        self.spread = np.append(np.ones(self.size), free * 2 / np.sqrt(self.size))
        if given.places.any():
            self.blurs = []
        self.white = given.white
        self._theta = jit_lightly(lambda flat: target.theta(self._point(flat))[0])
        self._objective = jit_lightly(
            jax.value_and_grad(lambda flat, *rest: target.log_blurred(self._point(flat), *rest))
        )

    def _point(self, flat: Any) -> ScaledLatents:
        return ScaledLatents(
            flat[: self.size].reshape(self.target.shape), flat[self.size :], self.white
        )

    def _refit(self, flat: np.ndarray, guess: Expansion | None) -> Expansion | None:
        laplace = self.target.laplace
        return laplace.near(np.asarray(self._theta(flat)), guess) if laplace else None

    def __call__(self, theta: np.ndarray) -> tuple[ScaledLatents, Any, Expansion | None, Any]:
        """The point reached, its θ and sites, and a log density and gradient to check."""
        flat = np.append(*self.target.point(theta)[:2])
        expansion = self._refit(flat, None)
        for blur in self.blurs:
            objective = lambda at, rest=(expansion, blur): self._objective(at, *rest)  # noqa: E731
            flat = climb(objective, flat, self.spread, _STEPS)
            expansion = self._refit(flat, expansion)
        return (
            self._point(flat),
            self._theta(flat),
            expansion,
            self._objective(flat, expansion, 0.0),
        )
