"""Integrating out a latent whose likelihood is Gaussian, and drawing it again."""

import jax
from jax import Array
from jax import numpy as jnp

from ..linalg.gaussian_sites import Sites
from ..tracing.joint import Fields, Joint

_LEAST_PRECISION = 1e-10


def grad_and_curvature(joint: Joint, theta: Array, fields: Fields) -> tuple[Fields, Fields]:
    """∂ log p and -∂² log p in each entry of each field, where the likelihood is pointwise."""
    grads, curvatures = {}, {}
    for name, field in fields.items():
        grad = jax.grad(lambda g, name=name: joint.log_density(theta, {**fields, name: g}))
        grads[name], curvatures[name] = joint.site_form.derivatives(grad, field)
    return grads, curvatures


def exact_sites(joint: Joint, theta: Array, held: Fields | None = None) -> dict[str, Sites]:
    """The likelihood itself as sites, for a model that is gaussian given any `held` fields."""
    held = held or {}
    grads, curvatures = grad_and_curvature(joint, theta, joint.zero_fields() | held)
    return {
        name: Sites(precision, grads[name] / jnp.where(precision > 0, precision, 1))
        for name, precision in curvatures.items()
        if name not in held
    }


def log_marginal(joint: Joint, theta: Array) -> Array:
    """log p(y, θ), with the latents integrated out."""
    sites = exact_sites(joint, theta)
    peak, _, marks = joint.run(theta, {name: site.target for name, site in sites.items()})
    return peak + sum(marks[name].prior.log_evidence(site) for name, site in sites.items())


def draw_fields(joint: Joint, theta: Array, key: Array) -> Fields:
    """An exact draw of the latents given θ and the data."""
    sites, marks = exact_sites(joint, theta), joint.run(theta).marks
    keys = jax.random.split(key, len(sites))
    return {
        name: marks[name].draw_given(site, key)
        for (name, site), key in zip(sites.items(), keys, strict=True)
    }


def sites_around(joint: Joint, theta: Array, fields: Fields) -> dict[str, Sites]:
    """The likelihood to second order about `fields`, where it is pointwise."""
    grads, curvatures = grad_and_curvature(joint, theta, fields)
    precisions = {name: jnp.maximum(each, _LEAST_PRECISION) for name, each in curvatures.items()}
    return {n: Sites(r, fields[n] + grads[n] / r) for n, r in precisions.items()}
