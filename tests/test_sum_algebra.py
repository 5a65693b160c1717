"""Every term agrees with its dense equivalent, in density and in posterior."""

import jax
import numpy as np
import pytest
from helpers import run_once
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import numpy as jnp
from jax.flatten_util import ravel_pytree
from numpyro.infer.util import log_density
from scipy import sparse
from sum_oracles import AREA, EDGES, ICAR, LINE, ROWS, TERMS, TIMES, WHEN, T, at, walk

import latentzoo as lz
from latentzoo.gp.linalg.elimination import plan_for
from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.linalg.sparse_cholesky import SparseFactor
from latentzoo.gp.sums.prior import SumPrior
from latentzoo.gp.support.compiling import jit_lightly

RNG = np.random.default_rng(1)
SITES = Sites(
    RNG.uniform(0.5, 3, (ROWS, 1)) * (np.arange(ROWS) % 17 > 0)[:, None], RNG.normal(size=(ROWS, 1))
)
OTHERS = 4 + 0.25 * at(walk(TIMES, 1), WHEN)
QUICK = ("correlated slopes", "gp at each row", "walk of order 2 by group", "space by time")
EVERY_KIND = pytest.mark.parametrize(
    "kind", [k if k in QUICK else pytest.param(k, marks=pytest.mark.slow) for k in TERMS]
)


def with_others(term):
    """An intercept and an intrinsic term, which overlap with most others."""
    return T.linear("level", np.ones(ROWS), 2.0), term, T.random_walk("other", TIMES[WHEN], 0.5)


def dense(covariance):
    """The evidence for the sites, and the mean and covariance given them."""
    s, target = np.sqrt(SITES.precision[:, 0]), SITES.target[:, 0]
    inner = np.eye(ROWS) + s[:, None] * covariance * s
    gain = s[:, None] * np.linalg.inv(inner) * s
    evidence = -(target @ gain @ target + np.linalg.slogdet(inner)[1]) / 2
    return evidence, gain, covariance - covariance @ gain @ covariance


def conditioned(make):
    """The evidence and its slope in the sd, and each term's mean and the sum's covariance."""

    def compute(sd):
        prior = SumPrior(make(sd))
        given, zeros = prior.condition(SITES), jnp.zeros(prior.noise_shape(1))
        root = jax.jacfwd(lambda white: given.field(white)[:, 0])(zeros)[..., 0]
        return given.log_evidence(), (prior.at_rows(given.terms(zeros)), root @ root.T)

    return jit_lightly(jax.value_and_grad(compute, has_aux=True))(0.7)


@EVERY_KIND
def test_a_sum_given_sites_is_its_dense_equivalent(kind):
    make, unit = TERMS[kind]
    (evidence, (means, covariance)), slope = conditioned(lambda sd: with_others(make(sd)))
    expected, gain, expected_covariance = dense(OTHERS + 0.49 * unit)
    below, above = (dense(OTHERS + (0.7 + h) ** 2 * unit)[0] for h in (-1e-5, 1e-5))
    np.testing.assert_allclose([evidence, slope], [expected, (above - below) / 2e-5], atol=1e-5)
    np.testing.assert_allclose(means["u"], 0.49 * unit @ gain @ SITES.target, atol=1e-6)
    np.testing.assert_allclose(covariance, expected_covariance, atol=1e-6)


def test_a_negative_sd_acts_as_its_size():
    evidence = jit_lightly(
        lambda sd: SumPrior((T.iid("u", AREA, sd),)).condition(SITES).log_evidence()
    )
    assert evidence(-0.7) == pytest.approx(dense(0.49 * TERMS["iid"][1])[0])


def test_a_flat_slope_is_the_limit_of_a_wide_one():
    def make(sd):
        return T.random_walk("u", TIMES[WHEN], sd, 2), T.icar("map", AREA, EDGES, 1.0)

    (_, (means, covariance)), slope = conditioned(make)

    def wide(sd):
        return at(sd**2 * walk(TIMES, 2) + 1e4 * LINE, WHEN)

    _, gain, expected = dense(wide(0.7) + at(ICAR, AREA))
    below, above = (dense(wide(0.7 + h) + at(ICAR, AREA))[0] for h in (-1e-3, 1e-3))
    np.testing.assert_allclose(slope, (above - below) / 2e-3, atol=1e-3)
    np.testing.assert_allclose(means["u"], wide(0.7) @ gain @ SITES.target, atol=1e-5)
    np.testing.assert_allclose(covariance, expected, atol=1e-3)  # the dense form cancels


@pytest.mark.parametrize("variant", [lz.centered, lz.noncentered])
@EVERY_KIND
def test_a_variant_has_a_normalised_density_that_gives_the_sum_its_covariance(kind, variant):
    make, unit = TERMS[kind]
    model = variant(lambda: lz.latent_sum("eta", make(0.7)))
    trace = run_once(model)
    point, unravel = ravel_pytree(
        {n: s["value"] for n, s in trace.items() if s["type"] == "sample"}
    )

    def density(flat):
        return log_density(model, (), {}, unravel(flat))[0]

    def eta(flat):
        return run_once(model, values=unravel(flat))["eta"]["value"]

    peak, curvature, reads = jit_lightly(
        lambda x: (density(x), -jax.hessian(density)(x), jax.jacfwd(eta)(x))
    )(0 * point)
    np.testing.assert_allclose(peak, np.linalg.slogdet(curvature / 2 / np.pi)[1] / 2, atol=1e-6)
    np.testing.assert_allclose(reads @ np.linalg.solve(curvature, reads.T), 0.49 * unit, atol=1e-6)


@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from([0, 1, 3, 30]))
def test_the_sparse_factor_is_a_root_of_any_definite_matrix(seed, degree):
    size, rng = 150, np.random.default_rng(seed)
    links = sparse.random_array((size, size), density=degree / 2 / size, rng=rng)
    matrix = (links + links.T + sparse.diags_array((links + links.T).sum(0) + 0.1)).toarray()
    entries = np.nonzero(np.triu(matrix))
    factor = SparseFactor.of(plan_for(size, *entries), matrix[entries])
    inverse = factor.solve_upper(factor.solve_lower(np.eye(size)))
    np.testing.assert_allclose(inverse @ matrix, np.eye(size), atol=1e-9)
    np.testing.assert_allclose(2 * factor.half_log_det(), np.linalg.slogdet(matrix)[1])
