"""`calibrate` passes a correct sampler, and catches a broken one."""

import itertools

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import latentzoo as lz
from latentzoo.analysis.checks.ranks import RANKS, uniformity
from latentzoo.inference.core.starts import NoStartError
from latentzoo.inference.mcmc.block import sampler as block
from latentzoo.inference.mcmc.block.moves import propose


def located(y=None):
    mean = numpyro.sample("mean", dist.Normal(0, 3))
    f = lz.latent_gp("f", lz.kernels.RBF(1.0, 0.3), np.arange(2.0), mean)
    numpyro.sample("y", dist.Normal(f, 1), obs=y)


def calibrate():
    return lz.calibrate(located, np.zeros(2), warmup=40, draws=100, replicates=150, progress=False)


@pytest.mark.slow
def test_a_correct_sampler_passes():
    found = calibrate()
    assert found.ok and list(found.ranks) == ["f[0]", "f[1]", "mean", "log_likelihood"], found


@pytest.mark.slow
def test_a_sampler_that_forgets_its_proposal_density_fails(monkeypatch):
    def symmetric(*args):
        end, _, *rest = propose(*args)
        return end, 0.0, *rest

    monkeypatch.setattr(block, "propose", symmetric)
    found = calibrate()
    assert not found.ok and "fails on" in str(found) and found.table["unmixed"].max() < 0.1


def test_p_values_of_uniform_ranks_are_uniform_and_a_narrow_posterior_is_seen():
    rng = np.random.default_rng(0)
    p_values = np.array([uniformity(rng.integers(RANKS, size=100)) for _ in range(25)])
    assert abs(p_values.mean() - 0.5) < 4 / np.sqrt(12 * 25)
    narrow = (0.6 * rng.normal(size=(RANKS - 1, 200)) < rng.normal(size=200)).sum(0)
    assert uniformity(narrow) < 1e-3


def test_a_model_with_a_factor_is_refused():
    def tilted(y=None):
        numpyro.factor("tilt", -(numpyro.sample("mean", dist.Normal()) ** 2))
        numpyro.sample("y", dist.Normal(), obs=y)

    with pytest.raises(ValueError, match="the factor 'tilt' changes the model's prior"):
        lz.calibrate(tilted, 0.0)


def test_a_rare_data_set_with_no_start_is_reported_and_many_are_an_error(monkeypatch):
    start, calls = block.BlockSampler.start, itertools.count()

    def failing(*args):
        if next(calls) in (3, 20, 25):
            raise NoStartError
        return start(*args)

    monkeypatch.setattr(block.BlockSampler, "start", failing)
    brief = {"warmup": 0, "draws": 20, "replicates": 20, "progress": False}
    found = lz.calibrate(located, np.zeros(2), **brief)
    assert len(found.ranks) == 19 and "1 more had data so extreme" in str(found)
    with pytest.raises(ValueError, match="for 2 of 20 simulated data sets"):
        lz.calibrate(located, np.zeros(2), **brief)


@pytest.mark.arviz
def test_chains_that_never_move_count_as_unmixed(monkeypatch):
    monkeypatch.setattr(block, "propose", lambda start, *_: (start, 0.0, 1.0, 0))
    found = lz.calibrate(located, np.zeros(2), warmup=0, draws=40, replicates=20, progress=False)
    assert found.table.loc["mean", "unmixed"] == 1
    assert len(found.plot().axes) == 4
