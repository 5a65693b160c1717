import os

# Compiling dominates these small problems, and unoptimised code compiles several times faster.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpyro
import pytest
from hypothesis import settings

import latentzoo as lz

numpyro.enable_x64()
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def ripley():
    x = lz.datasets.ripley()[::10]
    return x, x.pop("yc").map({0: "no", 1: "yes"})


@pytest.fixture(scope="session")
def classifier(ripley):
    return lz.sample(lz.models.gp_classification, *ripley, progress=False)


@pytest.fixture(scope="session")
def embedded():
    oil = lz.datasets.oil_flow().iloc[:12, :4]
    return lz.sample(lz.models.gplvm, oil, chains=2, warmup=60, draws=40, progress=False)
