"""The inducing prior, against the dense prior on the same covariance."""

from dataclasses import dataclass

import jax
import numpy as np
import pytest
from helpers import assert_same_posterior, run_once
from hypothesis import given
from hypothesis import strategies as st

import latentzoo as lz
from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.linalg.low_rank import LowRank
from latentzoo.gp.priors.dense import DensePrior
from latentzoo.gp.priors.inducing import InducingPrior

RNG = np.random.default_rng(0)
X, LOCATIONS, FIELD = RNG.normal(size=(7, 2)), RNG.normal(size=(3, 2)), RNG.normal(size=(7, 2))
KERNEL, JITTER = lz.kernels.Matern52(np.array([0.8, 1.3]), 1.2), 1e-3
PRECISION = RNG.uniform(0.5, 3, (7, 2))
GAPS = PRECISION * (RNG.uniform(size=(7, 2)) > 0.3)


def explained(a, b):
    inner = KERNEL.matrix(LOCATIONS) + JITTER * np.eye(3)
    return KERNEL.matrix(a, LOCATIONS) @ jax.numpy.linalg.solve(inner, KERNEL.matrix(LOCATIONS, b))


@dataclass(frozen=True, eq=False)
class WrittenOut(DensePrior):
    def covariance(self):
        q = explained(self.x, self.x)
        return q + jax.numpy.diag(self.variances() - q.diagonal() + JITTER)


def both(compute, x=X):
    priors = (
        lambda x: InducingPrior(KERNEL, x, LOCATIONS, JITTER),
        lambda x: WrittenOut(KERNEL, x),
    )
    return jax.jit(lambda x: [compute(x, make) for make in priors])(x)


def assert_close(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-9), ours, theirs)


@given(st.integers(0, 2**32 - 1), st.sampled_from([1.0, 1e-6]))
def test_the_factor_is_a_square_root_even_of_dependent_features(seed, smallness):
    rng = np.random.default_rng(seed)
    diagonal, features = smallness * rng.uniform(0.5, 2, 6), rng.normal(size=(6, 2))[:, [0, 1, 1]]
    lower, identity, inverse, half_log_det = _factorise(LowRank(diagonal, features))
    matrix = np.diag(diagonal) + features @ features.T
    np.testing.assert_allclose(lower @ lower.T, matrix, atol=1e-7)
    np.testing.assert_allclose([identity, inverse], [np.eye(6)] * 2, atol=1e-6)
    np.testing.assert_allclose(2 * half_log_det, np.linalg.slogdet(matrix)[1], atol=1e-7)


@jax.jit
def _factorise(covariance):
    factor = covariance.factor()
    lower = factor.draw(np.eye(6))
    inverse = factor.solve(covariance.times(np.eye(6)))
    return lower, factor.whiten(lower), inverse, factor.half_log_det()


def test_densities_evidence_and_their_gradients():
    def compute(x, make):
        def evidence(x, precision, target):
            return make(x).log_evidence(Sites(precision, target))

        def given(precision):
            slopes = jax.value_and_grad(evidence, (0, 1, 2))(x, precision, FIELD)
            return slopes, make(x).mean_given(Sites(precision, FIELD))

        shared = np.tile(PRECISION[:, :1], 2)
        return make(x).log_density(FIELD), jax.lax.map(given, np.stack([GAPS, shared]))

    assert_close(*both(compute))


@pytest.mark.parametrize("precision", [PRECISION, PRECISION[:, :1]])
def test_conditioned_and_whitened_draws_have_the_same_law(precision):
    def law(draw, shape):
        spread = jax.jacfwd(draw)(np.zeros(shape)).reshape(FIELD.size, -1)
        return draw(np.zeros(shape)), spread @ spread.T

    def compute(x, make):
        prior, sites = make(x), Sites(precision, FIELD)
        conditioned = prior.condition(Sites(np.broadcast_to(precision, FIELD.shape), FIELD))
        whitening = prior.whitening(sites)
        return (
            conditioned.log_evidence(),
            law(conditioned.field, (2, *FIELD.shape)),
            law(lambda xi: prior.draw(whitening.to_white(xi)), FIELD.shape),
            whitening.log_det,
            whitening.from_white(whitening.to_white(FIELD)),
        )

    assert_close(*both(compute))


