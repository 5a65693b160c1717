"""Projecting, decoding, imputing, orienting and plotting."""

from dataclasses import replace

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from helpers import edited
from hypothesis import given
from hypothesis import strategies as st
from jax import numpy as jnp
from scipy import linalg, special, stats

import latentzoo as lz
from latentzoo.analysis.gplvm.importance_sampling import NewRows, draw_places
from latentzoo.analysis.gplvm.orient import least_contrast, over_grams
from latentzoo.analysis.plots.decoder import _against_prior
from latentzoo.inference.core.problem import Problem
from latentzoo.inference.results.gplvm_frame import frames
from latentzoo.inference.results.groups import group

RNG = np.random.default_rng(0)
SOURCES = RNG.uniform(-1, 1, (50, 2))
CLEAN = np.column_stack([SOURCES, np.sin(1.5 * SOURCES), SOURCES.prod(1), SOURCES.sum(1) ** 2])
CLEAN = CLEAN * [1, 10, 100, 1, 1, 1e4] + [0, 0, 0, 0, 0, 1e6]
TRUTH = pd.DataFrame(CLEAN + 0.05 * CLEAN.std(0) * RNG.normal(size=(50, 6)), columns=list("abcdef"))
TABLE = TRUTH[:40].mask(RNG.random((40, 6)) < 0.1)
PADDED = TABLE.assign(edge=7.0, void=np.nan, corner=0)[["edge", *"abc", "void", *"def", "corner"]]
PADDED.index = pd.date_range("2024-03-20", periods=40, tz="Europe/Paris")


@pytest.fixture(scope="module")
def gappy():
    return lz.optimize(lz.models.gplvm, TABLE, progress=False)


@pytest.mark.slow
def test_imputed_cells_are_near_the_truth_and_observed_ones_are_kept(gappy):
    y, hidden = lz.impute(gappy, progress=False)["y"], TABLE.isna().to_numpy()
    assert list(y["output"]) == list(TABLE)
    assert (y.values[..., ~hidden] == TABLE.to_numpy()[~hidden]).all()
    errors = (y.mean(["chain", "draw"]).values - TRUTH[:40].to_numpy()) / CLEAN.std(0)
    assert np.sqrt(np.mean(errors[hidden] ** 2)) < 0.25
    assert (y.std("draw").values[0][hidden] > 0).all()


def test_one_warning_names_every_dropped_column():
    with pytest.warns(lz.LatentzooWarning) as warned:
        Problem(lz.models.gplvm, (PADDED,), {}, None)
    assert [str(each.message) for each in warned] == [
        "2 columns of y are constant ('edge', 'corner') and column 'void' of y is empty, so they "
        "were dropped from the fit"
    ]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:2 columns of y")
def test_dropped_columns_come_back_with_the_tables_own_labels(gappy):
    problem = Problem(lz.models.gplvm, (PADDED,), {}, None)
    padded = replace(gappy, args=problem.args, constants=gappy.constants | problem.constants)
    filled = lz.impute(padded, progress=False)["y"]
    table = filled.isel(chain=0, draw=0).to_pandas()
    assert table.index.equals(PADDED.index) and list(table) == list(PADDED)
    np.testing.assert_array_equal(table.where(PADDED.notna().to_numpy()), PADDED)
    points = lz.embedding(gappy)[:3]
    whole, kept = (lz.predict(fit, points, progress=False) for fit in (padded, gappy))
    assert list(whole["output"]) == list(PADDED)
    xr.testing.assert_equal(whole.sel(output=list(TABLE)), kept)
    for site in whole.sel(output=["edge", "void", "corner"]).values():
        np.testing.assert_array_equal(site, np.broadcast_to([7, np.nan, 0], site.shape))


@pytest.mark.slow
def test_a_row_is_projected_alike_from_any_library(gappy):
    row = TRUTH.iloc[45].mask(TRUTH.columns == "c")
    expected = lz.project(gappy, row, draws=20, progress=False)["z"].values
    masked = np.ma.array(row.fillna(-999), mask=row.isna())
    polars = pl.DataFrame(row[::-1].to_dict()).fill_nan(None)
    for given_row in (masked, masked[None], polars, row[::-1].to_xarray()):
        z = lz.project(gappy, given_row, draws=20, progress=False)["z"]
        np.testing.assert_allclose(z, expected)


@pytest.mark.slow
def test_rows_are_projected_and_decoded_after_reloading(gappy, tmp_path):
    lz.save(lz.orient(gappy, progress=False), tmp_path / "run.nc")
    fit = lz.load(tmp_path / "run.nc")
    halved = TRUTH[45:46].assign(a=np.nan, c=np.nan, e=np.nan)
    rows = pd.concat([TABLE, TRUTH[40:], halved, halved * np.nan])
    z = lz.project(fit, rows[list("fedcba")], progress=False)["z"]
    centres, spread = z.median(["chain", "draw"]).values, z.var(["chain", "draw"]).sum("latent")
    own = lz.embedding(fit)
    assert np.abs(centres[:40] - own).max() < 0.15 * own.std()
    assert spread[45] < spread[50] < spread[51]
    decoded = lz.predict(fit, centres[40:50], progress=False)["mean"].mean(["chain", "draw"])
    assert np.sqrt(np.mean(((decoded.values - CLEAN[40:]) / CLEAN.std(0)) ** 2)) < 0.15


