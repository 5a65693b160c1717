"""A model as functions of flat, unconstrained parameters and of its Gaussian fields."""

import copy
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax import numpy as jnp
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer import init_to_median
from numpyro.infer.util import potential_energy

from ..linalg.gaussian_sites import Sites
from ..priors.base import RestrictedSites
from ..support.declaration import hearing_declarations, merged
from .embedding import Embedding, find_embedding
from .mark import Mark, collecting_marks, realise

Fields = dict[str, Any]  # an array for each mark, though a sum may be given term by term
Site = dict[str, Any]
STANDS_FOR = "stands_for"  # the key in a site's `infer` of a latent that is nearly that site
_VAGUE_SHAPE = 0.1


class Execution(NamedTuple):
    log_density: Array
    trace: dict[str, Site]
    marks: dict[str, Mark]


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def is_response(site: Site) -> bool:
    """An observed site, as opposed to a term added by `numpyro.factor`."""
    return (
        site["type"] == "sample"
        and site["is_observed"]
        and not isinstance(base_distribution(site["fn"]), dist.Unit)
    )


def base_distribution(
    distribution: dist.Distribution,
    through: Any = dist.Independent | dist.ExpandedDistribution | dist.MaskedDistribution,
) -> dist.Distribution:
    while isinstance(distribution, through):
        distribution = distribution.base_dist
    return distribution


def site_log_density(site: Site) -> Array:
    terms = site["fn"].log_prob(site["value"])
    return terms if site["scale"] is None else site["scale"] * terms


def numbers_in(tree: Any) -> list[Array]:
    """The numerical leaves of distributions and the like, each made flat and real."""
    numerical = Array | np.ndarray | np.number | float | int
    found = []
    for leaf in jax.tree.leaves(tree, lambda node: isinstance(node, dist.Distribution)):
        if isinstance(leaf, dist.Distribution):
            # By name: NumPyro's own order changes with each process, which defeats JAX's cache.
            found += numbers_in({n: vars(leaf).get(n) for n in leaf.gather_pytree_data_fields()})
        elif isinstance(leaf, numerical):
            found.append(jnp.ravel(jnp.asarray(leaf, float)))
    return found


def unconstrain(site: Site) -> Array:
    return biject_to(site["fn"].support).inv(site["value"])


def supplying(fields: Fields) -> realise:
    """Give each mark its field from `fields`, or zeros, in place of sampling it."""
    return realise(lambda mark: mark.record(fields.get(mark.name, jnp.zeros(mark.field_shape))))


def _less_vague(prior: dist.Distribution) -> dist.Distribution:
    """The median of a prior like Gamma(0.001, 0.001) underflows, so it starts around its mean."""
    base = base_distribution(prior)
    if type(base) is dist.TransformedDistribution:  # as for the sd of a vague precision
        inner = _less_vague(base.base_dist)
        if inner is not base.base_dist:
            return type(base)(inner, base.transforms).expand(prior.shape())
    if type(base) not in (dist.Gamma, dist.InverseGamma):
        return prior
    growth = jnp.where(base.concentration < _VAGUE_SHAPE, 1 / base.concentration, 1)
    return type(base)(growth * base.concentration, growth * base.rate).expand(prior.shape())


def starting_trace(
    model: Callable[[], Any], key: Array, init: Mapping[str, Any] | None = None
) -> dict[str, Site]:
    """Run the model at a random point near the middle of its prior.

    A site may offer a better start as `infer={"start": function of a key}`.
    """

    def start(site: Site) -> Array | None:
        if not is_latent(site) or site["value"] is not None:
            return None
        if init and site["name"] in init:
            return jnp.broadcast_to(jnp.asarray(init[site["name"]], float), site["fn"].shape())
        if "start" in site["infer"]:
            return site["infer"]["start"](site["kwargs"]["rng_key"])
        return init_to_median(site | {"fn": _less_vague(site["fn"])}, num_samples=5)

    started = handlers.substitute(handlers.seed(model, key), substitute_fn=start)
    return handlers.trace(started).get_trace()


