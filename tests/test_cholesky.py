"""The factorisation's own derivative rules against JAX's."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import numpy as jnp

from latentzoo.gp.linalg.cholesky import factor_and_inverse, upper_factor


def stock(matrix):
    upper = jnp.linalg.cholesky(matrix).mT
    return upper, jnp.linalg.inv(upper)


def derivatives(factorise):
    def total(root):
        upper, inverse = factorise(root @ root.mT + jnp.eye(root.shape[-1]))
        return jnp.sum(jnp.sin(upper) + jnp.cos(inverse + 1))

    return jax.jit(lambda root, along: jax.jvp(jax.value_and_grad(total), (root,), (along,)))


OURS = derivatives(lambda matrix: (upper_factor(matrix), factor_and_inverse(matrix)[1]))
THEIRS = derivatives(stock)


@pytest.mark.parametrize("shape", [(2, 3, 3), (131, 131)], ids=["stacked", "split twice"])
@given(seed=st.integers(0, 2**32))
def test_values_and_two_derivatives(shape, seed):
    root, along = np.random.default_rng(seed).normal(size=(2, *shape))
    pairs = zip(*(jax.tree.leaves(f(root, along)) for f in (OURS, THEIRS)), strict=True)
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-7)
