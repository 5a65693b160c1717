"""`latent_gp`: the mark, with the prior of a Gaussian process."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.typing import ArrayLike

from ..kernels.base import Kernel
from ..kernels.sphere import require_degrees
from ..priors import select
from ..priors.approximation import Approximation
from ..priors.base import KernelPrior, Scalable
from ..priors.jitter import default_jitter
from ..priors.vecchia import VecchiaPrior
from ..support.data import as_coordinates
from .mark import Mark, latent


def latent_gp(
    name: str,
    kernel: Kernel,
    x: ArrayLike,
    mean: ArrayLike = 0.0,
    *,
    outputs: int | None = None,
    jitter: ArrayLike | None = None,
    scale: ArrayLike = 1.0,
    merge_duplicates: bool = False,
    structure: str | None = None,
    approximation: str | None = None,
    inducing: int | ArrayLike | None = None,
    basis: int | Sequence[int] | None = None,
    boundary: float | None = None,
    neighbours: int | None = None,
) -> Array:
    """Draw f = mean + scale * g at the rows of `x`, with g ~ GP(0, kernel), and mark the site.

    Args:
        name: the site that holds f in every variant.
        kernel: from `latentzoo.kernels`.
        x: inputs of shape (n,) or (n, d). They may be latent.
        mean: broadcasts to f's shape.
        outputs: the number of independent functions. f has shape (n, outputs), or (n,) if None.
        jitter: the variance added to the diagonal. By default, a small share of the kernel's
            variance.
        scale: broadcasts to f's shape. c_IMA is measured on g, before this scaling.
        merge_duplicates: give equal rows of `x` one latent value. `x` must then be plain data.
        structure: makes the exact prior cheap. "markov" is for one input and the kernel AR1, a
            Matern or a sum of Materns. "grid" is for rows that fill a grid, in any order, and a
            kernel such as RBF that is a product over the inputs. Both need plain data, and merge
            duplicates.
        approximation: "none" for the exact prior, or "vecchia", "inducing" or "basis" for one whose
            cost is linear in n. "auto" chooses past 1,000 rows, or 500 latent ones, and says so. By
            default the prior is exact unless one of the next four is given.
        inducing: the number of inducing points (100, or 50 for latent inputs), or their locations.
        basis: the number of basis functions along each input (128, 24 or 10, for 1 to 3 inputs).
        boundary: the width of the basis functions' box, as a multiple of the data's range (2.5).
        neighbours: how many earlier points each depends on under "vecchia", which needs plain data
            and merges duplicates. It is 30, or 15 for one input or for Matern12 on two.

    Returns:
        f.
    """
    how = Approximation(approximation, inducing, basis, boundary, neighbours)
    prior, field_rows = process_prior(name, kernel, x, jitter, merge_duplicates, structure, how)
    rows = prior.rows if field_rows is None else len(field_rows)
    shape = (rows,) if outputs is None else (rows, outputs)
    mean, scale = _fitting(name, "mean", mean, shape), _fitting(name, "scale", scale, shape)
    return latent(Mark(name, prior, mean, scale, outputs, field_rows, x))


def require_float64() -> None:
    if not jax.config.read("jax_enable_x64"):
        raise RuntimeError(
            "Gaussian process covariances need float64. "
            "Add this line before you run the model: numpyro.enable_x64()"
        )


def process_prior(
    name: str,
    kernel: Kernel,
    x: ArrayLike,
    jitter: ArrayLike | None,
    merge_duplicates: bool,
    structure: str | None,
    how: Approximation,
) -> tuple[KernelPrior, np.ndarray | None]:
    """The prior, and each row's place among its points unless that is its own."""
    require_float64()
    if not isinstance(kernel, Kernel):
        raise TypeError(f"the kernel of {name!r} must be a latentzoo kernel, not {kernel!r}")
    points: Any = x if isinstance(x, Array) else as_coordinates(f"the inputs of {name!r}", x)
    if not isinstance(points, jax.core.Tracer) and not np.isfinite(points).all():
        raise ValueError(f"the inputs x of {name!r} contain NaN or infinity")
    if kernel.degrees and not isinstance(points, jax.core.Tracer) and points.ndim == 2:
        require_degrees(np.asarray(points), kernel.degrees)
    field_rows = None
    if merge_duplicates or structure is not None:
        points, field_rows = select.distinct(name, points, sort=structure is not None)
    if jitter is None and not (structure == "markov" and kernel.markov):
        jitter = default_jitter(name, kernel, points)
    if structure is None:
        prior = select.approximate(name, kernel, points, jitter, how)
        if isinstance(prior, VecchiaPrior) and not merge_duplicates:
            points, field_rows = select.distinct(name, prior.x, sort=False)
            prior = replace(prior, x=points)
    elif how.allows_exact:
        prior = select.structured(structure, kernel, points, jitter)
    else:
        raise ValueError(f"structure={structure!r} is exact, so it takes no approximation")
    if np.size(jitter) > 1 and (structure or isinstance(prior, Scalable)):  # type: ignore[arg-type]
        raise ValueError(
            f"the jitter of {name!r} must be one number, since its prior reorders the points"
        )
    return prior, field_rows


def _fitting(site: str, what: str, value: ArrayLike, shape: tuple[int, ...]) -> Array:
    value = jnp.asarray(value, float)
    sizes = zip(value.shape[::-1], shape[::-1], strict=False)
    if value.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(f"the {what} of {site!r} has shape {value.shape}, but f has {shape}")
    return value
