"""The Fisher metric against formulas written by hand, and against simulated scores."""

from functools import cache, partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import numpy as jnp
from jax.flatten_util import ravel_pytree
from numpyro.infer.util import constrain_fn, potential_energy
from scipy.linalg import block_diag
from scipy.special import expit

import latentzoo as lz
from latentzoo.gp.geometry.fisher import FisherMetric
from latentzoo.gp.geometry.metric import Metric
from latentzoo.gp.tracing.joint import Joint

RNG = np.random.default_rng(0)
X, Y = RNG.uniform(-2, 2, (5, 2)), np.array([0, 1, 1, 0, 1])
THETA, WHITE = np.array([0.4, -0.2, 0.3]), RNG.normal(size=5)  # log amplitude, log lengthscales
TABLE = RNG.normal(size=(4, 2))
# ravel_pytree sorts sites: amplitude, the latent, lengthscale. These put (latent, θ) in that order.
SORTED = np.ix_(*[[5, 0, 1, 2, 3, 4, 6, 7]] * 2)


def logistic(x, y):
    lengthscale = numpyro.sample("lengthscale", dist.LogNormal(0, 0.5).expand([2]).to_event(1))
    amplitude = numpyro.sample("amplitude", dist.Gamma(3, 2))
    f = lz.latent_gp("f", lz.kernels.RBF(lengthscale, amplitude), x, jitter=1e-3)
    numpyro.sample("y", dist.Bernoulli(logits=f), obs=y)


def embedding(y, seen=True, inducing=None):
    z = numpyro.sample("z", dist.Normal().expand([4, 2]).to_event(2))
    amplitude, noise = (numpyro.sample(name, dist.LogNormal()) for name in ("amplitude", "noise"))
    f = lz.latent_gp(
        "f", lz.kernels.RBF(1.0, amplitude), z, outputs=2, jitter=1e-3, inducing=inducing
    )
    numpyro.sample("y", dist.Normal(f, noise).mask(seen), obs=y)


def rbf(x, log_amplitude):
    squared = np.square(x[:, None] - x).sum(-1)
    return np.exp(2 * log_amplitude - squared / 2) + 1e-3 * np.eye(len(x))


def covariance(theta):
    return rbf(X / np.exp(theta[1:]), theta[0])


def slopes(function, at):
    steps = 1e-5 * np.eye(len(at))
    return np.array([function(at + step) - function(at - step) for step in steps]) / 2e-5


def covariance_information(function, at):
    relative = np.linalg.solve(function(at), slopes(function, at))
    return np.einsum("aij,bji->ab", relative, relative) / 2


def prior_curvature(theta):
    return np.diag([2 * np.exp(theta[0]), 4, 4])


def poster_blocks(white, theta):
    lower = np.linalg.cholesky(covariance(theta))
    chance = expit(lower @ white)
    r = np.diag(chance * (1 - chance))
    moved = (slopes(lambda t: np.linalg.cholesky(covariance(t)), theta) @ white).T
    cross = lower.T @ r @ moved
    blocks = [
        [lower.T @ r @ lower + np.eye(5), cross],
        [cross.T, moved.T @ r @ moved + prior_curvature(theta)],
    ]
    return np.block(blocks)[SORTED]


def point(latent, theta=THETA, name="f_white"):
    return {"lengthscale": theta[1:], name: latent, "amplitude": theta[0]}


@cache
def metric_of(variant):
    return jax.jit(lz.fisher_metric(getattr(lz, variant)(logistic), X, Y))


@given(st.integers(0, 2**32))
def test_the_noncentered_metric_is_the_posters(seed):
    white, theta = np.split(np.random.default_rng(seed).normal(size=8), [5])
    found = metric_of("noncentered")(point(white, theta))
    np.testing.assert_allclose(found, poster_blocks(white, theta), rtol=1e-5, atol=1e-6)


def test_the_centered_metric_by_hand():
    f = WHITE / 2
    latent = np.diag(expit(f) * expit(-f)) + np.linalg.inv(covariance(THETA))
    parameters = covariance_information(covariance, THETA) + prior_curvature(THETA)
    found = metric_of("centered")(point(f, name="f"))
    np.testing.assert_allclose(found, block_diag(latent, parameters)[SORTED], atol=1e-7)


