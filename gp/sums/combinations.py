"""Terms made from others: a copy for each group, and the product of two."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from jax import numpy as jnp

from ..priors.base import Approximate
from ..support.data import Data
from ..support.validation import listed
from . import reading
from .components import Component, Copies
from .design import Design
from .term import Factor, Kind, Smooth, Term, places_among
from .walks import Walk


def varying(term: Term, by: Data | None) -> Term:
    """Numbers multiply the term in each row. Labels give each group its own copy."""
    if by is None:
        return term
    if reading.holds_numbers(by):
        weights = reading.numbers("by", by)[0]
        _require_rows("by", weights.shape, term)
        design = term.design._replace(weights=term.design.weights * weights)
        return replace(term, design=design, is_coefficient=True)
    groups, codes = reading.levels_and_codes("groups", by)
    _require_rows("by", (len(codes), 1), term)
    return grouped(term, groups, Design.picking(codes))


def grouped(term: Term, groups: pd.Index, reads: Design) -> Term:
    """A copy for each group. The design says which copies each row reads."""

    def repeated(by_level: Any) -> Any:
        return jnp.repeat(by_level, len(groups)) if np.ndim(by_level) else by_level

    return Grouped(
        name=term.name,
        axes=term.axes | {f"{term.name}_group": groups},
        design=term.design.crossed(reads, len(groups)),
        variance=repeated(term.variance),
        parameters=term.parameters,
        mean=repeated(term.mean),
        places=term.places,
        is_coefficient=term.is_coefficient,
        one=term,
    )


def for_outputs(term: Term, outputs: int) -> Term:
    """A copy for each output. Every row reads them all, and the outputs vary fastest."""
    every = Design(None, np.ones((len(term.design.weights), outputs)))
    return replace(
        grouped(term, pd.RangeIndex(outputs), every),
        axes=term.axes | {"output": pd.RangeIndex(outputs)},
    )


def _require_rows(what: str, shape: tuple[int, ...], term: Term) -> None:
    if shape != (rows := len(term.design.weights), 1):
        raise ValueError(f"its {what} must be one column of {rows} rows, not of shape {shape}")


@dataclass(frozen=True, eq=False, kw_only=True)
class Grouped(Term):
    one: Term

    @property
    def kind(self) -> Kind:
        return self.one.kind

    @property
    def has_flat_prior(self) -> bool:
        return self.one.has_flat_prior

    def components(self) -> list[Component]:
        return [Copies(each, self.shape[-1]) for each in self.one.components()]

    def smooths(self) -> dict[str, Smooth]:
        def gather(by_row: Array) -> Array:
            return self.design.against(by_row, self.size).reshape(self.one.size, -1)

        return {name: each._replace(gather=gather) for name, each in self.one.smooths().items()}

    def extend(self, new: "Grouped", values: Array, key: Array, joint: bool) -> Array:
        groups, wanted = (list(term.axes.values())[-1] for term in (self, new))
        used = new.design.levels_read % len(wanted)
        places, keys = places_among(self.name, groups, wanted, used), jax.random.split(key)
        copies = values.reshape(self.one.size, len(groups), -1)[:, places]
        if len(unseen := np.unique(used[places[used] < 0])):
            if self.has_flat_prior:
                raise ValueError(
                    f"its slope is flat, so there is no prior for group {listed(wanted[unseen])}: "
                    "fit it with slope_sd"
                )
            white = jax.random.normal(keys[0], (self.one.noise(), copies[0].size))
            drawn = (self.one.root_times(white) + self.one.mean_column).reshape(copies.shape)
            copies = jnp.where(places[:, None] < 0, drawn, copies)
        extended = self.one.extend(new.one, copies.reshape(self.one.size, -1), keys[1], joint)
        return extended.reshape(new.size, -1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Product(Term):
    """Its covariance is the Kronecker product of two terms', less any flat slope."""

    kind = Kind.PRODUCT
    first: Factor
    second: Factor

    @classmethod
    def of(cls, name: str, first: Any, second: Any) -> "Product":
        for each in (first, second):
            if not isinstance(each, Factor) or each.mean is not None:
                raise ValueError("it multiplies two terms that have no mean, groups or factors")
            if isinstance(each, Walk) and each.slope_sd is not None:
                raise ValueError(f"it has no straight line, so {each.name!r} takes no slope_sd")
            if any(isinstance(smooth.prior, Approximate) for smooth in each.smooths().values()):
                raise ValueError(f"its factor {each.name!r} must have an exact prior")
        if first.name == second.name:
            raise ValueError(f"its factors need different names, but both are {first.name!r}")
        _require_rows(f"factor {second.name!r}", (len(second.design.weights), 1), first)
        variances = (each.variance * jnp.ones(each.size) for each in (first, second))
        return cls(
            name=name,
            axes=first.axes | second.axes,
            design=first.design.crossed(second.design, second.size),
            variance=jnp.kron(*variances),
            parameters=(first.parameters, second.parameters),
            first=first,
            second=second,
        )

    def components(self) -> list[Component]:
        first, second = (
            [each.precision() for each in term.components() if not each.flat]
            for term in (self.first, self.second)
        )
        return [one.kronecker(other) for one in first for other in second]

    def smooths(self) -> dict[str, Smooth]:
        def gather(by_row: Array, term: Term) -> Array:
            return term.design.against(by_row, term.size)

        return {
            name: smooth._replace(gather=lambda by_row, term=term: gather(by_row, term))  # type: ignore[misc]
            for term in (self.first, self.second)
            for name, smooth in term.smooths().items()
        }

    def extend(self, new: "Product", values: Array, key: Array, joint: bool) -> Array:
        """Each factor's levels are carried over or fresh, which makes four independent parts."""
        first, second = self.first.extension(new.first), self.second.extension(new.second)
        noise = self.first.noise(), self.second.noise()
        shape = noise[0] + first.noise, noise[1] + second.noise

        def one_column(column: Array, key: Array) -> Array:
            top, bottom = jnp.split(jax.random.normal(key, shape), noise[:1])
            table = first.carry(column.reshape(self.first.size, -1))
            table += first.fresh(self.second.root_times(bottom[:, : noise[1]].T).T)
            beyond = first.carry(self.first.root_times(top[:, noise[1] :])) if second.noise else 0
            fresh = (
                second.fresh((beyond + first.fresh(bottom[:, noise[1] :])).T) if second.noise else 0
            )
            return (second.carry(table.T) + fresh).T.ravel()

        keys = jax.random.split(key, values.shape[1])
        return jax.lax.map(lambda each: one_column(*each), (values.T, keys)).T
