"""The exact prior of a product kernel on a full grid, as a Kronecker product over the axes.

Nothing is larger than the field or one axis's covariance. Sites keep that form only if their
precision is also a product over the axes, so this prior takes no others. That limits how well
they fit a likelihood, and so a sampler's speed, but never its exactness.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.typing import ArrayLike
from scipy.fft import dct

from ..kernels.base import Kernel
from ..linalg.cholesky import (
    factor_and_inverse,
    half_log_det,
    semidefinite_root,
    solve_lower,
    upper_factor,
)
from ..linalg.gaussian_sites import Sites, Whitening, standard_normal_log_density
from .base import KernelPrior, RestrictedSites
from .dense import row_limit


def _along_axes(matrices: Sequence[Any], field: Array) -> Array:
    """The Kronecker product of the matrices, times the field."""
    outputs = field.shape[1]
    for matrix in matrices:
        field = (matrix @ field.reshape(len(matrix), -1)).T
    return field.reshape(outputs, -1).T


def _transposed(matrices: Sequence[Any]) -> list[Any]:
    return [matrix.T for matrix in matrices]


def _column(vectors: Sequence[Any]) -> Any:
    """Their Kronecker product."""
    return reduce(lambda column, vector: (column * vector).reshape(-1, 1), vectors, 1.0)


def _margins(shape: tuple[int, ...], precision: Any) -> list[Any]:
    """A vector for each axis, whose product has the precision's means along every axis."""
    table = precision.reshape(*shape, -1)
    share = table.mean() ** (1 / len(shape) - 1)
    others = (tuple(set(range(table.ndim)) - {axis}) for axis in range(len(shape)))
    return [share * table.mean(axes) for axes in others]


def _nearest_product(shape: tuple[int, ...], precision: np.ndarray) -> np.ndarray:
    return _column(_margins(shape, precision)) * np.ones_like(precision)


class Conditioned(NamedTuple):
    """The symmetric root moves smoothly with θ, though the eigenvectors need not."""

    vectors: list[Array]
    spread: Array
    root: Array
    mean: Array
    evidence: Array

    def log_evidence(self) -> Array:
        return self.evidence

    def field(self, white: Array) -> Array:
        turned = _along_axes(_transposed(self.vectors), white)
        return self.mean + _along_axes(self.vectors, self.spread * turned) / self.root


