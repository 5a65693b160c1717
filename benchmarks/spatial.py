"""Large rough fields under the Vecchia prior, beside gpboost. Each run has a fresh process.

Usage: python benchmarks/spatial.py PROBLEM..., where the problems are the keys of `PROBLEMS`.
"""

import resource
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import records
import shared_data
from scipy.special import expit
from scipy.stats import norm

import latentzoo as lz

Row = dict[str, Any]
PLACE = ["lon", "lat"]
TRUE_LENGTHSCALE, TRUE_AMPLITUDE = 0.1, 1.0


def heaton_pixels() -> tuple[pd.DataFrame, pd.DataFrame]:
    pixels = shared_data.read("lgm/heaton_satellite", ".csv.gz").dropna()
    return pixels[pixels["train"] == 1], pixels[pixels["train"] == 0]


def scores(truth: Any, mean: Any, sd: Any, lower: Any, upper: Any) -> Row:
    """The CRPS is that of a Normal with this mean and sd, as in the competition."""
    z = (truth - mean) / sd
    return {
        "rmse": np.sqrt(np.mean((truth - mean) ** 2)),
        "crps": np.mean(sd * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)),
        "coverage": np.mean((lower <= truth) & (truth <= upper)),
    }


def judged(fit: lz.Fit) -> Row:
    verdict = lz.diagnose(fit)
    print(fit, verdict, verdict.table, sep="\n", flush=True)
    worst = {"r_hat": verdict.table["r_hat"].max(), "ess": verdict.table["ess_bulk"].min()}
    return {**fit.seconds, **worst, "converged": verdict.ok}


def predicted(fit: lz.Fit, test: pd.DataFrame) -> Row:
    y = lz.predict_summary(fit, test[PLACE], quantiles=[0.025, 0.975])["y"]
    return scores(test["temp"].to_numpy(), *y.values)


def heaton() -> Row:
    train, test = heaton_pixels()
    formula = 'temp ~ lon + lat + gp(lon, lat, kernel="matern12", metric="great_circle")'
    settings = {"warmup": 80, "draws": 500, "thin_latents": 10, "sampler_options": {"sweeps": 1}}
    fit = lz.sample(lz.models.lgm, train, formula, until_ess=400, **settings)
    return judged(fit) | predicted(fit, test)


def heaton_by_gpboost() -> Row:
    """The same model at its maximum likelihood, on a plane in kilometres."""
    import gpboost

    train, test = heaton_pixels()
    old, new = (
        (each[PLACE] - train[PLACE].mean()).to_numpy() * 111.2 * [np.cos(np.radians(35.7)), 1]
        for each in (train, test)
    )
    options = {"cov_function": "exponential", "gp_approx": "vecchia", "num_neighbors": 15}
    model = gpboost.GPModel(gp_coords=old, **options)
    model.fit(y=train["temp"].to_numpy(), X=np.c_[np.ones(len(old)), old])
    found = model.predict(
        gp_coords_pred=new, X_pred=np.c_[np.ones(len(new)), new], predict_var=True
    )
    mean, sd = found["mu"], np.sqrt(found["var"])
    return scores(test["temp"].to_numpy(), mean, sd, mean - 1.96 * sd, mean + 1.96 * sd)


def rough_field(family: str, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Places, a Matern 1/2 field from 20,000 random waves, and its observations."""
    rng = np.random.default_rng(0)
    x, f = rng.uniform(size=(rows, 2)), np.zeros(rows)
    for _ in range(400):
        frequencies = rng.normal(size=(2, 50)) / abs(rng.normal(size=50)) / TRUE_LENGTHSCALE
        f += TRUE_AMPLITUDE / 100 * np.cos(x @ frequencies + rng.uniform(0, 2 * np.pi, 50)).sum(1)
    return x, f, rng.binomial(1, expit(f)) if family == "binary" else rng.poisson(np.exp(f))


def observed_field(family: str, rows: int, **settings: Any) -> Row:
    x, f, y = rough_field(family, rows)
    model = lz.models.gp_classification if family == "binary" else lz.models.gp_counts
    began = time.perf_counter()
    fit = lz.sample(model, x, y, kernel="matern12", thin_latents=10, **settings)
    row, draws = {"seconds": time.perf_counter() - began}, fit.idata.latents["f"].values
    lower, upper = np.quantile(draws, [0.025, 0.975], (0, 1))
    return row | judged(fit) | scores(f, draws.mean((0, 1)), draws.std((0, 1)), lower, upper)


def field_by_gpboost(family: str, rows: int) -> Row:
    """Laplace's method at the maximum likelihood."""
    import gpboost

    x, f, y = rough_field(family, rows)
    likelihood = "bernoulli_logit" if family == "binary" else "poisson"
    options = {"cov_function": "exponential", "gp_approx": "vecchia", "num_neighbors": 15}
    began, model = (
        time.perf_counter(),
        gpboost.GPModel(gp_coords=x, likelihood=likelihood, **options),
    )
    ones = {} if family == "binary" else {"X": np.ones((rows, 1))}
    model.fit(y=y, **ones)
    trend = {f"{name}_pred": value for name, value in ones.items()}
    found = model.predict(gp_coords_pred=x, predict_var=True, predict_response=False, **trend)
    mean, sd = found["mu"], np.sqrt(found["var"])
    row = {"seconds": time.perf_counter() - began}
    return row | scores(f, mean, sd, mean - 1.96 * sd, mean + 1.96 * sd)


def loaloa(approximation: str) -> Row:
    field = f'gp(LONGITUDE, LATITUDE, kernel="matern12", metric="great_circle", {approximation=})'
    villages, formula = shared_data.read("lgm/loaloa"), f"prop(NO_INF, NO_EXAM) ~ {field}"
    fit = lz.sample(lz.models.lgm, villages, formula, family="binomial")
    estimates = lz.effects(fit)[["mean", "sd"]].set_axis(["intercept", "amplitude", "length"])
    return judged(fit) | {f"{a}_{b}": value for (a, b), value in estimates.stack().items()}


_SHORT = {"chains": 2, "warmup": 50, "draws": 100, "sampler_options": {"sweeps": 1}}
PROBLEMS: dict[str, Callable[[], Row]] = {
    "heaton": heaton,
    "heaton-gpboost": heaton_by_gpboost,
    "binary-10000": partial(observed_field, "binary", 10_000),
    "counts-10000": partial(observed_field, "counts", 10_000),
    "binary-10000-short": partial(observed_field, "binary", 10_000, **_SHORT),
    "binary-100000-short": partial(observed_field, "binary", 100_000, **_SHORT),
    "binary-10000-gpboost": partial(field_by_gpboost, "binary", 10_000),
    "counts-10000-gpboost": partial(field_by_gpboost, "counts", 10_000),
    "loaloa": partial(loaloa, "vecchia"),
    "loaloa-dense": partial(loaloa, "none"),
}


def measure(problem: str) -> Row:
    began = time.perf_counter()
    row = PROBLEMS[problem]()
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    spent = {"seconds": time.perf_counter() - began, "cpu_seconds": time.process_time()}
    return {"problem": problem, **spent, "peak_megabytes": megabytes} | row


if __name__ == "__main__":
    records.measure_each("spatial", PROBLEMS, measure, __doc__)
