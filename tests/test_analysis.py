"""Diagnostics, comparison and prediction."""

import re

import arviz as az
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import assert_mean, edited
from scipy import special, stats

import latentzoo as lz

pytestmark = pytest.mark.arviz


def test_arviz_reads_the_fit(classifier):
    idata = classifier.idata
    assert "lengthscale[xs]" in az.summary(idata, var_names=["lengthscale"]).index
    assert list(idata.observed_data["class"].values) == ["no", "yes"]
    chance, y = special.expit(idata.posterior["f"].values), idata.observed_data["y"].values
    np.testing.assert_allclose(
        idata.log_likelihood["y"], stats.bernoulli.logpmf(y, chance), atol=1e-6
    )
    assert len(az.loo(idata, pointwise=True).pareto_k) == 25
    assert min(classifier.seconds.values()) > 0


def test_a_good_run_passes_with_arvizs_own_figures(classifier):
    verdict = lz.diagnose(classifier)
    assert verdict.ok and str(verdict).startswith("Converged")
    expected = az.ess(classifier.idata, var_names=["f"])["f"].min()
    np.testing.assert_allclose(verdict.table.loc["f", "ess_bulk"], expected)


def test_each_fault_is_reported_with_a_next_step(classifier):
    shifted, diverged = edited(classifier), edited(classifier)
    shifted.idata.posterior["amplitude"].values[0] *= 3
    diverged.idata.sample_stats["diverging"] = diverged.idata.sample_stats["draw"] == 3
    for fit, words in ((shifted, "disagree.*amplitude"), (diverged, "1 divergent")):
        verdict = lz.diagnose(fit)
        assert not verdict.ok
        assert re.search(f"{words}.*Try", str(verdict))


@pytest.mark.slow
def test_a_stuck_run_never_tops_a_comparison_and_a_wrong_one_disagrees(classifier, ripley):
    stuck, wrong = edited(classifier), edited(classifier)
    for site in stuck.idata.posterior.data_vars.values():
        site.values[2] = site.values[2, 0]
    wrong.idata.posterior["f"].values[..., 3] += 1
    nuts = lz.sample(
        lz.models.gp_classification, *ripley, sampler="nuts", draws=500, progress=False
    )
    assert lz.diagnose(stuck).stuck_chains == [2]

    table = lz.compare({"stuck": stuck, "block": classifier, "nuts": nuts, "wrong": wrong})
    assert table.loc["stuck", "ess_per_second"] == 0
    assert table.index[table["reference"]].tolist() == ["block"]
    assert table["agrees"].tolist() == [False, True, True, False]


def test_prediction_matches_columns_by_name_and_keeps_the_training_scale(classifier, ripley):
    x, _ = ripley
    everywhere = lz.predict(classifier, x[["ys", "xs"]].assign(extra="text"), progress=False)
    assert everywhere["mean"].dims == ("chain", "draw", "row")
    assert list(everywhere["class"].values) == ["no", "yes"]
    np.testing.assert_allclose(everywhere["mean"], special.expit(everywhere["f"]))
    one_row = lz.predict(classifier, x.to_numpy()[4:5], progress=False)
    fitted = classifier.idata.posterior["f"].values
    assert np.median(np.abs(everywhere["f"].values - fitted)) < 0.02
    assert np.median(np.abs(one_row["f"].values[..., 0] - fitted[..., 4])) < 0.02
    with pytest.raises(ValueError, match=r"lacks the fitted column.*'ys'"):
        lz.predict(classifier, x[["xs"]])


def test_many_points_are_drawn_apart_with_a_warning(classifier):
    with pytest.warns(lz.LatentzooWarning, match="drawn apart"):
        prediction = lz.predict(classifier, np.full((501, 2), 1e4), progress=False)
    standardised = prediction["f"][..., :5] / classifier.idata.posterior["amplitude"]
    assert_mean(standardised**2, 1)


def test_constants_are_replayed_and_row_effects_are_not():
    calls = []

    def model(x, y=None):
        level = lz.from_data("level", lambda: calls.append(1) or y.mean())
        with numpyro.plate("case", len(x)):
            effect = numpyro.sample("effect", dist.Normal())
        f = lz.latent_gp("f", lz.kernels.RBF(1.0, 0.01), x, level)
        numpyro.sample("obs", dist.Normal(f + effect, 0.1), obs=y)

    x, y = np.arange(4.0), np.array([48.0, 52, 48, 52])
    fit = lz.sample(model, x, y, progress=False)
    with pytest.warns(lz.LatentzooWarning, match="drawn afresh"):
        assert_mean(lz.predict(fit, x + 100, progress=False)["y"], 50)
    assert calls == [1]


def test_a_users_model_gets_a_new_table_in_the_fitted_order():
    def plane(x, y=None):
        mean = np.asarray(x) @ np.array([1.0, 10.0]) + numpyro.sample("a", dist.Normal(0, 1e-6))
        numpyro.sample("y", dist.Normal(mean), obs=y)

    x = pd.DataFrame({"p": [0.0, 1, 2], "q": [1.0, 0, 1]})
    fit = lz.sample(plane, x, x["p"], sampler="mala", warmup=200, draws=8, progress=False)
    mean = lz.predict(fit, x[["q", "p"]].assign(extra=1), progress=False)["mean"]
    np.testing.assert_allclose(mean[0, 0], [10, 1, 12], atol=1e-3)
    with pytest.raises(ValueError, match="dates"):
        lz.predict(fit, x.assign(p=pd.Timestamp(0)))
