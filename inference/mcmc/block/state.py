"""What one chain of the block sampler holds. A stored run is read back by these names."""

from typing import Any, NamedTuple

from latentzoo.gp.conditioning.laplace import Expansion
from latentzoo.gp.linalg.pivoted import Pivots

from ...modes.basins import Basins
from .moves import Proposal
from .target import BlockPoint
from .tuning import Tuner

_STAND_IN_MOVES = 4


class BlockState(NamedTuple):
    point: BlockPoint
    stale: Any  # the sites have changed since `point` was computed
    expansion: Expansion | None
    proposal: Proposal
    tuner: Tuner
    curvature: Any  # the covariance of θ by Laplace's method, which steadies later estimates
    basins: Basins  # if several, the expansion, curvature, centre and factor have a row for each
    pivots: Pivots

    @property
    def moves(self) -> int:
        """Of θ in each sweep."""
        return _STAND_IN_MOVES if self.pivots.chosen else 1
