"""c_IMA, the non-orthogonality of a decoder's Jacobian, as a site of the model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpyro
from jax import Array
from jax import numpy as jnp
from numpyro.handlers import Messenger

from ..linalg.gaussian_sites import Sites
from ..linalg.small_matrices import half_log_dets, lower_factors
from ..priors.base import Differentiable
from ..support.messages import Listener, send
from .joint import Joint
from .mark import Mark


def gram_contrast(gram: Array) -> Array:
    """½ (Σ log Mᵢᵢ - log det M) over the last two axes, which is c_IMA(J) for M = JᵀJ."""
    if gram.shape[-1] == 1:
        return jnp.zeros(gram.shape[:-2])  # and not rounding error, which diagnostics would judge
    lengths = jnp.sqrt(jnp.diagonal(gram, axis1=-2, axis2=-1))
    correlation = gram / (lengths[..., :, None] * lengths[..., None, :])
    return -half_log_dets(lower_factors(correlation))


def require_jacobian(mark: Mark) -> Differentiable:
    prior = mark.prior_as(Differentiable, "c_IMA")
    inputs, outputs = prior.x.shape[1], mark.field_shape[1]
    prior.kernel.require_derivatives()
    if outputs < inputs:
        raise ValueError(
            f"c_IMA needs at least as many outputs as latent dimensions, but {mark.name!r} has "
            f"{outputs} output(s) and {inputs} latent dimensions"
        )
    return prior


def expected_gram(mean: Array, covariance: Array) -> Array:
    """E[JᵀJ] at each row, from the Jacobian's moments.

    The mean Jacobian alone loses rank at isolated rows; its covariance keeps this full.
    """
    return mean.mT @ mean + mean.shape[-2] * covariance


def row_contrasts(mark: Mark, given: Array | Sites) -> Array:
    contrasts = gram_contrast(expected_gram(*require_jacobian(mark).jacobian_moments(given)))
    return contrasts if mark.field_rows is None else contrasts[mark.field_rows]


@contextmanager
def record_ima(weight: float = 0.0) -> Iterator[None]:
    """Add the deterministic site `c_ima` for the one `latent_gp` called inside this block.

    The site is the mean over rows of the contrast of E[JᵀJ], where J is the Jacobian of the
    Gaussian process before its mean, its scale and any link.

    Args:
        weight: adds -weight times the sum over rows to the log density. If it is positive, f cannot
            be integrated out.

    Returns:
        A context manager.
    """
    if not isinstance(weight, Real) or not 0 <= weight < float("inf"):
        raise ValueError(f"the IMA weight must be zero or positive, not {weight!r}")
    with Listener("mark") as heard:
        yield
    if len(heard) != 1:
        raise ValueError(f"record_ima must enclose exactly one latent_gp, not {len(heard)}")
    require_jacobian(mark := heard[0]["args"][0])
    send("ima", _record, mark, heard[0]["value"], weight)


def _record(mark: Mark, value: Array, weight: float) -> Array:
    contrasts = row_contrasts(mark, mark.field_of(value))
    if weight:
        numpyro.factor("ima_penalty", -weight * jnp.sum(contrasts))
    return numpyro.deterministic("c_ima", jnp.mean(contrasts))


class defer_ima(Messenger):
    """Leaves out the site and the penalty, for a caller that conditions on y rather than on f.

    `weights` gains the penalty's weight under the name of the latent that it concerns.
    """

    def __init__(self, weights: dict[str, float]) -> None:
        super().__init__()
        self.weights = weights

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "ima":
            mark, _, weight = message["args"]
            self.weights[mark.name], message["value"] = weight, ()


def deferring_ima(model: Callable[[], Any]) -> tuple[Joint, dict[str, float]]:
    """The model's density without c_IMA, and the IMA weight of each latent that records it."""
    weights: dict[str, float] = {}

    def deferred() -> Any:
        with defer_ima(weights):
            return model()

    return Joint(deferred), weights
