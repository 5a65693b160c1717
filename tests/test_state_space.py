"""The state-space prior against the dense one, and against covariances written out in NumPy."""

from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import numpy as jnp
from scipy.special import gammainc
from scipy.stats import multivariate_normal

from latentzoo.gp.kernels.stationary import RBF, Matern12, Matern32, Matern52
from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.priors.approximation import Approximation
from latentzoo.gp.priors.dense import DensePrior
from latentzoo.gp.priors.state_space import StateSpacePrior, _poisson_tails, has_states
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.tracing.latent_gp import latent_gp, process_prior

RNG = np.random.default_rng(0)
X = 1e6 + np.array([2.1, 0.3, 0.3, 4.0, 0.0, 2.1 + 1e-9, 900.0, 1.2, 0.35])[:, None]
ROWS, EYE = len(X), np.eye(len(X))
FIELD, TARGET = RNG.normal(size=(2, ROWS, 2))
PRECISION = RNG.uniform(0.2, 5, (ROWS, 2)) * (np.arange(2 * ROWS).reshape(ROWS, 2) % 5 > 0)
KERNELS = {
    "1/2": lambda s=0.8, a=1.4: Matern12(s, a),
    "3/2": lambda s=0.8, a=1.4: Matern32(s * np.ones(1), a, dims=[0]),
    "5/2": lambda s=0.8, a=1.4: Matern52(s, a),
    "sum": lambda s=0.8, a=1.4: Matern32(s, 0.5) + Matern12(3 * s, a),
}
slow = partial(pytest.param, marks=pytest.mark.slow)


def assert_close(ours, theirs, tolerance=1e-8):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, tolerance, tolerance, equal_nan=False)


def covariance_of(prior):
    return np.asarray(jit_lightly(DensePrior(prior.kernel, prior.x, prior.jitter).covariance)())


def posterior_of(covariance, precision):
    """The covariance given sites, the matrix from targets to weights, and ½ log det (I + K R)."""
    root = np.sqrt(precision)
    inner = np.eye(len(root)) + root[:, None] * covariance * root
    weights = root[:, None] * np.linalg.inv(inner) * root
    given = covariance - covariance @ weights @ covariance
    return given, weights, np.linalg.slogdet(inner)[1] / 2


def test_only_materns_on_the_first_input_and_their_sums_have_states():
    class Changed(Matern32):
        pass

    assert all(has_states(kernel()) for kernel in KERNELS.values())
    others = RBF(), Matern32() + RBF(), Matern32() * Matern12(), Changed(), Matern32(dims=[1])
    assert not any(map(has_states, (*others, Matern52(np.ones(2)), Matern52(np.eye(1)))))
    for kernel, x in (RBF(), X), (Matern32(), FIELD):
        with pytest.raises(ValueError, match="needs one input"):
            StateSpacePrior(kernel, x)


def test_the_noise_keeps_its_relative_accuracy_at_every_gap():
    lags = np.r_[0, np.logspace(-12, 3, 46), 0.999]
    tails = jit_lightly(lambda: _poisson_tails(5, jnp.asarray(lags)))()
    np.testing.assert_allclose(tails, gammainc(np.arange(1, 6)[:, None], lags), 1e-12)


@pytest.mark.parametrize("name", [slow("1/2"), slow("3/2"), slow("5/2"), "sum"])
def test_the_linear_maps_have_the_dense_covariances(name):
    prior = StateSpacePrior(KERNELS[name](), X, 0.01)
    posterior = jit_lightly(prior.given_precision)(PRECISION[:, 0])

    @jit_lightly
    def maps(posterior):
        root, deviation = prior.draw(EYE), posterior.deviation(EYE)
        squares = root @ root.T, deviation @ deviation.T, posterior.solve(EYE)
        return *squares, posterior.whiten(root), posterior.half_log_det(), prior.log_density(FIELD)

    covariance = covariance_of(prior)
    given, _, half_log_det = posterior_of(covariance, PRECISION[:, 0])
    density = multivariate_normal(cov=covariance).logpdf(FIELD.T).sum()
    assert_close(maps(posterior), (covariance, given, given, EYE, half_log_det, density))


