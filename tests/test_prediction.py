"""Prediction is right where a model has one reading, and otherwise says what it did."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from jax import numpy as jnp
from numpyro import handlers

import latentzoo as lz
from latentzoo.gp.tracing.joint import supplying
from latentzoo.gp.tracing.mark import collecting_marks
from latentzoo.gp.tracing.zero_scales import completed_field

pytestmark = pytest.mark.filterwarnings(
    "error::latentzoo.LatentzooWarning", "ignore:this run has", "ignore:with a latent dimension"
)
QUIET = {"progress": False}
X = np.linspace(0, 6, 20)
SINE, AT = 2 * np.sin(X), np.array([1.5, 3, 4.7])
KERNEL = lz.kernels.RBF(1.5, 2.0)


def at_inputs(inputs, y):
    numpyro.sample("y", dist.Normal(lz.latent_gp("f", KERNEL, inputs), 0.1), obs=y)


def inexact_inputs(x, y=None):
    at_inputs(numpyro.sample("true_x", dist.Normal(x, 0.05)), y)


@pytest.mark.parametrize("run", [lz.optimize, pytest.param(lz.sample, marks=pytest.mark.slow)])
def test_inputs_with_errors_are_predicted_in_their_own_units(run):
    fit = run(inexact_inputs, X, SINE, **QUIET)
    with pytest.warns(lz.LatentzooWarning, match="'true_x' belong to the fitted rows"):
        mean = lz.predict(fit, AT, **QUIET)["mean"]
    np.testing.assert_allclose(mean.mean(("chain", "draw")), 2 * np.sin(AT), atol=0.05)
    assert mean[..., 1].std() > 0.1, "an error of 0.05 in x, on a slope of 2, adds this much"


@pytest.mark.slow
def test_inputs_that_are_measured_by_a_site_are_not_taken_for_an_embedding():
    def model(x=None, y=None):
        true_x = numpyro.sample("true_x", dist.Normal(3, 3).expand([20]))
        numpyro.sample("x", dist.Normal(true_x, 0.05), obs=x)
        at_inputs(true_x, y)

    fit = lz.optimize(model, X, SINE, init={"true_x": X}, iterations=2, **QUIET)
    with pytest.raises(ValueError, match="site 'x' measures the inputs 'true_x'"):
        lz.predict(fit, AT)


@pytest.mark.slow
def test_an_embedding_with_units_of_its_own_says_which_are_used():
    def model(y):
        at_inputs(numpyro.sample("z", dist.Normal(X[: len(y)], 0.05)), y)

    fit = lz.optimize(model, SINE, iterations=2, **QUIET)
    with pytest.raises(lz.LatentzooWarning, match="read in the frame"):
        lz.predict(fit, AT)


LOOKUPS = {
    "index": lambda u, level: u[level],
    "centred": lambda u, level: (u - u.mean())[level] + u.mean(),
    "take": jnp.take,
    "scalar": lambda u, level: jnp.stack([u[int(each)] for each in level]),
    "compiled": jax.jit(lambda u, level: u[level]),
    "guarded": lambda u, level: jnp.where(level < 4, u[level], 0),
}


def grouped(level, y=None, lookup="index"):
    effects = numpyro.sample("effects", dist.Normal(0, 5).expand([4]))
    numpyro.sample("y", dist.Normal(LOOKUPS[lookup](effects, level), 0.1), obs=y)


@pytest.fixture(scope="module")
def groups():
    level = np.arange(12) % 4
    return lz.optimize(grouped, level, 2.0 * level, **QUIET)


@pytest.mark.parametrize("lookup", [name for name in LOOKUPS if name != "guarded"])
def test_a_level_that_the_fit_has_no_effect_for_is_refused(groups, lookup):
    with pytest.raises(ValueError, match=r"line \d+ of test_prediction.py lies past the end"):
        lz.predict(groups, np.array([4, 0]), lookup=lookup)


def test_a_model_may_handle_new_levels_itself(groups):
    mean = lz.predict(groups, np.array([4, 3]), lookup="guarded", **QUIET)["mean"]
    np.testing.assert_allclose(mean[0, 0], [0, 6], atol=0.01)


def test_the_code_that_pandas_gives_an_unseen_level_is_pointed_out(groups):
    with pytest.raises(lz.LatentzooWarning, match="counts from the last level"):
        lz.predict(groups, np.array([-1, 0], np.int8))


@pytest.mark.parametrize(
    ("lookup", "level", "words"),
    [
        (lambda u, level: jax.nn.one_hot(level - 1, 4) @ u, 5, "no effect at all"),
        (lambda u, level: u[level - 1], 0, "counts from the last level"),
    ],
)
def test_a_level_outside_the_fitted_ones_is_pointed_out(lookup, level, words):
    def model(level, y=None):
        effects = numpyro.sample("effects", dist.Normal(0, 5).expand([4]))
        numpyro.sample("y", dist.Normal(lookup(effects, level), 0.1), obs=y)

    fit = lz.optimize(model, np.arange(12) % 4 + 1, np.arange(12.0) % 4, **QUIET)
    np.testing.assert_allclose(lz.predict(fit, np.array([4]), **QUIET)["mean"], 3, atol=0.01)
    with pytest.raises(lz.LatentzooWarning, match=words):
        lz.predict(fit, np.array([level, 2]))


def test_an_unseen_label_does_not_recode_the_fitted_ones():
    def model(label, y=None):
        grouped(np.asarray(pd.Categorical(label).codes), y, "guarded")

    fit = lz.optimize(
        model, pd.Series([*"abcd"] * 3, dtype="category"), np.arange(12.0) % 4, **QUIET
    )
    mean = lz.predict(fit, pd.Series(["d", "e"]), **QUIET)["mean"]
    np.testing.assert_allclose(mean[0, 0], [3, 0], atol=0.01)


def test_names_that_do_not_bind_may_not_contradict_the_order():
    table = pd.DataFrame({"a": X, "b": X[::-1] ** 2})
    fit = lz.optimize(lz.models.gp_regression, table, SINE, priors={"noise": 0.1}, **QUIET)
    swapped = table[["b", "a"]]
    for new in (list(swapped.itertuples(index=False)), swapped.set_axis(["b", 0], axis=1)):
        with pytest.raises(ValueError, match="has 'b' where the fit had 'a'"):
            lz.predict(fit, new)


def test_your_own_model_counts_dates_in_days_or_says_that_it_does_not():
    def mark(x):
        with handlers.seed(rng_seed=0):
            return lz.latent_gp("f", lz.kernels.RBF(3.0), x)

    dates = pd.date_range("2021-03-10", periods=5)
    np.testing.assert_allclose(mark(list(dates.date)), mark(np.arange(5.0)))
    for times in (pd.Series(dates), dates.tz_localize("UTC")):
        with pytest.raises(lz.LatentzooWarning, match=r"count in the unit '.s'"):
            mark(times)


def test_levels_that_are_numbered_anew_are_pointed_out():
    def model(label, y=None):
        labels, level = np.unique(label, return_inverse=True)
        effects = numpyro.sample("effects", dist.Normal(0, 5).expand([len(labels)]))
        numpyro.sample("y", dist.Normal(effects[level], 0.1), obs=y)

    fit = lz.optimize(model, np.array([5, 7, 5]), np.array([1.0, 2, 1]), **QUIET)
    with pytest.raises(lz.LatentzooWarning, match="numbered as in the fit"):
        lz.predict(fit, np.array([7]))


@pytest.mark.parametrize("kind", [np.asarray, list, pl.Series])
def test_effects_of_rows_are_redrawn_for_new_rows_and_kept_for_the_fitted_ones(kind):
    def model(x, y=None):
        effect = numpyro.sample("effect", dist.Normal(0, 3).expand([len(x)]))
        numpyro.sample("y", dist.Normal(effect, 0.01), obs=y)

    fit = lz.optimize(model, kind(X), SINE, **QUIET)
    with pytest.warns(lz.LatentzooWarning, match="'effect'.*drawn afresh.*posterior_predictive"):
        redrawn = lz.predict(fit, kind(X), **QUIET)["mean"]
    np.testing.assert_allclose(redrawn.std("draw"), 3, rtol=0.1)
    np.testing.assert_allclose(lz.predict(fit, **QUIET)["mean"][0, 0], SINE, atol=1e-3)


def test_a_law_that_is_only_broadcast_gives_a_draw_for_each_value():
    def model(y=None):
        numpyro.sample("y", dist.Normal(numpyro.sample("a", dist.Normal()), 1), obs=y)

    fit = lz.optimize(model, SINE, **QUIET)
    y = lz.posterior_predictive(fit, **QUIET).posterior_predictive["y"]
    assert y.shape == (1, 1000, 20)
    np.testing.assert_allclose(y.values.var(-1, ddof=1).mean(), 1, atol=0.05)


def varying_slope(x, z, y=None):
    f = lz.latent_gp("f", KERNEL, x, 1.0, scale=z)
    numpyro.sample("y", dist.Normal(f, numpyro.sample("s", dist.Normal(0.3, 1e-3))), obs=y)


@pytest.mark.parametrize("run", [lz.sample, pytest.param(lz.optimize, marks=pytest.mark.slow)])
def test_a_scale_with_zeros_predicts_as_the_closed_form(run):
    z = np.where(abs(X - 3) < 1.5, 0.0, 1.0)
    z[10] = np.sin(np.pi)
    fit = run(varying_slope, X, z, 1 + z * SINE, **QUIET)
    drawn = lz.predict(fit, AT, np.ones(3), **QUIET)["f"]
    cross = np.asarray(KERNEL.matrix(AT, X)) * z
    gain = np.linalg.solve(z[:, None] * KERNEL.matrix(X) * z + 0.09 * np.eye(20), cross.T).T
    sd = np.sqrt(4 - np.sum(gain * cross, 1))
    error = (drawn.mean(("chain", "draw")) - 1 - gain @ (z * SINE)) / sd
    np.testing.assert_allclose(error, 0, atol=0.12)
    np.testing.assert_allclose(drawn.std(("chain", "draw")), sd, rtol=0.1)


@pytest.mark.parametrize(
    "options",
    [
        {"structure": "markov"},
        {"structure": "grid"},
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in ({"merge_duplicates": True}, {"inducing": 3}, {"basis": 8})
        ),
    ],
)
def test_every_prior_fills_in_what_a_zero_scale_hides(options):
    """The first two rows are one point, which the second shows."""
    x = np.array([[0.0, 0], [0, 0], [0, 1], [1, 0], [1, 1]])
    kernel = KERNEL
    if options.get("structure") != "grid":
        x = x @ [0.7, 1.9]
        kernel = lz.kernels.Matern12(1.5, 2.0) if "structure" in options else KERNEL
    with collecting_marks() as marks, supplying({}):
        scale = np.array([0, 2, 1, 0, 1.0])
        lz.latent_gp("f", kernel, x, 5.0, scale=scale, **{"merge_duplicates": True} | options)
    mark = marks[0]
    root = np.asarray(jax.jit(mark.prior.draw)(np.eye(4)))
    field, hidden = root @ [0.3, -1, 0.5, 0.8], mark.field_rows[3]
    value, keys = mark.value_of(field), jax.random.split(jax.random.key(0), 4000)
    drawn = np.asarray(jax.lax.map(lambda key: completed_field(mark, value, key)[:, 0], keys))

    precision = np.linalg.inv(root @ root.T)[hidden]
    mean, sd = field[hidden] - precision @ field / precision[hidden], precision[hidden] ** -0.5
    np.testing.assert_allclose(np.delete(drawn - field, hidden, 1), 0, atol=1e-12)
    standard = (drawn[:, hidden] - mean) / sd
    np.testing.assert_allclose([standard.mean(), standard.std()], [0, 1], atol=0.06)
