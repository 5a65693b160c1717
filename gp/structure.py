"""What can be proved about the way a model uses its Gaussian latents."""

from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax import numpy as jnp

from .dependence import Dependence, dependence
from .families import LOCATED
from .joint import (
    Fields,
    Joint,
    Site,
    base_distribution,
    is_latent,
    site_log_density,
    starting_trace,
)
from .mark import collecting_marks, realise, sample_noncentered


class Structure(NamedTuple):
    altered: bool  # a handler or plate changes a mark's own site, so its prior is not the kernel's
    nested: bool  # one latent's prior depends on a latent's value
    pointwise: bool  # the log density is a sum of terms that each read one entry of a latent
    orthogonal: bool  # pointwise, but that one latent may set a location and another its scale
    gaussian: bool  # they can be integrated out: they enter only Normal means, affinely, pointwise
    parameters_first: bool  # no other unobserved site's law depends on a latent
    scales: tuple[str, ...] = ()  # latents that set a scale, if given them the rest are gaussian
    scaled_values: int = 0  # how many observed values those scales serve


def analyse(joint: Joint) -> Structure:
    normal: dict[str, bool] = {}
    sizes: dict[str, int] = {}

    def terms(theta: Array, fields: Fields) -> tuple[Any, ...]:
        _, trace, marks = joint.run(theta, fields)
        sites = {name: site for name, site in trace.items() if site["type"] == "sample"}
        laws = {name: base_distribution(site["fn"]) for name, site in sites.items()}
        normal.update({name: type(law) is dist.Normal for name, law in laws.items()})
        sizes.update({name: np.size(site["value"]) for name, site in sites.items()})
        parts = {n: (law.loc, law.scale) for n, law in laws.items() if type(law) in LOCATED}
        priors = [mark.prior.colour(jnp.ones(mark.field_shape)) for mark in marks.values()]
        return {name: site_log_density(site) for name, site in sites.items()}, parts, priors

    sites, parts, priors = dependence(terms, np.zeros(joint.size), joint.zero_fields())
    reading = {name: term for name, term in sites.items() if term.degree}
    coupled = [name for name, term in reading.items() if not term.separable]
    quadratic = all(normal[name] and term.degree <= 2 for name, term in reading.items())
    found = Structure(
        altered=_altered(joint),
        nested=any(prior.degree for prior in priors),
        pointwise=not coupled,
        orthogonal=all(name in parts and _from_two_latents(*parts[name]) for name in coupled),
        gaussian=not coupled and quadratic and not joint.nearest_precisions,
        parameters_first=not reading.keys() & joint.shapes.keys(),
    )
    if found.pointwise or not found.orthogonal:
        return found
    sources = {parts[name][1].source for name in coupled}
    scales = tuple(name for leaf, name in enumerate(sorted(joint.field_shapes)) if leaf in sources)
    rest = with_parameters(joint, scales)
    if not (rest.field_shapes and analyse(rest).gaussian):
        return found
    return found._replace(scales=scales, scaled_values=sum(sizes[name] for name in coupled))


def with_parameters(joint: Joint, latents: tuple[str, ...]) -> Joint:
    """The same density, in which the named latents are non-centered parameters and not fields."""

    def named(message: Site) -> bool:
        return message["type"] == "mark" and message["args"][0].name in latents

    return Joint(numpyro.handlers.block(joint.model, named)) if latents else joint


def _from_two_latents(location: Dependence, scale: Dependence) -> bool:
    """A symmetric family has no Fisher information between the two, so sites suit each apart."""
    return None not in (location.source, scale.source) and location.source != scale.source


def _altered(joint: Joint) -> bool:
    plain: list[bool] = []

    def inspect() -> None:
        with collecting_marks() as marks, realise(sample_noncentered):
            trace = starting_trace(joint.model, jax.random.PRNGKey(0))
        for mark in marks:
            site = trace.get(mark.white_name)
            plain.append(
                site is not None
                and is_latent(site)
                and site["scale"] is None
                and type(site["fn"]) is dist.Independent
                and site["fn"].shape() == mark.site_shape
                and type(base_distribution(site["fn"])) is dist.Normal
            )

    with numpyro.handlers.block():
        jax.eval_shape(inspect)
    return not all(plain)
