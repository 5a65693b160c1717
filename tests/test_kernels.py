import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.gaussian_process import kernels as sk

from latentzoo import kernels as k

SCALES = np.array([0.5, 1.0, 2.0])
X = np.random.default_rng(0).normal(size=(6, 3))
PAIRS = {
    "rbf": (k.RBF(SCALES, 2.0), 4 * sk.RBF(SCALES)),
    "matern12": (k.Matern12(SCALES, 2.0), 4 * sk.Matern(SCALES, nu=0.5)),
    "matern32": (k.Matern32(SCALES, 2.0), 4 * sk.Matern(SCALES, nu=1.5)),
    "matern52": (k.Matern52(SCALES, 2.0), 4 * sk.Matern(SCALES, nu=2.5)),
    "quadratic": (k.RationalQuadratic(0.7, 2.0, 1.5), 4 * sk.RationalQuadratic(0.7, 1.5)),
    "linear": (k.Linear(amplitude=2.0), 4 * sk.DotProduct(0)),
    "polynomial": (k.Polynomial(degree=3, offset=4.0), sk.DotProduct(2) ** 3),
    "sum": (k.RBF(0.5) + k.Constant(3.0) + 1, sk.RBF(0.5) + 10),
    "product": (2 * k.RBF(0.5) * k.Matern32(2.0), 2 * sk.RBF(0.5) * sk.Matern(2.0)),
}


@pytest.mark.parametrize("name", PAIRS)
def test_matches_scikit_learn(name):
    ours, theirs = PAIRS[name]
    np.testing.assert_allclose(ours.matrix(X, X[:4]), theirs(X, X[:4]), atol=1e-12)
    np.testing.assert_allclose(ours(X[0], X[1]), theirs(X)[0, 1], atol=1e-12)


def test_periodic_and_additive_match_scikit_learn():
    t = X[:, :1]
    np.testing.assert_allclose(k.Periodic(0.8, 1.0, 1.3).matrix(t), sk.ExpSineSquared(0.8, 1.3)(t))
    expected = sum(sk.RBF(scale)(X[:, [i]]) for i, scale in enumerate(SCALES))
    additive = k.Additive([k.RBF(scale) for scale in SCALES])
    np.testing.assert_allclose(additive.matrix(X), expected)
    np.testing.assert_allclose(additive(X[0], X[1]), expected[0, 1])


@given(arrays(float, (6, 3), elements=st.floats(-3, 3)), st.sampled_from(list(PAIRS)))
def test_matrices_are_symmetric_and_positive_semidefinite(x, name):
    matrix = np.asarray(PAIRS[name][0].matrix(x))
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-12)
    assert np.linalg.eigvalsh(matrix).min() >= -1e-12 * max(1, matrix.max())


@pytest.mark.parametrize("kernel", [k.RBF, k.Matern12, k.Matern32, k.Matern52])
def test_the_matrix_has_the_gradient_of_the_formula(kernel):
    x = np.vstack([X, X[:1]])
    weights = np.random.default_rng(1).normal(size=(7, 7))

    def gradient(matrix):
        total = jax.grad(lambda x, s: (weights * matrix(kernel(s), x, x)).sum(), (0, 1))
        return np.concatenate(jax.jit(total)(x, SCALES), axis=None)

    fast = gradient(kernel.matrix)
    assert np.isfinite(fast).all()
    np.testing.assert_allclose(fast, gradient(k.Kernel._matrix), atol=1e-10)


@pytest.mark.parametrize(("kernel", "value"), [(k.RBF, 1), (k.Matern32, 3), (k.Matern52, 5 / 3)])
@pytest.mark.parametrize("gap", [0.0, 1e-9, 2e-7])
def test_mixed_derivative_is_right_at_zero_distance(kernel, value, gap):
    mixed = jax.jacfwd(jax.grad(kernel(SCALES)), 1)(X[0], X[0] + gap)
    np.testing.assert_allclose(mixed, np.diag(value / SCALES**2), atol=1e-4)


@pytest.mark.parametrize("offset", [50.0, 1.7e9])
def test_an_offset_changes_nothing(offset):
    x = (np.array([0.0, 1e-8, 1.0, 3.0]) + offset) - offset
    kernel = k.Matern12(0.7)
    np.testing.assert_allclose(kernel.matrix(x + offset), kernel.matrix(x), rtol=1e-13)


def test_a_lengthscale_of_the_wrong_size_is_an_error():
    with pytest.raises(ValueError, match=r"lengthscale has shape \(3,\)"):
        k.RBF(SCALES).matrix(X[:, 0])