class Joint:
    """The density of a model that takes no arguments. Nothing is compiled on construction.

    With `fields_apart`, each mark's field is an argument, and the density leaves out the fields'
    Gaussian priors. Otherwise the variant's own sites are parameters like any other.
    """

    site_form = Sites

    def __init__(self, model: Callable[[], Any], *, fields_apart: bool = True) -> None:
        self.model, self.fields_apart = model, fields_apart
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.field_shapes: dict[str, tuple[int, int]] = {}
        self.noise_shapes: dict[str, tuple[int, ...]] = {}
        self.restricted_sites: dict[str, Callable[[np.ndarray], np.ndarray]] = {}
        self.inexact: list[str] = []  # the marks whose priors do not condition exactly
        self.smooths: dict[str, tuple[str, int]] = {}  # each process's mark, and its own rows
        self.sums: dict[str, list[str]] = {}  # the marks that have terms, and their names
        self.embedding: Embedding | None = None
        self.stand_ins: dict[str, str] = {}  # for each latent that is a part of θ, that part
        self.computed_inputs: list[str] = []  # marks whose inputs are computed, and not declared
        jax.eval_shape(self._measure)
        self.size = sum(int(np.prod(shape)) for shape in self.shapes.values())

    def _measure(self) -> None:
        with handlers.block(), collecting_marks() as marks, hearing_declarations() as heard:
            trace = starting_trace(self._given({}), jax.random.PRNGKey(0))
        for name, site in sorted(trace.items()):
            if is_latent(site):
                if site["fn"].support.is_discrete:
                    raise ValueError(
                        f"site {name!r} is discrete and unobserved, so it cannot be sampled: pass "
                        "its data, or use numpyro.infer.Predictive to simulate from the prior"
                    )
                self.shapes[name] = jnp.shape(unconstrain(site))
                if STANDS_FOR in site["infer"]:
                    self.stand_ins[site["infer"][STANDS_FOR]] = name
        processes = [*self.stand_ins, *(mark.name for mark in marks)]
        self.embedding = find_embedding(heard, trace, marks, list(self.shapes), processes)
        undeclared = merged(heard).embedding is None
        for mark in marks if self.fields_apart else []:
            self.field_shapes[mark.name] = mark.field_shape
            if undeclared and isinstance(mark.inputs, jax.core.Tracer):
                self.computed_inputs.append(mark.name)
            self.noise_shapes[mark.name] = mark.prior.noise_shape(mark.field_shape[1])
            if isinstance(mark.prior, RestrictedSites):
                self.restricted_sites[mark.name] = mark.prior.precision_projection()
            self.inexact += [] if mark.prior.conditions_exactly else [mark.name]
            self.smooths |= {n: (mark.name, s.prior.rows) for n, s in mark.smooths().items()}
            if mark.terms:
                self.sums[mark.name] = [term.name for term in mark.terms]
        self.usual_variant = "noncentered" if all(mark.has_white for mark in marks) else "centered"

    @property
    def latent_inputs(self) -> str | None:
        """The part of θ that is the embedding, or that stands for it, if any does."""
        site = self.embedding.site if self.embedding else ""
        return site if site in self.shapes else self.stand_ins.get(site)

    @property
    def most_rows(self) -> int:
        """Of any field."""
        return max((rows for rows, _ in self.field_shapes.values()), default=0)

    def _given(self, fields: Fields) -> Callable[[], Any]:
        def model() -> Any:
            with supplying(fields) if self.fields_apart else nullcontext():
                return self.model()

        return model

    def under(self, handler: Callable[[], AbstractContextManager[Any]]) -> "Joint":
        """The density of the model inside a handler that leaves its parameters and marks alone."""

        def model() -> Any:
            with handler():
                return self.model()

        handled = copy.copy(self)
        handled.model = model
        return handled

    def entries(self, *names: str) -> np.ndarray:
        """Where the named sites lie in θ."""
        sizes = [int(np.prod(shape)) for shape in self.shapes.values()]
        return np.flatnonzero(np.repeat([name in names for name in self.shapes], sizes))

    def zero_fields(self) -> Fields:
        return {name: np.zeros(shape) for name, shape in self.field_shapes.items()}  # type: ignore[misc]

    def from_marks(self, fields: Fields) -> Fields:
        """Its own fields, from those of the model's marks."""
        return fields

    def terms_of(self, conditioned: dict[str, Any], noise: Fields) -> Fields:
        """What a kept draw needs of the model's marks, beyond the fields that this noise gives."""
        return {name: conditioned[name].terms(noise[name]) for name in noise if name in self.sums}

    def unflatten(self, theta: Array) -> dict[str, Array]:
        """Unconstrained values by site. The order is that of `jax.flatten_util.ravel_pytree`."""
        ends = np.cumsum([int(np.prod(shape)) for shape in self.shapes.values()], dtype=int)
        parts = zip(self.shapes.items(), jnp.split(theta, ends), strict=False)
        return {name: part.reshape(shape) for (name, shape), part in parts}

    def flatten(self, trace: Mapping[str, Site]) -> Array:
        parts = [jnp.ravel(unconstrain(trace[name])) for name in self.shapes]
        return jnp.concatenate([jnp.zeros(0), *parts])

    def log_jacobian(self, theta: Array, trace: Mapping[str, Site]) -> Array:
        """Of the map from θ to the sites' own values, which `trace` holds."""
        total = jnp.zeros(())
        for name, free in self.unflatten(theta).items():
            transform = biject_to(trace[name]["fn"].support)
            total += jnp.sum(transform.log_abs_det_jacobian(free, trace[name]["value"]))
        return total

    def start(self, key: Array, init: Mapping[str, Any] | None = None) -> Array:
        """Random starting parameters, with any constrained values in `init` held."""
        with handlers.block():
            return self.flatten(starting_trace(self._given({}), key, init))

    def run(self, theta: Array, fields: Fields | None = None) -> Execution:
        tracer = handlers.trace(self._given(fields or {}))
        with handlers.block(), collecting_marks() as marks:
            energy = potential_energy(tracer, (), {}, self.unflatten(theta))
        return Execution(-jnp.asarray(energy), tracer.trace, {mark.name: mark for mark in marks})

    def log_density(self, theta: Array, fields: Fields | None = None) -> Array:
        return self.run(theta, fields).log_density
