"""The parameters of a GPLVM's decoder, of which each view has one."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax import numpy as jnp

from latentzoo.gp.kernels.base import Kernel, lengthscale_of
from latentzoo.gp.support.declaration import Declaration, declare
from latentzoo.gp.support.validation import check_choice
from latentzoo.gp.tracing.latent_gp import latent_gp

from ._families.records import FAMILIES
from ._inputs.observations import Observations
from ._inputs.table import COUNTS, Table
from ._priors import KernelOption, sample_kernel

_SPREADS = {
    "gaussian": ("noise", lambda: dist.LogNormal(np.log(0.25), 1)),
    "negative_binomial": (
        "concentration",
        lambda: FAMILIES["negative_binomial"].priors["concentration"](1.0),
    ),
}
_in_batch = partial(numpyro.subsample, event_dim=1)


class Decoder(NamedTuple):
    table: Table
    kernel: Kernel
    response: Callable[[Array], dist.Distribution]

    def latent(self, z: Array, **options: Any) -> Array:
        """The site f, around each column's centre and in units of its spread."""
        table = self.table
        shape: dict[str, Any] = {"outputs": len(table.names), "scale": table.spread}
        return latent_gp(table.site("f"), self.kernel, z, table.centre, **shape, **options)

    def observe(self, f: Array, given: bool) -> None:
        """The site y, which is drawn if no table was `given`."""
        table = self.table
        location = _in_batch(table.exposure) * jnp.exp(f) if table.likelihood in COUNTS else f
        observed = Observations(table.values, table.seen) if given else Observations()
        observed.follow(self.response(location), table.site("y"), _in_batch)


def sample_decoders(
    tables: list[Table], kernel: KernelOption, latent_dim: int, noise: str
) -> list[Decoder]:
    by_column = check_choice("noise", noise, ["common", "column"]) == "column"
    if by_column and not any(table.likelihood in _SPREADS for table in tables):
        raise ValueError('noise="column" is for a Gaussian or a negative binomial likelihood')
    decoders = [_sample_decoder(table, kernel, latent_dim, by_column) for table in tables]
    if tables[0].view is not None:
        _pool([each.kernel for each in decoders], latent_dim)
    return decoders


def _sample_decoder(
    table: Table, kernel: KernelOption, latent_dim: int, by_column: bool
) -> Decoder:
    output, given = table.site("output"), {}
    declare(sites={table.site(n): ["row", output] for n in "fy"}, coords={output: table.names})
    declare(sites={} if callable(kernel) else {table.site("lengthscale"): ["latent"]})
    with nullcontext() if table.view is None else numpyro.handlers.scope(None, table.view, "_"):
        covariance = sample_kernel(kernel, np.ones(latent_dim), 1.0)
    if table.likelihood in _SPREADS:
        name, prior = _SPREADS[table.likelihood]
        declare(sites={table.site(name): [output]} if by_column else {})
        each = prior().expand([len(table.names)]).to_event() if by_column else prior()
        given[name] = numpyro.sample(table.site(name), each) * (
            table.spread if name == "noise" else 1
        )
    return Decoder(table, covariance, FAMILIES[table.likelihood].likelihood(**given))


def _pool(kernels: list[Kernel], latent_dim: int) -> None:
    """The embedding's unit along an axis is short if any view's lengthscale there is."""
    lengths = [jnp.asarray(lengthscale_of(kernel), float) for kernel in kernels]
    if all(each.ndim < 2 for each in lengths):
        relevance = sum(each**-2 for each in lengths) / len(lengths) * jnp.ones(latent_dim)
        numpyro.deterministic("lengthscale", relevance**-0.5)
        Declaration(sites={"lengthscale": ["latent"]}, pooled_lengthscale="lengthscale").announce()
