"""Which site, if any, holds the latent inputs of a GPLVM."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from ..kernels.base import lengthscale_of
from ..priors.base import KernelPrior
from ..support.declaration import Declaration, merged
from .mark import Mark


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
            return Embedding(guess, [mark.name for mark in readers(guess)], "lengthscale", False)
        if not decoders:
            return None
    if not isinstance(site, str) or site not in trace:
        raise ValueError(f"the declared embedding {site!r} is not a site of the model")
    if not decoders:
        raise not_the_inputs(site)
    kernel = decoders[0].prior_as(KernelPrior, "an embedding").kernel
    holders = (n for n, each in trace.items() if each["value"] is lengthscale_of(kernel))
    return Embedding(site, [mark.name for mark in decoders], next(holders, "lengthscale"), True)


def not_the_inputs(site: str) -> ValueError:
    return ValueError(
        f"the declared embedding {site!r} is not the inputs of any latent_gp: record those inputs "
        "with numpyro.deterministic, and declare that site"
    )
