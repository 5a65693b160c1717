"""The default jitter: the variance added to a covariance's diagonal so that it factorises."""

from typing import Any

import jax
from jax import numpy as jnp

from ..kernels.base import Kernel, as_points
from ..support.messages import from_data

RELATIVE_JITTER = 1e-6  # as a share of the kernel's variance


def jitter_constant(name: str) -> str:
    """The `from_data` constant that holds a latent's share. It falls where the data are precise."""
    return f"{name}_jitter"


def default_jitter(name: str, kernel: Kernel, points: Any) -> Any:
    """None for the usual share, which each prior works out for itself."""
    share = from_data(jitter_constant(name), lambda: RELATIVE_JITTER)
    if share == RELATIVE_JITTER:
        return None
    return share * jnp.mean(jax.vmap(kernel.evaluate)(as_points(points), as_points(points)))
