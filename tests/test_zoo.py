"""Volatility, point patterns, robust regression and several classes, as a user fits them."""

import runpy
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import assert_mean, assert_same_posterior, shared

import latentzoo as lz
from latentzoo.inference.results.groups import group

RETURNS = lz.datasets.pound_dollar()["log_return_pct"].pipe(lambda r: r - r.mean())
WINDOW = [(0, 10), (0, 5)]
POINTS = pd.DataFrame(
    np.random.default_rng(0).normal([3, 2.5], [1, 0.7], (90, 2)).clip(0, 5), columns=["x", "y"]
)
OWN_CLASSIFIER = """
import numpyro, latentzoo as lz
def model(x, y=None, locations=None):
    f = lz.latent_gp("f", lz.kernels.RBF(1.0, 1.0), x, outputs=3)
    codes = None if y is None else y.astype(int)
    numpyro.sample("y", numpyro.distributions.Categorical(logits=f), obs=codes)
"""
QUIETLY = {"progress": False, "chains": 2}


@pytest.mark.slow
def test_the_classic_pound_dollar_series_gives_the_reference():
    """The reference is from plain NUTS. Its error is its rounding, and its sd over √1,000."""
    returns = pd.read_csv(shared("pound_dollar.csv"))["log_return_pct"]
    level = {"level": dist.Normal(0, 10**0.5)}
    volatility = lz.sample(
        lz.models.stochastic_volatility, returns - returns.mean(), priors=level, **QUIETLY
    )
    assert volatility.sampler == "block"
    reference = {
        "persistence": (0.977, 6e-4),
        "volatility": (0.159, 1.2e-3),
        "level": (-0.88, 0.01),
    }
    for site, (mean, error) in reference.items():
        assert_mean(volatility.idata.posterior[site], mean, error)


@pytest.mark.slow
def test_a_forecast_continues_the_autoregression():
    volatility = lz.sample(lz.models.stochastic_volatility, RETURNS[:100], draws=400, **QUIETLY)
    assert volatility.sampler == "block"
    draws = group(volatility, "posterior")
    ahead = lz.predict(volatility, horizon=3, progress=False)["f"].values
    path = (
        np.concatenate([draws["f"].values[..., -1:], ahead], -1) - draws["level"].values[..., None]
    )
    shocks = path[..., 1:] - draws["persistence"].values[..., None] * path[..., :-1]
    shocks /= draws["volatility"].values[..., None]
    assert_mean(shocks, 0)
    assert_mean(shocks**2, 1)


@pytest.mark.slow
def test_fractions_and_per_cent_give_one_volatility_despite_zeros(command, tmp_path):
    returns = RETURNS[:150].mask(np.arange(150) % 10 == 0, 0.0)
    pd.DataFrame({"cent": returns, "part": returns / 100}).to_csv("r.csv", index=False)
    for name in ("cent", "part"):
        said = command(
            f"fit stochastic_volatility r.csv --target {name} --out {name}.nc --chains 2"
        )
        assert "15 of the returns are exactly zero" in said
    cent, part = (lz.load(f"{name}.nc") for name in ("cent", "part"))
    part.idata.posterior["f"].values[:] += 2 * np.log(100)
    assert_same_posterior(cent, part, ["f", "volatility"])
    assert "of the 150 returns" in command("predict cent.nc r.csv --out next.csv")
    assert group(cent, "log_likelihood")["y"].shape[2] == 135
    command("predict cent.nc --horizon 4 --out ahead.csv")
    ahead = pd.read_csv("ahead.csv")
    assert list(ahead["step"]) == [1, 2, 3, 4] and ahead["sd"].between(0.2, 2).all()
    assert "needs a TABLE or --horizon" in command("predict cent.nc --out no.csv", status=2)
    assert len(lz.plot_fit(cent).axes) == 2
    assert "elpd" in command("compare --loo cent.nc")


