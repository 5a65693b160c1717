"""The accept-or-reject step that every sampler here shares."""

from typing import Any

import jax
from jax import Array
from jax import numpy as jnp


def acceptance(log_ratio: Array) -> Array:
    """The probability of accepting a proposal, which is 0 if its ratio is NaN."""
    return jnp.where(jnp.isnan(log_ratio), 0, jnp.exp(jnp.minimum(log_ratio, 0)))


def choose(accepted: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(accepted, a, b), new, old)
