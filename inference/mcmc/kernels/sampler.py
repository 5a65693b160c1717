"""Runs any NumPyro `MCMCKernel` on a flat log density, as a `Sampler`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from numpyro.infer import HMC, NUTS

from latentzoo.gp.support.validation import check_count

from ...core.starts import Starts
from ..runner import Position, Tree
from .mala import MALA
from .manifold_mala import ManifoldMALA
from .rmhmc import RMHMC, jittered_length

# The field of a kernel's state, and its name in ArviZ. Fields named failed_* are kept too.
_STATISTICS = {
    "accept_prob": "acceptance_rate",
    "diverging": "diverging",
    "energy": "energy",
    "num_steps": "n_steps",
    "solver_iterations": "solver_iterations",
}
_NOT_OPTIONS = {"model", "potential_fn", "init_strategy", "kinetic_fn", "simplified", "options"}


class JitteredHMC(HMC):
    """NumPyro's HMC (Neal 2011), with each trajectory 0.5 to 1.5 times its set length.

    Any fixed length resonates with some direction of a nearly Gaussian posterior.
    """

    def __init__(self, *, max_num_steps: int = 1536, **options: Any) -> None:
        check_count("max_num_steps", max_num_steps, 1)
        self._most_steps = max_num_steps
        self._length = None if options.get("num_steps") else options.get("trajectory_length", 2.0)
        super().__init__(**{**options, "trajectory_length": self._length})

    def sample(self, state: Any, model_args: Any, model_kwargs: Any) -> Any:
        if self._length is not None:
            key, jitter = jax.random.split(state.rng_key)
            step_size = state.adapt_state.step_size
            length = jittered_length(jitter, self._length, step_size, self._most_steps)
            state = state._replace(rng_key=key, trajectory_length=length)
        return super().sample(state, model_args, model_kwargs)


MANIFOLD_KERNELS: dict[str, Any] = {
    "smmala": partial(ManifoldMALA, simplified=True),
    "mmala": ManifoldMALA,
    "rmhmc": RMHMC,
}
KERNELS: dict[str, Any] = {"nuts": NUTS, "hmc": JitteredHMC, "mala": MALA, **MANIFOLD_KERNELS}


def check_options(sampler: str, options: Mapping[str, Any], known: Sequence[str]) -> None:
    if unknown := [name for name in options if name not in known]:
        raise ValueError(
            f"sampler_options has {unknown[0]!r}, but {sampler} takes only {', '.join(known)}"
        )


class KernelSampler:
    adapt_at: Sequence[int] = ()

    def __init__(
        self,
        name: str,
        log_density: Callable[[Array], Array],
        starts: Starts,
        warmup: int,
        options: Mapping[str, Any],
    ) -> None:
        accepted = [*inspect.signature(KERNELS[name]).parameters]
        accepted += inspect.signature(HMC).parameters if name == "hmc" else []
        check_options(name, options, [option for option in accepted if option not in _NOT_OPTIONS])
        potential = jax.jit(lambda theta: -log_density(theta))  # traced once, though used often
        self.kernel = KERNELS[name](potential_fn=potential, **options)
        self.starts = starts
        self._begin = jax.jit(lambda key, theta: self.kernel.init(key, warmup, theta, (), {}))

    def blank(self) -> Tree:
        shapes = jax.eval_shape(self._begin, np.zeros(2, np.uint32), np.zeros(self.starts.size))
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

    def start(self, key: Array, chains: int) -> list[Tree]:
        begin = partial(self._begin, key)
        return [self.starts.first_usable(key, chain, begin) for chain in range(chains)]

    def step(self, key: Array, state: Tree) -> tuple[Tree, Position, dict[str, Array]]:
        state = self.kernel.sample(state._replace(rng_key=key), (), {})
        stats = {
            _STATISTICS.get(name, name): value
            for name, value in state._asdict().items()
            if name in _STATISTICS or name.startswith("failed_")
        }
        stats |= {"lp": -state.potential_energy, "step_size": state.adapt_state.step_size}
        return state, Position(state.z, {}), stats

    def adapt(self, states: list[Tree], iteration: int, visited: Position) -> list[Tree]:
        return states  # these kernels adapt as they step
