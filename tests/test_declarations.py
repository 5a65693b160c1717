"""A model that declares what it is, is not guessed at. One that does not keeps working."""

import pickle
from functools import partial

import fresh
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import ROOT
from jax import numpy as jnp
from numpyro import handlers

import latentzoo as lz
from latentzoo.analysis.plots.model import plot_model
from latentzoo.commands.output import as_flag
from latentzoo.gp.support.advice import Advice
from latentzoo.gp.tracing.joint import Joint
from latentzoo.inference.core.problem import Problem
from latentzoo.inference.storage import run_file

QUIET = {"progress": False}
SHORT = {"chains": 2, "warmup": 60, "draws": 30, "progress": False}
T = np.linspace(0, 5, 12)
TABLE = np.column_stack([np.sin(T), np.cos(T), T / 3 - 1])
TABLE += 0.05 * np.random.default_rng(0).normal(size=TABLE.shape)
slow = pytest.mark.slow
strict = pytest.mark.filterwarnings("error::latentzoo.PredictionWarning")


@lz.declare(arguments={"x": "row", "y": "row"}, sites={"true_x": ["row"]}, embedding=False)
def with_errors(x, y=None):
    true_x = numpyro.sample("true_x", dist.Normal(x, 0.05))
    numpyro.sample(
        "y", dist.Normal(lz.latent_gp("f", lz.kernels.RBF(1.5, 2.0), true_x), 0.1), obs=y
    )


def test_inputs_with_errors_make_no_embedding():
    fit, at = lz.sample(with_errors, T, 2 * np.sin(T), **SHORT), np.array([1.5, 3, 4.7])
    assert fit.variant == "block" and "true_x" in lz.diagnose(fit).table.index
    with pytest.warns(lz.PredictionWarning, match="'true_x'.*drawn afresh"):
        mean = lz.predict(fit, at, **QUIET)["mean"].mean(["chain", "draw"])
    np.testing.assert_allclose(mean, 2 * np.sin(at), atol=0.15)
    assert pickle.loads(pickle.dumps(with_errors)) is with_errors


@strict
@pytest.mark.parametrize("wrap", [lambda m: m, partial, lambda m: handlers.substitute(m, {})])
def test_what_is_as_long_as_the_rows_by_chance_is_kept(wrap):
    @lz.declare(arguments={"group": "row", "y": "row", "offsets": "group"}, sites={"u": ["group"]})
    def model(group, offsets, y=None):
        lz.declare(coords={"group": [*"abcd"]})
        u = numpyro.sample("u", dist.Normal(0, 5).expand([4]))
        numpyro.sample("y", dist.Normal((u + offsets)[group], 0.01), obs=y)

    fit = lz.optimize(wrap(model), np.arange(4), np.ones(4), np.arange(4.0), **QUIET)
    assert fit.idata.posterior["u"].sel(group="d").item() == pytest.approx(2, abs=1e-3)
    mean = lz.predict(fit, np.array([3, 3, 0, 1]), **QUIET)["mean"]
    np.testing.assert_allclose(mean[0, 0], [3, 3, 0, 1], atol=1e-3)


def scaled(y, factor=1.0, embedding="z"):
    lz.declare(embedding=embedding)
    z = numpyro.sample("z", dist.Normal().expand([len(y), 1]).to_event(2))
    kernel = lz.kernels.RBF(numpyro.sample("ell", dist.LogNormal(0, 0.3)))
    f = lz.latent_gp("f", kernel, numpyro.deterministic("inputs", factor * z), outputs=y.shape[1])
    numpyro.sample("y", dist.Normal(f, 0.1), obs=y)


def assert_decodes_to_its_rows(fit):
    decoded = lz.predict(fit, lz.embedding(fit)[:5], **QUIET)["mean"].mean(["chain", "draw"])
    np.testing.assert_allclose(decoded, TABLE[:5], atol=0.3)


@pytest.mark.parametrize("method", ["map", pytest.param("variational", marks=slow)])
def test_computed_inputs_can_be_declared_an_embedding(method, tmp_path):
    fit = lz.optimize(scaled, TABLE, method=method, **QUIET)
    draws = fit.idata.posterior.mean(["chain", "draw"])
    lz.save(fit, tmp_path / "run.nc")
    np.testing.assert_allclose(
        lz.embedding(lz.load(tmp_path / "run.nc")), draws["z"] / draws["ell"]
    )
    assert_decodes_to_its_rows(fit)
    placed = lz.project(fit, TABLE[4:6], **QUIET)["z"].median(["chain", "draw"])
    np.testing.assert_allclose(placed, lz.embedding(fit)[4:6], atol=0.2)


