"""A GPLVM's modes are found, weighed, and kept apart."""

from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import ROOT, assert_mean, edited
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

import latentzoo as lz
from latentzoo.commands import report
from latentzoo.gp.support.remembering import remembered
from latentzoo.inference.core.arviz_compat import assemble, groups_of
from latentzoo.inference.results import gplvm_modes
from latentzoo.inference.results.gplvm_modes import split_into_modes, stacking_weights

QUIET = {"progress": False}
PLACES = np.random.default_rng(0).normal(size=(2, 12, 2))


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_clear_clusters_are_split_and_no_others(seed, count):
    rng = np.random.default_rng(seed)
    truth = rng.integers(count, size=500)
    features = 4 * rng.normal(size=(count, 30))[truth] + rng.normal(size=(500, 30))
    labels = split_into_modes(features)
    assert labels.max() + 1 == len(set(zip(labels, truth, strict=True))) == count


def test_stacking_finds_the_shares_of_a_mixture():
    cells = np.random.default_rng(0).normal(np.repeat([0, 4], [3000, 1000]))
    weights = stacking_weights(-((cells - np.array([[0], [4], [9]])) ** 2) / 2)
    np.testing.assert_allclose(weights, [0.75, 0.25, 0], atol=0.02)


def test_stacking_does_not_favour_a_mode_for_having_few_draws(split):
    """Both modes hold independent draws of one posterior, so neither should lead as a rule."""
    rng, labels, weights = np.random.default_rng(0), np.repeat([0, 1], [65, 15]), []
    for _ in range(100):
        y = rng.normal(size=(12, 4)) * np.sqrt(3)
        f = 2 / 3 * y + np.sqrt(2 / 3) * rng.normal(size=(2, 40, 12, 4))
        split.idata.log_likelihood["y"].values[:] = -((y - f) ** 2) / 2
        weights.append(stacking_weights(gplvm_modes._left_out(split, labels))[1])
    assert abs(np.mean(weights) - 0.5) < 4 * np.std(weights) / 10


def test_chains_that_disagree_are_parted_without_a_clear_gap():
    centres = np.reshape([3, 5.7, 3, 5.7], (4, 1, 1))
    features = centres + np.random.default_rng(0).normal(size=(4, 300, 1))
    assert not split_into_modes(np.concatenate(features)).any()
    labels = gplvm_modes.split_by_chain(features, np.zeros((4, 300), int))
    assert (labels.T == [0, 1, 0, 1]).all()


@pytest.fixture
def split(embedded):
    """Each chain is in a mode of its own, and the second predicts better."""
    fit = edited(embedded.select_chains(0, 1))
    posterior, rng = fit.idata.posterior, np.random.default_rng(0)
    posterior["lengthscale"].values[:] = 1
    posterior["z"].values[:] = PLACES[:, None] + 0.02 * rng.normal(size=(2, 40, 12, 2))
    fit.idata.log_likelihood["y"].values[:] = np.reshape([-2, -1], (2, 1, 1, 1))
    return fit


def test_unmixed_modes_are_stacked_and_never_averaged(split):
    table = lz.modes(split)
    assert table["weight"][0] > 0.99 and set(table["weighting"]) == {"stacking"}
    np.testing.assert_allclose(table["c_ima"], split.idata.posterior["c_ima"].mean("draw")[::-1])
    with pytest.warns(lz.PredictionWarning, match="mode 0 of 2, with weight 1.00 by stacking"):
        leading = lz.embedding(split)
    for found, places in ((leading, PLACES[1]), (lz.embedding(split, mode=1), PLACES[0])):
        np.testing.assert_allclose(pdist(found), pdist(places), atol=0.03)
    assert np.abs(pdist(lz.embedding(split, mode="all")) - pdist(leading)).max() > 0.5
    assert "mode 1 of 2" in lz.plot_embedding(split, mode=1).axes[0].get_title()
    assert "there are 2 modes" in str(lz.diagnose(split))
    with pytest.raises(ValueError, match="from 0 to 1, not 2"):
        lz.embedding(split, mode=2)


def test_the_share_of_unmixed_draws_is_not_called_a_probability(split):
    groups = groups_of(split.idata)
    del groups["log_likelihood"]
    split.idata = assemble(groups, split.idata.attrs)
    table = lz.modes(split)
    assert table["weight"].tolist() == [0.5, 0.5]
    assert set(table["weighting"]) == {"share of unmixed draws (not a probability)"}
    assert "not a probability" in lz.modes(split.select_chains(0))["weighting"][0]


