"""What the library asks of a Gaussian prior: a small base, and a protocol for each extra.

A field has shape (rows, outputs), and its columns are independent and alike under the prior.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Float

from ..kernels.base import Kernel
from ..linalg.gaussian_sites import Sites, Whitening
from ..linalg.missing_cells import Gaps
from ..linalg.moving_rows import MovingRows
from .approximation import Shortfall
from .jitter import RELATIVE_JITTER

Field = Float[Array, "rows outputs"]
Scalar = Float[Array, ""]
Points = Float[Array, "points inputs"]
FieldAtPoints = Float[Array, "points outputs"]
Decoder = Callable[[Points], tuple[FieldAtPoints, Float[Array, " points"]]]
JacobianMoments = tuple[Float[Array, "points outputs inputs"], Float[Array, "points inputs inputs"]]


class Factorised(Protocol):
    """A prior times sites with R > 0, as a tree of arrays from which draws are cheap."""

    def log_evidence(self) -> Scalar: ...

    def field(self, white: Float[Array, "*noise outputs"]) -> Field:
        """Map standard normal noise, of the prior's `noise_shape`, to a draw given the sites."""


@runtime_checkable
class Weighted(Protocol):
    """A `Factorised` whose draws may be only nearly right, and so come with a log weight.

    The weight and the evidence add up to log t(g) p(g) less the log density of such a draw.
    """

    def weighted(self, white: Float[Array, "*noise outputs"]) -> tuple[Field, Scalar]: ...


def weighted_field(given: Factorised, white: Array) -> tuple[Field, Any]:
    return given.weighted(white) if isinstance(given, Weighted) else (given.field(white), 0.0)


class Prior(ABC):
    """Any zero-mean Gaussian field. It may be intrinsic, and so flat in some directions."""

    @property
    def conditions_exactly(self) -> bool:
        """If not, its evidence is approximate, so it is never integrated out of a sampler."""
        return True

    @property
    @abstractmethod
    def rows(self) -> int: ...

    @abstractmethod
    def variances(self) -> Float[Array, " rows"]:
        """Of its draws. They set scales for tuning, and need not be exact."""

    @abstractmethod
    def condition(self, sites: Sites) -> Factorised: ...

    def noise_shape(self, outputs: int) -> tuple[int, ...]:
        return self.rows, outputs

    def fingerprint(self) -> Any:
        """Cheap numbers that change whenever the prior does."""
        return self.variances()

    def log_evidence(self, sites: Sites, gaps: Gaps | None = None) -> Scalar:
        """log ∫ t(g) p(g) dg. Knowing the sites' `gaps` only makes it quicker."""
        return self.condition(sites).log_evidence()

    def whitened(self, sites: Sites, white: Array) -> tuple[Field, Scalar]:
        """A draw of `condition`, and the log evidence plus its log weight.

        A prior may override it with a form that is quicker to differentiate, once and in reverse.
        """
        given = self.condition(sites)
        field, weight = weighted_field(given, white)
        return field, given.log_evidence() + weight

    def mean_given(self, sites: Sites) -> tuple[Field, Field]:
        """The mean of the field given the sites, and the prior's precision times it."""
        mean = self.condition(sites).field(jnp.zeros(self.noise_shape(sites.target.shape[1])))
        return mean, sites.times(sites.target - mean)

    def draw_given(self, sites: Sites, key: Array) -> Field:
        """One draw of the field given the sites, any of which may have zero precision."""
        white = jax.random.normal(key, self.noise_shape(sites.target.shape[1]))
        return self.condition(sites).field(white)


class HasDensity(Prior):
    """The field itself can be sampled, which is not so of a sum with more rows than levels."""

    @abstractmethod
    def log_density(self, field: Field) -> Scalar: ...

    @abstractmethod
    def draw(self, white: Field) -> Field:
        """Map standard normal noise to a draw, which has no part in any flat direction."""

    def covariance(self) -> Float[Array, "rows rows"]:
        root = self.draw(jnp.eye(self.rows))
        return root @ root.T


class Whitenable(HasDensity):
    """`draw` multiplies by an invertible root of the covariance, so it can be non-centered."""

    @abstractmethod
    def whitening(self, sites: Sites) -> Whitening:
        """Coordinates that are standard normal given the sites."""


