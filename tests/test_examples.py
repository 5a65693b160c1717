"""The introductory examples and the README's code run, and give sound results."""

import re
import runpy

import matplotlib
import numpy as np
import pytest
from helpers import ROOT

import latentzoo as lz
from latentzoo.studies.plan import read_plan

pytestmark = pytest.mark.usefixtures("command")
matplotlib.use("agg")


def run(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


def test_run_a_model():
    names = run("run_a_model")
    assert ((names["chance"] > 0.5) != names["truth"]).mean() < 0.15


@pytest.mark.arviz
def test_compare_in_arviz(tmp_path):
    assert lz.compare(run("compare_in_arviz")["fits"])["agrees"]["non-centered NUTS"]
    assert len(list(tmp_path.glob("ranks_*.png"))) == 3


@pytest.mark.slow
def test_add_a_model():
    fit = run("add_a_model")["fit"]
    assert fit.sampler == "block"
    assert lz.diagnose(fit).ok


@pytest.mark.slow
def test_the_oil_flow_gplvm(tmp_path):
    names = run("gplvm_oil_flow")
    assert names["covered"] > 0.75 and names["wrong"] < 0.2
    assert len(list(tmp_path.glob("oil_*.png"))) == 4


@pytest.mark.slow
def test_the_count_gplvm(tmp_path):
    names = run("gplvm_counts")
    assert np.corrcoef(names["rates"][0], names["counts"][0])[0, 1] > 0.9
    assert len(list(tmp_path.glob("digits_*.png"))) == 2


def test_the_example_plan_is_valid():
    assert len(read_plan(ROOT / "examples" / "study.toml")[0]) == 6


def run_page(path):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / path).read_text(), re.DOTALL):
        exec(code, names)
    return names


@pytest.mark.arviz
def test_the_readme():
    assert lz.diagnose(run_page("README.md")["fit"]).ok


@pytest.mark.slow
def test_getting_started(command):
    names = run_page("docs/getting-started.md")
    assert names["verdict"].ok and names["error_rate"] < 0.2
    command("report ripley.nc --out ripley.html")


def test_the_api_page_has_every_public_name():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text()))
    assert {*lz.__all__, *lz.models.__all__, *lz.kernels.__all__, *lz.datasets.__all__} <= listed


@pytest.mark.slow
def test_the_tutorial():
    names = run_page("docs/adding-a-model.md")
    assert names["check"].ok and lz.diagnose(names["fit"]).ok
    assert 1885 < names["fit"].idata.posterior["when"].median() < 1895