@pytest.mark.parametrize("columns", [slow(1), 2])
def test_conditioning_and_whitening_give_the_dense_posterior(columns):
    prior, sites = StateSpacePrior(Matern32(0.8, 1.4), X), Sites(PRECISION[:, :columns], TARGET)
    key = jax.random.key(0)

    @jit_lightly
    def measures(conditioned):
        whitening, white = prior.whitening(sites), jax.random.normal(key, prior.noise_shape(2))
        root = jax.jacfwd(conditioned.field)(FIELD)[:, 1, :, 1]
        change = jax.jacfwd(whitening.to_white)(FIELD).reshape(2 * ROWS, -1)
        gaps = (
            whitening.from_white(whitening.to_white(FIELD)) - FIELD,
            whitening.draw(whitening.to_white(FIELD)) - conditioned.field(FIELD),
            whitening.log_det - jnp.linalg.slogdet(change)[1],
            prior.draw_given(sites, key) - conditioned.field(white),
        )
        return conditioned.log_evidence(), conditioned.field(0 * FIELD), root @ root.T, gaps

    dense = DensePrior(prior.kernel, X)
    evidence, mean = jit_lightly(lambda: (dense.log_evidence(sites), dense.mean_given(sites)[0]))()
    given = posterior_of(covariance_of(prior), sites.precision[:, -1])[0]
    assert_close(measures(jit_lightly(prior.condition)(sites)), (evidence, mean, given, [0] * 4))


def test_a_whitened_draw_takes_the_priors_own_noise():
    prior, white = StateSpacePrior(Matern32(0.8, 1.4), X), FIELD[:, :1]
    sites = Sites(PRECISION[:, :1], TARGET[:, :1])
    given = jit_lightly(prior.condition)(sites)
    expected = jit_lightly(lambda: (given.field(white), given.log_evidence()))()
    assert_close(jit_lightly(prior.whitened)(sites, white), expected)


def test_a_jitter_for_each_row_is_refused_since_the_points_are_sorted():
    with pytest.raises(ValueError, match="must be one number"):
        latent_gp("f", Matern32(), X, jitter=PRECISION[:, :1], structure="markov")


@pytest.mark.parametrize(("jitter", "kind"), [(0.1, StateSpacePrior), (np.ones(1100), DensePrior)])
def test_a_long_series_with_a_jitter_for_each_row_stays_dense(jitter, kind):
    x, exact = np.arange(1100.0), Approximation("none", None, None, None, None)
    assert type(process_prior("f", Matern32(), x, jitter, False, None, exact)[0]) is kind


def evidence_by_elimination(prior, sites):
    """Without the root of the precision, so that it has derivatives where that is zero."""
    total, covariance = 0, DensePrior.covariance(prior)
    for r, y in zip(jnp.broadcast_to(sites.precision, TARGET.shape).T, sites.target.T, strict=True):
        inner = EYE + covariance * r
        total -= (r * y) @ jnp.linalg.solve(inner, y) + jnp.linalg.slogdet(inner)[1]
    return total / 2


def through_condition(prior, sites):
    return prior.condition(sites).log_evidence()


@pytest.mark.parametrize(
    ("name", "columns", "evidence"),
    [
        ("3/2", 1, StateSpacePrior.log_evidence),
        slow("1/2", 2, through_condition),
        slow("5/2", 2, StateSpacePrior.log_evidence),
        slow("sum", 1, StateSpacePrior.log_evidence),
        slow("5/2", 1, through_condition),
        slow("sum", 2, through_condition),
    ],
)
def test_the_evidence_has_the_dense_first_and_second_derivatives(name, columns, evidence):
    point = np.array([0.8, 1.4, 0.01]), Sites(PRECISION[:, :columns], TARGET)
    direction = jax.tree.map(lambda leaf: np.cos(5 * leaf), point)

    def derivatives(evidence):
        def value(theta, sites):
            return evidence(StateSpacePrior(KERNELS[name](*theta[:2]), X, theta[2]), sites)

        return jit_lightly(lambda *at: jax.jvp(jax.value_and_grad(value, (0, 1)), at, direction))

    assert_close(derivatives(evidence)(*point), derivatives(evidence_by_elimination)(*point), 1e-7)


@pytest.mark.slow
def test_draws_densities_and_means_have_the_dense_slopes():
    def measures(prior):
        def values(theta, sites):
            built = prior(Matern52(*theta), X, 0.01)
            mean, weights = built.mean_given(sites)
            spread = jnp.sum((FIELD.T @ built.draw(EYE)) ** 2)
            return jnp.array([spread, built.log_density(FIELD), jnp.vdot(FIELD, mean + weights)])

        sites = Sites(PRECISION + 0.1, TARGET)
        return jit_lightly(jax.jacrev(values, (0, 1)))(np.array([0.8, 1.4]), sites)

    assert_close(measures(StateSpacePrior), measures(DensePrior), 1e-7)


