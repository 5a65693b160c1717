"""What the manifold samplers share: finding their metric, and tuning their step size."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
from jax import Array
from jax import numpy as jnp
from jax.flatten_util import ravel_pytree
from numpyro.infer.hmc_util import dual_averaging

from latentzoo.gp.conditioning.variants import unwrap
from latentzoo.gp.geometry.fisher import fisher_metric, require_small_model
from latentzoo.gp.geometry.metric import Metric, as_metric
from latentzoo.gp.support.messages import Model
from latentzoo.gp.support.validation import check_positive

from ..metropolis import choose
from .base import Potential, PotentialKernel

# Gentler than NumPyro's default, whose swings in the step size would make the solver fail.
_start_averaging, _average = dual_averaging(gamma=0.2)


class Manifold(NamedTuple):
    potential: Potential
    metric: Metric


class StepSize(NamedTuple):
    step_size: Array
    averaging: Any


class ManifoldKernel(PotentialKernel):
    """A kernel whose `begin` and `move` get a `Manifold`. Its state has the metric's `factor`."""

    def __init__(
        self,
        model: Model | None,
        potential_fn: Callable[[Any], Array] | None,
        metric: Any,
        step_size: float,
        adapt_step_size: bool,
        target_accept_prob: float,
        init_strategy: Any,
    ) -> None:
        super().__init__(model, potential_fn, init_strategy)
        if model is None and metric is None:
            raise ValueError("a potential_fn needs a metric: only a model has a Fisher metric")
        check_positive("step_size", step_size)
        check_positive("target_accept_prob", target_accept_prob, 1)
        self._metric, self._step_size = metric, float(step_size)
        self._adapting, self._target_accept_prob = adapt_step_size, target_accept_prob

    def init(
        self, rng_key: Array, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> Any:
        if self.model is not None:
            require_small_model(partial(unwrap(self.model)[0], *model_args, **(model_kwargs or {})))
        state = super().init(rng_key, num_warmup, init_params, model_args, model_kwargs)
        if not isinstance(state.factor, jax.core.Tracer) and not jnp.isfinite(state.factor).all():
            raise ValueError("the metric is not positive definite at the starting point")
        return state

    def target(self, z: Any, model_args: Any, model_kwargs: Any) -> Manifold:
        metric, (flat, unravel) = self._metric, ravel_pytree(z)
        if metric is None and self.model is not None:
            metric = fisher_metric(self.model, *model_args, **model_kwargs)
        potential = super().target(z, model_args, model_kwargs)
        return Manifold(potential, as_metric(metric, unravel, flat.size))

    def first_step_size(self, dtype: Any) -> StepSize:
        step_size = jnp.asarray(self._step_size, dtype)
        return StepSize(step_size, _start_averaging(jnp.log(step_size)))

    def tuned(self, state: Any, accept_prob: Array) -> StepSize:
        """The step size after iteration `state.i`. It is fixed once warm-up ends."""
        old = state.adapt_state
        if not (self._adapting and self.num_warmup):
            return old
        averaging = _average(self._target_accept_prob - accept_prob, old.averaging)
        log_step = jnp.where(state.i == self.num_warmup - 1, averaging[1], averaging[0])
        step_size = jnp.exp(jnp.clip(log_step, -50, 50)).astype(old.step_size.dtype)
        return choose(state.i < self.num_warmup, StepSize(step_size, averaging), old)
