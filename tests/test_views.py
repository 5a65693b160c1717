"""A GPLVM with several views of its rows, and with a noise for each column."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import assert_mean, mean_and_error, run_once

import latentzoo as lz
from latentzoo.inference.results.gplvm_invariants import comparable

QUIET, DRAWS, slow = {"progress": False}, ["chain", "draw"], pytest.mark.slow
VIEWS = {"left": [f"l{i}" for i in range(8)], "right": [f"r{i}" for i in range(8)]}


def simulated(rows, seed):
    """One source that both views show, and one private to each."""
    rng, maps = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(2, 2, 8))
    sources = rng.uniform(-1.5, 1.5, (rows, 3))
    views = [np.tanh(sources[:, [0, own]] @ maps[own - 1] / 2) for own in (1, 2)]
    values = np.hstack(views) + rng.normal(0, 0.1, (rows, 16))
    return pd.DataFrame(values, columns=[*VIEWS["left"], *VIEWS["right"]]), sources


TABLE, SOURCES = simulated(80, 1)


@pytest.fixture(scope="module")
def fit():
    options = {"views": VIEWS, "latent_dim": 5, "scale": "common"}  # the columns share one noise
    return lz.optimize(lz.models.gplvm, TABLE, method="variational", **options, **QUIET)


def test_shared_and_private_dimensions_are_found(fit):
    found, z = lz.dimensions(fit, **QUIET).squeeze(), lz.embedding(fit)
    assert (found["count"], found["shared"]) == (3, 1)
    left, right = found["used"].values
    for source, axis in zip(SOURCES.T, (left & right, left & ~right, right & ~left), strict=True):
        assert lz.mcc(source, z[:, axis]) > 0.9


@slow
def test_one_view_predicts_what_it_shares_with_the_other(fit, tmp_path):
    lz.save(fit, tmp_path / "run.nc")
    new = simulated(60, 2)[0]
    drawn = lz.impute(lz.load(tmp_path / "run.nc"), new[VIEWS["left"][::-1]], **QUIET)
    np.testing.assert_array_equal(drawn["left_y"][0, 0], new[VIEWS["left"]])
    truth, right = new[VIEWS["right"]].to_numpy(), drawn["right_y"]
    assert np.mean((right.mean(DRAWS).values - truth) ** 2) < 0.8 * truth.var(0).mean()
    low, high = right.quantile([0.05, 0.95], DRAWS).values
    assert np.mean((low < truth) & (truth < high)) > 0.8  # the private source stays unknown
    with pytest.warns(lz.DataWarning, match="no column of view 'right'.*'R0'"):
        lz.project(fit, new[:2].rename(columns=lambda n: n.replace("r", "R")), draws=1, **QUIET)
    assert lz.posterior_jacobians(fit, draws=2, **QUIET).shape == (1, 2, 80, 16, 5)
    assert lz.plot_relevance(fit).axes[0].get_legend().texts[1].get_text() == "right_f"


def test_c_ima_is_that_of_the_views_side_by_side():
    same = {"lengthscale": [1.0, 2.0], "amplitude": 1.0}
    priors = {f"{view}_{name}": value for view in VIEWS for name, value in same.items()}
    parts = run_once(lz.models.gplvm, TABLE[:10], views=VIEWS, priors=priors)
    white = np.hstack([parts[f"{view}_f_white"]["value"] for view in VIEWS])
    values = {"z": parts["z"]["value"], "f_white": white}
    whole = run_once(lz.models.gplvm, TABLE[:10], priors=same, values=values)
    np.testing.assert_allclose(parts["c_ima"]["value"], whole["c_ima"]["value"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            {"views": {"a": ["l0", "l1"], "b": ["r0", "l1"]}},
            "'l1' is in view 'a' and again in view 'b'",
        ),
        ({"views": {"a": ["l0", "L1"]}}, "'L1', which is not a column of y. The nearest is 'l1'"),
        ({"views": {"a": []}}, "view 'a' has no columns"),
        ({"views": VIEWS, "likelihood": {"lift": "poisson"}}, "'lift', which is not one of the"),
        ({"views": VIEWS, "likelihood": {"right": "poisson"}}, "column 'r0' of view 'right' must"),
        ({"noise": "row"}, "noise must be one of"),
    ],
)
def test_bad_views_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        lz.sample(lz.models.gplvm, TABLE, **options)


@slow
def test_each_column_s_noise_is_found():
    sds = np.linspace(0.05, 0.4, 8)
    table = simulated(200, 3)[0][VIEWS["left"]] + np.random.default_rng(0).normal(0, sds, (200, 8))
    fit = lz.optimize(lz.models.gplvm, table, noise="column", method="variational", **QUIET)
    found = fit.idata.posterior["noise"].mean(DRAWS).sel(output=VIEWS["left"]) * table.std().values
    np.testing.assert_allclose(found[2:], np.hypot(sds, 0.1)[2:], rtol=0.25)


@slow
@pytest.mark.parametrize("second", ["gaussian", "poisson"])
def test_the_tuned_route_agrees_with_long_plain_nuts(second):
    rng = np.random.default_rng(0)
    y = np.hstack([rng.normal(size=(6, 2)), rng.poisson(3, (6, 2))])
    options = {"views": {"a": [0, 1], "b": [2, 3]}, "likelihood": {"b": second}, "noise": "column"}
    priors = {f"{view}_lengthscale": dist.LogNormal(0, 0.5) for view in "ab"}
    priors |= {f"{view}_amplitude": dist.LogNormal(0, 0.3) for view in "ab"}
    priors |= {
        f"{view}_noise": dist.LogNormal(-0.5, 0.2) for view in "ab"[: 1 + (second == "gaussian")]
    }
    options |= {"priors": priors, "kernel": "matern32", "chains": 2, **QUIET}
    careful = {"target_accept_prob": 0.9}
    plain = lz.sample(
        lz.models.gplvm, y, variant="noncentered", draws=4000, sampler_options=careful, **options
    )
    tuned = lz.sample(
        lz.models.gplvm, y, draws=2000, sampler_options={"levels": 2, "sweeps": 2}, **options
    )
    reference, found = comparable(plain), comparable(tuned)
    assert tuned.variant == "tuned" and {"sorted_b_lengthscale", "a_noise", "b_f"} <= set(found)
    for site, draws in found.items():
        assert_mean(draws.values, *mean_and_error(reference[site].values), errors=4.5)
