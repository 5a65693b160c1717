"""The prior and the starting point of a GPLVM's latents."""

import hashlib
from collections.abc import Mapping
from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax import numpy as jnp
from jax.scipy.special import ndtr

from latentzoo.gp.support.declaration import declare
from latentzoo.gp.support.messages import from_data
from latentzoo.gp.support.remembering import remembered
from latentzoo.gp.support.validation import check_choice, check_count

from ._dynamics import Times
from ._inputs.table import Table
from ._priors import KernelOption, Priors

HALF_WIDTH = np.sqrt(3)  # of a uniform distribution with variance 1
_DONORS, _MOST_DONORS = 8, 1000
_COMPONENTS, _LEAST_WIDTH = 5, 0.1  # of a learned prior; narrower ones would fit single rows


def sample_latents(
    tables: list[Table], latent_dim: int, prior: str, times: Times | None, time_kernel: KernelOption
) -> Array:
    """The site z."""
    check_choice("latent_prior", prior, ["normal", "uniform", "learned"])
    count = len(tables[0].values)
    rows, outputs = from_data("y_shape", lambda: [count, sum(len(t.names) for t in tables)])
    check_count("latent_dim", latent_dim, 1)
    if latent_dim > outputs:
        raise ValueError(f"latent_dim is {latent_dim}, but y has only {outputs} usable column(s)")
    if latent_dim >= rows:
        raise ValueError(f"latent_dim is {latent_dim}, so y needs more than its {rows} rows")
    declare(sites={"z": ["row", "latent"]})
    if times is not None:
        if len(times.points) != count:
            raise ValueError(f"time has {len(times.points)} rows, but y has {count}")
        if prior != "normal":
            raise ValueError(
                f"with time, z is a Gaussian process: leave out latent_prior={prior!r}"
            )
        return times.latents(time_kernel, latent_dim)
    each = dist.Uniform(-HALF_WIDTH, HALF_WIDTH) if prior == "uniform" else dist.Normal()
    each = _learned(latent_dim) if prior == "learned" else each
    start = partial(_near_principal_components, tables, latent_dim, each)
    return numpyro.sample("z", each.expand([count, latent_dim]).to_event(2), infer={"start": start})


def _learned(latent_dim: int) -> dist.Distribution:
    """For each latent, a mixture of normals that is scaled to mean 0 and variance 1."""

    def part(name: str, prior: dist.Distribution) -> Array:
        declare(sites={name: ["latent", "component"]})
        return numpyro.sample(name, prior.expand([latent_dim, _COMPONENTS]).to_event(2))

    shares = jax.nn.softmax(part("source_logits", dist.Normal()))
    places = part("source_places", dist.Normal(np.linspace(-1.5, 1.5, _COMPONENTS)))
    widths = _LEAST_WIDTH + part("source_widths", dist.LogNormal(np.log(0.5), 0.7))
    places -= jnp.sum(shares * places, 1, keepdims=True)
    sd = jnp.sqrt(jnp.sum(shares * (places**2 + widths**2), 1, keepdims=True))
    return dist.MixtureSameFamily(dist.Categorical(shares), dist.Normal(places / sd, widths / sd))


def _filled(table: np.ndarray) -> np.ndarray:
    """From similar rows. With the column's mean instead, a row may start in the wrong cluster."""
    from sklearn import config_context
    from sklearn.metrics import pairwise_distances_chunked

    donors, filled = table[:: -(-len(table) // _MOST_DONORS)], np.nan_to_num(table)
    if len(gappy := np.flatnonzero(np.isnan(table).any(1))):

        def similar(gaps: np.ndarray, first: int) -> np.ndarray:
            nearest = donors[np.argsort(gaps)[:, :_DONORS]]
            return np.nansum(nearest, 1) / np.maximum(np.isfinite(nearest).sum(1), 1)

        with config_context(working_memory=8):
            parts = pairwise_distances_chunked(
                table[gappy], donors, reduce_func=similar, metric="nan_euclidean"
            )
            filled[gappy] = np.where(np.isnan(table[gappy]), np.vstack(list(parts)), table[gappy])
    return filled


@remembered(2)
def _principal_scores(table: np.ndarray, count: int) -> np.ndarray:
    axes = np.linalg.svd(_filled(table), full_matrices=False)[0]
    return np.sqrt(len(axes)) * axes @ np.eye(axes.shape[1], count)


def _near_principal_components(
    tables: list[Table], latent_dim: int, prior: dist.Distribution, key: Array
) -> Array:
    scores = _principal_scores(np.hstack([table.rough() for table in tables]), latent_dim)
    normal = scores + 0.2 * jax.random.normal(key, scores.shape)
    return prior.icdf(0.01 + 0.98 * ndtr(normal)) if isinstance(prior, dist.Uniform) else normal


def priors_for_rows(priors: Priors, tables: list[Table]) -> Priors:
    """A prior that was written for each fitted row's z says nothing about other rows."""
    if not isinstance(priors, Mapping) or "z" not in priors:
        return priors
    if not isinstance(priors["z"], dist.Distribution):
        declare(embedding=False)  # fixed latents are plain inputs
    content, prior = b"".join(table.values.tobytes() for table in tables), priors["z"]
    digest = hashlib.sha256(content).hexdigest()
    shape = prior.shape() if isinstance(prior, dist.Distribution) else np.shape(prior)
    if from_data("y_digest", lambda: digest) == digest or len(shape) < 2:
        return priors
    return {name: prior for name, prior in priors.items() if name != "z"}
