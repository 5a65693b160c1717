"""The Vecchia prior's algebra, alone and in sums, against dense NumPy."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import numpy as jnp
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from vecchia_oracles import matern, posterior, rough_field, vecchia_covariance

import latentzoo as lz
from latentzoo.gp.linalg.gaussian_sites import Sites, standard_normal_log_density
from latentzoo.gp.linalg.neighbours import max_min_order, nearest_earlier
from latentzoo.gp.linalg.schedule import Schedule
from latentzoo.gp.priors.base import weighted_field
from latentzoo.gp.priors.dense import DensePrior
from latentzoo.gp.priors.neighbourhoods import Metric
from latentzoo.gp.priors.vecchia import VecchiaPrior
from latentzoo.gp.sums.by_process import Parts
from latentzoo.gp.sums.prior import SumPrior
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.kernels import RBF, Matern12, Matern32

RNG = np.random.default_rng(0)
X = RNG.uniform(size=(24, 2))
SITES = Sites(RNG.uniform(0, 6, (24, 1)) * (np.arange(24)[:, None] != 5), RNG.normal(size=(24, 1)))
JITTER = 1e-6


def vecchia(neighbours, lengthscale=0.4, x=X, kernel=Matern32):
    return VecchiaPrior(kernel(lengthscale), x, neighbours, Metric((1.0,) * x.shape[1]), JITTER)


def covariance_of(neighbours):
    exact = matern(X, X, 0.4, 1.5) + JITTER * np.eye(len(X))
    return vecchia_covariance(exact, vecchia(neighbours).sets())


def linear_map(function, shape):
    """The shift and the matrix of an affine function."""

    def both(zero):
        return function(zero).ravel(), jax.jacfwd(function)(zero).reshape(-1, zero.size)

    return jax.device_get(jit_lightly(both)(np.zeros(shape)))


@st.composite
def point_sets(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    points = rng.uniform(size=(draw(st.integers(2, 80)), draw(st.integers(1, 3))))
    return np.unique(np.round(points * 8), axis=0) if draw(st.booleans()) else points


@given(point_sets(), st.integers(1, 12))
def test_each_point_is_the_farthest_left_and_has_the_nearest_earlier_ones(points, count):
    ordered = points[max_min_order(points)]
    distances, earlier = cdist(ordered, ordered), nearest_earlier(ordered, count)
    for point in range(1, len(points)):
        gaps = distances[point:, :point].min(1)
        assert gaps[0] == pytest.approx(gaps.max())
        found = earlier[point][earlier[point] >= 0]
        np.testing.assert_allclose(
            distances[point, found], np.sort(distances[point, :point])[:count]
        )
    schedule = Schedule.of(np.arange(len(points)), earlier)
    chunks = np.r_[np.ravel(schedule.slots // schedule.width), 0]
    assert len(set(schedule.slots)) == len(points) and (chunks[:-1] > chunks[earlier].T).all()


@given(point_sets(), st.randoms())
def test_the_order_of_rows_does_not_change_the_neighbours(points, random):
    def neighbours(x):
        centred = x - x.mean(0)  # as in the zoo, where the order moves the last digits
        sets = VecchiaPrior(Matern12(), centred, 4, Metric.of_data(Matern12(), centred)).sets()
        return {tuple(x[point]): x[[e for e in near if e >= 0]].tolist() for point, *near in sets}

    assert neighbours(points) == neighbours(np.array(random.sample(list(points), len(points))))


@pytest.mark.parametrize("kernel", [Matern32, pytest.param(RBF, marks=pytest.mark.slow)])
def test_with_all_earlier_points_it_is_the_dense_prior(kernel):
    field, (precision, target) = RNG.normal(size=(24, 2)), SITES
    sites = Sites(np.hstack([precision, precision[::-1]]), np.hstack([target, -target]))

    def answers(lengthscale, prior_at):
        prior = prior_at(lengthscale)
        return jnp.r_[
            prior.log_density(field), prior.log_evidence(sites), prior.mean_given(sites)[0][3]
        ]

    def with_slopes(prior_at):
        return jit_lightly(jax.value_and_grad(lambda s: answers(s, prior_at) @ np.r_[1.0:5]))(0.2)

    dense = with_slopes(lambda s: DensePrior(kernel(s), X, JITTER))
    np.testing.assert_allclose(with_slopes(lambda s: vecchia(23, s, kernel=kernel)), dense, 1e-6)


def test_draws_and_density_are_those_of_the_regressions():
    prior, expected = vecchia(3), covariance_of(3)
    root = linear_map(prior.draw, (24, 1))[1]
    np.testing.assert_allclose(root @ root.T, expected, atol=1e-9)
    density = multivariate_normal(cov=expected).logpdf(SITES.target[:, 0])
    assert jit_lightly(prior.log_density)(SITES.target) == pytest.approx(density)


def assert_weights_are_exact(prior, covariance):
    """Weighted noise must give the evidence, mean and covariance of the dense calculation."""
    shape, seen = prior.noise_shape(1), SITES.precision[:, 0] > 0

    def log_weight(white):
        given = prior.condition(SITES)
        return given.log_evidence() + weighted_field(given, white)[1] - jnp.sum(white**2) / 2

    shift, matrix = linear_map(lambda white: prior.condition(SITES).field(white), shape)
    slope, curvature = linear_map(jax.grad(log_weight), shape)
    spread = np.linalg.inv(-curvature)
    total = jit_lightly(log_weight)(np.zeros(shape)) + slope @ spread @ slope / 2
    total += np.linalg.slogdet(spread)[1] / 2

    precision, y = SITES.precision[seen, 0], SITES.target[seen, 0]
    noisy = covariance[np.ix_(seen, seen)] + np.diag(1 / precision)
    evidence = multivariate_normal(cov=noisy).logpdf(y) + np.log(2 * np.pi / precision).sum() / 2
    gain = np.linalg.solve(noisy, covariance[seen]).T
    assert total == pytest.approx(evidence, abs=1e-7)
    np.testing.assert_allclose(shift + matrix @ spread @ slope, gain @ y, atol=1e-7)
    left = covariance - gain @ covariance[seen]
    np.testing.assert_allclose(matrix @ spread @ matrix.T, left, atol=1e-7)
    return np.abs(spread - np.eye(len(spread))).max()


def test_the_weight_makes_up_for_the_incomplete_factor():
    assert assert_weights_are_exact(vecchia(2), covariance_of(2)) > 0.01


def field_term(**options):
    return lz.terms.gp("field", Matern32(0.4), X, neighbours=2, jitter=JITTER, **options)


def test_a_sum_with_columns_groups_and_an_effect_for_each_row_is_exact():
    groups, weights = np.arange(24) % 3, RNG.uniform(0.5, 2, 24)
    prior = SumPrior(
        (
            lz.terms.linear("beta", np.c_[np.ones(24), X[:, 0]], 2.0),
            field_term(by=weights),
            lz.terms.iid("own", np.arange(24), 0.3),
            lz.terms.iid("group", groups, 0.7),
        )
    )
    assert len(Parts.of(prior.terms).own) == 1 and not prior.conditions_exactly
    covariance = weights[:, None] * covariance_of(2) * weights + 4 * (1 + np.outer(*[X[:, 0]] * 2))
    assert_weights_are_exact(
        prior, covariance + 0.09 * np.eye(24) + 0.49 * (groups == groups[:, None])
    )

    def gap(white):
        given = prior.condition(SITES)
        return sum(prior.at_rows(given.terms(white)).values()) - given.field(white)

    np.testing.assert_allclose(
        jit_lightly(gap)(RNG.normal(size=prior.noise_shape(1))), 0, atol=1e-12
    )


def test_copies_for_groups_take_the_exact_sparse_factor():
    groups = np.arange(24) % 2
    prior = SumPrior((field_term(by=pd.Categorical(groups)),))
    assert prior.conditions_exactly
    assert assert_weights_are_exact(prior, covariance_of(2) * (groups == groups[:, None])) < 1e-9


@pytest.mark.slow
def test_a_long_series_in_a_sum_is_conditioned_exactly():
    series = lz.terms.gp("series", Matern32(0.4), X[:, 0], structure="markov", jitter=JITTER)
    prior = SumPrior((lz.terms.linear("level", np.ones(24), 2.0), series))
    assert Parts.of(prior.terms) and prior.conditions_exactly
    covariance = 4 + matern(X[:, :1], X[:, :1], 0.4, 1.5) + JITTER * np.eye(24)
    assert assert_weights_are_exact(prior, covariance) < 1e-7


def test_the_riemannian_coordinates_carry_the_prior():
    def both(xi):
        whitening = vecchia(2).whitening(SITES)
        white = whitening.to_white(xi)
        density = standard_normal_log_density(white) + whitening.log_det
        return whitening.draw(white), density, whitening.from_white(white)

    field, density, back = jit_lightly(both)(SITES.target)
    volume = np.linalg.slogdet(linear_map(lambda xi: both(xi)[0], (24, 1))[1])[1]
    expected = multivariate_normal(cov=covariance_of(2)).logpdf(field[:, 0]) + volume
    assert density == pytest.approx(expected)
    np.testing.assert_allclose(back, SITES.target, atol=1e-9)


def test_prediction_with_every_neighbour_is_kriging():
    new, count = np.vstack([RNG.uniform(size=(4, 2)), X[:1]]), 4000
    field = rough_field(X, 0.4, 1.5, RNG)
    draws = jit_lightly(
        lambda g: vecchia(40).predict(g, vecchia(40, x=new), jax.random.key(0), True)
    )(np.tile(field[:, None], count))
    cross = matern(new, X, 0.4, 1.5)
    gain = cross @ np.linalg.inv(matern(X, X, 0.4, 1.5) + JITTER * np.eye(24))
    left = matern(new, new, 0.4, 1.5) + JITTER * np.eye(5) - gain @ cross.T
    white = np.linalg.solve(np.linalg.cholesky(left), draws - (gain @ field)[:, None])
    assert np.abs(white.mean(1)).max() < 4 / count**0.5
    assert np.abs(np.cov(white) - np.eye(5)).max() < 4 * (2 / count) ** 0.5


@pytest.mark.parametrize(
    ("kernel", "order", "neighbours"), [(Matern12, 0.5, 15), (Matern32, 1.5, 30)]
)
def test_the_default_count_is_within_a_tenth_of_a_posterior_sd(kernel, order, neighbours):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(1000, 2))
    y = rough_field(x, 0.1, order, rng) + 0.2 * rng.normal(size=1000)
    prior = lz.terms.gp("f", kernel(0.1), x, approximation="vecchia").prior
    assert prior.neighbours == neighbours
    exact = matern(x, x, 0.1, order)
    mean, covariance = posterior(exact, y, 0.2)
    sds = np.sqrt(np.diag(covariance))
    found = jit_lightly(prior.mean_given)(Sites(np.full((1000, 1), 25.0), y[:, None]))[0][:, 0]
    assert np.abs((found - mean) / sds).max() < 0.1
    own = posterior(vecchia_covariance(exact + JITTER * np.eye(1000), prior.sets()), y, 0.2)[1]
    assert np.abs(np.sqrt(np.diag(own)) / sds - 1).max() < 0.1


def test_repeated_places_merge():
    term = lz.terms.gp("f", Matern12(), np.vstack([X, X[:3]]), neighbours=3, merge_duplicates=False)
    assert term.size == 24 and (term.design.codes[-3:] == term.design.codes[:3]).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"neighbours": 0}, "neighbours must be a whole number of at least 1"),
        ({"neighbours": 10**6}, "neighbours must be a whole number of at most 1,000"),
        ({"neighbours": 5, "basis": 8}, "leave out neighbours"),
        ({"neighbours": 5, "approximation": "none"}, "leave out neighbours"),
        ({"neighbours": 5, "structure": "grid"}, "takes no approximation"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        lz.latent_gp("f", RBF(), X, **options)


def test_latent_inputs_are_refused():
    with pytest.raises(ValueError, match="Vecchia neighbours need the inputs of 'f' as NumPy"):
        lz.sample(lz.models.gplvm, RNG.normal(size=(9, 3)), approximation="vecchia")
