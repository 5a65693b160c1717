"""From the arguments of `latent_gp` to a prior."""

from typing import Any

import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.core import Tracer

from ..kernels.base import Kernel, as_points
from ..linalg.sine_basis import Box
from ..support.messages import from_data
from .approximation import Approximation, basis_constant, inducing_constant
from .base import KernelPrior
from .basis import BasisPrior
from .dense import DensePrior
from .grid import GridPrior
from .inducing import InducingPrior
from .markov import MarkovPrior


def approximate(
    name: str, kernel: Kernel, points: Any, jitter: Any, how: Approximation
) -> KernelPrior:
    x, spectral = as_points(points), kernel.spectral
    box = from_data(basis_constant(name), lambda: how.lay_out(name, points, spectral))
    placed = from_data(inducing_constant(name), lambda: how.place(name, points, spectral))
    if placed is not None:
        locations = x[placed] if placed.ndim == 1 else jnp.asarray(placed)
        return InducingPrior(kernel, x, locations, jitter)
    if box is not None:
        return BasisPrior(kernel, np.reshape(points, x.shape), Box.of(box), jitter)
    return DensePrior(kernel, x, jitter)


def structured(structure: str, kernel: Kernel, points: np.ndarray, jitter: Any) -> KernelPrior:
    """`points` are distinct and sorted."""
    x = points.reshape(as_points(points).shape)
    if structure == "grid":
        if not kernel.separable:
            raise ValueError(
                'structure="grid" needs a kernel that is a product over the inputs, such as RBF or '
                'Periodic: for a Matern, use approximation="basis"'
            )
        return GridPrior(kernel, x, jitter)
    if structure != "markov":
        raise ValueError(f'structure must be "markov" or "grid", not {structure!r}')
    if not kernel.markov or x.shape[1] != 1:
        raise ValueError('structure="markov" needs one input, and the kernel AR1 or Matern12')
    if jitter is not None:
        raise ValueError('structure="markov" needs no jitter, and takes none')
    return MarkovPrior(kernel, x)


def distinct(name: str, x: np.ndarray | Array, sort: bool) -> tuple[np.ndarray, np.ndarray | None]:
    """The distinct rows, and each row's place among them unless that is its own."""
    if isinstance(x, Tracer):
        raise ValueError(f"the inputs of {name!r} must be NumPy data to be merged or structured")
    x = np.asarray(x, float)
    if x.size == len(x) and (np.diff(x.ravel()) > 0).all():
        return x, None
    points, rows = np.unique(x, axis=0, return_inverse=True)
    in_place = len(points) == len(x) and (not sort or np.array_equal(points, x))
    return (x, None) if in_place else (points, rows.ravel())