def test_a_lone_mode_that_has_not_mixed_says_so(split):
    assert "have not mixed" in lz.plot_embedding(split.select_chains(0)).axes[0].get_title()


def test_c_ima_is_not_supported_while_the_hyperparameters_disagree(split, monkeypatch):
    rng, groups = np.random.default_rng(0), groups_of(split.idata)
    groups = {n: g.isel(draw=np.arange(400) % 40, missing_dims="ignore") for n, g in groups.items()}
    posterior = groups["posterior"]
    for site in ("c_ima", "noise", "amplitude", "lengthscale"):
        posterior[site].values[:] = rng.uniform(0.5, 1, posterior[site].shape)
    split.idata = assemble(groups, split.idata.attrs)
    assert lz.diagnose(split).conclusions["verdict"]["c_ima"] != "not supported"
    with monkeypatch.context() as flawed:
        flawed.setitem(split.idata.attrs, "advice", '{"shortfall": [["Too few points."]]}')
        assert set(lz.diagnose(split).conclusions["verdict"]) == {"not supported"}
    assert np.isnan(lz.compare({"a": split})["c_ima_ess_per_second"]["a"])  # the rest is unmixed
    split.idata.posterior["noise"].values[1] += 1
    assert lz.diagnose(split).conclusions["verdict"]["c_ima"] == "not supported"
    assert "rests on the hyperparameters" in str(lz.diagnose(split))


def test_draws_are_clustered_once_unless_they_change(split, monkeypatch):
    calls = []

    def counted(features):
        calls.append(len(features))
        return split_into_modes(features)

    monkeypatch.setattr(gplvm_modes, "split_into_modes", remembered(4)(counted))
    lz.modes(split), lz.embedding(split, mode=1), lz.diagnose(split)
    assert len(calls) == 1
    split.idata.posterior["z"].values[1] = split.idata.posterior["z"].values[0]
    assert len(lz.modes(split)) == 1 and len(calls) == 2


@pytest.mark.slow
def test_each_mode_has_a_frame_of_its_own(split, tmp_path):
    lz.save(lz.orient(split, mode=1, **QUIET), tmp_path / "run.nc")
    oriented = lz.load(tmp_path / "run.nc")
    np.testing.assert_array_equal(lz.embedding(oriented, mode=0), lz.embedding(split, mode=0))
    points = lz.embedding(oriented, mode=1)
    assert np.abs(points - lz.embedding(split, mode=1)).max() > 0.1
    decoded = lz.predict(oriented, points, mode=1, **QUIET)["mean"]
    assert decoded.shape == (2, 40, 12, 4)
    direct = lz.predict(split, lz.embedding(split, mode=1), mode=1, **QUIET)["mean"]
    np.testing.assert_allclose(decoded, direct, rtol=1e-4)


def test_a_run_keeps_its_modes_and_a_released_one_its_default(embedded, tmp_path):
    lz.save(embedded, tmp_path / "run.nc")
    loaded = lz.load(tmp_path / "run.nc")
    assert "mode" in loaded.idata.sample_stats
    pd.testing.assert_frame_equal(lz.modes(loaded), lz.modes(embedded.select_chains(0, 1)))
    old = lz.load(ROOT / "tests/data/release_1/sampled_gplvm.nc")
    z = old.idata.posterior["z"].values
    z[:], old.idata.posterior["lengthscale"].values[:] = np.resize(PLACES, z[:, :1].shape), 1
    z[1] *= 3
    with pytest.warns(lz.PredictionWarning, match="all 2 modes together"):
        np.testing.assert_array_equal(lz.embedding(old), lz.embedding(old, mode="all"))


def test_unmixed_runs_are_neither_ranked_nor_said_to_agree(split, command):
    table = lz.compare({"a": split, "b": split})
    assert table[["ess_per_second", "max_z", "agrees"]].isna().all(axis=None)
    assert not table["reference"].any() and set(table["arrangement"]) == {"not supported"}
    assert table["c_ima"]["a"] == pytest.approx(split.idata.posterior["c_ima"].mean())
    lz.save(split, "a.nc")
    lz.save(split, "b.nc")
    assert "not supported" in command("compare a.nc b.nc")
    command("report a.nc b.nc")
    page = Path("report.html").read_text("utf-8")
    assert "cannot be ranked" in page and "<td>not supported</td>" in page and "stacking" in page


