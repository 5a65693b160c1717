"""Finding true sources, the embedding, and the IMA penalty under sampling."""

from itertools import islice

import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import assert_mean, edited, mean_and_error
from scipy.spatial.distance import pdist
from scipy.stats import ortho_group

import latentzoo as lz


@pytest.mark.slow
def test_sources_are_recovered_from_a_map_that_is_not_conformal():
    y, sources, _ = lz.datasets.polar(150, 2, seed=100)
    fit = lz.recover_sources(1e4 * y + 1e6, inducing=15, progress=False)
    start = fit.idata.optimisation["start"][fit.idata.attrs["best_restart"]]
    assert lz.mcc(sources, lz.embedding(fit)) > max(0.97, lz.mcc(sources, start))
    assert np.abs(fit.idata.posterior["z"]).max() < np.sqrt(3)
    assert lz.diagnose(fit).ok


@pytest.mark.parametrize("count", [1, 2])
def test_starts_survive_duplicate_rows_and_separate_clusters(count):
    cluster = np.random.default_rng(0).normal(size=(30, 3))
    y = np.vstack([cluster, cluster + 100, np.repeat(cluster[:1], 25, 0)])
    for start in islice(_candidates(y, count, 0), 3):
        assert start.shape == (85, count)
        assert 0 < start.min() < start.max() < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"latent_dim": 3}, "only 2"), ({"latent_dim": "2"}, "whole"), ({"inducing": 11}, "only 10")],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        lz.recover_sources(lz.datasets.mobius(10).y, **options)


def test_the_embedding_undoes_each_draw_s_rotation_and_lengthscales(embedded, classifier):
    fit, rng = edited(embedded), np.random.default_rng(0)
    z, lengthscale = (fit.idata.posterior[name].values for name in ("z", "lengthscale"))
    shape = rng.normal(size=z.shape[2:])
    for draw in np.ndindex(z.shape[:2]):
        z[draw] = (shape @ ortho_group.rvs(2, random_state=rng) + rng.normal()) * lengthscale[draw]
    np.testing.assert_allclose(pdist(lz.embedding(fit)), pdist(shape))
    with pytest.raises(ValueError, match="no embedding"):
        lz.embedding(classifier)


def test_drawn_jacobians_have_the_second_moment_that_the_site_measures(embedded):
    first = edited(embedded)
    for site in first.idata.posterior.data_vars.values():
        site.values[:] = site.values[0, 0].copy()
    jacobians = lz.posterior_jacobians(first, draws=1000, progress=False)
    grams = (jacobians.mT @ jacobians).reshape(20, -1, *jacobians.shape[2:3], 2, 2).mean(1)

    def contrast(gram):
        return lz.c_ima(np.linalg.cholesky(gram).mT).mean(-1)

    error = contrast(grams).std() / np.sqrt(len(grams))
    assert abs(contrast(grams.mean(0)) - first.idata.posterior["c_ima"][0, 0]) < 4 * error


@pytest.mark.slow
def test_sampling_with_the_penalty_reweights_the_posterior_without_it():
    y, weight = lz.datasets.mobius(5, 2, outputs=3, seed=100).y, 1.0
    priors = {"noise": 0.7, "amplitude": 1.0, "lengthscale": dist.LogNormal(0.5, 0.2)}
    plain, penalised = (
        lz.sample(lz.models.gplvm, y, ima_weight=w, priors=priors, progress=False)
        for w in (0.0, weight)
    )
    assert (plain.variant, penalised.variant) == ("tuned", "tuned")
    contrasts = plain.idata.posterior["c_ima"].values
    weights = np.exp(-weight * len(y) * contrasts)
    expected = np.average(contrasts, weights=weights)
    error = mean_and_error(weights / weights.mean() * (contrasts - expected))[1]
    assert contrasts.mean() - expected > 8 * error
    assert_mean(penalised.idata.posterior["c_ima"].values, expected, error)