@dataclass(frozen=True, eq=False)
class GridPrior(KernelPrior, RestrictedSites):
    """The points are distinct and sorted. The jitter is shared among the axes' covariances."""

    kernel: Kernel
    x: np.ndarray
    jitter: ArrayLike | None = None

    @cached_property
    def axes(self) -> list[np.ndarray]:
        """Found on first use, because points that are only predicted need not form a grid."""
        axes = [np.unique(column) for column in self.x.T]
        if math.prod(map(len, axes)) != self.rows:
            sides = " by ".join(str(len(axis)) for axis in axes)
            raise ValueError(
                f'structure="grid" needs every combination of the inputs\' values, but there are '
                f"{self.rows:,} distinct rows for a grid of {sides}"
            )
        if (side := max(map(len, axes))) > row_limit():
            raise ValueError(
                f"a grid with a side of {side:,} does not fit in this machine's memory, where the "
                f"limit is {row_limit():,}: use a coarser grid, or basis functions"
            )
        return axes

    def precision_projection(self) -> Callable[[np.ndarray], np.ndarray]:
        return partial(_nearest_product, tuple(map(len, self.axes)))

    def _along(self, axis: int, others: np.ndarray) -> Array:
        """The kernel's factor for one input, between the axis and other values of it."""
        own = np.arange(self.x.shape[1]) == axis
        lines = (np.where(own, values[:, None], self.x[0]) for values in (self.axes[axis], others))
        return self.kernel.matrix(*lines) * self._variance() ** (1 / len(own) - 1)

    def _covariances(self) -> list[Array]:
        count = len(self.axes)
        jitter = self.added_variance() * self._variance() ** (1 / count - 1) / count
        return [self._along(i, a) + jitter * jnp.eye(len(a)) for i, a in enumerate(self.axes)]

    def draw(self, white: Array) -> Array:
        return _along_axes([upper_factor(each).T for each in self._covariances()], white)

    def log_density(self, field: Array) -> Array:
        uppers, inverses = zip(*map(factor_and_inverse, self._covariances()), strict=True)
        volume = sum(half_log_det(upper) * field.size / len(upper) for upper in uppers)
        return standard_normal_log_density(_along_axes(_transposed(inverses), field)) - volume

    def _precisions(self, sites: Sites) -> list[Array]:
        return _margins(tuple(map(len, self.axes)), jnp.asarray(sites.precision))

    def condition(self, sites: Sites) -> Conditioned:
        """Derivatives pass round the eigenvectors, whose own are not finite.

        Those of the mean are right to any order, and those of the evidence to the first.
        """
        roots = [jnp.sqrt(precision) for precision in self._precisions(sites)]
        scaled = [s[:, None] * k * s for s, k in zip(roots, self._covariances(), strict=True)]
        vectors = [jnp.linalg.eigh(jax.lax.stop_gradient(each))[1] for each in scaled]
        rotated = (jnp.sum(v * (each @ v), 0) for v, each in zip(vectors, scaled, strict=True))
        values, root = _column([jnp.maximum(each, 0) for each in rotated]), _column(roots)

        def solve(_: Any, right: Array) -> Array:
            turned = _along_axes(_transposed(vectors), right)
            return _along_axes(vectors, turned / (1 + jax.lax.stop_gradient(values)))

        target = root * sites.target
        alpha = jax.lax.custom_linear_solve(
            lambda v: v + _along_axes(scaled, v), target, solve, symmetric=True
        )
        evidence = -(jnp.vdot(alpha, target) + target.shape[1] * jnp.sum(jnp.log1p(values))) / 2
        spread = jnp.sqrt(values / (1 + values))
        return Conditioned(vectors, spread, root, sites.target - alpha / root, evidence)

    def whitening(self, sites: Sites) -> Whitening:
        """By the metric I + LᵀRL, less what lies off its diagonal in a basis of cosines."""
        uppers = [upper_factor(each) for each in self._covariances()]
        cosines = [dct(np.eye(len(upper)), axis=0, norm="ortho") for upper in uppers]
        parts = zip(cosines, uppers, self._precisions(sites), strict=True)
        sd = (1 + _column([(c @ upper) ** 2 @ r for c, upper, r in parts])) ** -0.5
        centre = _along_axes(uppers, self.mean_given(sites)[1])
        return Whitening(
            to_white=lambda xi: centre + _along_axes(_transposed(cosines), sd * xi),
            from_white=lambda white: _along_axes(cosines, white - centre) / sd,
            log_det=sites.target.shape[1] * jnp.sum(jnp.log(sd)),
            draw=partial(_along_axes, _transposed(uppers)),
        )

    def predict(self, field: Array, new: KernelPrior, key: Array, joint: bool) -> Array:
        uppers, inverses = zip(*map(factor_and_inverse, self._covariances()), strict=True)
        points = np.asarray(new.x)
        cross = [solve_lower(u, self._along(i, points[:, i])).T for i, u in enumerate(uppers)]
        mean = cross[0] @ _along_axes(_transposed(inverses), field).reshape(len(uppers[0]), -1)
        for each in cross[1:]:
            mean = jnp.sum(mean.reshape(*each.shape, -1) * each[..., None], 1)
        white = jax.random.normal(key, mean.shape)
        if joint:
            left = self.kernel.matrix(points) - math.prod(each @ each.T for each in cross)
            return (
                mean + semidefinite_root(left + self.added_variance() * jnp.eye(len(left))) @ white
            )
        left = self._variance() - math.prod(jnp.sum(each**2, 1) for each in cross)
        return mean + jnp.sqrt(jnp.maximum(left, 0) + self.added_variance())[:, None] * white
