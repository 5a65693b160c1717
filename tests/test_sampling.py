"""The runner and its keywords."""

import subprocess
import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import POSTERIORDB_MODELS, assert_mean
from numpyro.infer import MCMC

import latentzoo as lz
from latentzoo.inference.core import runtime as machine
from latentzoo.inference.mcmc import runner

MODEL, X, COUNTS = POSTERIORDB_MODELS["gp_pois_regr"]


@pytest.mark.parametrize("sampler", ["block", pytest.param("nuts", marks=pytest.mark.slow)])
def test_draws_depend_on_the_seed_and_not_on_chunks_or_cores(sampler, monkeypatch):
    def draws(seed):
        settings = {"chains": 2, "warmup": 60, "draws": 30, "progress": False}
        return lz.sample(MODEL, X, COUNTS, sampler=sampler, seed=seed, **settings).idata.posterior[
            "f"
        ]

    first = draws(1)
    monkeypatch.setattr(runner, "_CHUNK_ROWS", 7)
    monkeypatch.setattr(machine, "cores", lambda: 1)
    np.testing.assert_array_equal(draws(1), first)
    assert not np.allclose(first[0], first[1])
    if sampler == "block":
        assert not np.allclose(draws(2), first)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"sampler": "gibbs"}, "sampler must be one of"),
        ({"variant": "centred"}, "variant must be one of"),
        ({"draws": 0}, "draws must be a whole number"),
        ({"chains": 2.5}, "chains must be a whole number"),
        ({"num_samples": 10}, "num_samples"),
        ({"sampler": "nuts", "sampler_options": {"stepsize": 1}}, "stepsize"),
        ({"init": {"roh": 1.0}}, "roh"),
    ],
)
def test_bad_keywords_are_named(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lz.sample(MODEL, X, COUNTS, **keywords)


@pytest.mark.parametrize(
    ("counts", "message"),
    [(COUNTS[:, None], "has shape"), (-COUNTS, "cannot produce"), (COUNTS * np.nan, "NaN")],
)
def test_bad_data_for_a_users_model_is_named(counts, message):
    with pytest.raises(ValueError, match=f"site 'k'.*{message}"):
        lz.sample(MODEL, X, counts)


def test_a_keyword_of_both_runner_and_model_goes_through_model_kwargs():
    def model(draws=0.0):
        with numpyro.plate("group", 2):
            numpyro.sample("a", dist.Normal(draws))

    with pytest.raises(TypeError, match="model_kwargs"):
        lz.sample(model, draws=5)
    fit = lz.sample(model, model_kwargs={"draws": 5.0}, progress=False)
    assert "no latent_gp" in fit.reason
    assert fit.idata.posterior["a"].dims == ("chain", "draw", "group")
    assert_mean(fit.idata.posterior["a"], 5)


def test_a_wrapper_and_init_are_respected_and_a_bad_run_warns():
    frozen = {"step_size": 1e-12, "adapt_step_size": False}
    settings = {"sampler": "mala", "warmup": 0, "draws": 10, "sampler_options": frozen}
    with pytest.warns(lz.LatentzooWarning, match="has not converged"):
        fit = lz.sample(lz.centered(MODEL), X, COUNTS, init={"rho": 2.5}, **settings)
    assert fit.variant == "centered"
    np.testing.assert_allclose(fit.idata.posterior["rho"], 2.5)


@pytest.mark.parametrize("dense_mass", [False, True])
def test_mala_adapts_its_step_and_mass_on_a_potential(dense_mass):
    scales = np.array([0.1, 1.0, 10.0])
    kernel = lz.MALA(potential_fn=lambda z: ((z / scales) ** 2).sum() / 2, dense_mass=dense_mass)
    mcmc = MCMC(kernel, num_warmup=3000, num_samples=10_000, progress_bar=False)
    mcmc.run(jax.random.key(0), init_params=np.ones(3), extra_fields=("accept_prob",))
    assert_mean(mcmc.get_samples(group_by_chain=True) ** 2, scales**2)
    assert 0.4 < mcmc.get_extra_fields()["accept_prob"].mean() < 0.85
    mass = mcmc.last_state.adapt_state.inverse_mass_matrix
    np.testing.assert_allclose(np.diag(mass) if dense_mass else mass, scales**2, rtol=0.5)


FRESH_PROCESS = """
import jax, numpy as np, numpyro
import latentzoo as lz
[getattr(lz, name) for name in lz.__all__]
assert not jax.config.jax_enable_x64
jax.config.update("jax_num_cpu_devices", 1)  # raises once a back end has started
x = np.linspace(0, 1, 200, dtype="float32")
try:
    numpyro.handlers.seed(lz.models.gp_regression, 0)(x)
except RuntimeError as error:
    assert "numpyro.enable_x64()" in str(error)
else:
    raise AssertionError("float32 was accepted")
fit = lz.sample(lz.models.gp_regression, x, np.sin(6 * x), chains=1, warmup=20, draws=20)
assert abs(fit.idata.posterior["f"].values - np.sin(6 * x)).max() < 0.01
"""


@pytest.mark.slow
def test_importing_changes_nothing_and_float32_is_handled():
    result = subprocess.run([sys.executable, "-c", FRESH_PROCESS], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
