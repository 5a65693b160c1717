"""The commands that the README and the example study do not run, each in a fresh process."""

import fresh
import pytest

import latentzoo as lz

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("empty_folder")]


def test_list():
    listed = fresh.shell("latentzoo list")
    assert all(name in listed for name in (*lz.models.__all__, *lz.datasets.__all__))


def test_compare(classifier):
    lz.save(classifier, "a.nc")
    lz.save(classifier.select_chains(0), "b.nc")
    assert "reference" in fresh.shell("latentzoo compare a.nc b.nc")
    assert "elpd" in fresh.shell("latentzoo compare --loo a.nc b.nc")


def test_the_demo_needs_no_outside_data(tmp_path, monkeypatch):
    monkeypatch.setenv("LATENTZOO_DATA", str(tmp_path / "absent"))
    assert "c_IMA has median" in fresh.shell("latentzoo demo --overwrite")
    assert len(list(tmp_path.glob("latentzoo-demo/*.png"))) == 3
