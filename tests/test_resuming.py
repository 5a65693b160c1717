"""Checkpoints, resuming, extending, and stopping rules."""

import itertools
import signal
import subprocess
import sys
import time

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import POSTERIORDB_MODELS, assert_same_draws

import latentzoo as lz
from latentzoo.inference.mcmc import runner
from latentzoo.inference.results.groups import draw_count
from latentzoo.inference.storage import run_file as storage

MODEL, X, COUNTS = POSTERIORDB_MODELS["gp_pois_regr"]
SETTINGS = {"chains": 2, "warmup": 60, "draws": 40, "progress": False}


def interrupt_after(iteration, monkeypatch):
    chunk = runner.Runner._chunk

    def interrupted(self, run, steps):
        advanced = chunk(self, run, steps)
        if run.iteration >= iteration:
            raise KeyboardInterrupt
        return advanced

    monkeypatch.setattr(runner.Runner, "_chunk", interrupted)
    monkeypatch.setattr(runner, "_CHUNK_ROWS", 7)


@pytest.fixture(scope="module")
def unbroken():
    return lz.sample(MODEL, X, COUNTS, **SETTINGS)


@pytest.mark.parametrize(
    "sampler",
    ["block", *(pytest.param(name, marks=pytest.mark.slow) for name in ("nuts", "hmc", "mala"))],
)
def test_interruptions_in_warm_up_and_sampling_change_no_draw(sampler, tmp_path, monkeypatch):
    settings, path = SETTINGS | {"sampler": sampler}, tmp_path / "run.nc"
    for iteration in (15, 75):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            interrupt_after(iteration, patch)
            lz.sample(MODEL, X, COUNTS, checkpoint=path, resume=path.exists(), **settings)
        if iteration < 60:
            with pytest.raises(ValueError, match="stopped in warm-up"):
                lz.load(path)
    with pytest.warns(lz.LatentzooWarning, match="unfinished"):
        assert 15 <= draw_count(unfinished := lz.load(path)) < 40
    assert "This is a checkpoint" in str(lz.diagnose(unfinished))
    monkeypatch.setattr(runner.Runner, "start", None)
    resumed = lz.sample(MODEL, X, COUNTS, checkpoint=path, resume=True, **settings)
    monkeypatch.undo()
    assert_same_draws(resumed, lz.sample(MODEL, X, COUNTS, **settings))
    assert_same_draws(resumed, lz.load(path))
    assert "This is a checkpoint" not in str(lz.diagnose(lz.load(path)))


def test_a_finished_run_is_extended_until_the_diagnostics_pass(unbroken):
    longer = lz.sample(MODEL, X, COUNTS, resume=unbroken, until_ess=900, **SETTINGS)
    assert lz.diagnose(longer).ok
    assert 900 <= lz.diagnose(longer).table[["ess_bulk", "ess_tail"]].min().min() < 3000
    assert draw_count(unbroken) == 40
    assert_same_draws(
        longer, lz.sample(MODEL, X, COUNTS, **SETTINGS | {"draws": draw_count(longer)})
    )


@pytest.mark.parametrize(
    ("counts", "change", "message"),
    [
        (COUNTS + 1, {}, "'k' has changed"),
        (COUNTS, {"seed": 1}, "seed was 0, and is now 1"),
        (COUNTS, {"chains": 3}, "chains was 2"),
        (COUNTS, {"warmup": 61}, "warmup was 60"),
        (COUNTS, {"sampler": "mala"}, "sampler was 'block'"),
        (COUNTS, {"sampler_options": {"sweeps": 2}}, "sampler_options was"),
        (COUNTS, {"draws": 39}, "already has 40 draws"),
    ],
)
def test_resuming_with_other_data_or_settings_is_refused(unbroken, counts, change, message):
    with pytest.raises(ValueError, match=message):
        lz.sample(MODEL, X, counts, resume=unbroken, **SETTINGS | change)