class Predictive(Prior):
    predicts_jointly = False  # whether whole functions cost no more than points drawn apart

    @abstractmethod
    def predict(self, field: Field, new: Any, key: Array, joint: bool) -> FieldAtPoints:
        """Draw the field of `new`, the same latent's prior on new data, given this one's."""


class Approximate(Prior):
    @abstractmethod
    def shortfalls(self) -> dict[Shortfall, Array]:
        """Whether the lengthscales outrun the approximation, in each way that they could."""


class RestrictedSites(HasDensity):
    """It can be conditioned only on a special form of precision, so never integrated out."""

    @abstractmethod
    def precision_projection(self) -> Callable[[np.ndarray], np.ndarray]:
        """The map from any precision to the nearest of that form. It holds no traced value."""


class KernelPrior(Whitenable, Predictive):
    """A Gaussian process at the points `x`."""

    kernel: Kernel
    x: Any
    jitter: ArrayLike | None

    @property
    def rows(self) -> int:
        return len(self.x)

    def variances(self) -> Float[Array, " rows"]:
        return jax.vmap(self.kernel.evaluate)(self.x, self.x)

    def _variance(self) -> Scalar:
        """Of a stationary kernel."""
        return self.kernel.evaluate(self.x[0], self.x[0])

    def added_variance(self) -> ArrayLike:
        """The jitter, given or by default."""
        return RELATIVE_JITTER * jnp.mean(self.variances()) if self.jitter is None else self.jitter

    def fingerprint(self) -> Any:
        return self.x, self.kernel.evaluate(self.x[0], self.x[-1]), self.jitter


class Posterior(Protocol):
    """A prior K with a diagonal precision R added. Arrays have shape (rows, columns)."""

    def solve(self, right: Array) -> Array:
        """(K⁻¹ + R)⁻¹ right."""

    def deviation(self, white: Array) -> Array:
        """An invertible map from standard normals to that covariance, or nearly."""

    def half_log_det(self) -> Scalar:
        """The log volume of the prior's `draw`, less that of `deviation`."""

    def whiten(self, field: Array) -> Array:
        """The inverse of the prior's `draw`."""


class Scalable(KernelPrior):
    """It has no low rank, yet it takes sites in time linear in the rows."""

    @abstractmethod
    def given_precision(self, precision: Float[Array, " rows"]) -> Posterior: ...


class Weights(NamedTuple):
    """A process given some data, at any points.

    Its mean is k(·, basis) `mean`. Averaged over the outputs, its covariance is the kernel's, less
    k(·, basis) `explained` k(basis, ·).
    """

    basis: Float[Array, "basis inputs"]
    mean: Float[Array, "basis outputs"]
    explained: Float[Array, "basis basis"]

    def moments(self, kernel: Kernel, points: Points) -> tuple[FieldAtPoints, Array]:
        cross = kernel.matrix(points, self.basis)
        prior = jax.vmap(kernel.evaluate)(points, points)
        left = prior - jnp.sum(cross @ self.explained * cross, 1)
        return cross @ self.mean, jnp.maximum(left, RELATIVE_JITTER * prior)

    def jacobian_moments(self, kernel: Kernel, points: Points) -> JacobianMoments:
        slopes = kernel.slopes(points, self.basis)
        reduction = jnp.einsum("pdk,pek->pde", slopes @ self.explained, slopes)
        return (slopes @ self.mean).mT, jax.vmap(kernel.derivative_covariance)(points) - reduction


class Differentiable(KernelPrior):
    """Its field extends to any points, even traced ones, and has a Jacobian there."""

    @abstractmethod
    def decoder(self, field: Field) -> Decoder:
        """From points to the field's mean and variance at each."""

    @abstractmethod
    def weights_given(self, sites: Sites) -> Weights: ...

    @abstractmethod
    def jacobian_moments(
        self, given: Field | Sites, points: Points | None = None
    ) -> JacobianMoments:
        """At `points` (by default, the rows): its mean, and its outputs' mean covariance."""

    @abstractmethod
    def moving_rows(self, x: Points, sites: Sites) -> MovingRows:
        """How the evidence changes as single rows move from `x`, with all else as it is here."""

    def anchored_rows(self) -> Array:
        """Those whose moving would change the covariances between the others."""
        return jnp.zeros(self.rows, bool)
