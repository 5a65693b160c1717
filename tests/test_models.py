"""The zoo on awkward and on bad data."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import assert_mean, assert_same_posterior, run_once
from jax import numpy as jnp

import latentzoo as lz
from latentzoo.gp.priors.dense import row_limit
from latentzoo.models import gp_classification, gp_counts, gp_regression, gplvm

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(20, 2)), columns=["age", "dose"])
REAL = np.sin(2 * X["age"].to_numpy()) + 0.1 * RNG.normal(size=20)
BINARY = (REAL > 0).astype(int)


def spoilt(values, bad):
    values = np.array(values, float)
    values.flat[3] = bad
    return values


BAD = [
    (gp_regression, (X.assign(dose=spoilt(X["dose"], np.nan)), REAL), {}, "'dose' of x.*row 3"),
    (gp_regression, (X.assign(dose="high"), REAL), {}, "'dose' of x must hold numbers"),
    (gp_regression, (X, spoilt(REAL, np.inf)), {}, "y must be finite"),
    (gp_regression, (X, REAL[:19]), {}, "y has 19 rows, but x has 20"),
    (gp_regression, (X, REAL[:1]), {}, "y has 1 rows"),
    (gp_regression, (X, X), {}, "y must be one column"),
    (gp_regression, (X[:1], REAL[:1]), {}, "x has one row"),
    (gp_regression, (X, 0 * REAL), {}, "y is constant"),
    (gp_regression, (X, REAL), {"kernel": "rfb"}, "kernel must be one of"),
    (gp_regression, (X, REAL), {"kernal": "rbf"}, "kernal"),
    (gp_regression, (X, REAL), {"priors": {"noize": dist.HalfNormal()}}, "noize"),
    (
        gp_regression,
        (X, REAL),
        {"priors": {"lengthscale": dist.HalfNormal(np.ones(3))}},
        "lengthscale",
    ),
    (gp_classification, (X, 0 * BINARY), {}, "only one class"),
    (gp_classification, (X, REAL), {}, "20 classes"),
    (gp_classification, (X, np.nan * BINARY), {}, "missing in every row"),
    (gp_classification, (X, BINARY), {"link": "cloglog"}, "link must be one of"),
    (gp_classification, (X,), {}, "'y' is discrete and unobserved"),
    (gp_counts, (X, spoilt(BINARY, -1)), {}, "cannot be negative"),
    (gp_counts, (X, spoilt(BINARY, 0.5)), {}, "whole numbers"),
    (gp_counts, (X, BINARY), {"exposure": 0 * REAL}, "exposure must be positive"),
    (gplvm, (X,), {"latent_dim": 3}, "latent_dim is 3"),
    (gplvm, (X[:1],), {}, "one row"),
    (gplvm, (spoilt(X, np.inf),), {}, "column 1 of y must be finite"),
]


@pytest.fixture
def compilations():
    def hear(event, *_, **__):
        heard.extend([event] if event.endswith("jaxpr_to_mlir_module_duration") else [])

    heard = []
    jax.monitoring.register_event_duration_secs_listener(hear)
    yield heard
    jax.monitoring.unregister_event_duration_listener(hear)


@pytest.mark.parametrize(("model", "data", "options", "message"), BAD)
def test_bad_input_is_named_before_anything_compiles(model, data, options, message, compilations):
    with pytest.raises((ValueError, TypeError), match=message):
        lz.sample(model, *data, **options)
    assert not compilations


def test_a_problem_too_large_for_memory_is_refused_with_the_limit():
    x = np.arange(row_limit() + 1.0)
    with pytest.raises(ValueError, match=f"limit is {row_limit():,} rows"):
        lz.sample(gp_regression, x, np.sin(x), approximation="none")


@pytest.mark.parametrize("names", [(-1, 1), (1, 2), (False, True), ("no", "yes")])
def test_any_two_labels_become_the_same_observations(names):
    labels = np.array(names)[BINARY]
    for y in (labels, labels[:, None], list(labels), pd.Series(labels, dtype="category")):
        np.testing.assert_array_equal(run_once(gp_classification, X, y)["y"]["value"], BINARY)


@pytest.mark.parametrize(("link", "chance"), [("logit", 0.731), ("probit", 0.841)])
def test_links(link, chance):
    trace = run_once(lz.centered(gp_classification), X, link=link, values={"f": np.ones(20)})
    np.testing.assert_allclose(trace["y"]["fn"].mean, chance, atol=5e-4)


@pytest.mark.slow
def test_a_constant_column_is_dropped_by_name():
    with pytest.warns(lz.LatentzooWarning, match="'site' of x is constant"):
        assert run_once(gp_regression, X.assign(site=3), REAL)["lengthscale"]["value"].shape == (2,)
    with pytest.warns(lz.LatentzooWarning, match="'site' of y is constant"):
        assert run_once(gplvm, X.assign(site=3))["f"]["value"].shape == (20, 2)


def test_priors_and_kernels_can_be_replaced():
    tight = dist.Normal(jnp.zeros((20, 2)).at[4].set(9.0), jnp.ones((20, 2)).at[4].set(1e-3))
    np.testing.assert_allclose(
        run_once(gplvm, X, priors={"z": tight})["z"]["value"][4], 9, atol=0.01
    )

    def seasonal():
        return lz.kernels.Periodic(period=numpyro.sample("period", dist.LogNormal()))

    trace = run_once(gp_regression, X, REAL, kernel=seasonal, priors={"period": dist.Uniform(5, 6)})
    assert 5 < trace["period"]["value"] < 6
    assert "lengthscale" not in trace


@pytest.mark.slow
def test_units_change_nothing_but_the_units():
    plain = lz.sample(gp_regression, X, REAL, progress=False)
    stretched = X.assign(age=X["age"] * 1e4 + 1.7e9)
    scaled = lz.sample(gp_regression, stretched, REAL[:, None] * 1e-6 + 1e-3, progress=False)
    assert lz.diagnose(scaled).ok
    posterior = scaled.idata.posterior
    posterior["lengthscale"].values[..., 0] /= 1e4
    posterior["f"].values[:] -= 1e-3
    for name in ("f", "noise", "amplitude"):
        posterior[name].values[:] *= 1e6
    assert_same_posterior(scaled, plain, ["f", "lengthscale", "noise", "amplitude"])


@pytest.mark.slow
def test_exposure_scales_the_rate_and_prediction_needs_a_new_one():
    exposure = RNG.uniform(100, 900, 20)
    fit = lz.sample(gp_counts, X, RNG.poisson(0.2 * exposure), exposure=exposure, progress=False)
    assert lz.diagnose(fit).ok
    with pytest.raises(ValueError, match="pass exposure="):
        lz.predict(fit, X)
    prediction = lz.predict(fit, X[:3], exposure=[10, 10, 1000], progress=False)
    np.testing.assert_allclose(prediction["mean"].mean(["chain", "draw"]), [2, 2, 200], rtol=0.2)
    assert_mean(prediction["y"] - prediction["mean"], 0)


@pytest.mark.slow
def test_failed_factorisations_are_counted_rejections():
    x = np.linspace(0, 1, 10)

    def nearly_noiseless():
        kernel = lz.kernels.RBF(numpyro.sample("lengthscale", dist.Uniform(0.01, 100)))
        f = lz.latent_gp("f", kernel, x, jitter=0.0)
        numpyro.sample("y", dist.Normal(f, 1e-9), obs=x)

    fit = lz.sample(nearly_noiseless, init={"lengthscale": 0.2}, draws=200, progress=False)
    assert np.isfinite(fit.idata.posterior["f"]).all()
    assert fit.idata.sample_stats["failed_density"].sum() > 0
    assert "would not factorise" in str(lz.diagnose(fit))


@pytest.mark.slow
def test_every_variant_agrees_on_repeated_inputs_with_conflicting_labels():
    x, y = np.tile(np.arange(15.0), 2), np.repeat([0, 1], 15)
    options = {"kernel": "matern12", "priors": {"amplitude": dist.LogNormal(0, 0.3)}}
    default = lz.sample(gp_classification, x, y, progress=False, **options)
    for variant in ("centered", "noncentered", "riemannian"):
        fit = lz.sample(
            gp_classification, x, y, variant=variant, draws=4000, progress=False, **options
        )
        assert fit.idata.posterior["f"].dims == default.idata.posterior["f"].dims
        assert_same_posterior(fit, default, ["f", "amplitude"])


@pytest.mark.slow
def test_default_priors_suit_sixty_inputs():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(160, 60)) * np.logspace(-3, 3, 60)
    truth = x[:, 0] * 1e3 + np.sin(x[:, -1] / 1e3)
    y = truth + 0.2 * rng.normal(size=160)
    fit = lz.sample(gp_regression, x[:100], y[:100], draws=500, progress=False)
    mean = lz.predict(fit, x[100:], progress=False)["mean"].mean(["chain", "draw"])
    assert fit.sampler == "block"
    assert np.mean((mean.values - truth[100:]) ** 2) < 0.3 * truth.var()


def test_traced_data_is_refused_with_the_cure():
    with pytest.raises(ValueError, match="jit_model_args"):
        jax.jit(lambda x: run_once(gp_regression, x, REAL))(X.to_numpy())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::latentzoo.ConvergenceWarning")
def test_counts_in_the_trillions_find_a_start():
    x, logs = np.arange(6.0), np.array([10, 22, 28, 27, 15, 6])

    def counts():
        f = lz.latent_gp("f", lz.kernels.Matern12(2.0, 5.0), x)
        numpyro.sample("y", dist.Poisson(jnp.exp(f)), obs=np.exp(logs).round())

    fit = lz.sample(counts, chains=1, draws=100, progress=False)
    np.testing.assert_allclose(fit.idata.posterior["f"].mean(("chain", "draw")), logs, atol=0.1)
