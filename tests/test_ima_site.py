import jax
import numpy as np
import pytest
from helpers import run_once
from numpyro.infer.util import log_density

import latentzoo as lz
from latentzoo.gp.priors.dense import DensePrior

RNG = np.random.default_rng(0)
Z, FIELD = RNG.normal(size=(7, 2)), RNG.normal(size=(7, 3))
SCALES, STEP = np.array([1.0, 10.0, 100.0]), 1e-4


def moments_by_differences(kernel, jitter):
    """The Jacobian's mean and covariance at each row, from differences of the GP's predictions."""
    inverse = np.linalg.inv(kernel.matrix(Z) + jitter * np.eye(len(Z)))
    difference = np.hstack([np.eye(2), -np.eye(2)]) / (2 * STEP)
    for z in Z:
        points = z + STEP * np.vstack([np.eye(2), -np.eye(2)])
        cross = np.asarray(kernel.matrix(points, Z))
        covariance = kernel.matrix(points) - cross @ inverse @ cross.T
        yield (difference @ cross @ inverse @ FIELD).T, difference @ covariance @ difference.T


@pytest.mark.parametrize("family", [lz.kernels.RBF, lz.kernels.Matern32, lz.kernels.Matern52])
def test_the_jacobian_and_the_site_match_finite_differences(family):
    kernel = family(np.array([0.8, 1.3]), 1.2)
    means, covariances = map(np.array, zip(*moments_by_differences(kernel, 1e-3), strict=True))
    mean, covariance = DensePrior(kernel, Z, 1e-3).jacobian_moments(FIELD)
    np.testing.assert_allclose(mean, means, atol=2e-3)
    np.testing.assert_allclose(covariance, covariances, atol=5e-3)

    def decoder():
        with lz.record_ima(weight=2.0):
            lz.latent_gp("f", kernel, Z, 5.0, outputs=3, jitter=1e-3, scale=SCALES)

    trace = run_once(lz.centered(decoder), values={"f": 5 + SCALES * FIELD})
    grams = means.mT @ means + 3 * covariances
    expected = np.log(grams[:, 0, 0] * grams[:, 1, 1] / np.linalg.det(grams)) / 2
    np.testing.assert_allclose(trace["c_ima"]["value"], expected.mean(), rtol=1e-3)
    np.testing.assert_allclose(
        trace["ima_penalty"]["fn"].log_factor, -2 * expected.sum(), rtol=1e-3
    )


def test_identical_and_isolated_rows_keep_the_gradient_and_the_site_finite():
    z = np.vstack([Z[:1], Z[:5], [[90.0, 90.0]]])
    values = {"lengthscale": np.ones(2), "amplitude": 1.0, "noise": 0.3, "f_white": FIELD}

    def density(z):
        total, trace = log_density(
            lz.models.gplvm, (FIELD,), {"kernel": "matern32"}, values | {"z": z}
        )
        return total, trace["c_ima"]["value"]

    gradient, contrast = jax.jit(jax.grad(density, has_aux=True))(z)
    assert np.isfinite(gradient).all()
    assert 0 < contrast < np.inf


def test_kernels_and_shapes_without_a_contrast_say_so():
    with pytest.raises(ValueError, match="Matern 1/2"):
        lz.sample(lz.models.gplvm, FIELD, kernel="matern12")

    def too_few_outputs():
        with lz.record_ima():
            lz.latent_gp("f", lz.kernels.RBF(), Z)

    with pytest.raises(ValueError, match="as many outputs"):
        run_once(too_few_outputs)


@pytest.mark.arviz
def test_a_gplvm_fit_holds_c_ima_for_each_draw_and_nothing_square(embedded):
    posterior = embedded.idata.posterior
    assert (embedded.sampler, embedded.variant) == ("hmc", "tuned")
    assert posterior["c_ima"].dims == ("chain", "draw")
    assert posterior["z"].dims[2:] == ("row", "latent")
    assert list(posterior["f"]["output"].values) == ["x1", "x2", "x3", "x4"]
    assert max(site[0, 0].size for site in posterior.data_vars.values()) < 12**2

    draw = {name: site.values[1, 7] for name, site in posterior.data_vars.items()}
    stored = draw.pop("c_ima")
    again = run_once(lz.centered(lz.models.gplvm), *embedded.args, values=draw)["c_ima"]["value"]
    np.testing.assert_allclose(stored, again, rtol=1e-6)
