"""A sum as users meet it: labels, prediction, run files, and errors."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_same_draws
from jax import numpy as jnp
from scipy import sparse
from sum_oracles import rbf, walk, walk_steps

import latentzoo as lz
from latentzoo.gp.linalg import elimination
from latentzoo.inference.core import draws as kept

T, RNG = lz.terms, np.random.default_rng(3)
TABLE = pd.DataFrame({"herd": list("bca" * 6), "x": RNG.normal(size=18)})
TABLE["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(18) // 3, "D")
Y = RNG.poisson(4, 18)
SHORT = {"chains": 2, "warmup": 40, "draws": 60, "progress": False}


def herds(table, y=None):
    sd = numpyro.sample("sd", dist.HalfNormal(0.5))
    level = 0 if y is None else np.log(np.mean(y))  # prediction must not follow it
    eta = lz.latent_sum(
        "eta",
        T.linear("beta", table[["x"]].assign(one=1), 1.0, mean=[0, level]),
        T.iid("herd", table["herd"], sd),
        T.random_walk("trend", table["day"], 0.3, 2),
    )
    numpyro.sample("y", dist.Poisson(jnp.exp(eta)), obs=y)


@pytest.fixture(scope="module")
def fit():
    return lz.sample(herds, TABLE, Y, **SHORT)


@pytest.mark.arviz
def test_terms_are_labelled_sites_that_add_up_here_and_in_prediction(fit, tmp_path):
    found = fit.idata.posterior
    assert list(found["herd_level"]) == ["a", "b", "c"] and "beta[x]" in repr(fit)
    rows = {
        f"{n}_level": xr.DataArray(TABLE[c].to_numpy(), dims="row")
        for n, c in [("herd", "herd"), ("trend", "day")]
    }
    parts = xr.Dataset({n: found[n] for n in ("herd", "trend")}).sel(rows)
    line = found["beta"].values @ np.c_[TABLE["x"], np.ones(18)].T
    np.testing.assert_allclose(line + parts["herd"] + parts["trend"], found["eta"], atol=1e-10)

    lz.save(fit, tmp_path / "run.nc")
    new = pd.concat([TABLE.iloc[[5]], TABLE.iloc[[0]].assign(herd="z")])
    with pytest.warns(lz.PredictionWarning, match="no level 'z' of term 'herd'"):
        drawn = lz.predict(lz.load(tmp_path / "run.nc", herds), new, progress=False)
    np.testing.assert_allclose(drawn["eta"][..., 0], found["eta"][..., 5], atol=1e-10)
    np.testing.assert_allclose(drawn["beta"] + drawn["herd"] + drawn["trend"], drawn["eta"])
    assert drawn["herd"].dims == ("chain", "draw", "row")
    assert abs((drawn["herd"][..., 1] / found["sd"]).std() - 1) < 4 / np.sqrt(2 * 120)


@pytest.mark.slow
def test_a_resumed_run_is_the_unbroken_one(fit, tmp_path):
    lz.save(lz.sample(herds, TABLE, Y, **SHORT | {"draws": 20}), tmp_path / "run.nc")
    assert_same_draws(lz.sample(herds, TABLE, Y, resume=tmp_path / "run.nc", **SHORT), fit)


@pytest.mark.slow
def test_a_long_sum_keeps_its_terms_and_nothing_by_row(fit, monkeypatch):
    monkeypatch.setattr(kept, "MOST_KEPT_ROWS", 10)
    long = lz.sample(herds, TABLE, Y, **SHORT)
    assert "eta" not in long.idata.posterior
    drawn = lz.predict(long, TABLE[:2], progress=False)
    np.testing.assert_allclose(drawn["eta"], fit.idata.posterior["eta"][..., :2], atol=1e-8)
    with pytest.raises(ValueError, match="keeps no log likelihood"):
        lz.loo(long)


def test_a_flat_slope_cannot_be_simulated():
    with pytest.raises(ValueError, match=r"'trend' has a flat prior.*slope_sd"):
        lz.prior_predictive(herds, TABLE, Y)


OLD, NEW = np.array([0.0, 1, 2, 3, 6, 7]), np.array([-2.0, 2, 4, 9])
BOTH = np.arange(-2.0, 10)


def walk_covariance(order, period=None, grid=BOTH):
    """On the whole grid, at the fitted walk's scale, and very wide along its flat directions."""
    steps, fitted = walk_steps(grid, order, period), walk_steps(OLD, order, period)
    scale = walk(OLD, order, period)[0, 0] / np.linalg.pinv(fitted.T @ fitted, 1e-12)[0, 0]
    flat = np.vander(grid, 1 if period else order)
    return scale * np.linalg.pinv(steps.T @ steps, 1e-12) + 1e6 * flat @ flat.T


