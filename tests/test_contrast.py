"""The theory of c_IMA, against simulation and against values worked by hand."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ortho_group

import latentzoo as lz
from latentzoo import kernels as k

SCALES = np.array([0.5, 1.0, 2.0])
POINTS = np.random.default_rng(0).normal(size=(50, 3))
TILTED = k.RBF(np.linalg.cholesky(np.linalg.inv([[1, 0.8], [0.8, 1]])))  # exp(-½ rᵀMr)
PASSING = {
    "rbf": k.RBF(SCALES, 2.0),
    "matern32": k.Matern32(SCALES),
    "matern52": k.Matern52(SCALES),
    "additive": k.Additive(k.RBF(0.5), k.Matern52(2.0), k.Polynomial()),
}
seeds = st.integers(0, 2**32 - 1)


def assert_simulation_gives(expected, kernel, points, outputs, draws=400):
    contrasts = lz.c_ima(lz.prior_jacobians(kernel, points, outputs, draws=draws)).mean(1)
    error = contrasts.std() / np.sqrt(draws)
    assert error < 0.02 * expected
    assert abs(contrasts.mean() - expected) < 4 * error


@pytest.mark.parametrize("name", PASSING)
@pytest.mark.parametrize("outputs", [3, 20])
def test_simulated_priors_have_the_exact_expectation(name, outputs):
    assert_simulation_gives(lz.expected_c_ima(3, outputs), PASSING[name], POINTS, outputs)


def test_differences_of_drawn_functions_have_it_too():
    """No derivative of the kernel is taken here, so this checks the theory and the audit."""
    points = 1e-3 * np.vstack([np.zeros(2), np.eye(2)])
    values = np.random.default_rng(0).multivariate_normal(
        np.zeros(3), TILTED.matrix(points), (20_000, 4)
    )
    contrasts = lz.c_ima(values[..., 1:] - values[..., :1])
    error = contrasts.std() / np.sqrt(len(contrasts))
    assert abs(contrasts.mean() - lz.expected_c_ima(2, 4, TILTED)) < 4 * error


@pytest.mark.parametrize(
    ("d", "D", "exact", "bound"),
    [
        (2, 2, 0.693147, 1.386294),
        (5, 5, 2.447039, 6.666667),
        (10, 10, 5.131212, 17.348138),
        (2, 100, 0.005076, 0.010152),
        (1, 4, 0, 0),
    ],
)
def test_known_values(d, D, exact, bound):
    assert lz.expected_c_ima(d, D) == pytest.approx(exact, abs=1e-6)
    assert lz.c_ima_bound(d, D) == pytest.approx(bound, abs=1e-6)


@given(st.integers(2, 30), st.integers(0, 1000))
def test_the_corrected_approximation_lies_between_the_expectation_and_the_bound(d, spare):
    D = d + spare
    assert lz.expected_c_ima(d, D) < lz.c_ima_bound(d, D, approximate=True) < lz.c_ima_bound(d, D)


def test_the_approximation_has_the_sign_that_makes_it_second_order():
    assert lz.c_ima_bound(2, 2, approximate=True) == pytest.approx(np.log(2) + 1 / 2)
    assert lz.c_ima_bound(3, 500, approximate=True) == pytest.approx(lz.c_ima_bound(3, 500), 1e-5)


def test_a_stationary_kernel_can_fail():
    np.testing.assert_allclose(TILTED.derivative_covariance([3, -1]), [[1, 0.8], [0.8, 1]])
    audit = lz.audit_kernel(TILTED, 2)
    assert not audit.orthogonal
    assert audit.excess == pytest.approx(0.5108, abs=1e-4)
    assert "Fails" in str(audit)
    assert_simulation_gives(audit.excess + lz.expected_c_ima(2, 500), TILTED, POINTS[:2, :2], 500)


def test_the_audit_follows_a_kernel_whose_excess_varies():
    assert all(lz.audit_kernel(kernel, 3).orthogonal for kernel in PASSING.values())
    # A = 2 (1 + |z|²) I + 2 z zᵀ, which is diagonal on the axes, and [[8, 2], [2, 8]] at (1, 1).
    audit = lz.audit_kernel(k.Polynomial(), 2, [[1.0, 0.0], [1.0, 1.0]])
    assert (audit.excess, audit.worst) == pytest.approx(np.log(16 / 15) / np.array([4, 2]))


def test_the_derivative_covariance_of_two_points_and_a_diagonal_lengthscale_matrix():
    a, b = POINTS[:2]
    pull = (a - b) / SCALES**2
    expected = (np.diag(SCALES**-2) - np.outer(pull, pull)) * k.RBF(SCALES)(a, b)
    np.testing.assert_allclose(k.RBF(np.diag(SCALES)).derivative_covariance(a, b), expected)


@given(seeds, st.integers(2, 5), st.integers(0, 3))
def test_invariances(seed, d, spare):
    rng = np.random.default_rng(seed)
    jacobian = rng.normal(size=(d + spare, d))
    turn, contrast = ortho_group.rvs(d + spare, random_state=rng), lz.c_ima(jacobian)
    volume = np.prod(np.linalg.svd(jacobian, compute_uv=False))
    assert contrast == pytest.approx(np.log(np.prod(np.linalg.norm(jacobian, axis=0)) / volume))
    scales = rng.choice([-1, 1], d) * 10.0 ** rng.uniform(-200, 200, d)
    for same in (jacobian * scales, turn @ jacobian, jacobian[:, rng.permutation(d)]):
        assert lz.c_ima(same) == pytest.approx(contrast, abs=1e-9)
    assert lz.c_ima(turn[:, :d] * scales) == pytest.approx(0, abs=1e-12)
    assert lz.c_ima(jacobian[:, :1]) == pytest.approx(0, abs=1e-12)


def test_rotating_latents_or_stretching_outputs_changes_it_and_jax_differentiates_it():
    turn, stretch = np.array([[1, -1], [1, 1]]) / np.sqrt(2), np.diag([1.0, 3.0])
    assert lz.c_ima(np.stack([turn, stretch, stretch @ turn])) == pytest.approx(
        [0, 0, np.log(5 / 3)]
    )
    jacobian = POINTS[:4]
    expected = jacobian / np.sum(jacobian**2, 0) - np.linalg.pinv(jacobian).T
    np.testing.assert_allclose(jax.jit(jax.grad(lz.c_ima))(jacobian), expected, atol=1e-10)


@pytest.mark.parametrize(("d", "outputs"), [(2, 2), (5, 7)])
def test_the_mixtures_have_the_contrasts_that_they_claim(d, outputs):
    mobius, polar, sheared = (
        make(50, d, outputs=outputs, seed=3)
        for make in (lz.datasets.mobius, lz.datasets.polar, lz.datasets.sheared)
    )
    cube = dist.Uniform(-0.5, 0.5).expand([d])
    assert lz.mean_c_ima(mobius.mixing, cube, draws=50) < 1e-12
    assert lz.mean_c_ima(polar.mixing, polar.sources) < 1e-12
    # A conformal map adds nothing to the contrast of the shear before it.
    shear = np.eye(d) + np.roll(np.eye(d), 1, 0) / 2
    assert lz.mean_c_ima(sheared.mixing, sheared.sources) == pytest.approx(lz.c_ima(shear))
    for mixture, conformal in ((mobius, True), (polar, False)):
        np.testing.assert_array_equal(mixture.y, mixture.mixing(mixture.sources))
        lengths = np.linalg.norm(jax.jit(jax.jacfwd(mixture.mixing))(mixture.sources[0]), axis=0)
        assert np.allclose(lengths, lengths[0]) == conformal


def test_noise_is_a_share_of_the_data_s_spread():
    clean, noisy = (lz.datasets.mobius(4000, 3, noise=noise).y for noise in (0, 0.1))
    assert (noisy - clean).std() / np.sqrt(clean.var(0).mean()) == pytest.approx(0.1, rel=0.03)


@given(seeds, st.integers(1, 5))
def test_mcc_forgives_order_sign_and_scale_and_spearman_forgives_monotone_maps(seed, d):
    rng = np.random.default_rng(seed)
    true = rng.uniform(size=(40, d))
    shuffled = true[:, rng.permutation(d)] * rng.choice([-3, 0.1], d) + 7
    assert lz.mcc(true, np.column_stack([np.ones(40), shuffled])) == pytest.approx(1)
    assert lz.mcc(true, true**5) < lz.mcc(true, true**5, "spearman") == pytest.approx(1)
    for cdf in ("uniform", "normal", "empirical"):
        mapped = lz.to_unit_cube(shuffled, cdf)
        assert 0 <= mapped.min() < mapped.max() <= 1
        np.testing.assert_array_equal(mapped.argsort(0), shuffled.argsort(0))


def test_mcc_matches_one_to_one():
    true = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    assert lz.mcc(true, true @ [[1, 0.8], [0, 0.6]]) == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lz.c_ima(np.ones((2, 3))), "D = 2 and d = 3"),
        (lambda: lz.c_ima(np.ones(3)), "shape"),
        (lambda: lz.c_ima(np.diag([1, 0])), "column of zeros"),
        (lambda: lz.expected_c_ima(3, 2), "as many outputs"),
        (lambda: lz.c_ima_bound(3, 2), "as many outputs"),
        (lambda: lz.c_ima_bound(1.5, 2), "whole number"),
        (lambda: lz.audit_kernel(k.Matern12(), 2), "no derivative"),
        (lambda: lz.prior_jacobians(k.RBF() + k.Matern12(), POINTS, 3), "no derivative"),
        (lambda: lz.audit_kernel(k.Constant(), 2), "do not vary"),
        (lambda: lz.audit_kernel(k.RBF(), 2, POINTS), "d is 2"),
        (lambda: lz.mcc(POINTS, POINTS[:, :2]), "an estimate for each source"),
        (lambda: lz.mcc(POINTS, POINTS, "kendall"), "pearson"),
        (lambda: lz.to_unit_cube(np.ones((3, 2))), "constant"),
        (lambda: lz.datasets.mobius(10, 3, outputs=2), "outputs must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
