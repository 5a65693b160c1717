"""Finding true sources, the embedding, and the IMA penalty under sampling."""

from contextlib import nullcontext

import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import assert_mean, edited, mean_and_error
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import ortho_group

import latentzoo as lz
from latentzoo.analysis.ima.evidence import dependence_by_chance, dependences
from latentzoo.analysis.ima.first_guess import first_guess
from latentzoo.analysis.ima.verdict import Evidence, is_no_worse


def recovered(y, count, **options):
    return lz.recover_sources(y, count, inducing=20, progress=False, **options)


def judged(y, count):
    """The start's sources and flaws, which need no GPLVM."""
    guess = first_guess(y, count, 5.0, 2, 0)
    return guess.sources, Evidence.of(guess.sources, guess, y).flaws(len(y), count)


def uniform(rows, count):
    return np.random.default_rng(0).uniform(size=(rows, count))


@pytest.mark.slow
def test_sources_are_recovered_from_a_map_that_is_not_conformal(tmp_path):
    y, sources, _ = lz.datasets.polar(500, 2, seed=100)
    lz.save(recovered(1e4 * y + 1e6, 2), tmp_path / "run.nc")
    fit = lz.load(tmp_path / "run.nc")
    assert lz.mcc(sources, lz.embedding(fit)) > 0.97
    assert lz.diagnose(fit).ok and "the sources started from" in str(lz.diagnose(fit))


@pytest.mark.slow
@pytest.mark.parametrize("weight", [0, 5])
def test_a_mixing_that_breaks_ima_ends_no_worse_than_its_start(weight):
    sources = uniform(300, 3)
    y = sources @ np.array([[1, 0.8, 0.3], [0.2, 1, 0.7], [0.6, 0.1, 1]])
    with pytest.warns(match="does not keep IMA") if weight else nullcontext():
        fit = recovered(y, 3, ima_weight=weight)
    start = lz.mcc(sources, fit.idata.optimisation["start"][0])
    assert lz.mcc(sources, lz.embedding(fit)) > start - 0.005 > 0.98


@pytest.mark.slow
def test_pure_noise_fails_the_verdict():
    with pytest.warns(lz.ConvergenceWarning):
        fit = recovered(np.random.default_rng(0).normal(size=(300, 3)), 3)
    assert not lz.diagnose(fit).ok and "may be Gaussian" in str(lz.diagnose(fit))


@pytest.mark.parametrize("shape", ["laplace", "exponential"])
def test_sources_of_other_shapes_are_found_through_a_mobius_map(shape):
    sources = lz.to_unit_cube(getattr(np.random.default_rng(0), shape)(size=(500, 2))) - 0.5
    found, _ = judged(lz.datasets.mobius(2, 2)[2](sources), 2)
    assert lz.mcc(sources, found) > 0.97


def test_each_kind_of_evidence_can_fail():
    def findings(y, count=2):
        return " ".join(flaw.finding for flaw in judged(y, count)[1])

    rng = np.random.default_rng(0)
    angles, radii = rng.integers(5, size=500) * 2 * np.pi / 5, rng.normal(1, 0.1, 500)
    clusters = radii[:, None] * np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, 0.1, (500, 2))
    assert not findings(uniform(500, 2))
    assert "may be Gaussian" in findings(rng.normal(size=(500, 2)))
    assert "unexplained" in findings(uniform(500, 6) * [100, 100, 1, 1, 1, 1])
    student = rng.normal(size=(500, 2)) / np.sqrt(rng.chisquare(3, (500, 1)))
    assert "swell and shrink together" in findings(student)
    assert "dependent" in findings(clusters)


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_dependence_ignores_monotone_maps_and_sees_a_rotation(seed, count):
    sources = np.random.default_rng(seed).uniform(-1, 1, (1000, count))
    np.testing.assert_allclose(dependences(-np.exp(sources)), dependences(sources), atol=1e-9)
    turned = sources[:, :2] @ [[1, 1], [-1, 1]]
    assert dependences(turned).item() > dependence_by_chance(1000, 1, 1e-6)
    pair, sheared = sources[:, :2], sources[:, :2] @ [[1, 0.5], [0, 1]]
    assert is_no_worse(pair, sheared) and not is_no_worse(sheared, pair)


@pytest.mark.parametrize("count", [1, 2])
def test_starts_survive_duplicate_rows_and_separate_clusters(count):
    cluster = np.random.default_rng(0).normal(size=(30, 3))
    y = np.vstack([cluster, cluster + 100, np.repeat(cluster[:1], 25, 0)])
    np.testing.assert_allclose(judged(y, count)[0].std(0), np.ones(count))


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
