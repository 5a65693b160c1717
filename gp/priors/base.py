"""What the library asks of the Gaussian prior behind a `latent_gp`.

A field has shape (rows, outputs), and its columns are independent N(0, K) under the prior.
"""

from collections.abc import Callable
from typing import Any, Protocol

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.typing import ArrayLike

from ..kernels.base import Kernel
from ..linalg.gaussian_sites import Sites, Whitening
from ..linalg.missing_cells import Gaps
from .approximation import Shortfall
from .jitter import RELATIVE_JITTER

Decoder = Callable[[Array], tuple[Array, Array]]


class Factorised(Protocol):
    """A prior times sites with R > 0, as a tree of arrays from which draws are cheap."""

    def log_evidence(self) -> Array: ...

    def field(self, white: Array) -> Array:
        """Map standard normal noise, of the prior's `noise_shape`, to a draw given the sites."""
        ...


class Prior(Protocol):
    @property
    def predicts_jointly(self) -> bool:
        """Whether whole functions cost no more to predict than points drawn apart."""
        ...

    @property
    def kernel(self) -> Kernel: ...

    @property
    def x(self) -> Any: ...

    @property
    def jitter(self) -> ArrayLike | None: ...

    @property
    def rows(self) -> int: ...

    @property
    def nearest_precision(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """If sites must have a special form of precision, the map from any other to that form."""
        ...

    def noise_shape(self, outputs: int) -> tuple[int, ...]: ...

    def added_variance(self) -> ArrayLike:
        """The jitter, given or by default."""
        ...

    def shortfalls(self) -> dict[Shortfall, Array]:
        """Whether the lengthscales outrun an approximation, in each way that they could."""
        ...

    def variances(self) -> Array:
        """The kernel's variance at each row."""
        ...

    def colour(self, white: Array) -> Array:
        """The field L ν, for some square L with L Lᵀ = K."""
        ...

    def log_density(self, field: Array) -> Array: ...

    def log_evidence(self, sites: Sites, gaps: Gaps | None = None) -> Array:
        """log ∫ t(g) p(g) dg. Knowing the sites' `gaps` only makes it quicker."""
        ...

    def mean_given(self, sites: Sites) -> tuple[Array, Array]:
        """The mean of the field given the sites, and K⁻¹ times it."""
        ...

    def draw_given(self, sites: Sites, key: Array) -> Array:
        """One draw of the field given the sites, any of which may have zero precision."""
        ...

    def condition(self, sites: Sites) -> Factorised: ...

    def whitening(self, sites: Sites) -> Whitening:
        """Coordinates that are standard normal given the sites.

        A precision with one column is shared by all outputs.
        """
        ...

    def decoder(self, field: Array) -> Decoder:
        """From points to the field's mean (points, outputs) and variance (points,) at each."""
        ...

    def predict(self, field: Array, new: "Prior", key: Array, joint: bool) -> Array:
        """Draw the field at `new`'s points given its values here, jointly or one by one."""
        ...

    def jacobian_moments(
        self, given: Array | Sites, points: Array | None = None
    ) -> tuple[Array, Array]:
        """The law of the Jacobian at `points` (by default, the rows), given a field or sites.

        Returns its mean (points, outputs, d), and the outputs' mean covariance (points, d, d).
        A precision with one column is shared by all outputs.
        """
        ...


class AtPoints:
    """The part of a prior that depends only on its kernel, its points and its jitter."""

    kernel: Kernel
    x: Any
    jitter: ArrayLike | None
    predicts_jointly = False

    @property
    def rows(self) -> int:
        return len(self.x)

    @property
    def nearest_precision(self) -> Callable[[np.ndarray], np.ndarray] | None:
        return None

    def noise_shape(self, outputs: int) -> tuple[int, ...]:
        return 2, self.rows, outputs

    def shortfalls(self) -> dict[Shortfall, Array]:
        return {}

    def variances(self) -> Array:
        return jax.vmap(self.kernel.evaluate)(self.x, self.x)

    def added_variance(self) -> ArrayLike:
        return RELATIVE_JITTER * jnp.mean(self.variances()) if self.jitter is None else self.jitter


class AtFixedPoints(AtPoints):
    """A prior whose points are NumPy data, and which does all its work with sites in one place."""

    def _variance(self) -> Array:
        return self.kernel.evaluate(self.x[0], self.x[0])

    def condition(self, sites: Sites) -> Factorised:
        raise NotImplementedError

    def log_evidence(self, sites: Sites, gaps: Gaps | None = None) -> Array:
        return self.condition(sites).log_evidence()

    def mean_given(self, sites: Sites) -> tuple[Array, Array]:
        mean = self.condition(sites).field(jnp.zeros(self.noise_shape(sites.target.shape[1])))
        return mean, sites.precision * (sites.target - mean)

    def draw_given(self, sites: Sites, key: Array) -> Array:
        white = jax.random.normal(key, self.noise_shape(sites.target.shape[1]))
        return self.condition(sites).field(white)

    def decoder(self, field: Array) -> Decoder:
        raise ValueError("placing rows needs a dense prior or inducing points")

    def jacobian_moments(
        self, given: Array | Sites, points: Array | None = None
    ) -> tuple[Array, Array]:
        raise ValueError("Jacobians and c_IMA need a dense prior or inducing points")


def jacobian_from_weights(
    kernel: Kernel, points: Array, basis: Array, weights: Array, explained: Array
) -> tuple[Array, Array]:
    """Jacobian moments of the process with mean k(·, basis) `weights`.

    Its covariance is the kernel's, less k(·, basis) `explained` k(basis, ·).
    """
    slopes = kernel.slopes(points, basis)
    reduction = jnp.einsum("pdk,pek->pde", slopes @ explained, slopes)
    return (slopes @ weights).mT, jax.vmap(kernel.derivative_covariance)(points) - reduction
