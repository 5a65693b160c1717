"""`check_model` passes the whole zoo, and catches each way of breaking the contract."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import numpy as jnp

import latentzoo as lz
from latentzoo.zoo import ZOO

RNG = np.random.default_rng(0)
X, Y, COUNTS = RNG.uniform(0, 5, (9, 2)), RNG.normal(size=9), RNG.poisson(3, 9)
DATA = {
    "gp_regression": (X, Y),
    "gp_classification": (X, np.arange(9) % 3),
    "gp_counts": (X, COUNTS),
    "log_gaussian_cox": (X, [(0, 5), (0, 5)]),
    "stochastic_volatility": (Y,),
    "gplvm": (RNG.normal(size=(5, 3)),),
}
USUAL = {"log_gaussian_cox": {"grid": 3}}
OTHERS = [
    ("gp_regression", {"likelihood": "student_t", "basis": 4}),
    ("gp_regression", {"likelihood": "heteroscedastic"}),
    ("gp_counts", {"likelihood": "negative_binomial", "inducing": 4}),
    ("stochastic_volatility", {"likelihood": "student_t"}),
]


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, USUAL.get(name, {})) for name in ZOO]
    + [pytest.param(*other, marks=pytest.mark.slow) for other in OTHERS],
)
def test_the_zoo_keeps_the_contract(name, options):
    found = lz.check_model(ZOO[name], *DATA[name], **options)
    assert found.ok and len(found.passed) == 7, found
    assert all(found.samplers.values()), found


@jax.custom_jvp
def square_with_a_wrong_slope(value):
    return value**2


square_with_a_wrong_slope.defjvp(lambda values, changes: (values[0] ** 2, values[0] * changes[0]))


def with_mean(change):
    def model(y=None):
        mean = change(numpyro.sample("a", dist.Normal(2, 0.1)))
        numpyro.sample("y", dist.Normal(mean * jnp.ones(9)), obs=y)

    return model


@pytest.mark.parametrize(
    ("change", "check", "words"),
    [
        (lambda a: a * jnp.ones((9, 1)), "shapes", "has shape (9,), but its distribution has"),
        (np.exp, "shapes", "use jax.numpy"),
        (lambda a: jnp.log(2 - a), "simulation", "'y' is NaN or infinite"),
        (lambda a: a + RNG.normal(), "repeatability", "only with numpyro.sample"),
        (square_with_a_wrong_slope, "gradient", "finite differences give"),
        (lambda a: jnp.where(a > 0, a, jnp.sqrt(-a)), "gradient", "'a' is not finite"),
    ],
)
def test_a_broken_model_is_told_why(change, check, words):
    found = lz.check_model(with_mean(change), Y)
    assert not found.ok and words in found.problems[check], found
    assert f"FAILED  {check}" in str(found)


def test_a_model_that_needs_its_response_cannot_predict():
    def model(y=None):
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", dist.Normal(), obs=y)

    assert "fails with y=None" in lz.check_model(model, Y).problems["prediction"]


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["nuts", "hmc", "mala", "smmala", "mmala", "rmhmc"])
@pytest.mark.parametrize(
    ("name", "options"),
    [("gp_classification", {}), ("log_gaussian_cox", {"grid": 3}), *OTHERS],
)
def test_every_sampler_moves_on_every_model(name, options, sampler):
    warmup = None if sampler == "mala" else 40  # MALA's step needs longer to settle
    settings = {"chains": 1, "warmup": warmup, "draws": 20, "progress": False}
    f = lz.sample(ZOO[name], *DATA[name], sampler=sampler, **settings, **options).idata.posterior.f
    assert np.isfinite(f).all() and (f.max("draw") > f.min("draw")).all()


class Unheard(dist.Laplace):
    pass


def test_variants_that_disagree_are_caught_and_samplers_are_explained():
    def model(x, y=None):
        with numpyro.handlers.scale(scale=2.0):
            f = lz.latent_gp("f", lz.kernels.RBF(1.0, 1.0), x)
        numpyro.sample("y", Unheard(f), obs=y)

    found = lz.check_model(model, X[:4], Y[:4])
    assert "a plate or handler changes" in found.problems["centered variant"]
    assert found.samplers["nuts"] and not found.samplers["block"] and not found.samplers["rmhmc"]
    assert "takes nuts" in found.reasons["auto"]
