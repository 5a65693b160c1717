"""Stacks of small matrices: right to rounding, and with no batched LAPACK call, which can hang."""

import re

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import numpy as jnp

import latentzoo as lz
from latentzoo.gp.linalg.small_matrices import invert_lower, lower_factors, qr_diagonals
from latentzoo.gp.tracing.ima import gram_contrast


def batched_lapack_calls(program):
    """By name. The first operand's last two axes are the matrix, and any others are a batch."""
    calls = re.findall(r"custom_call @(lapack_\w+)\(.*? : \(tensor<([\dx]+)x[fc]", program)
    return {name for name, shape in calls if set(shape.split("x")[:-2]) - {"1"}}


@given(
    seed=st.integers(0, 2**32), shape=st.sampled_from([(1, 1), (4, 2, 2), (2, 3, 3, 3), (3, 7, 7)])
)
def test_factors_match_numpy(seed, shape):
    stack = np.random.default_rng(seed).normal(size=shape)
    grams = stack @ stack.mT + 0.01 * np.eye(shape[-1])
    lowers, triangles = np.linalg.cholesky(grams), np.linalg.qr(stack, mode="r")
    for ours, argument, theirs in (
        (lower_factors, grams, lowers),
        (invert_lower, lowers, np.linalg.inv(lowers)),
        (qr_diagonals, stack, np.abs(np.linalg.diagonal(triangles))),
    ):
        np.testing.assert_allclose(jax.jit(ours)(argument), theirs, rtol=1e-9, atol=1e-11)


def by_determinant(jacobian):
    gram = jacobian.T @ jacobian
    return (jnp.sum(jnp.log(jnp.diag(gram))) - jnp.log(jnp.linalg.det(gram))) / 2


@pytest.mark.parametrize("d", [2, pytest.param(5, marks=pytest.mark.slow)])
def test_contrasts_have_the_right_second_derivatives(d):
    at, along = np.random.default_rng(0).normal(size=(2, 6, d))

    def derivatives(contrast):
        return jax.tree.leaves(jax.jit(lambda: jax.jvp(jax.grad(contrast), (at,), (along,)))())

    expected = derivatives(by_determinant)
    for contrast in (lz.c_ima, lambda jacobian: gram_contrast(jacobian.T @ jacobian)):
        np.testing.assert_allclose(derivatives(contrast), expected, rtol=1e-9, atol=1e-11)


def test_dependent_columns_have_no_finite_contrast():
    assert np.isnan(gram_contrast(np.array([[1.0, 2], [2, 1]])))
    assert jax.jit(lz.c_ima)(np.outer([1.0, 0, 0], [1, 2, 3])) == np.inf


def test_contrasts_make_no_batched_call():
    def calls(function):
        total = jax.grad(lambda stack: jnp.sum(jax.vmap(function)(stack)))
        return batched_lapack_calls(jax.jit(total).lower(np.ones((9, 4, 4))).as_text())

    assert calls(jnp.linalg.cholesky)
    assert not calls(gram_contrast) | calls(lz.c_ima)


@pytest.mark.slow
def test_the_analysis_of_a_gplvm_makes_no_batched_call(embedded, tmp_path):
    table = embedded.args[0]
    jax.config.update("jax_dump_ir_to", str(tmp_path))
    try:
        for fit in (embedded, lz.optimize(lz.models.gplvm, table, iterations=20, progress=False)):
            lz.project(fit, table[:3], draws=2, progress=False)
            lz.plot_c_ima(lz.orient(fit, progress=False))
            lz.plot_decoder(fit)
        lz.prior_jacobians(lz.kernels.RBF(), np.eye(3), 4)
        lz.audit_kernel(lz.kernels.RBF(), 3)
    finally:
        jax.config.update("jax_dump_ir_to", "")
    programs = "".join(path.read_text() for path in tmp_path.glob("*.mlir"))
    assert "@lapack_" in programs
    assert not batched_lapack_calls(programs)
