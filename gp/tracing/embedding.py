"""Which site, if any, holds the latent inputs of a GPLVM."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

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
    if site not in trace and not own:  # a handler may have renamed an inner model's sites
        for name in sampled:
            if readers := [mark.name for mark in marks if mark.inputs is trace[name]["value"]]:
                return Embedding(name, readers, "lengthscale", False)
        return None
    if not isinstance(site, str) or site not in trace:
        raise ValueError(f"the declared embedding {site!r} is not a site of the model")
    value = trace[site]["value"]
    decoders = [mark for mark in marks if mark.inputs is value] or [
        mark for mark in marks if isinstance(mark.inputs, Array) and mark.inputs.size == value.size
    ]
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
