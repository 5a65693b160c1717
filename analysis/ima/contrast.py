"""The theory of Independent Mechanism Analysis in GPLVMs (Reizinger et al.)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax import numpy as jnp
from jax.typing import ArrayLike
from scipy.special import digamma

from latentzoo.gp.kernels.base import Kernel, as_points
from latentzoo.gp.linalg.small_matrices import qr_diagonals
from latentzoo.gp.support.validation import check_count, check_room
from latentzoo.gp.tracing.ima import gram_contrast
from latentzoo.inference.core import runtime

_AUDIT_POINTS = 256
_ORTHOGONAL_BELOW = 1e-10  # a contrast, so a correlation of about 1e-5 between two derivatives


def check_dimensions(d: int, D: int) -> None:
    check_count("d", d, 1)
    check_count("D", D, 1)
    if d > D:
        raise ValueError(
            f"c_IMA needs at least as many outputs as latent dimensions, but D = {D} and d = {d}"
        )


def c_ima(jacobian: ArrayLike) -> Any:
    """Σₖ log|Jₖ| - ½ log det(JᵀJ), for Jacobians J with columns Jₖ.

    It is 0 when the columns are orthogonal, and grows without limit as they become dependent.
    JAX can differentiate it.

    Args:
        jacobian: of shape (..., D, d).

    Returns:
        An array with the leading shape.
    """
    traced = isinstance(jacobian, jax.core.Tracer)
    xp: Any = jnp if traced else np
    matrix = xp.asarray(jacobian, float)
    if matrix.ndim < 2:
        raise ValueError(f"a Jacobian has shape (..., D, d), not {matrix.shape}")
    check_dimensions(*matrix.shape[:-3:-1])
    if not traced and not (np.isfinite(matrix).all() and matrix.any(-2).all()):
        raise ValueError("c_IMA needs a finite Jacobian with no column of zeros")
    matrix = matrix / xp.max(xp.abs(matrix), -2, keepdims=True)  # so that no norm underflows
    unit = matrix / xp.linalg.norm(matrix, axis=-2, keepdims=True)
    diagonals = qr_diagonals(unit) if traced else np.linalg.diagonal(np.linalg.qr(unit, mode="r"))
    with np.errstate(divide="ignore"):
        return xp.maximum(-xp.sum(xp.log(xp.abs(diagonals)), -1), 0)


def mean_c_ima(
    decoder: Callable[[Array], Array],
    latents: ArrayLike | dist.Distribution,
    *,
    draws: int = 10_000,
    seed: int = 0,
) -> float:
    """The mean of `c_ima` over a latent distribution. This switches JAX to float64.

    Args:
        decoder: a JAX function from one latent point (d,) to one observation (D,).
        latents: points of shape (n, d), or a NumPyro distribution of shape (d,).
        draws: how many points to take from a distribution.
        seed: one seed gives one result.

    Returns:
        The mean.
    """
    runtime.enable_float64()
    if isinstance(latents, dist.Distribution):
        check_count("draws", draws, 1)
        if len(latents.shape()) != 1:
            raise ValueError("the latent distribution must have shape (d,): use .expand([d])")
        check_room(f"{draws:,} draws of the latents", int(draws) * latents.shape()[0])
        latents = latents.sample(jax.random.PRNGKey(seed), (draws,))
    jacobians = jax.jit(jax.vmap(jax.jacfwd(decoder)))(as_points(latents))
    if jacobians.ndim != 3:
        raise ValueError(f"the decoder must return a vector, not shape {jacobians.shape[1:-1]}")
    return float(np.mean(c_ima(jacobians)))


def expected_c_ima(
    d: int, D: int, kernel: Kernel | None = None, points: ArrayLike | None = None
) -> float:
    """The exact mean contrast of a Jacobian drawn from a Gaussian process prior.

    It is ½ Σᵢ [ψ(D/2) - ψ((D+1-i)/2)] over i = 1..d for any kernel that passes `audit_kernel`.

    Args:
        d: the number of latent dimensions.
        D: the number of outputs.
        kernel: one that may not pass.
        points: where to average its excess, as for `audit_kernel`.

    Returns:
        The mean, plus any kernel's excess.
    """
    check_dimensions(d, D)
    if kernel is None and points is not None:
        raise ValueError("points matter only to a kernel's excess: pass the kernel too")
    excess = 0.0 if kernel is None else audit_kernel(kernel, d, points).excess
    return float(np.sum(digamma(D / 2) - digamma((D - np.arange(d)) / 2)) / 2) + excess


def c_ima_bound(d: int, D: int, *, approximate: bool = False) -> float:
    """(d/2) [ψ(D/2) - ψ((D+1-d)/2)], which is at least `expected_c_ima(d, D)`.

    Args:
        d: the number of latent dimensions.
        D: the number of outputs.
        approximate: take ψ(x) as log x - 1/(2x): (d/2) [log(D/(D+1-d)) + (d-1)/(D (D+1-d))].

    Returns:
        The bound.
    """
    check_dimensions(d, D)
    if approximate:
        return float(d / 2 * (np.log(D / (D + 1 - d)) + (d - 1) / (D * (D + 1 - d))))
    return float(d / 2 * (digamma(D / 2) - digamma((D + 1 - d) / 2)))


@dataclass(frozen=True, repr=False)
class Audit:
    """Printing it gives the verdict in words.

    Attributes:
        excess: the contrast of the derivatives' covariance, averaged over the points. It is the
            value that the prior's c_IMA tends to as the number of outputs grows.
        worst: its largest value at any point.
    """

    excess: float
    worst: float

    @property
    def orthogonal(self) -> bool:
        return self.worst < _ORTHOGONAL_BELOW

    def __repr__(self) -> str:
        if self.orthogonal:
            return "Meets the IMA condition: the prior's c_IMA tends to 0 as outputs are added."
        return (
            f"Fails the IMA condition: the prior's c_IMA tends to {self.excess:.4g} as outputs are "
            f"added, and to {self.worst:.4g} at the worst point."
        )


def derivative_covariances(kernel: Kernel, points: ArrayLike) -> np.ndarray:
    """The prior covariance of a gradient at each point, with shape (points, d, d)."""
    runtime.enable_float64()
    if not isinstance(kernel, Kernel):
        raise TypeError(f"expected a kernel from latentzoo.kernels, not {kernel!r}")
    if not (np.size(points) and np.isfinite(np.asarray(points, float)).all()):
        raise ValueError("the points must be finite, and there must be at least one")
    return np.asarray(jax.jit(jax.vmap(kernel.derivative_covariance))(as_points(points)))


def audit_kernel(kernel: Kernel, d: int, points: ArrayLike | None = None) -> Audit:
    """Whether a kernel's partial derivatives are uncorrelated. This switches JAX to float64.

    That, and not stationarity, is what makes a prior's c_IMA vanish as outputs are added.

    Args:
        kernel: from `latentzoo.kernels`.
        d: the number of latent dimensions.
        points: of shape (n, d). By default, 256 standard normal ones.

    Returns:
        A verdict that prints in words, with `.orthogonal`, `.excess` and `.worst`.
    """
    check_count("d", d, 1)
    points = np.random.default_rng(0).normal(size=(_AUDIT_POINTS, d)) if points is None else points
    covariances = derivative_covariances(kernel, points)
    if covariances.shape[-1] != d:
        raise ValueError(f"d is {d}, but the points have shape {np.shape(points)}")
    if not (np.diagonal(covariances, 0, 1, 2) > 0).all():
        raise ValueError(
            "this kernel's functions do not vary along every latent, so they have no c_IMA"
        )
    contrasts = np.asarray(jax.jit(gram_contrast)(covariances))
    contrasts = np.where(np.isnan(contrasts), np.inf, contrasts.clip(0))  # NaN: dependent columns
    return Audit(float(contrasts.mean()), float(contrasts.max()))
