"""An embedding that is itself a Gaussian process, taken among the parameters.

Its decoders can then be integrated out, as in any GPLVM. Centered, a smooth process is too stiff to
move, and non-centered, the data would pin its hyperparameters. So the parameter is a rough copy,
with a nugget in its prior, and the process is that copy smoothed. This is a change of variables,
which is centered in the directions that have more variance than the nugget, and not in the rest.
"""

from typing import Any, NamedTuple

import numpy as np
import numpyro
from jax import Array
from jax import numpy as jnp
from numpyro.handlers import Messenger

from ..linalg.cholesky import solve_lower, upper_factor
from ..linalg.gaussian_sites import log_evidence
from ..linalg.smoothing import roughened, smoothed
from ..priors.base import Whitenable
from ..tracing.joint import STANDS_FOR, Joint, Site
from ..tracing.mark import Gaussian, Mark

_NUGGET = 0.01  # as a share of the variance; data place a row about this well


class RoughCopy(NamedTuple):
    """Arrays have the shape of the mark's field."""

    mark: Mark
    covariance: Array  # of the field
    nugget: Array

    @classmethod
    def of(cls, site: Site) -> "RoughCopy | None":
        return site["infer"].get("copy")

    def _factor(self) -> Array:
        return upper_factor(self.covariance + self.nugget * jnp.eye(len(self.covariance)))

    def draw(self, white: Array) -> Array:
        return self._factor().T @ white

    def log_kernel(self, rough: Array) -> Array:
        """Its log density, less that at zero. The smoothed field's is the same."""
        return -jnp.sum(self.stiffness(rough)) / 2

    def stiffness(self, directions: Array) -> Array:
        """The prior's curvature along each column."""
        return jnp.sum(solve_lower(self._factor(), directions) ** 2, 0)

    def log_density(self, rough: Array) -> Array:
        root = jnp.full((len(rough), 1), self.nugget**-0.5)
        volume = rough.size * jnp.log(2 * np.pi * self.nugget) / 2
        return log_evidence(self.covariance, root, root * rough) - volume

    def field(self, rough: Array) -> Array:
        return smoothed(self.covariance / self.nugget, rough)

    def behind(self, field: Array) -> Array:
        return roughened(self.covariance / self.nugget, field)


def _sample_through_copy(mark: Mark) -> Array:
    covariance = mark.prior_as(Whitenable, "an embedding").covariance()
    copy = RoughCopy(mark, covariance, _NUGGET * jnp.mean(mark.prior.variances()))
    distribution = Gaussian(mark.field_shape, copy.draw, copy.log_density)
    infer = {"copy": copy, STANDS_FOR: mark.name}
    return mark.record(copy.field(numpyro.sample(mark.white_name, distribution, infer=infer)))


class _through_copy(Messenger):
    def __init__(self, model: Any, name: str) -> None:
        super().__init__(model)
        self.name = name

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "mark" and message["args"][0].name == self.name:
            message["fn"], message["stop"] = _sample_through_copy, True


def has_dynamics(joint: Joint) -> bool:
    return joint.embedding is not None and joint.embedding.site in joint.field_shapes


def with_sampled_inputs(joint: Joint) -> Joint:
    """The same density, in which an embedding that is a latent is a part of θ."""
    if not (joint.embedding and has_dynamics(joint)):
        return joint
    return Joint(_through_copy(joint.model, joint.embedding.site))
