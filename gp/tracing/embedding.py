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
    site, own = merged(heard).embedding, merged([d for d in heard if not d.inner]).embedding
    if site is False:
        return None

    def readers(name: Any) -> list[Mark]:
        return [mark for mark in marks if name in trace and mark.inputs is trace[name]["value"]]

    size = np.size(trace[site]["value"]) if isinstance(site, str) and site in trace else None
    computed = [m for m in marks if isinstance(m.inputs, Array) and m.inputs.size == size]
    decoders, guess = readers(site) or computed, next(filter(readers, sampled), None)
    # A handler may have renamed the sites of an inner model, and its name be another's.
    if not (own or readers(site)) and (guess or not decoders):
        names = [mark.name for mark in readers(guess)]
        return Embedding(guess, names, "lengthscale", False) if guess else None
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
