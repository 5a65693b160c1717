"""Recovers a field from f = mean + scale * field, though a scale of zero hides some of it."""

import jax
from jax import Array
from jax import numpy as jnp

from ..linalg.gaussian_sites import Sites, weights
from ..priors.base import Prior, RestrictedSites
from ..priors.dense import row_limit
from .mark import Mark

_NEGLIGIBLE = 1e-9  # of a scale, beside both the other rows' and the mean
_CERTAIN = 1e14  # the precision of a known entry, relative to the prior's


def hidden_values(mark: Mark) -> Array:
    """The entries of f whose scale is zero, or so small that rounding loses the field."""
    rows = mark.prior.rows if mark.field_rows is None else len(mark.field_rows)
    size = jnp.broadcast_to(jnp.abs(mark.scale), (rows, *mark.site_shape[1:]))
    return size <= _NEGLIGIBLE * jnp.minimum(size.max(0), jnp.abs(mark.mean))


def completed_field(mark: Mark, value: Array, key: Array) -> Array:
    """A field that gives f this value. No data sees the hidden entries, so the prior draws them."""
    shown = ~hidden_values(mark)
    field, count = jnp.where(shown, (value - mark.mean) / mark.scale, 0), shown.astype(float)
    if mark.field_rows is not None:
        field, count = (
            jax.ops.segment_sum(each, mark.field_rows, mark.prior.rows) for each in (field, count)
        )
    known = count.reshape(mark.field_shape) > 0
    field = (field / jnp.maximum(count, 1)).reshape(mark.field_shape)
    sites = Sites(known * _CERTAIN / jnp.mean(mark.prior.variances()), field)
    return jnp.where(known, field, _draw_given(mark.prior, sites, key))


def _draw_given(prior: Prior, sites: Sites, key: Array) -> Array:
    """Whatever form the prior asks of its sites' precision."""
    if not isinstance(prior, RestrictedSites):
        return prior.draw_given(sites, key)
    if prior.rows > row_limit():
        raise ValueError(
            f"a scale of zero hides part of a grid of {prior.rows:,} cells, which is too many to "
            "fill in: multiply f by the scale after latent_gp instead"
        )
    root = prior.draw(jnp.eye(prior.rows))
    white, noise = jax.random.normal(key, (2, *sites.target.shape))
    covariance, draw = root @ root.T, root @ white
    residual = sites.root * (sites.target - draw) - noise
    return draw + covariance @ weights(covariance, sites.root, residual)
