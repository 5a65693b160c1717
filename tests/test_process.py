"""What surrounds a run: other writers, the container's limits, and the compile cache."""

import builtins
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import psutil
import pytest
from helpers import POSTERIORDB_MODELS
from jax._src.compilation_cache import compress_executable
from jax._src.lru_cache import LRUCache

import latentzoo as lz
from latentzoo.commands.compile_cache import heal
from latentzoo.gp.priors import dense
from latentzoo.gp.support import memory
from latentzoo.inference.core import runtime as machine
from latentzoo.inference.core.locks import reserved, reserved_folder
from latentzoo.inference.core.problem import Problem
from latentzoo.inference.core.run_size import check_run_size
from latentzoo.inference.mcmc.checkpoints import reserving_checkpoint

GB = 10**9
PLAN = 'models = ["gp_regression"]\n[data.a]\ntable = "rows.csv"\ntarget = "y"'


@pytest.mark.parametrize(
    ("line", "reserve"),
    [
        ("fit gp_regression rows.csv --target y --overwrite", reserved),
        ("fit gp_regression rows.csv --target y --method map", reserved),
        ("predict run.nc rows.csv", reserved),
        ("report run.nc", reserved),
        ("study plan.toml", reserved_folder),
        ("demo", reserved_folder),
    ],
)
def test_a_second_writer_is_refused_at_the_start(command, line, reserve, tmp_path):
    Path("rows.csv").write_text("x,y\n5,1\n3,2\n4,6\n")
    Path("plan.toml").write_text(PLAN)
    with reserve(tmp_path / "out"):
        for _ in range(2):  # a refusal leaves the lock standing
            assert "another run is writing out" in command(f"{line} --out out", status=2)
    assert {p.name for p in tmp_path.rglob("*") if p.is_file()} == {"rows.csv", "plan.toml"}


def test_a_checkpoint_has_one_writer_at_a_time(tmp_path):
    run = reserving_checkpoint(lambda checkpoint: "ran")
    with reserved(tmp_path / "run.nc"), ThreadPoolExecutor(1) as thread:
        assert run(checkpoint=tmp_path / "other.nc") == "ran"
        with pytest.raises(FileExistsError, match="another run"):
            thread.submit(run, checkpoint=str(tmp_path / "run.nc")).result()
    assert run(checkpoint=tmp_path / "run.nc") == run(checkpoint=None) == "ran"
    assert not list(tmp_path.iterdir())


