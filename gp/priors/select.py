"""From the arguments of `latent_gp` to a prior."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.core import Tracer

from ..kernels.base import Kernel, as_points
from ..linalg.sine_basis import Box
from ..support.messages import from_data
from .approximation import (
    Approximation,
    automatic_constant,
    basis_constant,
    inducing_constant,
    series_constant,
    vecchia_constant,
)
from .base import KernelPrior
from .basis import BasisPrior
from .dense import DensePrior
from .grid import GridPrior
from .inducing import InducingPrior
from .markov import MarkovPrior
from .neighbourhoods import Metric
from .state_space import StateSpacePrior, has_states
from .vecchia import VecchiaPrior


def approximate(
    name: str, kernel: Kernel, points: Any, jitter: Any, how: Approximation
) -> KernelPrior:
    """The constants of a fit decide, since they may differ from what the options alone would."""
    x, method = as_points(points), how.method(points, kernel, has_states(kernel))
    if how.is_automatic(points):
        from_data(automatic_constant(name), lambda: True)

    def constant(key: str, owner: str, compute: Callable[[], Any]) -> Any:
        return from_data(key, lambda: compute() if method == owner else None)

    box = constant(
        basis_constant(name), "basis", lambda: how.lay_out(name, points, kernel.spectral)
    )
    placed = constant(inducing_constant(name), "inducing", lambda: how.place(name, points))
    if placed is not None:
        locations = x[placed] if placed.ndim == 1 else jnp.asarray(placed)
        return InducingPrior(kernel, x, locations, jitter)
    if box is not None:
        return BasisPrior(kernel, np.reshape(points, x.shape), Box.of(box), jitter)
    if method == "vecchia" and isinstance(points, Tracer):
        raise ValueError(f"Vecchia neighbours need the inputs of {name!r} as NumPy data")

    def neighbourhood() -> dict[str, Any]:
        data = np.reshape(np.asarray(points), x.shape)
        count = how.count_neighbours(name, data, kernel)
        return {"neighbours": count, "scales": Metric.of_data(kernel, data).scales}

    if near := constant(vecchia_constant(name), "vecchia", neighbourhood):
        data, metric = np.asarray(points, float), Metric(tuple(near["scales"]), kernel.degrees)
        return VecchiaPrior(kernel, data.reshape(x.shape), near["neighbours"], metric, jitter)
    if not isinstance(points, Array) and from_data(
        series_constant(name), lambda: method == "series" and np.size(jitter) == 1
    ):
        return StateSpacePrior(kernel, np.reshape(points, x.shape), jitter)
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
    if not (kernel.markov or has_states(kernel)) or x.shape[1] != 1:
        raise ValueError(
            'structure="markov" needs one input, and the kernel AR1, a Matern, or a sum of Materns'
        )
    if not kernel.markov:
        return StateSpacePrior(kernel, x, jitter)
    if jitter is not None:
        raise ValueError('structure="markov" needs no jitter with this kernel, and takes none')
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
