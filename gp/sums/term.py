"""A term of a sum: Gaussian values on levels of its own, and a design that takes them to the rows.

At new rows the model builds the term again, on the levels that those rows have. The fitted term
then extends its values to them. So a term checks what only a fit needs when it is `components`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jax import Array
from jax import numpy as jnp

from ..priors.base import KernelPrior
from ..support.notes import PredictionWarning, note
from ..support.validation import listed
from .components import Component
from .design import Design

INTERCEPT = "Intercept"  # the label that a formula gives its column of ones


class Kind(StrEnum):
    """What a term's levels are, which decides how it is summarised and drawn."""

    COEFFICIENTS = "coefficients"
    GROUPS = "groups"
    AREAS = "areas"
    SMOOTH = "smooth"
    PRODUCT = "product"


class Description(NamedTuple):
    """What a fit keeps of a term, so that it can be drawn without the model."""

    kind: str = Kind.GROUPS.value
    places: pd.DataFrame | None = None
    is_coefficient: bool = False


class Extension(NamedTuple):
    """Values at new levels are `carry(fitted values) + fresh(noise)`, where both are linear."""

    carry: Callable[[Array], Array]
    fresh: Callable[[Array], Array]
    noise: int


class Smooth(NamedTuple):
    """A Gaussian process inside a mark, for the checks on its kernel, jitter and approximation."""

    prior: KernelPrior
    inputs: Any  # as the model passed them
    gather: Callable[[Array], Array] = lambda by_row: by_row  # from the mark's rows to its own


@dataclass(frozen=True, eq=False, kw_only=True)
class Term(ABC):
    name: str
    axes: dict[str, pd.Index]  # the dimensions of its site, with their labels
    design: Design
    variance: Any  # roughly, of each level or of all
    parameters: Any  # whatever its prior reads that could be sampled
    mean: Any = None  # of each level, unless it is zero
    places: pd.DataFrame | None = None  # a smooth's inputs, with a row for each of its levels
    is_coefficient: bool = False  # it multiplies a column of numbers

    @property
    def kind(self) -> Kind:
        return Kind.GROUPS if self.places is None else Kind.SMOOTH

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def mean_column(self) -> Any:
        return 0.0 if self.mean is None else self.mean[:, None]

    @property
    def has_flat_prior(self) -> bool:
        return False

    @abstractmethod
    def components(self) -> list[Component]: ...

    @abstractmethod
    def extend(self, new: Any, values: Array, key: Array, joint: bool) -> Array:
        """Draw the values of `new`, the same term on new data, given these."""

    def smooths(self) -> dict[str, Smooth]:
        return {}

    def row_variances(self) -> Array:
        """Roughly, as if the levels that a row reads were independent."""
        squared = self.design._replace(weights=self.design.weights**2)
        return squared.times((self.variance * jnp.ones(self.size))[:, None])[:, 0]

    def root_times(self, white: Array) -> Array:
        """A draw from the prior, with no flat part. `white` has `noise()` rows."""
        proper = [each for each in self.components() if not each.flat]
        parts = jnp.split(white, np.cumsum([each.free for each in proper])[:-1])
        return sum(c.spread(c.draw(part)) for c, part in zip(proper, parts, strict=True))  # type: ignore[return-value]

    def noise(self) -> int:
        return sum(each.free for each in self.components() if not each.flat)


class Factor(Term):
    """A term whose extension is known as a linear map, so that it can enter a product."""

    @abstractmethod
    def extension(self, new: Any) -> Extension: ...

    def extend(self, new: Any, values: Array, key: Array, joint: bool) -> Array:
        carry, fresh, noise = self.extension(new)
        return carry(values) + fresh(jax.random.normal(key, (noise, values.shape[1])))


@contextmanager
def about(name: str) -> Iterator[None]:
    """Names the term in any error about its input."""
    try:
        yield
    except ValueError as error:
        if str(error).startswith("term "):
            raise
        raise ValueError(f"term {name!r}: {error}") from None


def places_among(name: str, fitted: pd.Index, new: pd.Index, used: np.ndarray) -> np.ndarray:
    """Of each new label among the fitted ones, or -1. It warns of any such that is `used`."""
    places, used = fitted.get_indexer(new), np.unique(used)
    if len(unseen := new[used[places[used] < 0]]):
        note(
            f"the fit has no level {listed(unseen)} of term {name!r}, so the effect is drawn from "
            "its prior, apart from all other levels",
            PredictionWarning,
        )
    return places
