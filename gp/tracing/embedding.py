"""Which site, if any, holds the latent inputs of a GPLVM."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.core import Tracer

from ..kernels.base import Kernel, lengthscale_of
from ..priors.base import KernelPrior
from ..support.declaration import Declaration, merged
from .mark import Mark

_USUAL_SITE = "lengthscale"


class Embedding(NamedTuple):
    site: str
    decoders: list[str]  # the marks that take it as their inputs
    lengthscale: str  # the site, if it exists, in whose units the embedding is measured
    declared: bool


def find_embedding(
    heard: Sequence[Declaration],
    trace: Mapping[str, Any],
    marks: Sequence[Mark],
    sampled: list[str],
) -> Embedding | None:
    """Undeclared, it is a `sampled` site that the model passed straight to `latent_gp`."""
    if (site := merged(heard).embedding) is False:
        return None

    def readers(name: Any) -> list[Mark]:
        return [mark for mark in marks if name in trace and mark.inputs is trace[name]["value"]]

    # Inputs of its size may be computed from it. `require_embedding_is_inputs` checks their values.
    size = np.size(trace[site]["value"]) if isinstance(site, str) and site in trace else None
    sized = [m for m in marks if isinstance(m.inputs, Array) and m.inputs.size == size]
    decoders = readers(site) or sized
    # An inner model's word does not bind, since a handler may have renamed its sites.
    if not (readers(site) or merged([each for each in heard if not each.inner]).embedding):
        if guess := next(filter(readers, sampled), None):
            return _embedding(guess, readers(guess), trace, declared=False)
        if not decoders:
            return None
    if not isinstance(site, str) or site not in trace:
        raise ValueError(f"the declared embedding {site!r} is not a site of the model")
    if not decoders:
        raise not_the_inputs(site)
    return _embedding(site, decoders, trace, declared=True)


def _embedding(
    site: str, decoders: list[Mark], trace: Mapping[str, Any], declared: bool
) -> Embedding:
    kernel = decoders[0].prior_as(KernelPrior, "an embedding").kernel
    # An undeclared model with no site of the usual name was released with unscaled latents.
    unit = _lengthscale_site(kernel, trace) if declared or _USUAL_SITE in trace else ""
    return Embedding(site, [mark.name for mark in decoders], unit, declared)


def _lengthscale_site(kernel: Kernel, trace: Mapping[str, Any]) -> str:
    """The site that holds `lengthscale_of(kernel)`, which is the tuned sampler's unit too.

    None does for a combination of kernels, such as the zoo's "additive", or for a lengthscale that
    is computed from a site. There the usual name stands in, unless it cannot be this kernel's.
    """
    own = lengthscale_of(kernel)
    if holders := [name for name, each in trace.items() if each["value"] is own]:
        return _USUAL_SITE if _USUAL_SITE in holders else holders[0]
    fixed = hasattr(kernel, "lengthscale") and not isinstance(own, Tracer)
    varies = isinstance(trace.get(_USUAL_SITE, {}).get("value"), Tracer)
    return "" if fixed and varies else _USUAL_SITE


def not_the_inputs(site: str) -> ValueError:
    return ValueError(
        f"the declared embedding {site!r} is not the inputs of any latent_gp: record those inputs "
        "with numpyro.deterministic, and declare that site"
    )
