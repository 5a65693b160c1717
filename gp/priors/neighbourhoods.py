"""Which points a Vecchia prior conditions each point on, among the fitted ones and among new."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from scipy.spatial import KDTree

from ..kernels.base import Kernel
from ..kernels.sphere import EARTH_RADIUS, in_space
from ..linalg.neighbours import NONE, compacted, max_min_order, nearest_earlier
from ..linalg.schedule import Schedule
from ..support.remembering import remembered

_RESOLUTION = 2.0**-30  # of the scaled inputs, so that rounding cannot break a tie
_LAGS = np.logspace(-4, 2, 121)  # in the inputs' spreads
_NEAR = 0.1  # the share of the variogram's rise at which two points count as near
_LEAST_FOR_NEW = 29  # nearest neighbours, since a gap in the data needs more than the fit does
_COARSENING, _FROM_EACH_SCALE = 16, 2


class Metric(NamedTuple):
    """The distance by which points are near: inputs over `scales`, with any degrees first."""

    scales: tuple[float, ...]
    degrees: tuple[int, ...] = ()

    @classmethod
    def of_data(cls, kernel: Kernel, x: np.ndarray) -> "Metric":
        """Before any lengthscale is known, each input counts by its spread."""
        spreads = _spreads(x, kernel.degrees)
        spreads = spreads.max() * np.ones_like(spreads) if kernel.isotropic else spreads
        return cls(cls.rounded(spreads), kernel.degrees)

    @staticmethod
    def rounded(scales: Any) -> tuple[float, ...]:
        """So that the order of the rows leaves no trace in them."""
        return tuple(float(f"{scale:.2g}") for scale in scales)

    def scales_under(self, kernel: Kernel, x: np.ndarray) -> list[Array]:
        """Along each input, the lag at which the kernel's variogram has risen equally far."""
        origin, directions = np.median(x, 0), np.delete(np.eye(x.shape[1]), self.degrees, 0)
        spreads, most = _spreads(x, self.degrees), np.full(len(self.scales), np.inf)
        if self.degrees:  # north from the equator, in kilometres
            north = np.eye(x.shape[1])[self.degrees[1]] * np.degrees(1 / EARTH_RADIUS)
            directions, origin[self.degrees[1]] = np.vstack([north, directions]), 0
            most[0] = np.pi * EARTH_RADIUS
        lags = np.minimum(spreads[:, None] * _LAGS, most[:, None])

        def variogram(point: Array) -> Array:
            return kernel(point, point) + kernel(origin, origin) - 2 * kernel(point, origin)

        rises = jax.vmap(jax.vmap(variogram))(origin + lags[..., None] * directions[:, None])
        rises = jax.lax.cummax(rises, 1)
        level = _NEAR * rises[:, np.searchsorted(_LAGS, 3)].max()  # across the data
        return [jnp.interp(level, rise, lag) for rise, lag in zip(rises, lags, strict=True)]

    def coordinates(self, x: np.ndarray) -> np.ndarray:
        pairs = zip(_blocks(x, self.degrees), self.scales, strict=True)
        return np.hstack([block / scale for block, scale in pairs])


def _spreads(x: np.ndarray, degrees: tuple[int, ...]) -> np.ndarray:
    variances = [each.var(0).sum() / min(each.shape[1], 2) for each in _blocks(x, degrees)]
    return np.sqrt([variance or 1 for variance in variances])


def _blocks(x: np.ndarray, degrees: tuple[int, ...]) -> list[np.ndarray]:
    on_sphere = [in_space(x[:, degrees])] if degrees else []
    return on_sphere + [column[:, None] for column in np.delete(x, degrees, 1).T]


def _snapped(coordinates: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    return np.round((coordinates - fitted.min(0)) / _RESOLUTION) * _RESOLUTION


@remembered(16)
def _order(x: np.ndarray, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
    """The rows from coarse to fine, and their coordinates in that order."""
    coordinates = metric.coordinates(x)
    coordinates = _snapped(coordinates, coordinates)
    return (order := max_min_order(coordinates)), coordinates[order]


@dataclass(frozen=True, eq=False)
class Neighbourhoods:
    order: np.ndarray
    sets: np.ndarray  # for each row, itself and then its neighbours, nearest first
    first: int = 0  # the number of the first row; those before it are known

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule.of(self.order, np.maximum(self.sets[:, 1:] - self.first, NONE))


@remembered(32)  # a sampler's state holds the schedule, which must stay the same object
def among_fitted(x: np.ndarray, metric: Metric, count: int) -> Neighbourhoods:
    order, coordinates = _order(x, metric)
    earlier = nearest_earlier(coordinates, min(count, max(len(x) - 1, 1)))
    rows = np.append(order, NONE)[earlier]
    return Neighbourhoods(order, np.column_stack([order, rows])[np.argsort(order)])


@remembered(2)
def among_new(x: np.ndarray, new: np.ndarray, metric: Metric, count: int) -> Neighbourhoods:
    """The new rows are numbered after the fitted ones, and follow them in the order.

    In a gap the nearest points all lie to one side, so a few are added from each coarser scale.
    """
    order, fitted = _order(x, metric)
    wanted = _snapped(metric.coordinates(new), metric.coordinates(x))
    later = max_min_order(wanted, fitted)
    points, size = np.vstack([fitted, wanted[later]]), len(x)
    found = [nearest_earlier(points, min(max(count, _LEAST_FOR_NEW), len(points) - 1), len(x))]
    while (size := size // _COARSENING) >= _FROM_EACH_SCALE:
        near = KDTree(fitted[:size]).query(wanted[later], _FROM_EACH_SCALE)[1]
        repeated = (near[..., None] == np.hstack(found)[:, None]).any(2)
        found.append(np.where(repeated, NONE, near))
    rows = np.r_[order, len(x) + later, NONE][compacted(np.hstack(found))]
    sets = np.column_stack([len(x) + later, rows[:, (rows != NONE).any(0)]])
    return Neighbourhoods(later, sets[np.argsort(later)], len(x))
