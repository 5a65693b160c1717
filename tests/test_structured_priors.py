"""Each structured prior against a dense one with the same covariance, written out."""

from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import assert_same_posterior
from hypothesis import given
from hypothesis import strategies as st
from jax import numpy as jnp
from numpyro.contrib.hsgp.laplacian import eigenfunctions
from numpyro.contrib.hsgp.spectral_densities import spectral_density_matern
from numpyro.infer.util import potential_energy

import latentzoo as lz
from latentzoo.gp.kernels.stationary import AR1, RBF, Matern12, Matern32, Matern52, Periodic
from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.linalg.sine_basis import Box
from latentzoo.gp.priors.basis import BasisPrior
from latentzoo.gp.priors.dense import DensePrior
from latentzoo.gp.priors.grid import GridPrior
from latentzoo.gp.priors.markov import MarkovPrior

RNG = np.random.default_rng(0)
TIMES = np.sort(RNG.uniform(0, 5, 12))[:, None]
GRID = np.array([(a, b) for a in (0, 0.7, 1.1, 2.5) for b in (-1, 0.2, 1)])
PLANE = RNG.uniform(-1, 1, (12, 2))
FIELD, TARGET = RNG.normal(size=(2, 12, 2))
BOX = Box((0, 0), (1, 1), (20, 16), 4.5)


@dataclass(frozen=True, eq=False)
class Pair:
    """Both priors as functions of a lengthscale, and new points to predict at."""

    structured: object
    dense: object
    new: np.ndarray
    tolerance: float = 1e-7


def _markov(kernel, x, new):
    return Pair(lambda s: MarkovPrior(kernel(s), x), lambda s: DensePrior(kernel(s), x, 0), new)


def _plane_kernel(s):
    return RBF(s * jnp.array([1, 1.3]), 1.4)


def _grid_kernel(s):
    return _plane_kernel(s) * Periodic(2.0, 0.9, 1.7)


PAIRS = {
    "matern": _markov(
        lambda s: Matern12(s, 1.4), TIMES, np.r_[[[-1], [1], [1.01]], TIMES[-1:] + 1]
    ),
    "negative AR(1)": _markov(
        lambda s: AR1(-s, 0.5), np.arange(0.0, 36, 3)[:, None], np.array([[1.0], [2], [34], [35]])
    ),
    "grid": Pair(
        lambda s: GridPrior(_grid_kernel(s), GRID, 1e-12),
        lambda s: DensePrior(_grid_kernel(s), GRID, 1e-12),
        PLANE[:4],
    ),
    "basis": Pair(
        lambda s: BasisPrior(_plane_kernel(s), PLANE, BOX, 0.01),
        lambda s: DensePrior(_plane_kernel(s), PLANE, 0.01),
        PLANE[:4] / 2,
        1e-6,
    ),
}
each_pair = pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)


def sites_for(prior):
    precision = np.random.default_rng(1).uniform(0.2, 5, TARGET.shape)
    return Sites(
        prior.precision_projection()(precision) if isinstance(prior, GridPrior) else precision,
        TARGET,
    )


@each_pair
def test_densities_and_evidence_equal_the_dense_ones_with_their_slopes(pair):
    sites = sites_for(pair.structured(0.8))

    def measures(prior):
        def values(s):
            root, (mean, weights) = prior(s).draw(jnp.eye(12)), prior(s).mean_given(sites)
            return (
                prior(s).log_density(FIELD),
                prior(s).log_evidence(sites),
                root @ root.T,
                mean,
                weights,
            )

        return jax.tree.leaves(jax.jit(lambda s: jax.jvp(values, (s,), (1.0,)))(0.8))

    for ours, theirs in zip(measures(pair.structured), measures(pair.dense), strict=True):
        np.testing.assert_allclose(ours, theirs, 100 * pair.tolerance, 100 * pair.tolerance)


@each_pair
def test_draws_given_sites_have_the_dense_covariance_and_whitening_keeps_its_volume(pair):
    prior = pair.structured(0.8)
    sites = sites_for(prior)

    @jax.jit
    def jacobians():
        whitening = prior.whitening(sites)
        draw = jax.jacrev(lambda white: prior.condition(sites).field(white)[:, 1])
        back = whitening.from_white(whitening.to_white(FIELD))
        gap = whitening.draw(FIELD) - prior.draw(FIELD)
        change = jax.jacfwd(whitening.to_white)(FIELD).reshape(24, 24)
        return (
            draw(jnp.zeros(prior.noise_shape(2))).reshape(12, -1),
            change,
            whitening.log_det,
            back,
            gap,
        )

    root, change, log_det, back, gap = jacobians()
    expected = np.linalg.inv(
        np.linalg.inv(pair.dense(0.8).covariance()) + np.diag(sites.precision[:, 1])
    )
    np.testing.assert_allclose(root @ root.T, expected, atol=pair.tolerance)
    np.testing.assert_allclose(log_det, np.linalg.slogdet(change)[1])
    np.testing.assert_allclose(back, FIELD)
    np.testing.assert_allclose(gap, 0, atol=1e-9)