def test_resuming_with_changed_code_is_refused():
    def written_with(scale, factor):
        return lambda: numpyro.deterministic(
            "b", factor * numpyro.sample("a", dist.Normal(0, scale))
        )

    settings = SETTINGS | {"sampler": "mala"}
    first = lz.sample(written_with(1, 1), **settings)
    for changed in (written_with(1.01, 1), written_with(1, 2)):
        with pytest.raises(ValueError, match="the model's code"):
            lz.sample(changed, resume=first, **settings)


def test_a_checkpoint_is_not_replaced_by_a_new_run(unbroken, tmp_path):
    lz.save(unbroken, tmp_path / "run.nc")
    with pytest.raises(FileExistsError, match="resume=True"):
        lz.sample(MODEL, X, COUNTS, checkpoint=tmp_path / "run.nc")
    with pytest.raises(ValueError, match="needs checkpoint"):
        lz.sample(MODEL, X, COUNTS, resume=True)


def test_a_time_limit_returns_the_draws_so_far_and_a_full_disk_loses_none(tmp_path, monkeypatch):
    def no_room(*_):
        raise OSError("No space left on device")

    checks = itertools.count()
    monkeypatch.setattr(storage, "save", no_room)
    monkeypatch.setattr(
        "latentzoo.inference.mcmc.stopping.StoppingRule.out_of_time", lambda _: next(checks)
    )
    with pytest.warns(lz.LatentzooWarning) as heard:
        fit = lz.sample(
            lambda: numpyro.sample("a", dist.Normal()),
            warmup=0,
            time_limit=9,
            checkpoint=tmp_path / "run.nc",
        )
    said = " ".join(str(each.message) for each in heard)
    assert f"passed at {draw_count(fit)} of 1000 draws" in said
    assert "No space left" in said


def test_a_time_limit_in_warm_up_is_an_error_and_so_are_too_many_draws():
    def model():
        numpyro.sample("a", dist.Normal())

    with pytest.raises(TimeoutError, match="in warm-up"):
        lz.sample(model, sampler="mala", time_limit=1e-3)
    with pytest.raises(ValueError, match="do not fit in this machine's memory"):
        lz.sample(model, sampler="mala", draws=10**12)


CHECKPOINT_AT_EVERY_CHUNK = """
from latentzoo import cli
from latentzoo.inference.mcmc import checkpoints
checkpoints._LEAST_SECONDS = checkpoints._WORK_PER_WRITE = 0
cli.main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("kills", [1, 20])
def test_kills_at_random_moments_lose_nothing(kills, command, tmp_path):
    """Most of this run's time goes on writing checkpoints, so most kills land in a write."""
    lz.datasets.ripley()[::10].to_csv("rows.csv", index=False)
    fit = f"fit gp_classification rows.csv --target yc --chains 2 --draws {500 + 250 * kills} --out"
    checkpoint, rng, saved = tmp_path / "run.nc.checkpoint", np.random.default_rng(0), 0

    def written():
        return checkpoint.exists() and checkpoint.stat().st_mtime_ns

    for _ in range(kills):
        line, before = [*fit.split(), "run.nc", "--resume"], written()
        with subprocess.Popen([sys.executable, "-c", CHECKPOINT_AT_EVERY_CHUNK, *line]) as process:
            while written() == before and process.poll() is None:
                time.sleep(0.02)
            assert "another run is writing" in command(f"{fit} run.nc --overwrite", status=2)
            time.sleep(rng.uniform(0, 0.6))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        assert saved <= (saved := draw_count(storage.read(checkpoint)))
    assert list(tmp_path.glob(".*.lock"))  # which blocks nothing
    assert "pass --resume" in command(f"{fit} run.nc", status=2)
    assert "kernel must be" in command(f"{fit} run.nc --overwrite --kernel no", status=2)
    assert "afresh" not in command(f"{fit} run.nc --resume")
    command(f"{fit} unbroken.nc")
    assert_same_draws(lz.load("run.nc"), lz.load("unbroken.nc"))
    assert {path.name for path in tmp_path.iterdir()} == {"rows.csv", "run.nc", "unbroken.nc"}
