"""The prior and the starting point of a GPLVM's latents."""

import hashlib
from collections.abc import Callable, Mapping

import jax
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import ndtr

from latentzoo.gp.support.declaration import declare
from latentzoo.gp.support.messages import from_data
from latentzoo.gp.support.validation import check_choice, check_count

from ._priors import Priors

HALF_WIDTH = np.sqrt(3)  # of a uniform distribution with variance 1
_DONORS, _MOST_DONORS = 8, 1000


def latent_prior_of(name: str, latent_dim: int, table: np.ndarray) -> dist.Distribution:
    check_choice("latent_prior", name, ["normal", "uniform"])
    rows, outputs = from_data("y_shape", lambda: list(table.shape))
    check_count("latent_dim", latent_dim, 1)
    if latent_dim > outputs:
        raise ValueError(f"latent_dim is {latent_dim}, but y has only {outputs} usable column(s)")
    if latent_dim >= rows:
        raise ValueError(f"latent_dim is {latent_dim}, so y needs more than its {rows} rows")
    distribution = dist.Normal() if name == "normal" else dist.Uniform(-HALF_WIDTH, HALF_WIDTH)
    return distribution.expand([len(table), latent_dim])


def _filled(table: np.ndarray) -> np.ndarray:
    """From similar rows. With the column's mean instead, a row may start in the wrong cluster."""
    from sklearn.metrics import nan_euclidean_distances

    donors, filled = table[:: -(-len(table) // _MOST_DONORS)], np.nan_to_num(table)
    if len(gappy := np.flatnonzero(np.isnan(table).any(1))):
        gaps = nan_euclidean_distances(table[gappy], donors)
        similar = np.ma.masked_invalid(donors[np.argsort(gaps)[:, :_DONORS]]).mean(1).filled(0)
        filled[gappy] = np.where(np.isnan(table[gappy]), similar, table[gappy])
    return filled


def near_principal_components(
    table: np.ndarray, distribution: dist.Distribution
) -> Callable[[Array], Array]:
    def start(key: Array) -> Array:
        axes = np.linalg.svd(_filled(table), full_matrices=False)[0]
        scores = np.sqrt(len(axes)) * axes @ np.eye(axes.shape[1], distribution.shape()[1])
        normal = scores + 0.2 * jax.random.normal(key, scores.shape)
        base = distribution.base_dist
        return normal if isinstance(base, dist.Normal) else base.icdf(0.01 + 0.98 * ndtr(normal))

    return start


def priors_for_rows(priors: Priors, values: np.ndarray) -> Priors:
    """A prior that was written for each fitted row's z says nothing about other rows."""
    if not isinstance(priors, Mapping) or "z" not in priors:
        return priors
    if not isinstance(priors["z"], dist.Distribution):
        declare(embedding=False)  # fixed latents are plain inputs
    digest, prior = hashlib.sha256(values.tobytes()).hexdigest(), priors["z"]
    shape = prior.shape() if isinstance(prior, dist.Distribution) else np.shape(prior)
    if from_data("y_digest", lambda: digest) == digest or len(shape) < 2:
        return priors
    return {name: prior for name, prior in priors.items() if name != "z"}
