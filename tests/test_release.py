"""What a release promised: programs keep working, and stored runs predict as they did."""

import json
import shutil

import h5netcdf
import interface
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

import latentzoo as lz

RELEASE = ROOT / "tests/data/release_1"
INTERFACE = json.loads((RELEASE / "interface.json").read_text())
PREDICTIONS = json.loads((RELEASE / "predictions.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def test_released_names_take_their_released_arguments():
    current = interface.names()
    for name, released in INTERFACE["names"].items():
        assert name in current
        now = {parameter: (kind, optional) for parameter, kind, optional in current[name]}
        for place, (parameter, kind, optional) in enumerate(released):
            assert now.get(parameter) in [(kind, optional), (kind, True)], (name, parameter)
            assert kind not in POSITIONAL or current[name][place][0] == parameter, name
            del now[parameter]
        assert all(optional or "VAR" in kind for kind, optional in now.values()), name


def test_released_commands_take_their_released_flags():
    current = interface.commands()
    for name, released in INTERFACE["commands"].items():
        for flag in released.keys() | current[name].keys():
            assert current[name][flag] >= released.get(flag, True), (name, flag)


@pytest.mark.arviz
@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_released_run_predicts_as_it_did(name):
    released = PREDICTIONS[name]
    now = lz.predict(lz.load(RELEASE / f"{name}.nc"), np.array(released["at"]), progress=False)
    for dimension, labels in released["coords"].items():
        assert now[dimension].values.tolist() == labels
    for site in ("f", "mean"):
        np.testing.assert_allclose(now[site][:, :5], released[site], rtol=1e-6, atol=1e-6)


def test_a_fault_that_a_released_run_named_is_still_reported(tmp_path):
    fault = "latents that moved far from their start (MCC 0.41)"
    path = shutil.copy(RELEASE / "variational_gplvm.nc", tmp_path)
    with h5netcdf.File(path, "a") as file:
        file.attrs["fault"] = fault
    verdict = lz.diagnose(lz.load(path))
    assert not verdict.ok and any(fault in problem for problem in verdict.problems)


@pytest.mark.parametrize(
    "name",
    ["linear_regression", "matern12_counts", "ordered_classes"]
    + [pytest.param(n, marks=pytest.mark.slow) for n in ("steep_regression", "sampled_gplvm")],
)
def test_a_released_run_continues(name):
    old = lz.load(RELEASE / f"{name}.nc")
    settings = {"chains": 2, "warmup": 40, "draws": 15, "progress": False}
    fit = lz.sample(old.model, *old.args, **old.kwargs, **settings, resume=old)
    np.testing.assert_array_equal(fit.idata.posterior["f"][:, :10], old.idata.posterior["f"])
    assert fit.idata.posterior.sizes["draw"] == 15
    assert (fit.idata.posterior["f"][:, 10] != fit.idata.posterior["f"][:, 14]).any()


@pytest.mark.slow
def test_a_released_gplvm_does_not_continue_under_another_density():
    old = lz.load(RELEASE / "sampled_gplvm.nc")
    old.idata.sample_stats["lp"].values[:] += 0.01
    settings = {"chains": 2, "warmup": 40, "draws": 15, "progress": False}
    with pytest.raises(ValueError, match="has changed"), pytest.warns(match="older sampler"):
        lz.sample(old.model, *old.args, **old.kwargs, **settings, resume=old)


def test_a_released_run_continues_on_its_ordered_classes_in_its_own_order():
    old = lz.load(RELEASE / "ordered_classes.nc")
    x, y = old.args[0], old.args[1].astype(pd.CategoricalDtype(["low", "high"], ordered=True))
    settings = {"chains": 2, "warmup": 40, "draws": 15, "progress": False}
    assert lz.sample(old.model, x, y, **settings, resume=old).constants["classes"] == [
        "high",
        "low",
    ]