@pytest.mark.slow
def test_the_intensity_follows_the_points_and_sums_to_their_number(command):
    POINTS.to_csv("p.csv", index=False)
    command(
        "fit log_gaussian_cox p.csv --window 0,10,0,5 --grid 10 --chains 2 --draws 300 --out p.nc"
    )
    fit = lz.load("p.nc")
    assert abs(fit.idata.posterior["expected_count"].mean() - 90) < 3
    pd.DataFrame({"y": [2.5, 2.5], "x": [3, 8]}).to_csv("places.csv", index=False)
    command("predict p.nc places.csv --out intensity.csv")
    busy, empty = pd.read_csv("intensity.csv")["mean"]
    assert 12 < busy < 30 and empty < 0.5  # the truth is 20.5 and 0
    cells = lz.plot_fit(fit).axes[0].collections[0].get_array().reshape(10, 10)
    assert np.unravel_index(cells.argmax(), (10, 10))[1] in (2, 3)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("log_gaussian_cox p.csv --window 0,3,0,5", "points lie outside the window"),
        ("log_gaussian_cox p.csv", "--window needs a minimum and maximum for each of x, y"),
        ("log_gaussian_cox p.csv --window -1,0,1", "--window needs"),
        ("stochastic_volatility p.csv --target x", "look like prices, not returns"),
        ("stochastic_volatility p.csv", "needs --target COL"),
        ("stochastic_volatility gap.csv", "line 3 is empty: write NA"),
    ],
)
def test_unsuitable_data_is_named(command, line, words):
    POINTS.to_csv("p.csv", index=False)
    Path("gap.csv").write_text("r\n0.1\n\n-0.2\n0.3\n")
    assert words in command(f"fit {line} --out p.nc", status=2)


@pytest.mark.slow
def test_three_classes_from_the_command_line(command):
    x = np.linspace(0, 3, 18)
    pd.DataFrame({"x": x, "kind": np.repeat(["=a", "b", "c"], 6)}).to_csv("t.csv", index=False)
    command(
        "fit gp_classification t.csv --target kind --chains 1 --warmup 100 --draws 100 --out c.nc"
    )
    assert "log loss" in command("predict c.nc t.csv --out c.csv")
    found = pd.read_csv("c.csv")
    assert np.allclose(found[["p_=a", "p_b", "p_c"]].sum(axis=1), 1)
    assert list(found["class"][[1, 9, 16]]) == ["'=a", "b", "c"]
    assert len(lz.plot_fit(lz.load("c.nc")).legends[0].texts) == 3


@pytest.mark.slow
def test_your_own_classifier_is_predicted_and_plotted(command):
    Path("own.py").write_text(OWN_CLASSIFIER)
    POINTS[:9].assign(k=np.arange(9) % 3).to_csv("t.csv", index=False)
    command("fit own.py:model t.csv --target k --sampler mala --chains 1 --draws 20 --out k.nc")
    assert "log loss" in command("predict k.nc t.csv --model own.py:model --out k.csv")
    fit = lz.load("k.nc", runpy.run_path("own.py")["model"])
    assert len(lz.plot_fit(fit).axes[0].get_legend().texts) == 3


@pytest.mark.slow
def test_five_thousand_points_are_drawn_apart_with_progress(classifier, capsys):
    points = np.random.default_rng(0).uniform(-1, 1, (5000, 2))
    with pytest.warns(lz.LatentzooWarning, match="each of the 5000 points is drawn apart"):
        drawn = lz.predict(classifier.select_chains(0), points)
    assert drawn["mean"].shape == (1, 1000, 5000) and "predicting" in capsys.readouterr().err


@pytest.mark.slow
def test_basis_functions_predict_each_point_alone_and_warn_past_their_range():
    x = np.linspace(0, 10, 40)
    y = np.sin(x) + 0.1 * np.random.default_rng(0).normal(size=40)
    fit = lz.sample(lz.models.gp_regression, x, y, basis=40, draws=300, **QUIETLY)
    assert "40 basis functions" in fit.idata.attrs["approximation"]
    alone = lz.predict(fit, [5.0], progress=False)["f"]
    with pytest.warns(lz.LatentzooWarning, match="1 point.s. lie beyond the range"):
        together = lz.predict(fit, [5.0, 11.0], progress=False)["f"]
    assert np.allclose(alone[..., 0], together[..., 0], atol=0.02)
    assert abs(alone.mean() - np.sin(5)) < 0.15


def test_a_default_approximation_is_announced_at_the_users_line():
    x = np.arange(1001.0)
    with pytest.warns(lz.LatentzooWarning, match="through 128 basis functions") as heard:
        lz.prior_predictive(lz.models.gp_regression, x, np.sin(x), draws=1)
    assert [warning.filename for warning in heard] == [__file__]


@pytest.mark.slow
def test_lengthscales_that_outrun_the_basis_are_reported():
    x = np.linspace(0, 10, 60)
    with pytest.warns(lz.LatentzooWarning, match="lengthscales are too short"):
        fit = lz.sample(lz.models.gp_regression, x, np.sin(3 * x), basis=26, draws=100, **QUIETLY)
    assert 'Try approximation="none"' in lz.diagnose(fit).problems[0]