def test_draws_given_sites_and_predictions_follow_the_gaussian_formulas():
    prior, new = InducingPrior(KERNEL, X, LOCATIONS, JITTER), DensePrior(KERNEL, X[:3] + 0.4)

    def draws(key):
        predicted = (prior.predict(FIELD, new, key, joint) for joint in (True, False))
        return prior.draw_given(Sites(GAPS, FIELD), key), *predicted

    def moments():
        matrix, cross = WrittenOut(KERNEL, X).covariance(), explained(new.x, X)
        return matrix, cross, KERNEL.matrix(new.x) + JITTER * np.eye(3)

    count = 20_000
    drawn = jax.jit(lambda: jax.vmap(draws)(jax.random.split(jax.random.PRNGKey(0), count)))()
    matrix, cross, own = jax.device_get(jax.jit(moments)())
    posterior = np.linalg.inv(np.linalg.inv(matrix) + np.diag(GAPS[:, 1]))
    gain = cross @ np.linalg.inv(matrix)
    laws = [
        (posterior @ (GAPS * FIELD)[:, 1], posterior),
        *[(gain @ FIELD[:, 1], own - gain @ cross.T)] * 2,
    ]
    for values, (mean, covariance), joint in zip(drawn, laws, (True, True, False), strict=True):
        values, sd = np.asarray(values[..., 1]), np.sqrt(np.diag(covariance))
        assert np.abs((values.mean(0) - mean) / sd).max() < 4 / np.sqrt(count)
        gaps = (np.cov(values.T) - covariance) / np.outer(sd, sd)
        assert np.abs(gaps if joint else np.diag(gaps)).max() < 4 * np.sqrt(2 / count)


def test_jacobians_match_the_dense_prior_when_every_row_is_an_inducing_point():
    def moments():
        priors = InducingPrior(KERNEL, X, X, 1e-9), DensePrior(KERNEL, X, 1e-9)
        beliefs = (
            FIELD,
            Sites(GAPS, FIELD),
            Sites(PRECISION[:, :1], FIELD),
            Sites(np.full((7, 1), 1e12), FIELD),
        )
        return [[prior.jacobian_moments(given, LOCATIONS) for given in beliefs] for prior in priors]

    ours, dense = jax.jit(moments)()
    for pair in ((ours, dense), (dense[0], dense[3])):  # sites without noise are the field itself
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), *pair)


def test_nothing_in_a_gradient_is_n_by_n():
    y = np.random.default_rng(1).normal(size=(301, 3))

    def density(z):
        values = {"z": z, "lengthscale": np.ones(2), "amplitude": 1.0, "noise": 0.3, "f": y}
        model = lz.centered(lz.models.gplvm)
        trace = run_once(model, y, values=values, inducing=5, ima_weight=1.0)
        return trace["f"]["fn"].log_prob(y) + trace["c_ima"]["value"]

    program = str(jax.make_jaxpr(jax.grad(density))(y[:, :2]))
    assert "[301,5]" in program
    assert "301,301" not in program


@pytest.mark.parametrize(
    ("inducing", "message"),
    [(0, "at least 1"), (2.5, "whole number"), (8, "only 7"), (np.ones((3, 5)), "count, 2")],
)
def test_bad_inducing_points_are_named(inducing, message):
    with pytest.raises(ValueError, match=message):
        run_once(lambda: lz.latent_gp("f", KERNEL, X, inducing=inducing))


@pytest.mark.slow
def test_every_sampler_route_finds_one_posterior(ripley):
    def run(**route):
        return lz.sample(lz.models.gp_classification, *ripley, inducing=6, progress=False, **route)

    block = run()
    assert block.sampler == "block"
    for variant in ("noncentered", "riemannian"):
        assert_same_posterior(run(variant=variant, draws=2500), block, ["f", "lengthscale"])
    assert np.isfinite(lz.predict(block, ripley[0][:3], progress=False)["mean"]).all()