def series(t):
    return T.ar1("u", t, 1.0, 0.6)


SERIES = 0.6 ** np.abs(np.subtract.outer(BOTH, BOTH))
EXTENSIONS = {
    "iid": (lambda t: T.iid("u", t, 2.0), 4 * np.eye(12)),
    "ar1": (series, SERIES),
    "walk": (lambda t: T.random_walk("u", t, 1.0), walk_covariance(1)),
    "walk of order 2": (lambda t: T.random_walk("u", t, 1.0, 2), walk_covariance(2)),
    "cycle": (lambda t: T.random_walk("u", t, 1.0, cyclic=12), walk_covariance(1, 12)),
}


def assert_conditional(old, new, covariance, fitted, wanted):
    """20,000 draws given one set of values, against the Gaussian's mean and covariance."""
    values, count = np.sin(np.arange(len(fitted)))[:, None], 20_000
    gain = np.linalg.solve(covariance[np.ix_(fitted, fitted)], covariance[np.ix_(fitted, wanted)]).T
    left = covariance[np.ix_(wanted, wanted)] - gain @ covariance[np.ix_(fitted, wanted)]
    extend = jax.jit(lambda x, key: old.extend(new, x, key, True))
    drawn = np.asarray(extend(np.tile(values, count), jax.random.PRNGKey(0)))
    sds = np.sqrt(np.abs(np.diag(left))) + 1e-2
    assert (abs(drawn.mean(1) - gain @ values[:, 0]) < 4.5 * sds / count**0.5).all()
    assert (abs(np.cov(drawn) - left) < 4.5 * np.outer(sds, sds) * (2 / count) ** 0.5).all()


@pytest.mark.filterwarnings("ignore::latentzoo.PredictionWarning")
@pytest.mark.parametrize("kind", EXTENSIONS)
def test_new_levels_are_drawn_given_the_fitted_ones(kind):
    make, covariance = EXTENSIONS[kind]
    wanted = np.sort(NEW % 12) if kind == "cycle" else NEW
    places = (np.searchsorted(BOTH, (each + 2) % 12 - 2) for each in (OLD, wanted))
    assert_conditional(make(OLD), make(NEW), covariance, *places)


@pytest.mark.filterwarnings("ignore::latentzoo.PredictionWarning")
@pytest.mark.parametrize("kind", ["product", "groups"])
def test_new_pairs_of_levels_are_drawn_given_the_fitted_ones(kind):
    def make(t, places):
        if kind == "groups":
            return T.ar1("u", t, 1.0, 0.6, by=pd.Categorical(places))
        return T.product("p", series(t), T.gp("s", lz.kernels.RBF(3.0), places, jitter=0.01))

    def cells(t, places):
        return (3 * np.searchsorted(BOTH, t)[:, None] + places).ravel()

    other = np.eye(3) if kind == "groups" else rbf(np.arange(3)) + 0.01 * np.eye(3)
    # A process gives a repeated place a fresh jitter, so the product is asked only for a new one.
    wanted = [1, 2] if kind == "groups" else [2]
    old, new = make(OLD, np.resize([0, 1], 6)), make(NEW, np.resize(wanted, 4))
    assert_conditional(old, new, np.kron(SERIES, other), cells(OLD, [0, 1]), cells(NEW, wanted))


