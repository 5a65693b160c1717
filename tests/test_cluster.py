"""`calibrate` and `kfold` give the same result on a Dask cluster as in this process."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from clusters import dask_processes

import latentzoo as lz

X = np.linspace(0, 5, 12)
COUNTS = np.random.default_rng(0).poisson(np.exp(1 + np.sin(X)))


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    with dask_processes(tmp_path_factory.mktemp("cluster")) as (address, add_worker):
        add_worker("first", threads=2), add_worker("second")
        yield address


@pytest.mark.slow
def test_calibrating_a_model_that_no_worker_could_import(scheduler):
    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("level", dist.Normal()), 1), obs=y)

    here, there = (
        lz.calibrate(model, X, replicates=25, warmup=100, scheduler=each, progress=False)
        for each in (None, scheduler)
    )
    pd.testing.assert_frame_equal(here.ranks, there.ranks)
    pd.testing.assert_frame_equal(here.table, there.table)


@pytest.mark.slow
def test_cross_validating(scheduler):
    fit = lz.sample(lz.models.gp_counts, X, COUNTS, progress=False)
    here, there = (lz.kfold(fit, folds=3, scheduler=each) for each in (None, scheduler))
    pd.testing.assert_frame_equal(here, there)


def test_a_scheduler_is_an_address():
    with pytest.raises(TypeError, match="scheduler must be an address"):
        lz.calibrate(lz.models.gp_counts, X, COUNTS, scheduler=8786)