def test_a_file_system_without_locks_is_written_with_a_warning(tmp_path, monkeypatch):
    def no_locks(_):
        raise OSError("No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", no_locks)
    with pytest.warns(lz.LatentzooWarning, match="cannot be locked"), reserved(tmp_path / "a"):
        pass


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Writes the files through which Linux shows a process its cgroups."""

    def make(membership, limits):
        for name, text in {"membership": membership, **limits}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        memory.memory_limit.cache_clear()

    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    yield make
    memory.memory_limit.cache_clear()


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": GB}),
        ("0::/jobs/7", {"jobs/memory.max": GB, "jobs/7/memory.max": "max"}),
        ("0::/jobs/7", {"jobs/memory.max": 2 * GB, "jobs/7/memory.max": GB}),
        ("4:memory:/docker/a1\n1:cpu:/", {"memory/memory.limit_in_bytes": GB}),
        ("4:memory:/jobs/7\n0::/", {"memory/jobs/7/memory.limit_in_bytes": GB}),
    ],
)
def test_sizes_follow_the_containers_memory(container, membership, limits):
    container(membership, limits)
    assert (dense.row_limit(), machine.bytes_for_draws()) == (1767, GB / 2)


def test_without_a_limit_the_memory_is_the_machines(container):
    container("4:memory:/\n0::/", {"memory/memory.limit_in_bytes": 2**63 - 4096})
    assert memory.memory_limit() == psutil.virtual_memory().total


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")
@pytest.mark.parametrize(
    "limits",
    [{"cpu.max": "300000 100000"}, {"cpu/cpu.cfs_quota_us": 250, "cpu/cpu.cfs_period_us": 100}],
)
def test_cores_follow_the_containers_quota(container, limits, tmp_path, monkeypatch):
    def redirected(function):
        return lambda path: function(str(path).replace("/sys/fs/cgroup", str(tmp_path)))

    container("0::/", limits)
    with monkeypatch.context() as patch:
        patch.setattr(os, "cpu_count", lambda: 64)
        patch.setattr(os, "sched_getaffinity", lambda _: range(64))
        patch.setattr(os.path, "exists", redirected(os.path.exists))
        patch.setattr(builtins, "open", redirected(open))
        found = machine.cores()
    assert found == 3


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ((10**7, 0, 1), "chains must be a whole number of at most"),
        ((1, 10**10, 1), "warmup must be a whole number of at most"),
        ((4, 10**8, 1), "positions of warmup.*3.2 GB"),
        ((10**5, None, 1000), "at most 312 in each"),
        ((4, None, 10**12), "do not fit in this machine's memory"),
    ],
)
def test_a_run_that_could_never_finish_is_refused(container, size, message):
    container("0::/", {"memory.max": GB})
    with pytest.raises(ValueError, match=message):
        check_run_size(*size)


def test_the_limit_on_a_run_follows_the_models_size(container):
    model, *data = POSTERIORDB_MODELS["gp_pois_regr"]
    joint = Problem(model, tuple(data), {}, None).joint  # 2 parameters and 11 latent values
    container("0::/", {"memory.max": GB})
    check_run_size(4000, 1000, 1000, joint)
    with pytest.raises(ValueError, match="at most 892 in each"):
        check_run_size(5000, 1000, 1000, joint)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--chains 10000000", "chains must be a whole number of at most"),
        ("--warmup 10000000000", "warmup must be a whole number of at most"),
        ("--chains 20000", "do not fit in this machine's memory"),
        ("--inducing 4000", "4,000 inducing points need at least"),
        ("--method map --restarts 1000000", "restarts must be a whole number of at most"),
    ],
)
def test_absurd_flags_are_refused(command, container, flags, message):
    container("0::/", {"memory.max": GB})
    Path("rows.csv").write_text("x,y\n" + "".join(f"{n / 2},{n % 7}\n" for n in range(4000)))
    assert message in command(f"fit gp_regression rows.csv --target y {flags} --out a", status=2)


def test_sample_refuses_a_checkpoint_in_use(tmp_path):
    with reserved(tmp_path / "run.nc"), pytest.raises(FileExistsError, match="another run"):
        lz.sample(*POSTERIORDB_MODELS["gp_pois_regr"], checkpoint=tmp_path / "run.nc")


def test_too_many_jacobians_are_refused():
    with pytest.raises(ValueError, match="do not fit in this machine's memory"):
        lz.prior_jacobians(lz.kernels.RBF(), [[0.0, 1.0]], 3, draws=10**13)


def test_the_compile_cache_heals(tmp_path):
    cache, whole = LRUCache(str(tmp_path), max_size=10**6), compress_executable(os.urandom(999))
    for key in ("whole", "cut", "empty", "untimed"):
        cache.put(key, whole)
    heal(tmp_path)
    (tmp_path / "cut-cache").write_bytes(whole[:-9])
    (tmp_path / "empty-cache").write_bytes(b"")
    (tmp_path / "untimed-atime").unlink()
    heal(tmp_path)
    kept = {path.name for path in tmp_path.glob("[a-z]*")}
    assert kept == {"whole-cache", "whole-atime", "untimed-cache", "untimed-atime"}
    cache.put("cut", whole)
    assert cache.get("cut") == cache.get("untimed") == whole


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache folder through XDG")
def test_a_command_replaces_damaged_programs_without_a_warning(tmp_path):
    plain = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    (tmp_path / "rows.csv").write_text("x,y\n5,1\n3,2\n4,6\n")
    words = "-m latentzoo fit gp_regression rows.csv --target y --method map --out a --overwrite"
    where = {"cwd": tmp_path, "env": plain | {"XDG_CACHE_HOME": str(tmp_path)}}
    subprocess.run([sys.executable, *words.split()], check=True, **where)
    cut, untimed, *_ = sorted(tmp_path.glob("latentzoo/*-cache"))
    cut.write_bytes(cut.read_bytes()[:50])
    Path(str(untimed).removesuffix("cache") + "atime").unlink()
    again = subprocess.run([sys.executable, *words.split()], capture_output=True, **where)
    assert again.returncode == 0 and b"cache" not in again.stderr
    assert cut.stat().st_size > 50
