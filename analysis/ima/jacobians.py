"""Draws of a Gaussian process's Jacobian, from a kernel's prior or from a fit."""

import math

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.typing import ArrayLike

from latentzoo.gp.kernels.base import Kernel, as_points
from latentzoo.gp.linalg.cholesky import in_turn
from latentzoo.gp.priors.base import Differentiable
from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.gp.support.validation import check_count, check_room
from latentzoo.gp.tracing.mark import Mark
from latentzoo.inference.core import runtime
from latentzoo.inference.results.declared import decoders_of
from latentzoo.inference.results.fit import Fit

from ..replay.fitted_draws import Draw, Replay
from .contrast import derivative_covariances


def _root(covariances: ArrayLike) -> Array:
    """R with RᵀR = each covariance, which rounding may have left slightly indefinite."""
    values, vectors = in_turn(jnp.linalg.eigh, jnp.asarray(covariances))
    return jnp.sqrt(jnp.maximum(values, 0))[..., None] * vectors.mT


def prior_jacobians(
    kernel: Kernel, points: ArrayLike, outputs: int, *, draws: int = 1, seed: int = 0
) -> np.ndarray:
    """Jacobians of functions from GP(0, kernel). This switches JAX to float64.

    Args:
        kernel: from `latentzoo.kernels`.
        points: of shape (n, d). Each is drawn apart, which suits summaries such as `c_ima`.
        outputs: the number of functions.
        draws: how many to make.
        seed: one seed gives one result.

    Returns:
        An array of shape (draw, point, output, d).
    """
    for name, count, least in (("outputs", outputs, 1), ("draws", draws, 1), ("seed", seed, 0)):
        check_count(name, count, least)
    roots = np.asarray(_root(derivative_covariances(kernel, points)))
    shape = draws, len(roots), outputs, roots.shape[-1]
    check_room(f"{draws:,} draws of these Jacobians", math.prod(map(int, shape)))
    return np.random.default_rng(seed).normal(size=shape) @ roots


@one_thread_at_a_time
def posterior_jacobians(
    fit: Fit,
    points: ArrayLike | None = None,
    *,
    draws: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> np.ndarray:
    """Jacobians of a fit's Gaussian process.

    They are taken before the latent's mean, scale and link, so for a GPLVM they map z to the
    standardised columns. Each point is drawn apart.

    Args:
        fit: of a model with one `latent_gp`, or of a GPLVM, whose views' outputs follow in turn.
        points: of shape (n, d), in the frame of that latent's inputs. By default, its own inputs. A
            GPLVM's are z. The other zoo models centre theirs unless the kernel is your own, so
            subtract the fitted columns' centre, `fit.constants["x_columns"]["centre"]`.
        draws: how many to make for each chain. By default, one for each posterior draw, or 100 for
            a MAP fit.
        seed: one seed gives one result.
        progress: whether to show a progress bar.

    Returns:
        An array of shape (chain, draw, point, output, d).
    """
    check_count("seed", seed, 0)
    if points is not None and not np.isfinite(np.asarray(points, float)).all():
        raise ValueError("the points contain NaN or infinity")
    activity = "drawing Jacobians" if progress else None
    return _jacobians(fit, points, draws, seed, activity, False)["posterior"]


def prior_and_posterior_jacobians(fit: Fit, draws: int) -> dict[str, np.ndarray]:
    """At the fitted rows. The prior is that of each draw's kernel."""
    drawn = _jacobians(fit, None, draws, 0, None, True)
    return {name: drawn[name] for name in ("prior", "posterior")}


def _jacobians(
    fit: Fit,
    points: ArrayLike | None,
    draws: int | None,
    seed: int,
    activity: str | None,
    prior_too: bool,
) -> dict[str, np.ndarray]:
    latents = decoders_of(fit, "Jacobians need")
    runtime.enable_float64()
    replay = Replay(fit, draws, draws_from_mode=100)

    def of_latent(mark: Mark, field: Array, key: Array) -> Draw:
        prior = mark.prior_as(Differentiable, "Jacobians")
        where = None if points is None else as_points(points)
        if where is not None and where.shape[1] != prior.x.shape[1]:
            raise ValueError(
                f"the points have {where.shape[1]} coordinate(s), but the inputs of "
                f"{mark.name!r} have {prior.x.shape[1]}"
            )
        mean, covariance = prior.jacobian_moments(field, where)
        white = jax.random.normal(key, mean.shape)
        drawn = {"posterior": mean + white @ _root(covariance)}
        if prior_too:
            drawn["prior"] = white @ _root(jax.vmap(prior.kernel.derivative_covariance)(prior.x))
        merged = where is None and mark.field_rows is not None
        return {name: each[mark.field_rows] if merged else each for name, each in drawn.items()}

    def one_draw(key: Array, draw: Draw) -> Draw:
        field_key, key = jax.random.split(key)
        fitted, keys = (
            replay.fields(field_key, draw),
            [key, *jax.random.split(field_key, len(latents))],
        )
        drawn = [of_latent(*fitted[name], own) for name, own in zip(latents, keys, strict=False)]
        return jax.tree.map(lambda *parts: jnp.concatenate(parts, -2), *drawn)

    return replay.over_draws(one_draw, seed, activity)
