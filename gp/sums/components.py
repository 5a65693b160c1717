"""The Gaussians that a term is the sum of. Arrays have a column for each independent draw."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax import numpy as jnp
from scipy import sparse

from ..linalg.cholesky import half_log_det, inverse, solve_lower, upper_factor
from ..linalg.elimination import plan_for
from ..linalg.gaussian_sites import standard_normal_log_density
from ..linalg.sparse_cholesky import SparseFactor, added, take, times
from ..priors.base import KernelPrior
from ..priors.basis import BasisPrior
from ..priors.inducing import InducingPrior
from ..priors.markov import MarkovPrior
from ..priors.vecchia import VecchiaPrior
from ..support.remembering import remembered
from ..support.validation import check_room
from .structures import Structure, pinning_log_det

_LEAST_VARIANCE = 1e-100
_NUMBERS_FOR_AN_ENTRY = 20
_COPIES_OF_A_BASIS = 40  # that four chains and their gradients hold at once


class Features(NamedTuple):
    """A matrix times weights, which are standard normal unless they are `flat`."""

    matrix: Any
    flat: bool = False


class Component(ABC):
    """It has a density on `free` coordinates, which `spread` maps linearly to the term's levels."""

    @property
    @abstractmethod
    def free(self) -> int: ...

    @abstractmethod
    def draw(self, white: Array) -> Array:
        """The free coordinates, from as many standard normals."""

    @abstractmethod
    def log_density(self, free: Array) -> Array: ...

    @abstractmethod
    def pieces(self) -> list["Precision | Features"]:
        """The same Gaussian on the levels, as a sum of the forms that sparse algebra takes."""

    def spread(self, free: Array) -> Array:
        return free

    @property
    def is_direct(self) -> bool:
        """Whether its free coordinates are its values."""
        return True

    def flat_columns(self) -> np.ndarray | None:
        """If its prior is flat, the directions in which it is."""
        return None

    @property
    def flat(self) -> bool:
        return self.flat_columns() is not None

    def root(self) -> Array:
        return self.spread(self.draw(jnp.eye(self.free)))

    def covariance(self) -> Array:
        return (root := self.root()) @ root.T

    def precision(self) -> "Precision":
        return Precision.from_covariance(self.covariance())


@remembered(16)
def orthonormal(null: sparse.csc_array) -> np.ndarray:
    check_room(f"its {null.shape[1]:,} constraints", _COPIES_OF_A_BASIS * math.prod(null.shape))
    return np.linalg.qr(null.toarray()).Q


@remembered(4)
def _pairs_within(sets: np.ndarray) -> tuple[np.ndarray, ...]:
    """The distinct ones, and the place of each among those. A missing member has no weight."""
    check_room("the entries of its precision", _NUMBERS_FOR_AN_ENTRY * sets.size * sets.shape[1])
    sets = np.where(sets < 0, sets[:, :1], sets)
    keys, places = np.unique(sets[:, :, None] * len(sets) + sets[:, None], return_inverse=True)
    return *np.divmod(keys, len(sets)), places.ravel()


