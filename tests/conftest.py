import os
import sys
import warnings
from pathlib import Path

os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / "build/jax"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpyro
import pandas as pd
import pytest
from helpers import SHARED
from hypothesis import settings
from sklearn.datasets import load_wine

import latentzoo as lz
from latentzoo import cli
from latentzoo.datasets import oil_files
from latentzoo.inference.core import arviz_compat

# No test may download. Fresh processes inherit the folder, and fail if it is absent. A test that
# unsets it finds no address, until it gives that of its own server.
os.environ["LATENTZOO_DATA"] = str(SHARED)
oil_files.SOURCE = "no-address/"

arviz_compat._arviz()  # before the workers start, which would race to write 0.23's daily file
numpyro.enable_x64()
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def ripley():
    x = lz.datasets.ripley()[::10]
    return x, x.pop("yc").map({0: "no", 1: "yes"})


@pytest.fixture(scope="session")
def classifier(ripley):
    """So few rows are nearly separable, and the default sweeps often leave the ESS under 400."""
    settings = {"sampler_options": {"sweeps": 24}, "progress": False}
    return lz.sample(lz.models.gp_classification, *ripley, **settings)


@pytest.fixture(scope="session")
def embedded():
    wines = pd.DataFrame(load_wine().data[::15, :4], columns=["x1", "x2", "x3", "x4"])
    return lz.sample(lz.models.gplvm, wines, chains=2, warmup=60, draws=40, progress=False)


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(empty_folder, monkeypatch, capsys):
    """Runs the command line in this process and in an empty folder, and returns its output."""

    def run(line, *words, status=0):
        monkeypatch.setattr(sys, "argv", ["latentzoo", *line.split(), *map(str, words)])
        with warnings.catch_warnings(action="default"), pytest.raises(SystemExit) as stopped:
            cli.main()
        output = "".join(capsys.readouterr())
        assert (stopped.value.code or 0) == status, output
        return output

    return run