@pytest.mark.parametrize(
    ("kernel", "if_declared", "if_not"),
    [
        (lambda usual, ell: lz.kernels.RBF(usual), "lengthscale", "lengthscale"),
        (lambda usual, ell: lz.kernels.RBF(usual * jnp.ones(1)), "lengthscale", "lengthscale"),
        (lambda usual, ell: lz.kernels.RBF(usual) + 1.0, "lengthscale", "lengthscale"),
        (lambda usual, ell: lz.kernels.RBF(ell), "ell", "ell"),
        (lambda usual, ell: lz.kernels.RBF(1.5), "", ""),
        (None, "ell", ""),
    ],
)
def test_the_frame_is_in_the_decoders_own_lengthscale(kernel, if_declared, if_not):
    def model(y, embedding):
        lz.declare(embedding=embedding)
        z = numpyro.sample("z", dist.Normal().expand([len(y), 1]).to_event(2))
        ell = numpyro.sample("ell", dist.LogNormal())
        usual = numpyro.sample("lengthscale", dist.LogNormal()) if kernel else None
        covariance = kernel(usual, ell) if kernel else lz.kernels.RBF(ell)
        numpyro.sample("y", dist.Normal(lz.latent_gp("f", covariance, z, outputs=3)), obs=y)

    assert Joint(partial(model, TABLE, "z")).embedding.lengthscale == if_declared
    assert Joint(partial(model, TABLE, None)).embedding.lengthscale == if_not


@slow
@strict
def test_an_embedding_may_be_deterministic():
    assert_decodes_to_its_rows(
        lz.optimize(scaled, TABLE, 2.0, "inputs", init={"z": (T[:, None] - 2.5) / 3}, **QUIET)
    )


@slow
def test_an_embedding_may_be_a_mark():
    @lz.declare(arguments={"t": "row", "y": "row"}, inputs="t", response="y", embedding="z")
    def dynamic(t, y=None):
        z = lz.latent_gp("z", lz.kernels.RBF(3.0, 0.3), t, t[:, None] - 2.5, outputs=1)
        with lz.record_ima():
            f = lz.latent_gp("f", lz.kernels.RBF(1.5), z, outputs=3)
        numpyro.sample("y", dist.Normal(f, 0.1), obs=y)

    fit = lz.sample(dynamic, T, TABLE, **SHORT | {"warmup": 150})
    assert "arrangement" in lz.diagnose(fit).conclusions.index
    assert_decodes_to_its_rows(fit)
    later = lz.predict(fit, t=T[3:6], **QUIET)["mean"]
    np.testing.assert_allclose(later, fit.idata.posterior["f"][:, :, 3:6], atol=0.03)
    assert lz.posterior_jacobians(fit, draws=2, **QUIET).shape == (2, 2, 12, 3, 1)
    assert "latent space" in plot_model(fit)[1]
    with pytest.raises(ValueError, match="by their data alone, so leave out t"):
        lz.project(fit, TABLE[:2], t=T[:2])


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: lz.sample(scaled, TABLE, 2.0), "'z' is not the inputs of any latent_gp"),
        (lambda: lz.sample(scaled, TABLE, embedding="w"), "'w' is not a site"),
        (lambda: lz.declare(inputs="t")(scaled), "names 't', but the model takes y"),
        (lambda: lz.declare(arguments={"x": "rows"}), 'no argument runs over "row"'),
        (lambda: lz.sample(lz.declare(coords={"row": [1, 2]})(scaled), TABLE), "12 labels"),
        (lambda: lz.declare(picture="map"), "picture must be one of"),
        (lambda: lz.sample(lz.declare(sites={"z": ["row"]})(scaled), TABLE), "has shape"),
        (lambda: lz.sample(lz.declare(picture="intensity")(scaled), TABLE), "edges"),
    ],
)
def test_a_false_declaration_is_an_error(attempt, words):
    with pytest.raises(ValueError, match=words):
        attempt()