@pytest.mark.slow
def test_the_riemannian_metric_is_the_posters_in_other_coordinates():
    model, (flat, unravel) = lz.riemannian(logistic), ravel_pytree(point(WHITE))
    sites = jax.jit(lambda q: constrain_fn(model, (X, Y), {}, unravel(q), True))

    def noncentered(q):
        lower = np.linalg.cholesky(covariance(q[[0, 6, 7]]))
        return np.r_[q[0], np.linalg.solve(lower, sites(q)["f"]), q[6:]]

    flat = np.asarray(flat)
    jacobian = slopes(noncentered, flat).T
    expected = jacobian.T @ poster_blocks(noncentered(flat)[1:6], THETA) @ jacobian
    assert not np.allclose(jacobian, np.eye(8), atol=0.1)
    np.testing.assert_allclose(metric_of("riemannian")(point(WHITE)), expected, atol=1e-7)


def assert_score_covariance(model, values, simulated, information):
    flat, unravel = ravel_pytree(values)
    score = jax.grad(lambda q, y: potential_energy(model, (y,), {}, unravel(q)))
    scores = np.asarray(jax.jit(jax.vmap(score, (None, 0)))(flat, simulated))
    scores = scores - scores.mean(0)  # which removes the prior's score
    products = scores[:, :, None] * scores[:, None]
    error = products.std(0) / np.sqrt(len(scores))
    assert (np.abs(products.mean(0) - information) < 4.5 * error + 1e-9).all()
    assert error.max() < 0.03 * information.max()


def test_the_metric_is_the_covariance_of_the_score_plus_the_priors_term():
    chance = expit(np.linalg.cholesky(covariance(THETA)) @ WHITE)
    labels = np.random.default_rng(1).binomial(1, chance, (20_000, 5))
    prior = block_diag(np.eye(5), prior_curvature(THETA))[SORTED]
    information = metric_of("noncentered")(point(WHITE)) - prior
    assert_score_covariance(partial(logistic, X), point(WHITE), labels, information)


def test_a_gplvms_metric_includes_its_inputs():
    rng = np.random.default_rng(2)
    z, white = rng.normal(size=(2, 4, 2))
    values = {"z": z, "f_white": white, "amplitude": 0.2, "noise": -0.5}
    tables = rng.normal(np.linalg.cholesky(rbf(z, 0.2)) @ white, np.exp(-0.5), (20_000, 4, 2))
    information = jax.jit(lz.fisher_metric(embedding, TABLE))(values) - np.eye(18)
    assert_score_covariance(embedding, values, tables, information)


def test_a_centered_gplvms_closed_form():
    q = np.random.default_rng(3).normal(size=18)  # amplitude, f, noise, z
    found = jax.jit(lz.fisher_metric(lz.centered(embedding), TABLE).matrix)(q)
    shaping = [0, *range(10, 18)]
    expected = 2 * covariance_information(lambda t: rbf(t[1:].reshape(4, 2), t[0]), q[shaping])
    np.testing.assert_allclose(found[np.ix_(shaping, shaping)], expected + np.eye(9), atol=1e-7)


@pytest.mark.parametrize("missing", [pytest.param(False, marks=pytest.mark.slow), True])
def test_an_integrated_gplvms_closed_form(missing):
    seen = np.ones((4, 2), bool)
    seen[1, 0] = not missing
    q = np.random.default_rng(4).normal(size=10) / 2  # amplitude, noise, z

    def noisy(rows, t):
        return rbf(t[2:].reshape(4, 2)[rows], t[0]) + np.exp(2 * t[1]) * np.eye(rows.sum())

    expected = np.eye(10) + sum(covariance_information(partial(noisy, rows), q) for rows in seen.T)
    metric = FisherMetric.of(Joint(partial(embedding, TABLE, seen)))
    np.testing.assert_allclose(jax.jit(metric.matrix)(q), expected, atol=1e-7)


@pytest.mark.slow
def test_the_metric_under_inducing_points_is_that_of_their_covariance():
    q = np.random.default_rng(5).normal(size=10) / 2  # amplitude, noise, z

    def noisy(t):
        full, ends = rbf(t[2:].reshape(4, 2), t[0]), [0, 3]
        cross = (full - 1e-3 * np.eye(4))[:, ends]
        explained = cross @ np.linalg.solve(full[np.ix_(ends, ends)], cross.T)
        return explained + np.diag(np.diag(full - explained) + np.exp(2 * t[1]))

    metric = FisherMetric.of(Joint(partial(embedding, TABLE, inducing=2)))
    expected = np.eye(10) + 2 * covariance_information(noisy, q)
    np.testing.assert_allclose(jax.jit(metric.matrix)(q), expected, atol=1e-7)