@each_pair
def test_predictions_have_the_dense_conditional_law(pair):
    dense, count = pair.dense(0.8), 20_000
    field, new = dense.draw(FIELD[:, :1]), DensePrior(dense.kernel, pair.new)
    keys = jax.random.split(jax.random.PRNGKey(0), count)
    draws = jax.jit(jax.vmap(lambda key: pair.structured(0.8).predict(field, new, key, True)))(keys)
    cross = np.asarray(dense.kernel.matrix(pair.new, dense.x))
    solved = np.linalg.solve(dense.covariance(), cross.T).T
    covariance = dense.kernel.matrix(pair.new) - solved @ cross.T + dense.jitter * np.eye(4)
    white = np.linalg.solve(np.linalg.cholesky(covariance), draws[..., 0].T - solved @ field)
    assert np.abs(white.mean(1)).max() < 4 / np.sqrt(count)
    assert np.abs(np.cov(white) - np.eye(4)).max() < 4 * np.sqrt(2 / count)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(0, 99))
def test_waves_multiply_as_the_matrix_of_numpyro_s_eigenfunctions(counts, seed):
    rng, inputs = np.random.default_rng(seed), len(counts)
    points, weights = rng.uniform(-1, 1, (5, inputs)), rng.uniform(size=(5, 1))
    waves = Box((0,) * inputs, (1,) * inputs, tuple(counts), 1.5).waves(points)

    @jax.jit
    def products():
        theirs = eigenfunctions(points, [1.5] * inputs, counts)
        ours = waves.matrix(), waves.gram(weights[:, 0]), waves.times(waves.against(weights))
        return ours, (theirs, theirs.T @ (weights * theirs), theirs @ theirs.T @ weights)

    for ours, theirs in zip(*products(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize("kernel", [Matern12, Matern32, Matern52])
def test_matern_spectra_equal_numpyro_s(kernel):
    lengths, frequency = np.array([0.5, 2.0]), np.array([1.3, 0.4])
    ours = kernel(lengths, 1.5).log_spectrum(frequency[None])
    theirs = spectral_density_matern(2, kernel.order, frequency, 1.5**2, lengths)
    np.testing.assert_allclose(np.exp(ours), theirs)


def counts_on(kernel, **prior):
    def model(x, y=None):
        lengthscale = numpyro.sample("lengthscale", dist.LogNormal(-0.3, 0.3))
        mean = numpyro.sample("mean", dist.Normal(1, 1))
        f = lz.latent_gp("f", kernel(lengthscale, 1.0), x, mean, **prior)
        numpyro.sample("y", dist.Poisson(jnp.exp(f)), obs=y)

    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "x", "prior"),
    [
        (Matern12, TIMES, {"structure": "markov"}),
        (RBF, GRID, {"structure": "grid"}),
        (RBF, TIMES, {"basis": 50}),
    ],
    ids=["markov", "grid", "basis"],
)
def test_the_posterior_is_the_dense_one_with_rows_shuffled_and_repeated(kernel, x, prior):
    rng = np.random.default_rng(1)
    x, y = x[np.r_[rng.permutation(12), 3]], rng.poisson(np.exp(rng.normal(1, 0.7, 13)))
    dense = lz.sample(counts_on(kernel), x, y, sampler="nuts", progress=False)
    for route in ({}, {"variant": "riemannian"}):
        fit = lz.sample(counts_on(kernel, **prior), x, y, progress=False, **route)
        assert_same_posterior(fit, dense, ["lengthscale", "mean", "f"])


def test_waves_that_have_died_out_leave_the_centered_gradient_finite():
    def model():
        lengthscale = numpyro.sample("lengthscale", dist.LogNormal())
        lz.latent_gp("f", RBF(lengthscale, 1.0), np.linspace(0, 10, 30), basis=100)

    point = {"lengthscale": np.log(5.0), "f": np.linspace(-1, 1, 30)}
    energy = jax.jit(jax.value_and_grad(partial(potential_energy, lz.centered(model), (), {})))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(energy(point)))
