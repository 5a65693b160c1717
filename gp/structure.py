"""What can be proved about the way a model uses its Gaussian latents."""

from typing import NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax import numpy as jnp

from .dependence import dependence
from .joint import Fields, Joint, base_distribution, is_latent, site_log_density, starting_trace
from .mark import realise, sample_noncentered
from .messages import Listener


class Structure(NamedTuple):
    altered: bool  # a handler or plate changes a mark's own site, so its prior is not the kernel's
    nested: bool  # one latent's prior depends on a latent's value
    pointwise: bool  # the log density is a sum of terms that each read one entry of a latent
    gaussian: bool  # latents enter only the means of Normal sites, affinely and pointwise
    parameters_first: bool  # no other unobserved site's law depends on a latent


def analyse(joint: Joint) -> Structure:
    normal: dict[str, bool] = {}

    def terms(theta: Array, fields: Fields) -> tuple[dict[str, Array], list[Array]]:
        _, trace, marks = joint.run(theta, fields)
        sites = {name: site for name, site in trace.items() if site["type"] == "sample"}
        for name, site in sites.items():
            normal[name] = type(base_distribution(site["fn"])) is dist.Normal
        priors = [mark.prior.colour(jnp.ones(mark.field_shape)) for mark in marks.values()]
        return {name: site_log_density(site) for name, site in sites.items()}, priors

    sites, priors = dependence(terms, np.zeros(joint.size), joint.zero_fields())
    reading = {name: term for name, term in sites.items() if term.degree}
    pointwise = all(term.separable for term in reading.values())
    return Structure(
        altered=_altered(joint),
        nested=any(prior.degree for prior in priors),
        pointwise=pointwise,
        gaussian=pointwise and all(normal[name] and reading[name].degree <= 2 for name in reading),
        parameters_first=not reading.keys() & joint.shapes.keys(),
    )


def _altered(joint: Joint) -> bool:
    plain: list[bool] = []

    def inspect() -> None:
        with Listener("mark") as heard, realise(sample_noncentered):
            trace = starting_trace(joint.model, jax.random.PRNGKey(0))
        for mark in (message["args"][0] for message in heard):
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
