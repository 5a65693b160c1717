"""The variational distribution of a GPLVM's latents, whose mean is their part of θ."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax import numpy as jnp
from numpyro import handlers
from numpyro.distributions.transforms import biject_to

from latentzoo.gp.conditioning.dynamics import RoughCopy
from latentzoo.gp.jaxpr.dependence import dependence
from latentzoo.gp.linalg.cholesky import half_log_det, in_turn, inverse, product, upper_factor
from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.priors.base import Whitenable
from latentzoo.gp.priors.titsias_bound import has_closed_form
from latentzoo.gp.tracing.joint import (
    Fields,
    Joint,
    Site,
    base_distribution,
    site_log_density,
    starting_trace,
    supplying,
)
from latentzoo.gp.tracing.mark import collecting_marks

from .objectives import Parameters

_FIRST_SD = 0.2
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


class Moments(NamedTuple):
    mean: Array  # by row and latent dimension, in the model's units
    variance: Array
    divergence: Array  # Kullback-Leibler's, from their prior


class UncertainInputs(ABC):
    def __init__(self, joint: Joint) -> None:
        assert joint.embedding and joint.latent_inputs
        self.joint, self.site, self.decoders = joint, joint.latent_inputs, joint.embedding.decoders
        self.closed_form = self._check()

    def first_log_sd(self) -> np.ndarray:
        return np.full(self.joint.shapes[self.site], np.log(_FIRST_SD))

    @abstractmethod
    def moments(self, point: Parameters, site: Site, rows: Array | None = None) -> Moments:
        """Of all rows, or of these alone."""

    @abstractmethod
    def _steps(self, point: Parameters, key: Array, count: int) -> Array: ...

    @abstractmethod
    def _is_normal(self, site: Site) -> bool:
        """Whether it is so in the model's units. An unsuitable prior is an error."""

    def thetas(self, point: Parameters, key: Array, count: int) -> Array:
        """They come in opposite pairs, so that their average is the distribution's mean."""
        steps = jnp.zeros((count // 2, self.joint.size))
        own = self._steps(point, key, count // 2).reshape(count // 2, -1)
        steps = steps.at[:, self.joint.entries(self.site)].set(own)
        return point.theta + jnp.concatenate([steps, -steps])

    def _check(self) -> bool:
        """Prove that a bound applies, and say whether the kernels' expectations are exact."""
        closed: list[bool] = []

        def other_uses(fields: Fields, value: Array) -> dict[str, Array]:
            with handlers.block(), collecting_marks() as marks:
                model = handlers.substitute(self.joint.model, data={self.site: value})
                with supplying(fields):
                    trace = starting_trace(model, jax.random.PRNGKey(0))
            closed.append(self._is_normal(trace.pop(self.site)))
            uses = {n: site_log_density(s) for n, s in trace.items() if s["type"] == "sample"}
            for mark in marks:
                origin = jnp.zeros(mark.prior.x.shape[1])
                if mark.name in self.decoders:
                    uses[f"the kernel of {mark.name}"] = mark.prior.kernel.evaluate(origin, origin)
                    closed.append(has_closed_form(mark.prior.kernel))
                else:
                    uses[mark.name] = mark.prior.variances() + jnp.sum(mark.prior.x)
            return uses

        blank = np.zeros(self.joint.shapes[self.site])
        uses = dependence(other_uses, self.joint.zero_fields(), blank)
        if readers := [reader for reader, use in uses.items() if use.degree]:
            assert self.joint.embedding
            raise ValueError(
                f"the variational method needs {self.joint.embedding.site!r} to serve only as the "
                f'inputs of a latent_gp, but {readers[0]} also depends on it: use method="map"'
            )
        return all(closed)


class Independent(UncertainInputs):
    """Each entry is normal, in unconstrained coordinates (Titsias and Lawrence 2010)."""

    def _is_normal(self, site: Site) -> bool:
        if base_distribution(site["fn"]).event_dim:
            raise ValueError(
                f"the variational method needs a prior that makes the entries of {self.site!r} "
                'independent, or a latent_gp: use method="map"'
            )
        return type(base_distribution(site["fn"])) is dist.Normal

    def moments(self, point: Parameters, site: Site, rows: Array | None = None) -> Moments:
        chosen: Any = ... if rows is None else rows
        centre, log_sd = self.joint.unflatten(point.theta)[self.site][chosen], point.log_sd[chosen]
        transform, prior = biject_to(site["fn"].support), base_distribution(site["fn"])

        def log_prior(value: Array) -> Array:
            if rows is None:
                return site_log_density(site | {"value": value})
            if len(prior.batch_shape) < value.ndim:
                return prior.log_prob(value)
            return prior.log_prob(site["value"].at[rows].set(value))[rows]  # it differs by row

        def at(node: Array) -> tuple[Array, Array]:
            value = transform(free := centre + node * jnp.exp(log_sd))
            return value, jnp.sum(log_prior(value)) + transform.log_abs_det_jacobian(
                free, value
            ).sum()

        values, densities = jax.vmap(at)(jnp.asarray(_NODES))
        values, weights = values.reshape(len(_NODES), -1), jnp.asarray(_WEIGHTS)
        variance = weights @ (values - (mean := weights @ values)) ** 2
        entropy = jnp.sum(log_sd + (1 + np.log(2 * np.pi)) / 2)
        shape = len(centre), -1
        return Moments(
            mean.reshape(shape), variance.reshape(shape), -(weights @ densities + entropy)
        )

    def _steps(self, point: Parameters, key: Array, count: int) -> Array:
        return jnp.exp(point.log_sd) * jax.random.normal(key, (count, *point.log_sd.shape))


class Smooth(UncertainInputs):
    """For dynamics (Damianou et al. 2011).

    Each column has the covariance of its process given a site at each row, whose sds are fitted.
    """

    def _is_normal(self, site: Site) -> bool:
        return True

    def moments(self, point: Parameters, site: Site, rows: Array | None = None) -> Moments:
        copy = RoughCopy.of(site)
        assert copy is not None and rows is None

        def column(root: Array) -> tuple[Array, Array]:
            scaled = root[:, None] * copy.covariance * root
            kept, log_det = _inverse_diagonal_and_log_det(scaled + jnp.eye(len(root)))
            return jnp.maximum(1 - kept, 1e-14) / root**2, jnp.sum(kept - 1) + log_det

        variances, spreads = in_turn(column, jnp.exp(-point.log_sd.T))
        mark = copy.mark
        by_row = variances.T if mark.field_rows is None else variances.T[mark.field_rows]
        mean = mark.value_of(copy.field(site["value"]))
        variance = mark.scale**2 * by_row.reshape(mean.shape)
        divergence = jnp.sum(spreads) / 2 - copy.log_kernel(site["value"])
        return Moments(mean.reshape(len(mean), -1), variance.reshape(len(mean), -1), divergence)

    def _steps(self, point: Parameters, key: Array, count: int) -> Array:
        copy = RoughCopy.of(self.joint.run(point.theta).trace[self.site])
        assert copy is not None
        prior = copy.mark.prior_as(Whitenable, "an embedding")
        given = prior.whitening(Sites(jnp.exp(-2 * point.log_sd), 0 * point.log_sd))
        white = jax.random.normal(key, (count, *point.log_sd.shape))
        fields = jax.lax.map(lambda each: given.draw(given.to_white(each)), white)
        return jnp.stack(jnp.split(copy.behind(jnp.hstack(fields)), count, 1))


@jax.custom_jvp
def _inverse_diagonal_and_log_det(matrix: Array) -> tuple[Array, Array]:
    upper = upper_factor(matrix)
    return jnp.diag(inverse(upper)), 2 * half_log_det(upper)


@_inverse_diagonal_and_log_det.defjvp
def _with_one_product(values: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    whole, (change,) = inverse(upper := upper_factor(*values)), tangents
    changes = -jnp.sum(product(change, whole) * whole, 0), jnp.vdot(whole, change)
    return (jnp.diag(whole), 2 * half_log_det(upper)), changes


def uncertain_inputs(joint: Joint) -> UncertainInputs:
    return Smooth(joint) if joint.stand_ins else Independent(joint)
