"""Rank-one updates give the evidence that a fresh factorisation does."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import numpy as jnp

import latentzoo as lz
from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.priors.dense import DensePrior
from latentzoo.gp.priors.inducing import InducingPrior

KERNEL = lz.kernels.Matern32(np.array([0.7, 1.5]), 1.3) + lz.kernels.Linear(2.0)
LOCATIONS = np.random.default_rng(0).normal(size=(3, 2))


@jax.jit(static_argnums=0)
def both_ways(inducing, x, sites, rows, offers):
    prior = InducingPrior(KERNEL, x, LOCATIONS, 1e-4) if inducing else DensePrior(KERNEL, x, 1e-4)
    state, offer = replace(prior, x=0 * x).moving_rows(x, sites)
    whole = Sites(jnp.broadcast_to(sites.precision, sites.target.shape), sites.target)

    def move(carried, each):
        (state, x), (row, places) = carried, each
        found = offer(state, row, places := places.at[0].set(x[row]))
        fresh = jax.lax.map(
            lambda p: replace(prior, x=x.at[row].set(p)).log_evidence(whole), places
        )
        changes = found.log_evidence - found.log_evidence[0], fresh - fresh[0]
        return (found.take(1), x.at[row].set(places[1])), changes

    return jax.lax.scan(move, (state, x), (rows, offers))[1]


@pytest.mark.parametrize("inducing", [False, True])
@pytest.mark.parametrize("groups", [1, 3])
@given(seed=st.integers(0, 10**6))
def test_each_offer_is_the_change_in_the_evidence(inducing, groups, seed):
    rng = np.random.default_rng(seed)
    precision = rng.lognormal(2, 1, (7, groups)) * (rng.random((7, groups)) < 0.8)
    sites = Sites(precision, rng.normal(size=(7, 3)))
    moves = rng.integers(7, size=9), rng.normal(size=(9, 3, 2))
    updated, fresh = both_ways(inducing, rng.normal(size=(7, 2)), sites, *moves)
    assert np.abs(fresh).max() > 0.01
    np.testing.assert_allclose(updated, fresh, atol=1e-7)