def nested(y):
    warp = lz.latent_gp("warp", lz.kernels.RBF(), X[:3], jitter=1e-2)
    f = lz.latent_gp("f", lz.kernels.RBF(), warp, jitter=1e-2)
    numpyro.sample("y", dist.Poisson(jnp.exp(f)), obs=y)


@pytest.mark.parametrize(
    ("model", "args"),
    [
        pytest.param(logistic, (X, Y), id="noncentered"),
        pytest.param(lz.centered(embedding), (TABLE,), id="centered gplvm", marks=pytest.mark.slow),
        pytest.param(lz.riemannian(logistic), (X, Y), id="riemannian", marks=pytest.mark.slow),
        pytest.param(
            lz.riemannian(embedding), (TABLE,), id="whitened gplvm", marks=pytest.mark.slow
        ),
        pytest.param(lz.centered(nested), (Y[:3],), id="nested", marks=pytest.mark.slow),
    ],
)
def test_the_structured_operations_agree_with_the_matrix(model, args):
    metric = lz.fisher_metric(model, *args)
    size = Joint(partial(model, *args), fields_apart=False).size
    q, velocity = np.random.default_rng(5).normal(size=(2, size)) / 2
    matrix = jax.jit(metric.matrix)
    inverse = np.linalg.inv(matrix(q))
    expected = np.einsum("jkl,lj->k", slopes(matrix, q), inverse)
    found = jax.jit(metric.divergence)(q, inverse)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
    length = jax.jit(metric.squared_length)(q, velocity)
    np.testing.assert_allclose(length, velocity @ matrix(q) @ velocity, rtol=1e-10)


@pytest.mark.parametrize("path", ["noise", "lengthscale"])
def test_latent_inputs_that_reach_the_covariance_twice_are_differentiated_in_full(path):
    def model():
        z = numpyro.sample("z", dist.Normal().expand([3, 2]).to_event(2))
        f = lz.latent_gp("f", lz.kernels.RBF(z.std() if path == "lengthscale" else 1.0), z)
        noise = jnp.exp(z[:, 0]) if path == "noise" else 0.5
        numpyro.sample("y", dist.Normal(f, noise), obs=np.array([0.3, -1, 0.8]))

    metric = FisherMetric.of(Joint(model))
    q, velocity = np.random.default_rng(5).normal(size=(2, 6)) / 2
    length = jax.jit(metric.squared_length)(q, velocity)
    np.testing.assert_allclose(length, velocity @ jax.jit(metric.matrix)(q) @ velocity)


def test_a_given_metrics_divergence():
    class Outer(Metric):
        def matrix(self, q):
            return jnp.eye(len(q)) + jnp.outer(q, q)

    q = np.linspace(-1, 2, 11)  # more directions than are taken at once
    inverse = np.linalg.inv(Outer().matrix(q))
    expected = inverse @ q + q * np.trace(inverse)
    np.testing.assert_allclose(jax.jit(Outer().divergence)(q, inverse), expected)


def test_christoffel_symbols_of_the_hyperbolic_plane():
    expected = np.zeros((2, 2, 2))
    expected[0, 0, 1] = expected[0, 1, 0] = expected[1, 1, 1] = -1 / 3
    expected[1, 0, 0] = 1 / 3
    found = lz.christoffel_symbols(lambda v: jnp.eye(2) / v["y"] ** 2, {"x": 1, "y": 3})
    np.testing.assert_allclose(found, expected, atol=1e-14)
    with pytest.raises(ValueError, match="limit is 256"):
        lz.christoffel_symbols(lambda v: jnp.eye(300), np.zeros(300))


def test_values_of_another_variant_are_refused():
    with pytest.raises(ValueError, match="f_white"):
        metric_of("noncentered")(point(WHITE, name="f"))


@pytest.mark.parametrize(
    ("model", "args", "keywords"),
    [
        (lz.riemannian(logistic), (np.zeros((3000, 2)), np.zeros(3000)), {}),
        (lz.models.gplvm, (RNG.normal(size=(400, 2)),), {}),
        (lz.models.gplvm, (RNG.normal(size=(1500, 2)),), {"variant": "marginal"}),
    ],
    ids=["many latents", "many derivatives", "many inputs"],
)
def test_a_large_problem_is_refused_with_the_sampler_to_use(model, args, keywords):
    with pytest.raises(ValueError, match=r'dense metric.*use sampler="nuts"'):
        lz.sample(model, *args, sampler="rmhmc", progress=False, **keywords)
