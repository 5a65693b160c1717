"""SplitMix64 (Steele et al. 2014) as a JAX generator, which compiles far sooner than the default.

It draws starting points. The samplers themselves keep JAX's own generator.
"""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.extend.random import define_prng_impl

_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)


def _outputs(key: Array, numbers: Array) -> Array:
    state = ((key[0].astype(np.uint64) << 32) | key[1]) + _STRIDE * (numbers.astype(np.uint64) + 1)
    for shift, factor in _ROUNDS:
        state = (state ^ (state >> shift)) * np.uint64(factor)
    return state


def _first(key: Array, shape: Sequence[int]) -> Array:
    return _outputs(key, jnp.arange(math.prod(shape)).reshape(shape))


def _as_key(states: Array) -> Array:
    return (states[..., None] >> np.array([32, 0], np.uint64)).astype(np.uint32)


_GENERATOR = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _as_key(seed.astype(np.uint64)),
    split=lambda key, shape: _as_key(_first(key, shape)),
    random_bits=lambda key, width, shape: _first(key, shape).astype(f"uint{width}"),
    fold_in=lambda key, number: _as_key(_outputs(key, jnp.asarray(number))),
    name="splitmix",
)


def quick_key(key: Array) -> Array:
    """From the two words of one of JAX's usual keys."""
    return jax.random.wrap_key_data(key, impl=_GENERATOR)