@pytest.mark.parametrize("jitter", [None, slow(0.0)])
def test_very_precise_sites_lose_no_digits(jitter):
    x = np.array([3.0, 0.0, 1.0, 2.2, 0.4, 5.0, 4.1, 0.7, 6.0])[:, None]
    prior = StateSpacePrior(Matern52(0.8, 1.4), x, jitter)
    sites = Sites(np.array([1e10, 0, 1e10, 1, 1e10, 1e10, 0, 1e10, 1e10])[:, None], TARGET)

    @jit_lightly
    def measures(sites):
        conditioned = prior.condition(sites)
        evidences = prior.log_evidence(sites), conditioned.log_evidence()
        return evidences, conditioned.field(0 * FIELD), prior.mean_given(sites)

    covariance = covariance_of(prior)
    _, to_weights, half_log_det = posterior_of(covariance, sites.precision[:, 0])
    weights = to_weights @ TARGET
    evidence, mean = -np.vdot(TARGET, weights) / 2 - 2 * half_log_det, covariance @ weights
    assert_close(measures(sites), (evidence, evidence, mean, mean, weights), 1e-10)


@pytest.mark.parametrize(("name", "old", "jitter"), [("sum", X, 0.05), ("5/2", X[2:6], 0.0)])
def test_predictions_have_the_dense_conditional_distribution(name, old, jitter, monkeypatch):
    prior = StateSpacePrior(KERNELS[name](), old, jitter)
    new = DensePrior(prior.kernel, 1e6 + np.array([[5.0], [0.3], [-1], [1.7], [1.7]]))
    rows, count = len(old), len(old) + new.rows
    # One output for each normal and then for each row, so that the draws spell out both maps.
    monkeypatch.setattr(jax.random, "normal", lambda _, shape: jnp.eye(*shape))
    field = np.eye(rows, count + rows, count)
    draws = jit_lightly(lambda: prior.predict(field, new, jax.random.key(0), False))()
    root, slope = np.split(np.asarray(draws), [count], 1)
    joint = covariance_of(DensePrior(prior.kernel, np.r_[old, new.x], jitter))
    expected = np.linalg.solve(joint[:rows, :rows], joint[:rows, rows:]).T
    left = joint[rows:, rows:] - expected @ joint[:rows, rows:]
    assert_close((slope, root @ root.T), (expected, left))


@given(
    st.lists(st.sampled_from([0, 1e-9, 1e-5, 1e-2, 0.2, 1, 30, 1e5]), min_size=ROWS, max_size=ROWS),
    st.permutations(range(ROWS)),
    st.sampled_from([0, -3, 1e6]),
)
def test_any_spacing_and_order_gives_the_dense_evidence_and_mean(gaps, order, offset):
    x = (offset + np.cumsum(gaps))[order, None]
    prior, precision = StateSpacePrior(Matern52(0.8, 1.4), x), PRECISION[:, :1]
    s = np.sqrt(5) * abs(x - x.T) / 0.8
    covariance = 1.4**2 * ((1 + s + s**2 / 3) * np.exp(-s) + 1e-6 * EYE)
    _, to_weights, half_log_det = posterior_of(covariance, precision[:, 0])
    weights, sites = to_weights @ TARGET, Sites(precision, TARGET)
    assert_close(prior.log_evidence(sites), -np.vdot(TARGET, weights) / 2 - 2 * half_log_det)
    assert_close(prior.mean_given(sites), (covariance @ weights, weights))


def test_one_row_is_a_normal_distribution():
    prior = StateSpacePrior(Matern32(0.8, 2.0), np.zeros((1, 1)), 0.0)
    assert_close(jit_lightly(prior.draw)(FIELD[:1]), 2 * FIELD[:1])


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [Matern12, Matern32, Matern52])
def test_100_000_rows_within_a_lengthscale_agree_with_the_dense_prior_on_those_observed(kernel):
    rng = np.random.default_rng(1)
    x, white = rng.uniform(size=(100_000, 1)), rng.normal(size=(100_000, 1))
    sites = Sites(1e4 * (np.arange(len(x)) < 200)[:, None], np.sin(5 * x) + white / 100)

    def measures(prior, x, sites):
        def evidence(s):
            return prior(kernel(s, 1.4), x).log_evidence(sites)

        mean = prior(kernel(1.0, 1.4), x).mean_given(sites)[0]
        return jax.value_and_grad(evidence)(1.0), mean[:200]

    theirs = measures(DensePrior, x[:200], Sites(*(part[:200] for part in sites)))
    assert_close(
        jit_lightly(lambda sites: measures(StateSpacePrior, x, sites))(sites), theirs, 1e-7
    )
    prior = StateSpacePrior(kernel(1.0, 1.4), x)
    conditioned = jit_lightly(prior.condition)(sites)
    ours = conditioned.log_evidence(), conditioned.field(0 * white)[:200]
    assert_close(ours, (theirs[0][0], theirs[1]), 1e-7)
    assert_close(conditioned.posterior.whiten(prior.draw(white)), white, 1e-7)
