"""The NumPyro models under WALNUTS, which calls JAX's gradient from a thread for each chain."""

import time
from functools import partial
from typing import Any

import jax
import numpy as np
import numpyro
from jax.flatten_util import ravel_pytree
from numpyro.infer import init_to_median
from numpyro.infer.util import initialize_model
from problems import Problem
from walnutpie import walnuts_pyfunc
from with_numpyro import MODELS


def walnuts(problem: Problem, seed: int, chains: int, warmup: int, draws: int) -> dict[str, Any]:
    """Its time is shared between warm-up and sampling by their iterations."""
    numpyro.enable_x64()
    began, model = time.perf_counter(), partial(MODELS[type(problem)], problem)
    found = initialize_model(
        jax.random.key(seed), model, init_strategy=init_to_median, validate_grad=False
    )
    middle, unravel = ravel_pytree(found.param_info.z)
    inits = np.random.default_rng(seed).normal(middle, 0.1, (chains, len(middle)))
    density = jax.jit(jax.value_and_grad(lambda flat: -found.potential_fn(unravel(flat))))
    density(inits[0])
    compiled = time.perf_counter()
    lengths = dict.fromkeys(["min_warmup_iter", "max_warmup_iter"], warmup)
    lengths |= dict.fromkeys(["min_sampling_iter", "max_sampling_iter"], draws)
    kept = walnuts_pyfunc(
        lambda flat: tuple(map(np.asarray, density(flat))),
        inits=inits,
        num_chains=chains,
        seed=seed,
        max_trajectory_doublings=10,  # as for NUTS; at its default of 5 the returns hardly mix
        **lengths,
    )
    each = (time.perf_counter() - compiled) / (warmup + draws)
    sites = jax.lax.map(lambda flat: found.postprocess_fn(unravel(flat)), np.concatenate(kept))
    return {
        "draws": {
            name: np.reshape(all_, (chains, draws, *all_.shape[1:])) for name, all_ in sites.items()
        },
        "seconds": {"compile": compiled - began, "warmup": each * warmup, "sampling": each * draws},
    }
