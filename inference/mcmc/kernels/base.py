"""The part of NumPyro's `MCMCKernel` protocol that this library's kernels have in common."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import initialize_model
from numpyro.util import identity, is_prng_key

from latentzoo.gp.linalg.cholesky import in_turn
from latentzoo.gp.support.messages import Model

Potential = Callable[[Array], Array]


class PotentialKernel(MCMCKernel):
    """Handles models, pytrees and vectorised chains. Subclasses see one chain and a flat vector.

    A state is a named tuple with at least `i`, `z`, `accept_prob`, `adapt_state` and `rng_key`.
    """

    sample_field = "z"
    default_fields: tuple[str, ...] = ("z",)

    def __init__(
        self,
        model: Model | None,
        potential_fn: Callable[[Any], Array] | None,
        init_strategy: Any,
    ) -> None:
        if (model is None) == (potential_fn is None):
            raise ValueError("give either a model or a potential_fn, and not both")
        self.model, self._init_strategy = model, init_strategy
        self._potential_for: Any = lambda *_, **__: potential_fn
        self._postprocess_for: Any = lambda *_, **__: identity
        self.num_warmup = 0

    def target(self, z: Any, model_args: Any, model_kwargs: Any) -> Any:
        """What `begin` and `move` work on: by default, the `Potential` of values like `z`."""
        potential, unravel = self._potential_for(*model_args, **model_kwargs), ravel_pytree(z)[1]
        return lambda flat: potential(unravel(flat))

    def begin(self, key: Array, z: Array, target: Any, /) -> Any:
        """The first state of one chain."""
        raise NotImplementedError

    def move(self, state: Any, target: Any, /) -> Any:
        """The next state of one chain."""
        raise NotImplementedError

    def init(
        self, rng_key: Array, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> Any:
        self.num_warmup, model_kwargs = num_warmup, model_kwargs or {}
        if self.model is not None:
            found, self._potential_for, self._postprocess_for, _ = initialize_model(
                rng_key,
                self.model,
                init_strategy=self._init_strategy,
                dynamic_args=True,
                model_args=model_args,
                model_kwargs=model_kwargs,
            )
            init_params = found.z if init_params is None else init_params
        elif init_params is None:
            raise ValueError("a potential_fn needs init_params")

        def one_chain(key: Array, z: Any) -> Any:
            key = jax.random.fold_in(key, 1)  # the key itself may have chosen z
            target = self.target(z, model_args, model_kwargs)
            return self.begin(key, ravel_pytree(z)[0], target)._replace(z=z)

        if is_prng_key(rng_key):
            return one_chain(rng_key, init_params)
        return in_turn(one_chain, rng_key, init_params)

    def sample(self, state: Any, model_args: Any, model_kwargs: Any) -> Any:
        def one_chain(state: Any) -> Any:
            flat, unravel = ravel_pytree(state.z)
            target = self.target(state.z, model_args, model_kwargs or {})
            state = self.move(state._replace(z=flat), target)
            return state._replace(z=unravel(state.z))

        return one_chain(state) if is_prng_key(state.rng_key) else in_turn(one_chain, state)

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Any:
        return self._postprocess_for(*model_args, **(model_kwargs or {}))

    def get_diagnostics_str(self, state: Any) -> str:
        return f"step size {state.adapt_state.step_size:.2e}, acceptance {state.accept_prob:.2f}"
