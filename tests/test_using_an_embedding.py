"""Geodesics, the axes in use, latents in their own units, and the scikit-learn transformer."""

import numpy as np
import numpyro.distributions as dist
import pytest
from helpers import edited
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import latentzoo as lz

QUIET, DRAWS, slow = {"progress": False}, ["chain", "draw"], pytest.mark.slow
RNG = np.random.default_rng(0)
ANGLES = np.linspace(0, 2 * np.pi, 60, endpoint=False)
CLEAN_RING = np.cos(ANGLES[:, None] * [1, 1, 1, 1, 2, 2] + np.arange(6))
RING = CLEAN_RING + RNG.normal(0, 0.05, (60, 6))


def test_a_geodesic_under_a_linear_kernel_is_straight():
    y = RNG.normal(size=(30, 2)) @ RNG.normal(size=(2, 5)) + RNG.normal(0, 0.01, (30, 5))
    fit = lz.optimize(lz.models.gplvm, y, kernel="linear", **QUIET)
    found, z = lz.geodesic(fit, 0, 1, steps=5, **QUIET), lz.embedding(fit)
    np.testing.assert_allclose(found["path"], np.linspace(z[0], z[1], 5), atol=1e-3 * z.std())
    np.testing.assert_allclose(found["mean"].mean(DRAWS), np.linspace(y[0], y[1], 5), atol=0.05)
    expected = np.linalg.norm((y[1] - y[0]) / y.std(0))
    np.testing.assert_allclose(found["distance"][-1], expected, rtol=0.02)
    for start, words in ((30, "at most 29"), ([1, 2, 3], "shape"), (z[:2], "one point")):
        with pytest.raises(ValueError, match=words):
            lz.geodesic(fit, start, 1)


@slow
def test_a_geodesic_follows_a_ring():
    fit = lz.optimize(lz.models.gplvm, RING, **QUIET)
    found, z = lz.geodesic(fit, 0, 25, **QUIET), lz.embedding(fit)

    def farthest(points):
        return np.linalg.norm(points[:, None] - z, axis=2).min(1).max()

    assert farthest(found["path"].values) < farthest(np.linspace(z[0], z[25])) / 4
    across = lz.geodesic(fit, 0, 25, near_rows=False, **QUIET)["distance"][-1]
    along = np.linalg.norm(np.diff(CLEAN_RING[:26] / RING.std(0), axis=0), axis=1).sum()
    assert across < found["distance"][-1] == pytest.approx(along, rel=0.15)
    assert len(lz.plot_geodesic(fit, found).axes[1].lines) == 6


@slow
def test_spare_axes_are_not_counted_and_leave_c_ima_alone():
    y = lz.datasets.polar(100, 2, outputs=8, noise=0.05).y
    fit = lz.optimize(
        lz.models.gplvm, y, latent_dim=5, method="variational", scale="common", **QUIET
    )
    found = lz.dimensions(fit, **QUIET).squeeze()
    assert found["count"] == 2
    drawn = lz.posterior_jacobians(fit, **QUIET)[..., found["used"].values]
    grams = np.mean(drawn.mT @ drawn, (0, 1))
    np.testing.assert_allclose(
        found["c_ima"], lz.c_ima(np.linalg.cholesky(grams).mT).mean(), atol=0.01
    )


def test_latents_come_in_their_own_units_unless_the_draws_turn(embedded):
    fit = edited(embedded)
    z = fit.idata.posterior["z"].values
    z[:] = (truth := 10 + RNG.normal(size=z.shape[2:])) + RNG.normal(0, 0.01, z.shape)
    np.testing.assert_allclose(lz.embedding(fit, mode="all", units="z"), truth, atol=0.01)
    z[0] = 20 - z[0]
    with pytest.warns(lz.PredictionWarning, match="turn or flip"):
        lz.embedding(fit, mode="all", units="z")


@slow
def test_pseudotime_is_read_placed_and_decoded_in_hours():
    rng = np.random.default_rng(0)
    captured = 2 * np.round((hours := rng.uniform(10, 20, 40)) / 2)
    y = np.sin(hours[:, None] / 3 + np.arange(6)) + rng.normal(0, 0.03, (40, 6))
    priors = {"z": dist.Normal(captured[:, None], 0.6), "lengthscale": 5.0}
    fit = lz.optimize(
        lz.models.gplvm, y, latent_dim=1, priors=priors, method="variational", **QUIET
    )
    found = lz.embedding(fit, units="z")[:, 0]  # the data order the rows, and the prior dates them
    assert np.linalg.norm(found - hours) < 0.7 * np.linalg.norm(captured - hours)
    decoded = lz.predict(fit, [15.0], units="z", **QUIET)["mean"].mean(DRAWS)
    np.testing.assert_allclose(decoded[0], np.sin(5 + np.arange(6)), atol=0.15)
    placed = lz.project(fit, y[:5], units="z", draws=40, **QUIET)["z"].median(DRAWS)
    np.testing.assert_allclose(placed[:, 0], found[:5], atol=0.25)


@slow
def test_the_transformer_works_in_a_pipeline_and_inverts():
    x, y = load_wine(return_X_y=True, as_frame=True)
    x["constant"] = 7.0
    embed = lz.GPLVM(inducing=15).set_output(transform="pandas")
    pipeline = make_pipeline(embed, LogisticRegression()).fit(x[::2], y[::2])
    assert pipeline.score(x[1::2], y[1::2]) > 0.85
    places = embed.transform(x[1::2])
    assert list(places) == ["gplvm0", "gplvm1"] and places.index.equals(x.index[1::2])
    errors = (embed.inverse_transform(places) - x[1::2]) ** 2
    assert errors["constant"].max() == 0 and (errors / x.var()).iloc[:, :-1].mean(axis=None) < 0.5


@slow
@pytest.mark.filterwarnings("ignore")
def test_the_transformer_passes_scikit_learn_s_checks():
    results = check_estimator(lz.GPLVM(max_iter=20), on_fail=None)
    assert len(results) > 40
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