def test_a_zoo_model_inside_another_lends_its_picture_but_not_its_arguments():
    def outer(x, places, locations=None):
        lz.models.log_gaussian_cox(places, [(0, 5)], grid=x, locations=locations)

    fit = lz.sample(outer, 12, T, **SHORT)
    assert lz.predict(fit, [1.0, 2], **QUIET)["mean"].shape == (2, 30, 2)
    assert "intensity" in plot_model(fit)[1]
    fixed = partial(lz.models.gplvm, priors={"z": TABLE[:, :2]})
    with pytest.raises(ValueError, match="no embedding"):
        lz.embedding(lz.optimize(fixed, TABLE, iterations=5, **QUIET))


@slow
def test_the_zoo_declares_nothing_about_a_model_that_first_imports_it():
    fresh.python("""
        import numpy as np, latentzoo as lz
        def model(a, b=None):
            lz.models.gp_counts(a, b)
        fit = lz.optimize(model, np.arange(6.0), np.arange(6), progress=False)
        assert lz.predict(fit, np.ones(2), progress=False)["y"].shape[-1] == 2
        """)


@slow
def test_the_commands_read_your_declaration(command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import latentzoo as lz\n"
        '@lz.declare(arguments={"r": "row"}, response="r", picture="volatility",\n'
        "            takes_tables=True)\n"
        "def heavy(r=None, horizon=None):\n"
        '    lz.models.stochastic_volatility(r, horizon=horizon, likelihood="student_t")\n'
    )
    returns = jnp.where(np.arange(60) == 7, np.nan, np.random.default_rng(0).normal(size=60))
    pd.DataFrame({"change": returns}).to_csv("r.csv", index=False, na_rep="NA")
    command("fit mine.py:heavy r.csv --target change --draws 50 --out r.nc")
    command("predict r.nc --model mine.py:heavy --horizon 3 --out p.csv")
    assert pd.read_csv("p.csv")["sd"].between(0.5, 2).sum() == 3


def test_advice_is_spelt_for_python_and_for_the_commands():
    advice = Advice("Slow.", [{"sampler": "nuts", "sampler_options": {"a": 1}}, "more rows"])
    assert advice.text() == 'Slow. Try sampler="nuts" with sampler_options={"a": 1}, or more rows.'
    assert "Try --sampler nuts with --sampler-options '{\"a\": 1}'," in advice.text(as_flag)


@pytest.mark.parametrize(
    ("name", "route"), [("sampled_gplvm", "tuned"), ("ordered_classes", "block")]
)
def test_a_released_run_gets_a_route_and_a_declaration(name, route, tmp_path):
    lz.save(lz.load(ROOT / f"tests/data/release_1/{name}.nc"), tmp_path / "run.nc")
    bare = run_file.read(tmp_path / "run.nc")  # with no model function
    assert bare.idata.attrs["route"] == route
    assert ("latent space" in plot_model(bare)[1]) == (route == "tuned")


def test_a_scoped_zoo_model_does_not_take_the_outer_sites_for_its_own():
    def outer(y):
        numpyro.sample("z", dist.Normal())
        numpyro.sample("w", dist.Normal(lz.latent_gp("f", lz.kernels.RBF(), T, outputs=3)), obs=y)
        with handlers.scope(prefix="inner", divider="_"):
            lz.models.gplvm(y)

    problem = Problem(outer, (TABLE,), {}, None)
    assert problem.joint.embedding.site == "inner_z" and problem.structure.altered


@slow
def test_the_response_is_drawn_with_other_arguments_held():
    @lz.declare(arguments=dict.fromkeys(["x", "group", "w", "y"], "row"), response="y")
    def model(x, group, w=None, y=None):
        f = lz.latent_gp("f", lz.kernels.RBF(1.5), x)
        level = numpyro.sample("level", dist.Normal(0, 9).expand([2]))[group]
        numpyro.sample("w", dist.Normal(level, 1), obs=w)
        numpyro.sample("y", dist.Normal(f + level, 0.05), obs=y)

    group = (np.arange(12) + 1) % 2
    figure, caption = plot_model(
        lz.optimize(model, T, group, 5.0 * group, np.sin(T) + 5 * group, **QUIET)
    )
    data, curve = figure.axes[0].lines
    np.testing.assert_allclose(data.get_ydata(), np.sin(T) + 5 * group)
    np.testing.assert_allclose(curve.get_ydata(), np.sin(curve.get_xdata()) + 5, atol=0.15)
    assert "group: as in the first row" in caption
