"""Grids of fits, on local processes and on a Dask cluster."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from clusters import dask_processes, kill_with_children, wait_for

import latentzoo as lz
from latentzoo.studies.plan import read_plan

MODELS = """
import os, sys, numpyro, numpyro.distributions as dist

def level(x, y=None, crash=False):
    if crash and "fit" in sys.argv:
        os.abort()
    numpyro.sample("y", dist.Normal(numpyro.sample("level", dist.Normal(0, 10))), obs=y)
"""
PLAN = """
samplers = ["mala"]
seeds = [0]

[models.sound]
model = "mine.py:level"

[data.small]
table = "rows.csv"
target = "y"

[settings]
chains = 2
warmup = 200
draws = 300
"""


@pytest.fixture(autouse=True)
def files(command):
    Path("mine.py").write_text(MODELS)
    Path("rows.csv").write_text("x,y\n5,1\n3,2\n4,6\n")


def cells_of(text):
    Path("plan.toml").write_text(text)
    return read_plan(Path("plan.toml"))[0]


@pytest.mark.slow
def test_a_crash_stops_no_other_cell_and_a_rerun_skips_finished_ones(command):
    crashing = '[models.crashing]\nmodel = "mine.py:level"\ncrash = true\n[models.sound]'
    cells_of(PLAN.replace("[models.sound]", crashing))
    command("study plan.toml", status=1)
    results = pd.read_csv("plan/study-results.csv", index_col="model")
    assert "killed by signal" in results["error"]["crashing"]
    run = Path("plan", results["file"]["sound"])
    assert lz.load(run).idata.posterior["level"].mean() == pytest.approx(3, abs=0.3)
    assert {path.name for path in Path("plan").iterdir()} == {run.name, "study-results.csv"}

    cells_of(PLAN)
    written = run.stat().st_mtime_ns
    assert "1 finished, 0 to run" in command("study plan.toml")
    assert run.stat().st_mtime_ns == written


def test_the_grid_runs_the_block_sampler_once_and_names_follow_the_contents():
    grid = 'samplers = ["block", "nuts"]\nvariants = ["centered", "riemannian"]\nseeds = [0, 1]'
    cells = cells_of(PLAN.replace('samplers = ["mala"]\nseeds = [0]', grid))
    assert len({cell.name for cell in cells}) == len(cells) == 6
    names = [cells_of(PLAN)[0].name, cells_of(PLAN.replace("300", "301"))[0].name]
    Path("rows.csv").write_text("x,y\n5,1\n3,2\n4,7\n")
    assert len({*names, cells_of(PLAN)[0].name}) == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("samplers", "sampler", "has 'sampler'"),
        ('"mala"', '"gibbs"', "sampler must be one of"),
        ("seeds", 'routes = "auto"\nseeds', "routes must be a list"),
        ("seeds", 'routes = [{ kernel = "nuts" }]\nseeds', "each route has 'kernel'"),
        ("seeds", 'routes = [{ sampler = "gibbs" }]\nseeds', "sampler must be one of"),
        ("[0]", "[0, 0]", "different values"),
        ("[0]", "[0", "not valid TOML"),
        ("rows.csv", "absent.csv", "no table at"),
        ('"y"', '"z"', "no column 'z'"),
        (':level"', ':level"\ncrush = 1', "crush"),
        ("draws = 300", "time_limit = -1", "time_limit must be"),
        ("draws = 300", "draws = 0", "draws must be"),
        ("chains = 2", "chains = 10000000", "chains must be a whole number of at most"),
        ("draws = 300", "draws = 1000000000000", "do not fit in this machine's memory"),
        pytest.param("[0]", str(list(range(10_001))), "the limit is 10,000", id="too many"),
    ],
)
def test_a_bad_plan_is_refused_before_any_cell_runs(command, old, new, message):
    Path("plan.toml").write_text(PLAN.replace(old, new))
    assert message in command("study plan.toml", status=2)
    assert not Path("plan").exists()


@pytest.mark.slow
def test_a_cluster_finishes_though_a_worker_is_killed_and_no_disk_is_shared(tmp_path):
    cells_of(PLAN.replace("[0]", "[0, 1]"))
    with ThreadPoolExecutor(1) as thread, dask_processes(tmp_path) as (address, add_worker):
        first = add_worker("first")
        line = [sys.executable, "-m", "latentzoo", "study", "plan.toml", "--scheduler", address]
        study = thread.submit(subprocess.run, line, capture_output=True, text=True, timeout=300)
        wait_for(lambda: list(tmp_path.glob("first/*/table.csv")))
        Path("rows.csv").unlink()
        Path("mine.py").unlink()
        second = add_worker("second")
        wait_for(lambda: list(tmp_path.glob("second/*/table.csv")))
        assert second.is_running() and first.children()
        kill_with_children(first)
        assert study.result().returncode == 0, study.result().stderr
    results = pd.read_csv("plan/study-results.csv")
    assert list(results["seed"]) == [0, 1]
    assert results["agrees"].all()