@dataclass(frozen=True, eq=False)
class Precision(Component):
    """A sparse precision, `values` / `sd`², whose entries are listed in both triangles.

    An intrinsic one is zero along its `null` columns. Doubling the diagonal at its `pins` makes it
    proper, and changes nothing once those columns are projected out. That is its free form.
    """

    size: int
    rows: np.ndarray
    columns: np.ndarray
    values: Any
    unit_log_det: Any  # of `values`, over the eigenvalues that are not zero
    null: sparse.csc_array
    pins: np.ndarray
    sd: Any = 1.0

    @classmethod
    def proper(cls, size: int, rows: Any, columns: Any, values: Any, log_det: Any) -> "Precision":
        """If `log_det` is None, it takes a factorisation."""
        null, pins = sparse.csc_array((size, 0)), np.zeros(0, int)
        made = cls(size, rows, columns, values, log_det, null, pins)
        if log_det is not None:
            return made
        return replace(made, unit_log_det=2 * made.factor().half_log_det())

    @classmethod
    def independent(cls, variances: Any) -> "Precision":
        levels, variances = np.arange(len(variances)), jnp.maximum(variances, _LEAST_VARIANCE)
        return cls.proper(len(levels), levels, levels, 1 / variances, -jnp.log(variances).sum())

    @classmethod
    def identity(cls, size: int) -> "Precision":
        return cls.proper(size, np.arange(size), np.arange(size), np.ones(size), 0.0)

    @classmethod
    def from_covariance(cls, covariance: Array) -> "Precision":
        upper, size = upper_factor(covariance), len(covariance)
        entries = np.divmod(np.arange(size**2), size)
        return cls.proper(size, *entries, inverse(upper).ravel(), -2 * half_log_det(upper))

    @classmethod
    def from_root(cls, sets: np.ndarray, weights: Array) -> "Precision":
        """FᵀF, where a row of the triangular F has `weights` at its set, the diagonal first."""
        rows, columns, places = _pairs_within(sets)
        products = (weights[:, :, None] * weights[:, None]).ravel()
        values, log_det = added(jnp.zeros(len(rows)), places, products), jnp.log(weights[:, 0])
        return cls.proper(len(sets), rows, columns, values, 2 * log_det.sum())

    @classmethod
    def intrinsic(cls, structure: Structure) -> "Precision":
        matrix, null, pins, log_det, _ = structure
        return cls(matrix.shape[0], matrix.row, matrix.col, matrix.data, log_det, null, pins)

    def scaled(self, sd: Any) -> "Precision":
        return replace(self, sd=jnp.maximum(jnp.abs(self.sd * sd), _LEAST_VARIANCE**0.5))

    @property
    def free(self) -> int:
        return self.size

    @property
    def rank(self) -> int:
        return self.size - len(self.pins)

    @property
    def is_direct(self) -> bool:
        return not len(self.pins)

    def log_det(self) -> Array:
        return self.unit_log_det - 2 * self.rank * jnp.log(self.sd)

    def pin_strengths(self) -> Array:
        diagonal = np.flatnonzero(self.rows == self.columns)
        return take(self.values, diagonal[np.argsort(self.rows[diagonal])][self.pins])

    def lower_entries(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rows[self.rows >= self.columns], self.columns[self.rows >= self.columns]

    def pinned_values(self) -> Array:
        """Those of the free form's lower entries, at an `sd` of 1."""
        rows, columns = self.lower_entries()
        doubled = (rows == columns) & np.isin(rows, self.pins)
        return take(self.values, np.flatnonzero(self.rows >= self.columns)) * (1.0 + doubled)

    def factor(self) -> SparseFactor:
        return SparseFactor.of(plan_for(self.size, *self.lower_entries()), self.pinned_values())

    def quadratic(self, x: Array) -> Array:
        return jnp.vdot(x, times(self.size, self.rows, self.columns, self.values, x)) / self.sd**2

    def draw(self, white: Array) -> Array:
        if len(self.rows) == self.size:
            return self.sd * white / jnp.sqrt(self.values)[:, None]
        return self.sd * self.factor().solve_upper(white)

    def log_density(self, free: Array) -> Array:
        strengths = self.pin_strengths() / self.sd**2
        log_det = self.log_det() + jnp.log(strengths).sum() + pinning_log_det(self.null, self.pins)
        misfit = self.quadratic(free) + jnp.sum(strengths[:, None] * free[self.pins] ** 2)
        return (free.shape[1] * log_det - misfit - free.size * math.log(2 * math.pi)) / 2

    def spread(self, free: Array) -> Array:
        basis = orthonormal(self.null)
        return free - basis @ (basis.T @ free)

    def pieces(self) -> list["Precision | Features"]:
        return [self]

    def precision(self) -> "Precision":
        return self

    def kronecker(self, other: "Precision") -> "Precision":
        """The `other`'s levels vary faster."""
        check_room(
            "the entries of its precision", _NUMBERS_FOR_AN_ENTRY * len(self.rows) * len(other.rows)
        )

        def pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return np.add.outer(first.astype(int) * other.size, second).ravel()

        loose, every = np.delete(np.arange(self.size), self.pins), np.arange(other.size)
        null = (
            sparse.kron(self.null, sparse.eye_array(other.size)),
            sparse.kron(sparse.eye_array(self.size, format="csc")[:, loose], other.null),
        )
        return Precision(
            self.size * other.size,
            pairs(self.rows, other.rows),
            pairs(self.columns, other.columns),
            (self.values[:, None] * other.values).ravel(),
            other.rank * self.unit_log_det + self.rank * other.unit_log_det,
            sparse.hstack(null, "csc"),
            np.append(pairs(self.pins, every), pairs(loose, other.pins)),
            self.sd * other.sd,
        )


@dataclass(frozen=True, eq=False)
class Correlated(Component):
    """A few values whose covariance is L Lᵀ, for a `lower` triangular L."""

    lower: Any

    @property
    def free(self) -> int:
        return len(self.lower)

    def draw(self, white: Array) -> Array:
        return self.lower @ white

    def log_density(self, free: Array) -> Array:
        white = solve_lower(jnp.asarray(self.lower).T, free)
        log_det = jnp.log(jnp.abs(jnp.diag(self.lower))).sum()
        return standard_normal_log_density(white) - free.shape[1] * log_det

    def pieces(self) -> list[Precision | Features]:
        return [Features(self.lower)]


@dataclass(frozen=True, eq=False)
class Process(Component):
    """A Gaussian process, with any of the priors of `latent_gp`."""

    prior: KernelPrior

    @property
    def free(self) -> int:
        return self.prior.rows

    def draw(self, white: Array) -> Array:
        return self.prior.draw(white)

    def log_density(self, free: Array) -> Array:
        return self.prior.log_density(free)

    def covariance(self) -> Array:
        return self.prior.covariance()

    def precision(self) -> Precision:
        if isinstance(self.prior, VecchiaPrior):
            return Precision.from_root(self.prior.sets(), self.prior.weights())
        if not isinstance(self.prior, MarkovPrior):
            return super().precision()
        slope, sd = (each[:, 0] for each in (self.prior.chain().slope, self.prior.chain().sd))
        levels, beside = np.arange(self.free), -(slope / sd**2)[1:]
        diagonal = sd**-2 - jnp.append(beside * slope[1:], 0)
        entries = np.r_[levels, levels[1:], levels[:-1]], np.r_[levels, levels[:-1], levels[1:]]
        values = jnp.concatenate([diagonal, beside, beside])
        return Precision.proper(self.free, *entries, values, -2 * jnp.log(sd).sum())

    def pieces(self) -> list[Precision | Features]:
        if isinstance(self.prior, MarkovPrior | VecchiaPrior):
            return [self.precision()]
        if isinstance(self.prior, BasisPrior | InducingPrior):
            variances, features = self.prior.low_rank()
            return [Precision.independent(variances), Features(features)]
        check_room(f"its {self.free:,} distinct inputs", _COPIES_OF_A_BASIS * self.free**2)
        return [Features(self.root())]


@dataclass(frozen=True, eq=False)
class Direction(Component):
    """One fixed column times a coefficient, whose prior is flat if it has no `sd`."""

    column: np.ndarray
    sd: Any
    free, is_direct = 1, False

    def flat_columns(self) -> np.ndarray | None:
        return self.column[:, None] / self.column.std() if self.sd is None else None

    def draw(self, white: Array) -> Array:
        return white

    def log_density(self, free: Array) -> Array:
        return jnp.zeros(()) if self.flat else standard_normal_log_density(free)

    def spread(self, free: Array) -> Array:
        flat = self.flat_columns()
        return free * (self.sd * self.column[:, None] if flat is None else flat)

    def pieces(self) -> list[Precision | Features]:
        return [Features(self.root(), self.flat)]


@dataclass(frozen=True, eq=False)
class Copies(Component):
    """Independent copies of another. They vary faster than its levels."""

    one: Component
    count: int

    @property
    def free(self) -> int:
        return self.one.free * self.count

    def flat_columns(self) -> np.ndarray | None:
        columns = self.one.flat_columns()
        return None if columns is None else np.kron(columns, np.eye(self.count))

    @property
    def is_direct(self) -> bool:
        return self.one.is_direct

    def draw(self, white: Array) -> Array:
        return self.one.draw(white.reshape(self.one.free, -1)).reshape(white.shape)

    def log_density(self, free: Array) -> Array:
        return self.one.log_density(free.reshape(self.one.free, -1))

    def spread(self, free: Array) -> Array:
        return self.one.spread(free.reshape(self.one.free, -1)).reshape(-1, free.shape[1])

    def root(self) -> Array:
        return jnp.kron(self.one.root(), jnp.eye(self.count))

    def covariance(self) -> Array:
        return jnp.kron(self.one.covariance(), jnp.eye(self.count))

    def pieces(self) -> list[Precision | Features]:
        def copied(piece: Precision | Features) -> Precision | Features:
            if isinstance(piece, Precision):
                return piece.kronecker(Precision.identity(self.count))
            numbers = _COPIES_OF_A_BASIS * piece.matrix.size * self.count**2
            check_room(f"its {self.count:,} copies", numbers)
            return piece._replace(matrix=jnp.kron(piece.matrix, jnp.eye(self.count)))

        return list(map(copied, self.one.pieces()))