@pytest.mark.slow
def test_the_maps_measure_the_slope_of_the_standardised_prediction(gappy):
    point, step = lz.embedding(gappy).mean(0), 1e-2
    points = point + step * np.vstack([np.eye(2), -np.eye(2)])
    f = lz.predict(gappy, points, progress=False)["f"].values[0] / TABLE.std(ddof=0).to_numpy()
    slopes = (f[:, :2] - f[:, 2:]) / (2 * step)
    grams = slopes @ slopes.mT
    expected = over_grams(gappy, lambda grams: grams, point[None], None, None)[0, 0, 0]
    np.testing.assert_allclose(grams.mean(0), expected, atol=0.02 * expected.max())


@pytest.mark.parametrize("counts", [False, True])
def test_a_row_with_two_modes_gets_each_in_proportion(counts):
    def decoder(z):
        return jnp.hstack([2 * z**2, 0.3 * z]), jnp.tile(0.01 + 0.02 * z**2, 2)

    def log_likelihood(g):
        y = jnp.array([8, 2] if counts else [2.0, 0.05])
        return (dist.Poisson(jnp.exp(g)) if counts else dist.Normal(g, 0.2)).log_prob(y)

    z, rows = jnp.linspace(-2, 2, 30)[:, None], 4000
    new = NewRows(rows, lambda g: log_likelihood(g).sum(1), lambda z: -(z[:, 0] ** 2) / 2)
    place = jax.jit(lambda key: draw_places(key, new, decoder, z, decoder(z)[0], jnp.eye(1)))
    drawn = np.asarray(place(jax.random.PRNGKey(0)))[:, 0]

    grid, (nodes, weights) = np.linspace(-3, 3, 3001), np.polynomial.hermite_e.hermegauss(40)
    mean, variance = decoder(grid[:, None])
    cells = log_likelihood(mean + np.sqrt(variance) * nodes[:, None, None])
    density = special.logsumexp(cells, 0, weights[:, None, None]).sum(1) - grid**2 / 2
    cumulative = np.cumsum(special.softmax(density))
    assert 0.1 < np.interp(0, grid, cumulative) < 0.45
    assert stats.kstest(drawn, lambda x: np.interp(x, grid, cumulative)).pvalue > 1e-3


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_a_common_rotation_of_orthogonal_jacobians_is_found(seed, size):
    rng = np.random.default_rng(seed)
    turn = stats.ortho_group.rvs(size, random_state=rng)
    grams = (turn * rng.uniform(0.2, 5, (20, 1, size))) @ turn.T
    least, found = jax.jit(least_contrast)(grams)
    assert least < 1e-5
    np.testing.assert_allclose(np.abs(found.T @ turn).max(1), 1, atol=1e-4)


@pytest.fixture(scope="module")
def oriented(embedded):
    return lz.orient(embedded, progress=False)


def test_the_least_contrast_is_below_the_site_and_the_frame_only_turns(embedded, oriented):
    posterior = group(oriented, "posterior")
    assert (posterior["c_ima_min"] <= posterior["c_ima"] + 1e-9).all()
    assert (posterior["c_ima_min"] < 0.99 * posterior["c_ima"]).any()
    before, after = lz.embedding(embedded), lz.embedding(oriented)
    np.testing.assert_allclose(before @ before.T, after @ after.T, atol=1e-9)
    assert "c_ima_min" not in group(embedded, "posterior")


@pytest.mark.slow
def test_a_sampled_fit_projects_its_own_rows_to_their_latents(embedded):
    """The noise is fixed, since so few rows may be all noise, and then say nothing of a place."""
    settings = {"chains": 2, "warmup": 60, "draws": 40, "progress": False}
    fit = lz.sample(lz.models.gplvm, *embedded.args, priors={"noise": 0.2}, **settings)
    oriented = lz.orient(fit, mode="all", progress=False)
    z = lz.project(oriented, oriented.args[0], mode="all", progress=False)["z"]
    own = frames(oriented).points
    assert z.shape == (2, 40, 12, 2)
    gaps = [np.median(np.linalg.norm(each - own, axis=-1)) for each in (z.values, own.mean((0, 1)))]
    # A projection that ignored each draw's decoder and frame could do no better than the mean.
    assert gaps[0] < 0.75 * gaps[1]


