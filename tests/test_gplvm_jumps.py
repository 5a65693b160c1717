"""Each jump keeps a known distribution, from exact draws of it."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import numpy as jnp

from latentzoo.inference.mcmc.gplvm import jumps
from latentzoo.inference.mcmc.gplvm.target import ScaledLatents

CHAINS = 20_000
RNG = np.random.default_rng(0)
MEAN = ScaledLatents(0.5 * RNG.normal(size=(5, 2)), np.array([0.2, -0.1, 0.0]), {})
SD = ScaledLatents(RNG.uniform(0.5, 1.5, (5, 2)), np.array([1.0, 0.5, 0.3]), {})
AIDS = np.eye(3, 2), jumps.Groups.of(MEAN.places), jumps.neighbours(MEAN.places)


def white(point):
    return jnp.concatenate(
        [((p - m) / s).ravel() for p, m, s in zip(*(e[:2] for e in (point, MEAN, SD)), strict=True)]
    )


@jax.jit
def stepped(kind, trust):
    def chain(key):
        def step(point, numbers):
            normal, uniform = numbers
            new, ratio = jumps.propose(
                kind, point, *jax.tree.map(jnp.asarray, AIDS), normal, uniform
            )
            gain = (white(point) @ white(point) - white(new) @ white(new)) / 2 + trust * ratio
            return jax.tree.map(lambda *p: jnp.where(jnp.log(uniform[5]) < gain, *p), new, point), 0

        normal, uniform = jax.random.normal(key, (61,)), jax.random.uniform(key + 1, (8, 6))
        first = ScaledLatents(
            MEAN.places + SD.places * normal[:10].reshape(5, 2),
            MEAN.others + SD.others * normal[10:13],
            {},
        )
        last = jax.lax.scan(step, first, (normal[13:].reshape(8, 3, 2), uniform))[0]
        return white(first), white(last)

    return jax.vmap(chain)(jax.random.split(jax.random.PRNGKey(0), CHAINS))


def worst_error(draws):
    products = (draws[:, :, None] * draws[:, None] - np.eye(13)).reshape(CHAINS, -1)
    centred = np.hstack([draws, products])
    return np.abs(centred.mean(0) / centred.std(0)).max() * np.sqrt(CHAINS)


@pytest.mark.parametrize("kind", jumps.KINDS)
def test_a_jump_moves_and_keeps_the_distribution(kind):
    first, last = map(np.asarray, stepped(jumps.KINDS.index(kind), 1.0))
    assert (np.abs(first - last).max(1) > 0.05).mean() > 1 / 3
    assert worst_error(last) < 4.5


@pytest.mark.parametrize("kind", ["stretch", "row"])
def test_the_check_fails_without_the_proposal_s_ratio(kind):
    assert worst_error(np.asarray(stepped(jumps.KINDS.index(kind), 0.0)[1])) > 10


@given(st.integers(0, 10**6), st.integers(2, 30))
def test_the_clusters_nest_and_cover_every_row(seed, rows):
    groups = jumps.Groups.of(np.random.default_rng(seed).normal(size=(rows, 2)))
    inside = (groups.first[:, None] <= groups.rank) & (groups.rank < groups.last[:, None])
    assert (inside[:rows] == np.eye(rows)).all() and inside[-1].all()
    shared, sizes = inside.astype(int) @ inside.T, inside.sum(1)
    assert ((shared == 0) | (shared == np.minimum.outer(sizes, sizes))).all()
    assert groups.cumulative_probability[-1] == pytest.approx(1)
