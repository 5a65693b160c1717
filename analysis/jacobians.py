"""Draws of a Gaussian process's Jacobian, from a kernel's prior or from a fit."""

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.typing import ArrayLike

from latentzoo.gp.kernels import Kernel, as_points
from latentzoo.inference import machine
from latentzoo.inference.fit import Fit, with_role
from latentzoo.inference.problem import check_count

from .contrast import derivative_covariances
from .replay import Draw, Replay


def _root(covariances: ArrayLike) -> Array:
    """R with RᵀR = each covariance, which rounding may have left slightly indefinite."""
    values, vectors = jnp.linalg.eigh(covariances)
    return jnp.sqrt(jnp.maximum(values, 0))[..., None] * vectors.mT


def prior_jacobians(
    kernel: Kernel, points: ArrayLike, outputs: int, *, draws: int = 1, seed: int = 0
) -> np.ndarray:
    """Jacobians of `outputs` functions from GP(0, kernel), with shape (draw, point, output, d).

    Each point is drawn apart, which suits pointwise summaries such as `c_ima`. This switches JAX
    to float64.
    """
    for name, count, least in (("outputs", outputs, 1), ("draws", draws, 1), ("seed", seed, 0)):
        check_count(name, count, least)
    roots = np.asarray(_root(derivative_covariances(kernel, points)))
    shape = draws, len(roots), outputs, roots.shape[-1]
    return np.random.default_rng(seed).normal(size=shape) @ roots


def posterior_jacobians(
    fit: Fit,
    points: ArrayLike | None = None,
    *,
    draws: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> np.ndarray:
    """Jacobians of a fit's Gaussian process, with shape (chain, draw, point, output, d).

    They are taken before the latent's mean, scale and link, so for a GPLVM they map z to the
    standardised columns. Each point is drawn apart.

    Args:
        fit: of a model with one `latent_gp`.
        points: of shape (n, d), in the frame of that latent's inputs. By default, its own inputs.
        draws: how many to make for each chain. By default, one for each posterior draw, or 100
            for a MAP fit.
        seed: one seed gives one result.
        progress: whether to show a progress bar.
    """
    check_count("seed", seed, 0)
    if len(latents := with_role(fit, "latent")) != 1:
        raise ValueError(f"Jacobians need a model with one latent_gp, not {len(latents)}")
    machine.enable_float64()
    if points is not None and not np.isfinite(np.asarray(points, float)).all():
        raise ValueError("the points contain NaN or infinity")
    replay = Replay(fit, draws, draws_from_mode=100)

    def one_draw(key: Array, draw: Draw) -> Draw:
        field_key, key = jax.random.split(key)
        mark, field = replay.fields(field_key, draw)[latents[0]]
        where = None if points is None else as_points(points)
        if where is not None and where.shape[1] != mark.prior.x.shape[1]:
            raise ValueError(
                f"the points have {where.shape[1]} coordinate(s), but the inputs of "
                f"{mark.name!r} have {mark.prior.x.shape[1]}"
            )
        mean, covariance = mark.prior.jacobian_moments(field, where)
        drawn = mean + jax.random.normal(key, mean.shape) @ _root(covariance)
        merged = where is None and mark.field_rows is not None
        return {"jacobian": drawn[mark.field_rows] if merged else drawn}

    return replay.over_draws(one_draw, seed, "drawing Jacobians" if progress else None)["jacobian"]
