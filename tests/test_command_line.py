"""The commands, as a user types them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

import latentzoo as lz
from latentzoo.zoo import ZOO

DATA = ROOT / "app" / "data"
SHORT = "--chains 2 --warmup 30 --draws 40"


@pytest.mark.parametrize("words", ["--help", "predict --help"])
def test_help_imports_nothing_heavy_and_leaves_nothing(words, tmp_path):
    plain = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "latentzoo", *words.split()],
        env=plain | dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path)),
        capture_output=True,
        text=True,
    )
    assert "predict" in done.stdout
    assert not re.search(r"\| +(jax|numpy|pandas)$", done.stderr, re.MULTILINE)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache folder through XDG")
def test_a_repeated_fit_reuses_its_compiled_programs(tmp_path):
    plain = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    words = f"-m latentzoo fit gp_counts --target disasters {SHORT}".split()
    kept, draws = [], []
    for run in (tmp_path / "first.nc", tmp_path / "second.nc"):
        line = [sys.executable, *words, DATA / "coal_mining.csv", "--out", run]
        subprocess.run(line, env=plain | {"XDG_CACHE_HOME": str(tmp_path)}, check=True)
        kept.append({path: path.stat().st_mtime for path in tmp_path.glob("latentzoo/*-cache")})
        draws.append(lz.load(run).idata.posterior["f"])
    assert kept[0] and kept[0] == kept[1]
    np.testing.assert_array_equal(*draws)


def test_list_shows_every_model(command):
    listed = command("list")
    assert all(name in listed for name in lz.models.__all__)


def test_fit_and_predict_from_a_messy_table(command):
    table = lz.datasets.ripley()[::10].rename(columns={"xs": "[bold]x"})
    table["yc"] = table["yc"].map({0: "=no", 1: "yes\x1b[2J"})
    table.to_csv("train.csv", sep=";", decimal=",")
    flags = "--target YC --kernel matern52 --chains 2 --draws 200 --until-ess 400"
    said = command(f"fit gp_classification train.csv {flags} --out run.nc")
    assert "Read 25 rows from train.csv: inputs [bold]x, ys; target yc; left out (unnamed)" in said
    assert "Classes of yc, with their rows: '=no' (13), 'yes\\x1b[2J' (12)" in said
    assert "Converged" in said
    assert lz.load("run.nc").kwargs == {"kernel": "matern52"}

    table.iloc[:, ::-1].rename(columns=str.upper).to_csv("new.csv", index=False)
    said = command("predict run.nc new.csv --out new_mean.csv --inputs ys,[bold]x")
    written = pd.read_csv("new_mean.csv")
    expected = lz.predict(lz.load("run.nc"), table[["[bold]x", "ys"]], joint=False, progress=False)
    np.testing.assert_allclose(written["mean"], expected["mean"].mean(["chain", "draw"]))
    chance = np.where(table["yc"] == "=no", 1 - written["mean"], written["mean"])
    assert f"log loss {-np.log(chance).mean():.3f}" in said
    assert "\x1b" not in said
    assert "'=no" in set(written["class"])

    before = Path("run.nc").read_bytes()
    again = "fit gp_classification train.csv --target yc --out run.nc"
    assert "--overwrite" in command(again, status=2)
    assert "'kernel' has changed" in command(f"{again} --chains 2 --resume", status=2)
    assert "--overwrite" in command("predict run.nc new.csv --out new_mean.csv", status=2)
    assert "is an input" in command("predict run.nc new.csv --out run.nc --overwrite", status=2)
    assert Path("run.nc").read_bytes() == before
    assert "reference" in command("compare run.nc")


@pytest.mark.parametrize("method", ["sample", "map"])
def test_the_jitter_is_a_flag(command, monkeypatch, method):
    def model(x, y=None, *, jitter: float | None = None):
        raise ValueError(f"the model got {jitter!r}")

    monkeypatch.setitem(ZOO, "gp_regression", model)
    Path("rows.csv").write_text("x,y\n5,1\n3,2\n")
    for typed, value in {"1e-8": 1e-8, ".001": 0.001, "1.E-6": 1e-6, "0": 0}.items():
        flags = f"--target y --method {method} --jitter {typed} --out run.nc"
        assert f"got {value!r}\n" in command(f"fit gp_regression rows.csv {flags}", status=2)


@pytest.mark.slow
def test_a_users_own_model_with_a_warning_that_it_has_not_converged(command):
    model = f"{ROOT / 'examples' / 'add_a_model.py'}:robust_trend"
    lz.datasets.motorcycle()[::8].to_csv("rows.csv", index=False)
    said = command(f"fit {SHORT} --target accel --out run.nc", model, "rows.csv")
    assert re.search(r"NOT CONVERGED.*--draws \d+", said, re.DOTALL)
    assert "--model" in command("predict run.nc rows.csv --out mean.csv", status=2)
    assert "RMSE" in command("predict run.nc rows.csv --out mean.csv --model", model)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gp_clasification rows.csv --target yc", "there is no model"),
        ("gp_classification absent.csv --target yc", "no table at"),
        ("gp_classification rows.csv", "needs --target"),
        ("gp_classification rows.csv --target class", "no column 'class'"),
        ("gp_classification rows.csv --target yc --inputs xs,yc", "named twice"),
        ("gp_classification rows.csv --target yc --kernal rbf", "kernal"),
        ("gp_classification rows.csv --target yc --sampler gibbs", "sampler must be"),
        ("gp_classification rows.csv --target yc --init 3", "init must be a dict"),
        ("gp_counts rows.csv --target xs", "'xs' of y must hold counts"),
        ("gplvm rows.csv --label yc --latent-dim 3", "latent_dim is 3"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(command, words, message, tmp_path):
    lz.datasets.ripley()[::10].to_csv("rows.csv", index=False)
    assert message in command(f"fit {words} --out run.nc", status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "target", "most"), [("pima", "diabetes", 0.46), ("ripley_synth", "yc", 0.26)]
)
def test_defaults_converge_and_predict_well(command, name, target, most):
    said = command(
        f"fit --target {target} --out run.nc gp_classification", DATA / f"{name}_train.csv"
    )
    assert "sampler block" in said
    assert lz.diagnose(lz.load("run.nc")).ok
    said = command("predict --out mean.csv run.nc", DATA / f"{name}_test.csv")
    assert float(re.search(r"log loss ([\d.]+),", said)[1]) <= most


@pytest.mark.slow
def test_demo(command, tmp_path):
    assert "c_IMA has median" in command("demo")
    assert len(list(tmp_path.glob("latentzoo-demo/*.png"))) == 3
    assert "c_ima" in lz.load("latentzoo-demo/gplvm.nc").idata.posterior
    assert "--overwrite" in command("demo", status=2)
