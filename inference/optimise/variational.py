"""The variational bound under a Gaussian likelihood, with the inducing values collapsed.

Any latent inputs get a distribution. All other parameters are point estimates.
"""

from typing import Any, cast

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from latentzoo.gp.priors.base import KernelPrior
from latentzoo.gp.priors.inducing import InducingPrior
from latentzoo.gp.tracing.ima import Penalties
from latentzoo.gp.tracing.joint import Execution, Fields, Joint, site_log_density

from .objectives import Evaluation, Marginal, Parameters
from .uncertain_inputs import uncertain_inputs

DRAWS = 100


class Variational(Marginal):
    def __init__(self, joint: Joint, ima_weights: Penalties) -> None:
        self.distributed = joint.latent_inputs
        self.inputs = uncertain_inputs(joint) if joint.latent_inputs else None
        self.closed_form = self.inputs is None or self.inputs.closed_form
        super().__init__(joint, ima_weights, always_bound=True)

    def begin(self, theta: np.ndarray) -> Parameters:
        return super().begin(theta)._replace(log_sd=self.inputs and self.inputs.first_log_sd())

    def uncertain_inputs(
        self, point: Parameters, execution: Execution
    ) -> tuple[Array, dict[str, tuple[Array, Array]]]:
        """The inputs' prior density gives way to minus their divergence from that prior."""
        if self.inputs is None:
            return super().uncertain_inputs(point, execution)
        site = execution.trace[self.inputs.site]
        mean, variance, divergence = self.inputs.moments(point, site)
        moments = dict.fromkeys(self.inputs.decoders, (mean, variance))
        return -divergence - jnp.sum(site_log_density(site)), moments

    def draws(self, point: Parameters, prepared: Any, key: Array) -> tuple[Array, Fields]:
        keys, thetas = jax.random.split(key), jnp.tile(point.theta, (DRAWS, 1))
        if self.inputs is not None:
            thetas = self.inputs.thetas(point, keys[0], DRAWS)
        return thetas, fields_at(self.joint, thetas, self.evaluate(point, prepared), keys[1])


def fields_at(joint: Joint, thetas: Array, evaluation: Evaluation, key: Array) -> Fields:
    """For each θ, a draw of the inducing values, and of each field given those."""

    def fields(theta: Array, key: Array) -> Fields:
        drawn = {}
        for number, (name, mark) in enumerate(joint.run(theta).marks.items()):
            prior, own_key = evaluation.marks[name].prior, jax.random.fold_in(key, number)
            assert isinstance(prior, InducingPrior)
            inputs = cast(KernelPrior, mark.prior).x
            drawn[name] = prior.draw_at(inputs, evaluation.beliefs[name], own_key)
        return drawn

    return jax.lax.map(lambda pair: fields(*pair), (thetas, jax.random.split(key, len(thetas))))
