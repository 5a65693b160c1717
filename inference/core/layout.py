"""Reads a model's sites before anything compiles: checks its data, and names its dimensions."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import xarray as xr
from numpyro import handlers

from latentzoo.gp.conditioning.log_likelihood import unmasked
from latentzoo.gp.sums.term import Description
from latentzoo.gp.support.data import as_array
from latentzoo.gp.support.declaration import hearing_declarations, merged
from latentzoo.gp.support.dropped_columns import Dropped
from latentzoo.gp.support.messages import Listener
from latentzoo.gp.tracing.joint import (
    Site,
    base_distribution,
    is_response,
    starting_trace,
    supplying,
)
from latentzoo.gp.tracing.mark import Mark, collecting_marks


class Layout:
    def __init__(
        self, model: Callable[[], Any], responses: tuple[str, ...] = (), whole: bool = False
    ) -> None:
        """`responses` names sites that are laid out as observed ones, though they are not.

        With `whole`, datasets get back the columns that the model dropped.
        """
        self.model, self.responses, self.whole = model, responses, whole
        self._dropped: list[Dropped] = []
        self.dims: dict[str, list[str | None]] = {}
        self.coords: dict[str, list[Any]] = {}
        self.observed: dict[str, Any] = {}
        self.seen: dict[str, np.ndarray] = {}  # each response's entries that no mask hides
        self._with_gaps: list[str] = []  # the responses whose hidden entries are only fillers
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.latents: list[str] = []
        self.smooths: list[str] = []
        self.terms: dict[str, str] = {}  # each term's sum
        self._levels: dict[str, Any] = {}  # the labels along their dimensions
        self.flat: list[str] = []  # the terms with a flat prior
        self.costly_to_join = 0  # the most rows of a process whose joint prediction is cubic
        self.factors: list[str] = []
        jax.eval_shape(self._read)

    def _trace(self) -> dict[str, Site]:
        def model() -> None:
            with supplying({}):
                self.model()

        return starting_trace(model, jax.random.PRNGKey(0))

    def _read(self) -> None:
        dropping = Listener("dropped", lambda message: message["args"][0])
        with (
            handlers.block(),
            collecting_marks() as marks,
            hearing_declarations() as heard,
            dropping as self._dropped,
        ):
            trace = self._trace()
        sites = {n: s for n, s in trace.items() if s["type"] in ("sample", "deterministic")}
        for name, site in sites.items():
            if "/" in name or name in ("chain", "draw"):
                raise ValueError(f"ArviZ and netCDF cannot hold a site named {name!r}: rename it")
            self.shapes[name], self.dims[name] = np.shape(site["value"]), _plate_dims(site)
            if is_response(site):
                concrete = not isinstance(site["value"], jax.core.Tracer)
                self.observed[name] = np.asarray(site["value"]) if concrete else None
                _check_response(site, self.observed[name])
                self.seen[name] = unmasked(site)
                self._with_gaps += [name] if site["infer"].get("gaps") else []
            elif site.get("is_observed"):
                self.factors.append(name)
        self.declared = merged(heard)
        for mark in marks:
            _check_inputs(mark)
            self._name_rows(mark, [*self.observed, *self.responses])
        self.declared.terms = {
            term.name: Description(str(term.kind), term.places, term.is_coefficient)._asdict()
            for mark in marks
            for term in mark.terms
        }
        self.dims |= {name: list(dims) for name, dims in self.declared.sites.items()}
        self.coords = {name: list(labels) for name, labels in self.declared.coords.items()}

    @property
    def row_counts(self) -> set[int]:
        """The lengths that data with a value for each row can have."""
        by_row = [*self.latents, *self.observed, *self.responses]
        return {count for name in by_row for count in self.shapes.get(name, ())[:1]}

    def _name_rows(self, mark: Mark, responses: list[str]) -> None:
        """Responses of a latent's shape share its dimensions, as do latents of one shape."""
        shape = self.shapes.get(mark.name, ())
        twin = next((name for name in self.latents if self.shapes.get(name) == shape), None)
        prefix = f"{mark.name}_" if self.latents else ""
        dims = self.dims[twin] if twin else [f"{prefix}row", f"{prefix}output"][: len(shape)]
        dims = list(self.declared.sites.get(mark.name, dims))
        for name in (mark.name, *responses):
            if self.shapes.get(name) == shape and not any(self.dims.get(name, [])):
                self.dims[name] = list(dims)
        merged = [] if mark.field_rows is None else [f"{mark.name}_distinct_row"]
        for name in (mark.white_name, f"{mark.name}_distinct"):
            self.dims[name] = [*merged, *dims[len(merged) :]]
        self.latents.append(mark.name)
        self.smooths += mark.smooths()
        if any(not each.prior.predicts_jointly for each in mark.smooths().values()):
            self.costly_to_join = max(self.costly_to_join, *shape[:1], 0)
        for term in mark.terms:
            if term.name in self.terms:
                raise ValueError(f"two sums have a term named {term.name!r}: rename one")
            self.dims[term.name], self.terms[term.name] = [*term.axes, *dims[1:]], mark.name
            for dim, labels in term.axes.items():
                if not self._levels.setdefault(dim, labels).equals(labels):
                    raise ValueError(
                        f"two terms give {dim!r} other labels: rename a product's factor"
                    )
            self.flat += [term.name] if term.has_flat_prior else []
        if mark.terms:
            del self.dims[mark.white_name]  # it is not by row

    def observed_data(self) -> xr.Dataset:
        values = self.observed
        if any(value is None for value in values.values()):
            values = jax.jit(
                lambda: {n: s["value"] for n, s in self._trace().items() if n in values}
            )()
        hidden = {name: np.where(self.seen[name], values[name], np.nan) for name in self._with_gaps}
        return self.dataset(values | hidden, leading=()).assign_coords(self.loose_coords())

    def log_likelihoods(self, terms: Mapping[str, Any]) -> xr.Dataset:
        """A response with gaps has terms only for what was seen, labelled by their flat places."""
        whole = self.dataset({n: each for n, each in terms.items() if n not in self._with_gaps})
        for name in terms.keys() & self._with_gaps:
            places = {f"{name}_seen": np.flatnonzero(self.seen[name])}
            seen = xr.DataArray(terms[name], places, ["chain", "draw", *places])
            whole[name] = seen.assign_coords({d: range(seen.sizes[d]) for d in ("chain", "draw")})
        return whole

    def loose_coords(self) -> dict[str, list[Any]]:
        """Labels that belong to no site's dimension, such as the names of two classes."""
        used = {dim for dims in self.dims.values() for dim in dims}
        return {name: labels for name, labels in self.coords.items() if name not in used}

    def dataset(
        self, values: Mapping[str, Any], leading: tuple[str, ...] = ("chain", "draw")
    ) -> xr.Dataset:
        variables = {}
        for name, value in values.items():
            count, known = np.ndim(value) - len(leading), self.dims.get(name, [])
            known = known if len(known) == count else [None] * count
            dims = [d if d and d not in values else f"{name}_dim_{i}" for i, d in enumerate(known)]
            variables[name] = ([*leading, *dims], np.asarray(value))
        bare = xr.Dataset(variables)
        sizes, labels = bare.sizes.items(), self._levels | self.coords
        sites = bare.assign_coords({d: labels.get(str(d), np.arange(n)) for d, n in sizes})
        return self.with_dropped_columns(sites) if self.whole else sites

    def with_dropped_columns(self, sites: xr.Dataset) -> xr.Dataset:
        for dropped in self._dropped:
            sites = dropped.restore(sites, self.latents)
        return sites


