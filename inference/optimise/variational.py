"""The variational Bayesian GPLVM's objective, for any model whose `latent_gp` has latent inputs.

Each entry of the inputs gets an independent normal distribution, in unconstrained coordinates. That
of the inducing values is optimal in closed form, and all other parameters are point estimates.
"""

from typing import Any, cast

import jax
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax import numpy as jnp
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions.transforms import biject_to

from latentzoo.gp.jaxpr.dependence import dependence
from latentzoo.gp.priors.base import KernelPrior
from latentzoo.gp.priors.inducing import InducingPrior
from latentzoo.gp.priors.titsias_bound import has_closed_form
from latentzoo.gp.tracing.joint import (
    Execution,
    Fields,
    Joint,
    base_distribution,
    site_log_density,
    starting_trace,
    supplying,
)
from latentzoo.gp.tracing.mark import collecting_marks

from .objectives import Marginal, Parameters

DRAWS = 100
_FIRST_SD = 0.2
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


class Variational(Marginal):
    def __init__(self, joint: Joint, ima_weights: dict[str, float]) -> None:
        self.distributed = site = joint.latent_inputs
        self.decoders = joint.embedding.decoders if joint.embedding else []
        self.closed_form = site is None or _check_inputs(joint, site, self.decoders)
        super().__init__(joint, ima_weights, always_bound=True)

    def begin(self, theta: np.ndarray) -> Parameters:
        point = super().begin(theta)
        if self.distributed is None:
            return point
        shape = self.joint.shapes[self.distributed]
        return point._replace(log_sd=np.full(shape, np.log(_FIRST_SD)))

    def uncertain_inputs(
        self, point: Parameters, execution: Execution
    ) -> tuple[Array, dict[str, tuple[Array, Array]]]:
        """The inputs' prior density gives way to minus their divergence from that prior."""
        if self.distributed is None:
            return super().uncertain_inputs(point, execution)
        site = execution.trace[self.distributed]
        transform = biject_to(site["fn"].support)

        def at(node: Array) -> tuple[Array, Array]:
            free = self.joint.unflatten(point.theta)[site["name"]] + node * jnp.exp(point.log_sd)
            value = transform(free)
            density = jnp.sum(site_log_density(site | {"value": value}))
            return value, density + jnp.sum(transform.log_abs_det_jacobian(free, value))

        values, densities = jax.vmap(at)(jnp.asarray(_NODES))
        values = values.reshape(len(_NODES), -1)
        weights = jnp.asarray(_WEIGHTS)
        mean = weights @ values
        variance = weights @ (values - mean) ** 2
        entropy = jnp.sum(point.log_sd + (1 + np.log(2 * np.pi)) / 2)
        shape = len(site["value"]), -1
        moments = dict.fromkeys(self.decoders, (mean.reshape(shape), variance.reshape(shape)))
        return weights @ densities + entropy - jnp.sum(site_log_density(site)), moments

    def draws(self, point: Parameters, prepared: Any, key: Array) -> tuple[Array, Fields]:
        """The inputs come in opposite pairs, so their average is the mean of their distribution."""
        _, marks, beliefs = self.evaluate(point, prepared)
        spreads = {name: jnp.zeros(shape) for name, shape in self.joint.shapes.items()}
        if self.distributed is not None:
            spreads[self.distributed] = jnp.exp(point.log_sd)
        keys = jax.random.split(key, DRAWS + 1)
        steps = ravel_pytree(spreads)[0] * jax.random.normal(keys[0], (DRAWS // 2, self.joint.size))
        thetas = point.theta + jnp.concatenate([steps, -steps])

        def fields(theta: Array, key: Array) -> Fields:
            drawn = {}
            for number, (name, mark) in enumerate(self.joint.run(theta).marks.items()):
                prior, own_key = marks[name].prior, jax.random.fold_in(key, number)
                assert isinstance(prior, InducingPrior)
                drawn[name] = prior.draw_at(cast(KernelPrior, mark.prior).x, beliefs[name], own_key)
            return drawn

        return thetas, jax.lax.map(lambda pair: fields(*pair), (thetas, keys[1:]))


def _check_inputs(joint: Joint, name: str, decoders: list[str]) -> bool:
    """Prove that the bound applies to the site, and say whether it then has a closed form."""
    closed: list[bool] = []

    def other_uses(fields: Fields, value: Array) -> dict[str, Array]:
        with handlers.block(), collecting_marks() as marks:
            model = handlers.substitute(joint.model, data={name: value})
            with supplying(fields):
                trace = starting_trace(model, jax.random.PRNGKey(0))
        own = trace.pop(name)
        if base_distribution(own["fn"]).event_dim:
            raise ValueError(
                f"the variational method needs a prior that makes the entries of {name!r} "
                'independent: use method="map"'
            )
        uses = {n: site_log_density(site) for n, site in trace.items() if site["type"] == "sample"}
        for mark in marks:
            origin = jnp.zeros(mark.prior.x.shape[1])
            if mark.name in decoders:
                uses[f"the kernel of {mark.name}"] = mark.prior.kernel.evaluate(origin, origin)
                closed.append(has_closed_form(mark.prior.kernel))
            else:
                uses[mark.name] = mark.prior.variances() + jnp.sum(mark.prior.x)
        closed.append(type(base_distribution(own["fn"])) is dist.Normal)
        return uses

    uses = dependence(other_uses, joint.zero_fields(), np.zeros(joint.shapes[name]))
    if readers := [reader for reader, use in uses.items() if use.degree]:
        raise ValueError(
            f"the variational method needs {name!r} to serve only as the inputs of a latent_gp, "
            f'but {readers[0]} also depends on it: use method="map"'
        )
    return all(closed)
