"""c_IMA, the non-orthogonality of a decoder's Jacobian, as a site of the model."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpyro
from jax import Array
from jax import numpy as jnp

from .mark import Mark
from .messages import Listener


def gram_contrast(gram: Array) -> Array:
    """½ (Σ log Mᵢᵢ - log det M) over the last two axes, which is c_IMA(J) for M = JᵀJ."""
    lengths = jnp.sqrt(jnp.diagonal(gram, axis1=-2, axis2=-1))
    correlation = gram / (lengths[..., :, None] * lengths[..., None, :])
    return -jnp.sum(jnp.log(jnp.diagonal(jnp.linalg.cholesky(correlation), 0, -2, -1)), -1)


def require_jacobian(mark: Mark) -> None:
    inputs, outputs = mark.prior.x.shape[1], mark.field_shape[1]
    if not mark.prior.kernel.differentiable:
        raise ValueError(
            f"c_IMA needs the Jacobian of {mark.name!r}, and functions drawn with a Matern 1/2 "
            "kernel have none: use Matern 3/2 or a smoother kernel"
        )
    if outputs < inputs:
        raise ValueError(
            f"c_IMA needs at least as many outputs as latent dimensions, but {mark.name!r} has "
            f"{outputs} output(s) and {inputs} latent dimensions"
        )


def row_contrasts(mark: Mark, value: Array) -> Array:
    """The contrast of E[JᵀJ | inputs, hyperparameters, f] at each row.

    The mean Jacobian alone loses rank at isolated rows; its covariance keeps this finite.
    """
    require_jacobian(mark)
    mean, covariance = mark.prior.jacobian_moments(mark.field_of(value))
    contrasts = gram_contrast(mean.mT @ mean + mark.field_shape[1] * covariance)
    return contrasts if mark.field_rows is None else contrasts[mark.field_rows]


@contextmanager
def record_ima(weight: float = 0.0) -> Iterator[None]:
    """Add the deterministic site `c_ima` for the one `latent_gp` called inside this block.

    The site is the mean over rows of the contrast of E[JᵀJ], where J is the Jacobian of the
    Gaussian process before its mean, its scale and any link. A positive `weight` adds -weight
    times the sum over rows to the log density, after which f cannot be integrated out.
    """
    if not 0 <= weight < float("inf"):
        raise ValueError(f"the IMA weight must be zero or positive, not {weight}")
    with Listener("mark") as heard:
        yield
    if len(heard) != 1:
        raise ValueError(f"record_ima must enclose exactly one latent_gp, not {len(heard)}")
    contrasts = row_contrasts(heard[0]["args"][0], heard[0]["value"])
    numpyro.deterministic("c_ima", jnp.mean(contrasts))
    if weight:
        numpyro.factor("ima_penalty", -weight * jnp.sum(contrasts))
