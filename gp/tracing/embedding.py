"""Which site, if any, holds the latent inputs of a GPLVM."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.core import Tracer

from ..kernels.base import lengthscale_of
from ..priors.base import KernelPrior
from ..support.declaration import Declaration, merged
from .mark import Mark

_USUAL_SITE = "lengthscale"


class Embedding(NamedTuple):
    site: str
    decoders: list[str]  # the marks that take it as their inputs
    lengthscale: str  # the site, if it exists, in whose units the embedding is measured
    declared: bool
    pooled: bool = False  # whether that site is computed from the lengthscales of all decoders


def find_embedding(
    heard: Sequence[Declaration],
    trace: Mapping[str, Any],
    marks: Sequence[Mark],
    sampled: list[str],
    latents: list[str],
) -> Embedding | None:
    """Undeclared, it is a `sampled` site that the model passed straight to `latent_gp`.

    Or it is one of the `latents`, passed straight to a `latent_gp` with several outputs.
    """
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
            # With no site of the usual name, such a model was released with unscaled latents.
            unit = _lengthscale_site(readers(guess), trace) if _USUAL_SITE in trace else ""
            return Embedding(guess, _names(readers(guess)), unit, declared=False)
        for guess in latents:
            if any((mark.outputs or 1) > 1 for mark in readers(guess)):
                unit = _lengthscale_site(readers(guess), trace)
                return Embedding(guess, _names(readers(guess)), unit, declared=False)
        if not decoders:
            return None
    if not isinstance(site, str) or site not in trace:
        raise ValueError(f"the declared embedding {site!r} is not a site of the model")
    if not decoders:
        raise not_the_inputs(site)
    if (pooled := merged(heard).pooled_lengthscale) in trace:
        return Embedding(site, _names(decoders), str(pooled), declared=True, pooled=True)
    return Embedding(site, _names(decoders), _lengthscale_site(decoders, trace), declared=True)


def _names(marks: list[Mark]) -> list[str]:
    return [mark.name for mark in marks]


def _lengthscale_site(decoders: list[Mark], trace: Mapping[str, Any]) -> str:
    """The site that holds the first one's lengthscale, which is the tuned sampler's unit too.

    None does for a combination of kernels, such as the zoo's "additive", or for a lengthscale that
    is computed from a site. There the usual name stands in, unless it cannot be this kernel's.
    """
    own = lengthscale_of(kernel := decoders[0].prior_as(KernelPrior, "an embedding").kernel)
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
