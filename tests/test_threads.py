from concurrent.futures import ThreadPoolExecutor

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import assert_same_draws

import latentzoo as lz

X = np.arange(8.0)


def fit_wave(_):
    settings = {"chains": 1, "warmup": 20, "draws": 10, "progress": False}
    return lz.sample(lz.models.gp_regression, X, np.sin(X / 3), **settings)


@pytest.mark.slow
def test_threads_wait_their_turn_and_get_the_same_draws():
    with ThreadPoolExecutor(2) as pool:
        assert_same_draws(*pool.map(fit_wave, range(2)))


def test_a_constant_may_come_from_another_call_of_the_library():
    def pilot():
        numpyro.sample("y", dist.Normal(numpyro.sample("a", dist.Normal(5, 0.1))), obs=0.0)

    def model():
        centre = lz.from_data("centre", lambda: float(lz.prior_predictive(pilot).prior["a"].mean()))
        numpyro.sample("y", dist.Normal(numpyro.sample("b", dist.Normal(centre, 0.1))), obs=0.0)

    assert abs(lz.prior_predictive(model).prior["b"].mean() - 5) < 0.05