def _plate_dims(site: Site) -> list[str | None]:
    dims: list[str | None] = [None] * np.ndim(site["value"])
    if site["type"] == "sample":
        for plate in site["cond_indep_stack"]:
            axis = len(dims) + plate.dim - site["fn"].event_dim
            if axis >= 0 and np.shape(site["value"])[axis] == plate.size:
                dims[axis] = plate.name
    return dims


def _check_inputs(mark: Mark) -> None:
    """As floats, a masked cell is whatever lies under the mask, and a missing time is -9e18."""
    if not isinstance(mark.inputs, jax.Array | None) and pd.isna(as_array(mark.inputs)).any():
        raise ValueError(f"the inputs x of {mark.name!r} contain NaN or infinity")


def _check_response(site: Site, value: np.ndarray | None) -> None:
    name, likelihood, shape = site["name"], site["fn"], np.shape(site["value"])
    sizes = zip(likelihood.shape()[::-1], shape[::-1], strict=False)
    fits = len(likelihood.shape()) <= len(shape) and all(
        size in (1, wanted) for size, wanted in sizes
    )
    if np.prod(shape) > 1 and not fits:
        raise ValueError(
            f"the data of site {name!r} has shape {shape}, but its distribution has "
            f"{likelihood.shape()}"
        )
    likelihood = base_distribution(likelihood, dist.Independent | dist.ExpandedDistribution)
    if value is None or isinstance(likelihood, dist.MaskedDistribution):
        return
    if not np.isfinite(value).all():
        raise ValueError(f"the data of site {name!r} contains NaN or infinity")
    inside = likelihood.support(value)
    if not isinstance(inside, jax.core.Tracer) and not np.all(inside):
        raise ValueError(
            f"the data of site {name!r} has values that {type(likelihood).__name__} cannot produce"
        )