def test_turned_chains_agree_and_a_shuffled_one_does_not(embedded):
    fit, rng = edited(embedded), np.random.default_rng(0)
    posterior = fit.idata.posterior
    for site in ("f", "noise", "amplitude", "c_ima"):
        posterior[site].values[:] = rng.normal(size=posterior[site].shape)
    posterior["lengthscale"].values[:] = 1
    chain = rng.normal(size=(12, 2)) + 0.05 * rng.normal(size=(40, 12, 2))
    posterior["z"].values[:] = [chain, chain @ np.array([[0.6, 0.8], [0.8, -0.6]])]
    turned = lz.diagnose(fit)
    posterior["z"].values[1] = chain[:, rng.permutation(12)]
    shuffled = lz.diagnose(fit)
    for subject in ("neighbourhoods", "arrangement"):
        assert (
            turned.conclusions["r_hat"][subject]
            < 1.25
            < 1.6
            < shuffled.conclusions["r_hat"][subject]
        )
    for subject in ("hyperparameters", "reconstructions", "c_ima"):
        assert shuffled.conclusions.loc[subject].equals(turned.conclusions.loc[subject])
    assert "arrangement (distances between any rows, and where clusters lie): not" in str(shuffled)


def test_a_chain_can_be_left_out(embedded):
    fit = edited(embedded)
    assert group(fit.select_chains(1), "posterior").equals(group(fit, "posterior").sel(chain=[1]))
    with pytest.raises(ValueError, match=r"chains \[0, 1\]"):
        fit.select_chains(2)


def test_the_plots_show_the_fit(oriented):
    labels = ["$a", "b_$"] * 6
    figures = [lz.plot_embedding(oriented, labels), lz.plot_relevance(oriented)]
    figures += [lz.plot_decoder(oriented), lz.plot_c_ima(oriented)]
    assert all(figure._repr_png_().startswith(b"\x89PNG") for figure in figures)
    first = figures[0].axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(first, lz.embedding(oriented)[::2])
    assert f"{lz.c_ima_bound(2, 4):.3g}" in figures[3].axes[0].get_legend().texts[-1].get_text()
    assert "does not support" in figures[3].axes[0].get_title()


@pytest.mark.parametrize(("factor", "place"), [(2, "above"), (1, "close to"), (0.5, "below")])
def test_the_plot_of_c_ima_says_where_the_posterior_lies(factor, place):
    prior, posterior = np.random.default_rng(0).exponential(size=(2, 2, 25, 12))
    assert f"is {place} the prior's" in _against_prior(prior, factor * posterior)


def test_rows_with_parameters_of_their_own_are_not_placed():
    def model(y):
        z = numpyro.sample("z", dist.Normal().expand([len(y), 1]).to_event(2))
        offset = numpyro.sample("offset", dist.Normal().expand([len(y), 1]).to_event(2))
        f = lz.latent_gp("f", lz.kernels.RBF(), z, outputs=2)
        numpyro.sample("y", dist.Normal(f + offset, 0.3), obs=y)

    fit = lz.optimize(model, SOURCES[:5], progress=False)
    with pytest.raises(ValueError, match="its own 'offset'"):
        lz.project(fit, SOURCES[5:10])


@pytest.mark.slow
def test_one_row_is_projected_by_a_run_that_stored_fewer_constants(gappy):
    older = replace(gappy, constants={n: v for n, v in gappy.constants.items() if n != "y_shape"})
    z = lz.project(older, TABLE.iloc[3], progress=False)["z"].median(["chain", "draw"]).sel(row=3)
    np.testing.assert_allclose(z, lz.embedding(gappy)[3], atol=0.15 * lz.embedding(gappy).std())


def test_bad_points_and_tables_are_named(gappy, classifier):
    for call, message in [
        (lambda: lz.predict(gappy, TABLE), "use latentzoo.project"),
        (lambda: lz.predict(gappy, [[0, np.nan]]), "NaN"),
        (lambda: lz.project(gappy, TABLE.drop(columns="b")), "lacks the fitted column.*'b'"),
        (lambda: lz.project(gappy, np.ones((2, 3))), "3 column"),
        (lambda: lz.project(classifier, TABLE), "no embedding"),
        (lambda: lz.plot_embedding(gappy, [1, 2]), "each of 40 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.slow
def test_the_command_line_fits_gaps_projects_and_decodes(command):
    sides = np.where(SOURCES[:, 0] > 0, "=right", "left")
    TABLE.assign(side=sides[:40]).to_csv("rows.csv", index=False)
    TRUTH.assign(side=sides)[40:].to_csv("new.csv", index=False)
    command("fit gplvm rows.csv --label side --method map --out run.nc")
    assert "of 10 rows, the nearest fitted row" in command("predict run.nc new.csv --out z.csv")
    assert set(pd.read_csv("z.csv")["side"]) == {"'=right", "left"}
    command("predict run.nc z.csv --decode --out y.csv")
    decoded = pd.read_csv("y.csv")
    assert np.abs((decoded[list(TRUTH)] - CLEAN[40:]) / CLEAN.std(0)).mean(axis=None) < 0.15
    assert (decoded["a_lower"] < decoded["a_upper"]).all()


@pytest.mark.slow
def test_a_linear_kernel_finds_the_principal_subspace():
    y = SOURCES @ RNG.normal(size=(2, 6)) + 0.1 * RNG.normal(size=(50, 6))
    fit = lz.optimize(lz.models.gplvm, y, kernel="linear", scale="common", progress=False)
    principal = np.linalg.svd(y - y.mean(0))[0][:, :2]
    assert linalg.subspace_angles(lz.embedding(fit), principal).max() < 0.01
