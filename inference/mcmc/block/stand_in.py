"""Chooses whether a dense prior's low rank can stand in for it, and which rows give that rank."""

from typing import Any

import numpy as np
from jax import Array

from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.linalg.pivoted import Pivots, ranked_rows
from latentzoo.gp.priors.dense import DensePrior
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.messages import statically

from ...modes.landscape import Landscape

_LEAST_ROWS, _ROWS_FOR_EACH_INPUT = 200, 100
_USUAL_SHARE, _LARGEST_SHARE = 1 / 4, 1 / 3  # of the rows; past the second, little is saved
_RANK_STEP, _LARGEST_USUAL_RANK = 16, 128
_UNSEEN = 0.5  # the remainder's variance times the sites' precision, summed over the rows
_DRAWS, _WIDENING = 16, 1.5  # of θ around each peak, so that the rank also serves its tails


class StandIn:
    """`expected` has the rank that most data allow, so the sampler can compile during the search.

    With no parameters, any rank pays: nothing is factorised twice, and each draw is cheaper.
    """

    def __init__(self, landscape: Landscape) -> None:
        self.landscape, self.joint, self.expected = landscape, landscape.joint, Pivots()
        self._covariance = jit_lightly(self._scaled_covariance)
        (self.name, (self.rows, outputs)), *others = self.joint.field_shapes.items()
        single = outputs == 1 and not (others or self.joint.embedding)
        suits = single and landscape.laplace and self.joint.site_form is Sites
        if suits and self.rows >= _LEAST_ROWS:
            rank = statically(self._usual_rank, np.zeros(self.joint.size))
            self.expected = Pivots.first(rank, np.arange(self.rows)) if rank else Pivots()

    def _prior(self, theta: Array) -> Any:
        return self.joint.run(theta).marks[self.name].prior

    def _scaled_covariance(self, theta: Array, root: Array) -> Array:
        return root * self._prior(theta).covariance() * root.T

    def _usual_rank(self, theta: Array) -> int:
        if type(prior := self._prior(theta)) is not DensePrior:  # a series is cheaper as it is
            return 0
        if prior.kernel.rough or self.rows < _ROWS_FOR_EACH_INPUT * prior.x.shape[1]:
            return 0 if self.joint.size else self.rows
        return min(int(_USUAL_SHARE * self.rows / _RANK_STEP) * _RANK_STEP, _LARGEST_USUAL_RANK)

    def pivots(self, key: Any) -> Pivots:
        """Those that serve every peak of the search."""
        if not self.expected.chosen:
            return self.expected
        peaks = [*self.landscape.search(key), *self.landscape.shelves]
        rng, total = np.random.default_rng(key), np.zeros((self.rows, self.rows))
        for peak in peaks:
            top, _, expansion = peak.place
            assert expansion is not None
            root = np.sqrt(expansion.sites[self.name].precision)
            for _ in range(count := _DRAWS if self.joint.size else 1):
                theta = top + _WIDENING * (peak.draw(rng) - top)
                total += np.asarray(self._covariance(theta, root)) / count
        if not (peaks and np.isfinite(total).all()):
            return Pivots()
        order, needed = ranked_rows(total, _UNSEEN)
        if needed <= len(self.expected.leading):
            return Pivots.first(len(self.expected.leading), order)
        if self.joint.size and needed > _LARGEST_SHARE * self.rows:
            return Pivots()
        return Pivots.first(-(-needed // _RANK_STEP) * _RANK_STEP, order)
