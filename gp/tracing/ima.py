"""c_IMA, the non-orthogonality of a decoder's Jacobian, as a site of the model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpyro
from jax import Array
from jax import numpy as jnp
from numpyro.handlers import Messenger

from ..linalg.small_matrices import half_log_dets, lower_factors
from ..priors.base import Differentiable
from ..support.messages import Listener, send
from .joint import Joint
from .mark import Mark

Penalties = dict[tuple[str, ...], float]  # the IMA weight of each decoder, by its latents' names


def gram_contrast(gram: Array) -> Array:
    """½ (Σ log Mᵢᵢ - log det M) over the last two axes, which is c_IMA(J) for M = JᵀJ."""
    if gram.shape[-1] == 1:
        return jnp.zeros(gram.shape[:-2])  # and not rounding error, which diagnostics would judge
    lengths = jnp.sqrt(jnp.diagonal(gram, axis1=-2, axis2=-1))
    correlation = gram / (lengths[..., :, None] * lengths[..., None, :])
    return -half_log_dets(lower_factors(correlation))


def require_jacobians(marks: Sequence[Mark]) -> list[Differentiable]:
    """Of latents that share their inputs, and whose outputs together make one decoder."""
    priors = [mark.prior_as(Differentiable, "c_IMA") for mark in marks]
    inputs, outputs = priors[0].x.shape[1], sum(mark.field_shape[1] for mark in marks)
    for prior in priors:
        prior.kernel.require_derivatives()
    if outputs < inputs:
        names = " with ".join(repr(mark.name) for mark in marks)
        raise ValueError(
            f"c_IMA needs at least as many outputs as latent dimensions, but {names} has "
            f"{outputs} output(s) and {inputs} latent dimensions"
        )
    return priors


def expected_gram(mean: Array, covariance: Array) -> Array:
    """E[JᵀJ] at each row, from the Jacobian's moments.

    The mean Jacobian alone loses rank at isolated rows; its covariance keeps this full.
    """
    return mean.mT @ mean + mean.shape[-2] * covariance


def decoder_grams(
    marks: Sequence[Mark], given: Sequence[Any], points: Array | None = None
) -> Array:
    """E[JᵀJ] at `points`, or else at the rows. Each mark is given its field, or sites on it."""
    grams = []
    for mark, prior, known in zip(marks, require_jacobians(marks), given, strict=True):
        gram = expected_gram(*prior.jacobian_moments(known, points))
        grams.append(
            gram[mark.field_rows] if points is None and mark.field_rows is not None else gram
        )
    return sum(grams[1:], grams[0])


@contextmanager
def record_ima(weight: float = 0.0) -> Iterator[None]:
    """Add the deterministic site `c_ima` for the `latent_gp` called inside this block.

    The site is the mean over rows of the contrast of E[JᵀJ], where J is the Jacobian of the
    Gaussian process before its mean, its scale and any link. Several that take the same inputs
    count as one, with all their outputs.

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
    marks = [message["args"][0] for message in heard]
    if not marks or any(mark.inputs is not marks[0].inputs for mark in marks):
        raise ValueError(
            f"record_ima must enclose exactly one latent_gp, not {len(marks)}, unless they all "
            "take the same inputs"
        )
    require_jacobians(marks)
    send("ima", _record, marks, [message["value"] for message in heard], weight)


def _record(marks: list[Mark], values: list[Array], weight: float) -> Array:
    fields = [mark.field_of(value) for mark, value in zip(marks, values, strict=True)]
    contrasts = gram_contrast(decoder_grams(marks, fields))
    if weight:
        numpyro.factor("ima_penalty", -weight * jnp.sum(contrasts))
    return numpyro.deterministic("c_ima", jnp.mean(contrasts))


class defer_ima(Messenger):
    """Leaves out the site and the penalty, for a caller that conditions on y rather than on f.

    `weights` gains each penalty.
    """

    def __init__(self, weights: Penalties) -> None:
        super().__init__()
        self.weights = weights

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "ima":
            marks, _, weight = message["args"]
            self.weights[tuple(mark.name for mark in marks)], message["value"] = weight, ()


def deferring_ima(model: Callable[[], Any]) -> tuple[Joint, Penalties]:
    """The model's density without c_IMA, and the IMA weight of each decoder that records it."""
    weights: Penalties = {}

    def deferred() -> Any:
        with defer_ima(weights):
            return model()

    return Joint(deferred), weights