def test_times_that_differ_by_rounding_are_one_level_of_a_walk():
    times = 2000 + np.arange(12) / 12
    old, new = (T.random_walk("u", t, 1.0) for t in (np.r_[times, times[1].round(10)], times[5::6]))
    extended = old.extend(new, jnp.arange(12.0)[:, None], jax.random.PRNGKey(0), True)
    np.testing.assert_allclose(extended[:, 0], [5, 11], atol=1e-3)


A, EDGES = np.arange(4), np.array([[0, 1], [1, 2]])
BAD = {
    "edge to the unknown label 7": lambda: T.icar("u", A, np.array([[0, 7]]), 1.0),
    "graph joins 2 to itself": lambda: T.bym2("u", A, [(2, 2)], 1.0, 0.5),
    r"graph has shape \(3, 3\), but there are 4": lambda: T.icar("u", A, sparse.eye(3), 1.0),
    "graph must have two columns": lambda: T.icar("u", A, np.ones((4, 4)), 1.0),
    "precision is not symmetric": lambda: T.precision("u", A, np.triu(np.ones((4, 4)))),
    "precision is not positive definite": lambda: T.precision("u", A, 2 - np.eye(4)),
    "indefinite or singular": lambda: T.precision("u", A, 4 * np.eye(4) - 1),
    "index must be whole numbers from 0 to 3": lambda: T.precision("u", A + 1, np.eye(4)),
    "missing value in row 2": lambda: T.iid("u", ["a", "b", None, "a"], 1.0),
    "has 3 rows, but 'level' has 4": lambda: T.iid("u", A[:3], 1.0),
    "by must be one column of 4 rows": lambda: T.iid("u", A, 1.0, by=[1.0, 2.0]),
    "sd must be finite": lambda: T.iid("u", A, -1.0),
    "sd must be one number": lambda: T.random_walk("u", A, np.ones(4)),
    "row 1 of column 0 is nan": lambda: T.linear("u", [1, np.nan, 2, 3], 1.0),
    "needs 3 distinct times": lambda: T.random_walk("u", A % 2, 1.0, 2),
    "round them": lambda: T.random_walk("u", [0, 1e-8, 1, 2], 1.0, 2),
    "do not determine it in every group": lambda: T.random_walk(
        "u", [0, 1, 2, 1], 1.0, 2, by=list("aaab")
    ),
    "correlation must be": lambda: T.iid("u", A, 1.0, design=np.c_[A, A], correlation=1.5),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_term_is_named_with_its_cause(cause):
    def model():
        eta = lz.latent_sum("eta", T.linear("level", np.ones(4), 1.0), BAD[cause]())
        numpyro.sample("y", dist.Normal(eta, 1), obs=np.zeros(4))

    with pytest.raises(ValueError, match=f"term 'u'.*{cause}"):
        lz.sample(model)


def test_a_factor_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(elimination, "device_memory_limit", lambda: 10**7)
    crossed = RNG.integers(400, size=(2, 20_000))

    def model():
        eta = lz.latent_sum("eta", T.iid("a", crossed[0], 1.0), T.iid("b", crossed[1], 1.0))
        numpyro.sample("y", dist.Normal(eta, 1), obs=np.zeros(20_000))

    with pytest.raises(ValueError, match="terms a, b, the sparse factor of 800 effects needs"):
        lz.sample(model)


@pytest.mark.parametrize(
    "name", [name for name in lz.kernels.__all__ if name not in ("Kernel", "Additive")]
)
def test_a_kernel_reads_only_its_dims(name):
    x, kind = RNG.normal(size=(5, 3)), getattr(lz.kernels, name)
    dims = [2] if name == "AR1" else [2, 0]
    np.testing.assert_allclose(kind(dims=dims).matrix(x), kind().matrix(x[:, dims]))
    np.testing.assert_allclose(kind(dims=dims)(x[0], x[1]), kind()(x[0, dims], x[1, dims]))
    assert not kind(dims=dims).slopes(x, x)[:, 1].any()
