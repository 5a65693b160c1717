"""The log likelihood of each observation, as leave-one-out cross-validation needs it."""

from collections.abc import Mapping

import jax
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax import numpy as jnp

from ..linalg.gaussian_sites import Sites
from ..priors.base import Prior
from ..tracing.joint import Fields, Joint, Site, base_distribution, is_response
from .marginal import exact_sites

_LEAST_SHARE = 1e-14  # of a latent's precision that the other observations hold, against rounding


def given_latents(trace: Mapping[str, Site]) -> dict[str, Array]:
    return {name: entry_terms(site) for name, site in trace.items() if is_response(site)}


def entry_terms(site: Site) -> Array:
    """The log density of each entry, though the site declares them one event."""
    return base_distribution(site["fn"], dist.Independent).log_prob(site["value"])


def unmasked(site: Site) -> np.ndarray:
    distribution = base_distribution(site["fn"], dist.Independent | dist.ExpandedDistribution)
    mask = distribution._mask if isinstance(distribution, dist.MaskedDistribution) else True
    if isinstance(mask, jax.core.Tracer):
        return np.array(True)
    return np.asarray(mask, bool)[(..., *[None] * distribution.event_dim)]


def without_gaps(trace: Mapping[str, Site], terms: Mapping[str, Array]) -> dict[str, Array]:
    """ArviZ would count a filler as an observation, and find its Pareto k infinite."""
    return {
        name: each[unmasked(trace[name])] if trace[name]["infer"].get("gaps") else each
        for name, each in terms.items()
    }


def _marginals(prior: Prior, sites: Sites) -> tuple[Array, Array]:
    """Each observed entry's mean and sd given the sites, which are slopes of the evidence."""
    grad = jax.grad(prior.log_evidence)(sites)
    gap = grad.target / jnp.where(sites.precision > 0, sites.precision, 1)
    return sites.target + gap, jnp.sqrt(jnp.maximum(-2 * grad.precision - gap**2, 0))


def leave_one_out(joint: Joint, theta: Array) -> dict[str, Array]:
    """log p(yᵢ | the other observations, θ), for a model whose `Structure` is gaussian.

    Each term ℓ is quadratic in one latent value, so three evaluations give 1 / E exp(-ℓ) exactly.
    """
    _, trace, marks = joint.run(theta)
    moments = {n: _marginals(marks[n].prior, s) for n, s in exact_sites(joint, theta).items()}

    def terms_at(sds: Array) -> dict[str, Array]:
        fields: Fields = {name: mean + sds * sd for name, (mean, sd) in moments.items()}
        return given_latents(joint.run(theta, fields).trace)

    def left_out(terms: Array, count: Array | float) -> Array:
        below, middle, above = terms
        grad, curvature = (above - below) / 2, 2 * middle - above - below

        def log_mean_power(power: Array | float) -> Array:
            share = jnp.maximum(1 + power * curvature, _LEAST_SHARE)
            return power * middle + ((power * grad) ** 2 / share - jnp.log(share)) / 2

        return log_mean_power(1 - count) - log_mean_power(-count)

    return {
        name: left_out(terms, 1.0 if trace[name]["scale"] is None else trace[name]["scale"])
        for name, terms in jax.vmap(terms_at)(jnp.array([-1.0, 0, 1])).items()
        if terms.shape[1:] == jnp.shape(trace[name]["value"])
    }
