"""What an accelerator changes, tried on the CPU: batches of chains and levels, and its memory."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from helpers import assert_same_posterior

import latentzoo as lz
from latentzoo.gp.priors.dense import row_limit
from latentzoo.gp.support import device, memory
from latentzoo.inference.mcmc import runner
from latentzoo.inference.results.groups import group

pytestmark = pytest.mark.filterwarnings("ignore::latentzoo.ConvergenceWarning")
RNG = np.random.default_rng(0)
X, TABLE = RNG.uniform(0, 5, 12), RNG.normal(size=(8, 3))
COUNTS = lz.models.gp_counts, X, RNG.poisson(np.exp(1 + np.sin(X)))
BRIEF = {"chains": 3, "warmup": 4, "draws": 4, "progress": False}
slow = pytest.mark.slow


def batched(monkeypatch, *args, **settings):
    """The fit, and the sizes of all that `vmap` was given by the runner and the ladder."""
    sizes, vmap = set(), jax.vmap

    def noting(function, in_axes=0, *rest, **options):
        def mapped(first, *others):
            if in_axes in ((0, None, None, 0), (0, None, 0)):
                sizes.add(len(first))
            return vmap(function, in_axes, *rest, **options)(first, *others)

        return mapped

    with monkeypatch.context() as patch:
        patch.setattr(device, "batching", lambda: True)
        patch.setattr(jax, "vmap", noting)
        return lz.sample(*args, **settings), sizes


def assert_close_draws(together, apart):
    for name in ("posterior", "sample_stats"):
        for site, values in group(apart, name).items():
            np.testing.assert_allclose(
                group(together, name)[site], values, 1e-4, 1e-4, err_msg=site
            )


@pytest.mark.parametrize(
    ("call", "options"),
    [
        (COUNTS, {}),
        pytest.param(COUNTS, {"sampler": "nuts", "variant": "noncentered"}, marks=slow),
        pytest.param(COUNTS, {"sampler": "smmala"}, marks=slow),
        pytest.param((lz.models.gp_regression, X, np.sin(X) + TABLE.ravel()[:12]), {}, marks=slow),
        pytest.param((lz.models.stochastic_volatility, TABLE.ravel()), {}, marks=slow),
        pytest.param(
            (lz.models.lgm, {"y": COUNTS[2], "g": np.arange(12) % 4}, "y ~ (1 | g)"),
            {"family": "poisson"},
            marks=slow,
        ),
    ],
)
def test_a_batch_makes_the_draws_that_threads_do(monkeypatch, call, options):
    together, sizes = batched(monkeypatch, *call, **BRIEF | options)
    assert 3 in sizes
    assert_close_draws(together, lz.sample(*call, **BRIEF | options))


@slow
def test_a_batch_of_levels_makes_the_draws_that_a_loop_does(monkeypatch):
    """From one warm-up, since in the course of it rounding errors grow a billion times."""
    call = lz.models.gplvm, TABLE
    settings = BRIEF | {"sampler_options": {"levels": 2, "sweeps": 1}, "warmup": 50}
    settings |= {"resume": lz.sample(*call, **settings), "draws": 10}
    together, sizes = batched(monkeypatch, *call, **settings)
    assert sizes >= {3, 24}  # the ladder has room for so many levels
    assert_close_draws(together, lz.sample(*call, **settings))


@slow
def test_a_run_goes_on_as_a_batch_and_finds_the_same_posterior(monkeypatch):
    begun = lz.sample(*COUNTS, draws=20, seed=1, progress=False)
    together, _ = batched(monkeypatch, *COUNTS, seed=1, resume=begun, progress=False)
    assert_same_posterior(together, lz.sample(*COUNTS, progress=False), ["f", "lengthscale"])


def test_only_chains_of_one_form_share_a_batch(monkeypatch):
    states = [(np.zeros(2), None), (np.zeros(2), 1.0), (np.ones(2), None), (np.zeros(3), None)]
    assert runner._batches(states) == [[0], [1], [2], [3]]
    monkeypatch.setattr(device, "batching", lambda: True)
    assert runner._batches(states) == [[0, 2], [1], [3]]


def test_a_dense_prior_is_limited_by_the_devices_memory(monkeypatch):
    card = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 320 * 10**2})
    for module in (device, memory):
        monkeypatch.setattr(module, "device", lambda: card)
    assert row_limit() == 10 and device.batching()
    with pytest.raises(ValueError, match="the limit is 10 rows"):
        lz.sample(*COUNTS)