def test_the_commands_take_a_mode(split, command, monkeypatch):
    lz.save(split, "run.nc")
    split.args[0][:2].to_csv("rows.csv", index=False)
    assert "pass --mode to choose" in command("predict run.nc rows.csv --out leading.csv")
    assert "this uses" not in command("predict run.nc rows.csv --mode 1 --out z.csv")
    z = pd.read_csv("z.csv")[["latent_1", "latent_2"]].to_numpy()
    placed = lz.project(split, split.args[0][:2], mode=1, **QUIET)["z"]
    np.testing.assert_allclose(z, placed.median(["chain", "draw"]))
    command("predict run.nc z.csv --decode --mode 1 --out y.csv")
    decoded = lz.predict(split, z, mode=1, joint=False, **QUIET)["mean"].mean(["chain", "draw"])
    np.testing.assert_allclose(pd.read_csv("y.csv")[list(split.args[0])], decoded)

    figures = []
    monkeypatch.setattr(report, "_embedded", lambda figure: figures.append(figure) or "plot")
    command("report run.nc --mode all")
    assert "all 2 modes together" in [figure.axes[0].get_title() for figure in figures]
    assert "from 0 to 1, not 2" in command("report run.nc --mode 2 --overwrite", status=2)
    assert "--mode must be all" in command("report run.nc --mode first --overwrite", status=2)
    plain = ROOT / "tests/data/release_1/linear_regression.nc"
    for line in ("report --out page.html", "predict --out p.csv"):
        table = ["rows.csv"] if "predict" in line else []
        assert "--mode is for a GPLVM" in command(f"{line} --mode 0", plain, *table, status=2)


def test_an_optimum_is_no_reference_for_unmixed_runs(split):
    optimum = lz.load(ROOT / "tests/data/release_1/variational_gplvm.nc")
    assert not lz.compare({"optimum": optimum, "a": split, "b": split})["reference"].any()
    assert lz.compare({"a": optimum, "b": optimum})["reference"].tolist() == [True, False]


def test_a_model_keeps_a_keyword_of_its_own_named_mode():
    def model(y=None, mode=0.0):
        numpyro.sample("y", dist.Normal(numpyro.sample("level", dist.Normal()) + mode), obs=y)

    fit = lz.optimize(model, 0.0, **QUIET)
    assert lz.predict(fit, mode=7, **QUIET)["mean"].mean() == pytest.approx(7, abs=0.01)


@pytest.mark.slow
def test_four_rows_on_a_line_match_quadrature():
    """The likelihood ignores a shift, so three differences span the posterior."""
    y = np.array([[1.0, 0.8, 0.1], [1, -0.7, -0.3], [-0.9, -0.8, 0.4], [-1.1, 0.7, -0.2]])
    y, noise = (y - y.mean(0)) / y.std(0), 0.15
    grid = np.linspace(-6.5, 6.5, 105)
    z = np.stack(np.meshgrid(0, grid, grid + 0.04, grid - 0.04), -1).reshape(-1, 4)
    covariance = np.exp(-((z[:, None] - z[..., None]) ** 2) / 2) + (noise**2 + 1e-6) * np.eye(4)
    energy = np.sum(y * np.linalg.solve(covariance, y[None]), (1, 2)) + 4 * z.var(1)
    weights = np.exp(-(energy + 3 * np.linalg.slogdet(covariance)[1]) / 2)
    weights /= weights.sum()

    def distances(z):
        return np.abs(z[..., [0, 0, 0, 1, 1, 2]] - z[..., [1, 2, 3, 2, 3, 3]])

    def ends(z):
        return distances(z).argmax(-1)[..., None] == np.arange(6)

    priors = {"noise": noise, "amplitude": 1.0, "lengthscale": 1.0}
    settings = {"latent_dim": 1, "priors": priors, "sampler_options": {"levels": 3}} | QUIET
    fit = lz.sample(lz.models.gplvm, y, **settings)
    drawn, likely = fit.idata.posterior["z"].values[..., 0], weights @ ends(z) > 0.03
    assert_mean(distances(drawn), weights @ distances(z))
    assert_mean(ends(drawn)[..., likely], (weights @ ends(z))[likely])
    assert likely.sum() > 2 and fit.idata.sample_stats["round_trips"].sum() > 500
    table, labels = lz.modes(fit), fit.idata.sample_stats["mode"].values
    assert len(table) > 2 and set(table["weighting"]) == {"share of the draws"}
    centres = np.array([distances(drawn[labels == mode]).mean(0) for mode in table.index])
    nearest = np.argmin([np.sum((distances(z) - centre) ** 2, 1) for centre in centres], 0)
    errors = np.sqrt(table["weight"] / lz.diagnose(fit).table["ess_bulk"]["row_distance"])
    assert (np.abs(np.bincount(nearest, weights) - table["weight"]) < 4 * errors).all()
