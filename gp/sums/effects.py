"""Terms over labels: coefficients, random effects, maps, and a precision of the user's own."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from jax import numpy as jnp
from scipy import sparse

from ..linalg.cholesky import upper_factor
from ..support.remembering import remembered
from ..support.validation import listed
from . import reading, structures
from .components import Component, Correlated, Precision
from .term import Extension, Factor, Kind, places_among


def _in_order(fitted: pd.Index, new: pd.Index) -> np.ndarray:
    """The places of new columns among the fitted ones: by name, if both have names."""
    named = not (isinstance(fitted, pd.RangeIndex) or isinstance(new, pd.RangeIndex))
    if len(new) != len(fitted) or (named and set(new) != set(fitted)):
        raise ValueError(f"it was fitted with the columns {listed(fitted)}, not {listed(new)}")
    return fitted.get_indexer(new) if named else np.arange(len(new))


def _reordering(places: np.ndarray) -> Extension:
    return Extension(lambda x: x[places], lambda z: jnp.zeros((len(places), z.shape[1])), 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Coefficients(Factor):
    kind = Kind.COEFFICIENTS
    root: Any = None  # of their covariance, if they are correlated

    def components(self) -> list[Component]:
        if self.root is None:
            return [Precision.independent(self.variance * jnp.ones(self.size))]
        return [Correlated(self.root)]

    def row_variances(self) -> Array:
        if self.root is None:
            return super().row_variances()
        return jnp.sum(self.design.times(self.root) ** 2, 1)

    def extension(self, new: "Coefficients") -> Extension:
        return _reordering(_in_order(*self.axes.values(), *new.axes.values()))


@dataclass(frozen=True, eq=False, kw_only=True)
class Effects(Factor):
    """Independent between labels. Each label may have several columns, which may be correlated."""

    covariance: Any  # between the columns

    def components(self) -> list[Component]:
        labels = Precision.identity(self.shape[0])
        if len(self.covariance) == 1:
            return [labels.scaled(jnp.sqrt(self.covariance[0, 0]))]
        return [labels.kronecker(Precision.from_covariance(self.covariance))]

    def extension(self, new: "Effects") -> Extension:
        (labels, *columns), (new_labels, *new_columns) = self.axes.values(), new.axes.values()
        order = _in_order(*columns, *new_columns) if columns else np.zeros(1, int)
        places = places_among(self.name, labels, new_labels, new.design.levels_read // len(order))
        seen, shape = (places >= 0)[:, None, None], (-1, len(order))

        def carry(x: Array) -> Array:
            return (x.reshape(*shape, x.shape[1])[places][:, order] * seen).reshape(new.size, -1)

        def fresh(z: Array) -> Array:
            drawn = upper_factor(self.covariance).T @ z.reshape(*shape, z.shape[1])
            return (drawn[:, order] * ~seen).reshape(z.shape)

        return Extension(carry, fresh, new.size)


@dataclass(frozen=True, eq=False, kw_only=True)
class Areas(Effects):
    """BYM2 (Riebler et al. 2016), or with no `rho`, an ICAR. An unseen label is a lone node."""

    kind = Kind.AREAS
    graph: Any
    sd: Any
    rho: Any

    def components(self) -> list[Component]:
        (labels,) = self.axes.values()
        smooth = Precision.intrinsic(structures.graph(reading.adjacency(self.graph, labels)))
        if self.rho is None:
            return [smooth.scaled(self.sd)]
        rough = Precision.identity(self.size).scaled(self.sd * jnp.sqrt(1 - self.rho))
        return [smooth.scaled(self.sd * jnp.sqrt(self.rho)), rough]


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnPrecision(Factor):
    parts: list[tuple[Any, Any]]  # weights, and the matrices that they multiply
    sd: Any

    def components(self) -> list[Component]:
        weights, matrices = zip(*self.parts, strict=True)
        if isinstance(matrices[0], jax.core.Tracer):
            every, dense = np.divmod(np.arange(self.size**2), self.size), matrices[0].ravel()
            return [Precision.proper(self.size, *every, dense, None).scaled(self.sd)]
        entries, table = _aligned(*matrices)
        values, log_det = sum(w * each for w, each in zip(weights, table, strict=True)), None
        if not isinstance(values, jax.core.Tracer):
            log_det = _log_det(sparse.csc_array((values, entries), (self.size, self.size)))
        return [Precision.proper(self.size, *entries, values, log_det).scaled(self.sd)]

    def extension(self, new: "OwnPrecision") -> Extension:
        if new.size != self.size:
            raise ValueError(f"it was fitted with {self.size} levels, not {new.size}")
        return _reordering(np.arange(self.size))


@remembered(16)
def _aligned(*matrices: sparse.csr_array) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    """The entries that any of them has, and a row of values for each matrix."""
    for matrix in matrices:
        if not np.isfinite(matrix.data).all():
            raise ValueError("its precision contains NaN or infinity")
        reading.require_symmetric("precision", matrix)
    either = sum((abs(each) + abs(each.T) for each in matrices), sparse.eye_array(matrix.shape[0]))
    entries = sparse.csr_array(either).tocoo().coords
    return entries, np.array([each[entries] for each in matrices])


@remembered(16)
def _log_det(matrix: sparse.csc_array) -> float:
    try:
        factor = structures.factorised(matrix)
        pivots = factor.U.diagonal()[factor.perm_c]
        definite = np.array_equal(factor.perm_r, factor.perm_c)
    except RuntimeError:  # it is exactly singular
        definite = False
    if not (definite and (pivots > 1e-12 * np.abs(matrix.diagonal())).all()):
        raise ValueError(
            "its precision is not positive definite, but indefinite or singular. For a graph's "
            "Laplacian, use icar"
        )
    return float(np.log(pivots).sum())
