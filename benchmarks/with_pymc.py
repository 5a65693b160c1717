"""The problems as non-centered PyMC models, under nutpie."""

import time
from typing import Any

import numpy as np
import nutpie as sampler
import pymc as pm
import pytensor
import pytensor.tensor as pt
from problems import JITTER, LOG_RATE, Dense, Fixed, Pattern, Problem, Returns, squared_gaps


def _factor(x: np.ndarray, lengthscale: Any, jitter: float = JITTER) -> Any:
    gaps = squared_gaps(x).reshape(len(x) ** 2, -1)
    correlation = pt.exp(gaps @ (-0.5 / lengthscale**2)).reshape((len(x), len(x)))
    return pt.linalg.cholesky(correlation + jitter * np.eye(len(x)))


def _observe(problem: Dense | Fixed, f: Any) -> None:
    f = pm.Deterministic("f", f)
    if problem.counts:
        pm.Poisson("y", pt.exp(f + LOG_RATE), observed=problem.y)
    else:
        pm.Bernoulli("y", logit_p=f, observed=problem.y)


def dense(problem: Dense) -> None:
    lengthscale = pm.LogNormal("lengthscale", problem.log_lengthscale(), 1)
    amplitude, white = pm.LogNormal("amplitude", 0, 1), pm.Normal("white", shape=len(problem.x))
    _observe(problem, amplitude * (_factor(problem.x, lengthscale) @ white))


def fixed(problem: Fixed) -> None:
    white = pm.Normal("white", shape=len(problem.x))
    _observe(problem, pt.dot(np.linalg.cholesky(problem.covariance()), white))


def volatility(problem: Returns) -> None:
    level = pm.Normal("level", 0, np.sqrt(10))
    persistence = pm.Deterministic("persistence", 2 * pm.Beta("half", 20, 1.5) - 1)
    scale = pm.Deterministic("volatility", pt.sqrt(pm.InverseGamma("variance", 2.5, 0.025)))
    shocks = scale * pm.Normal("white", shape=len(problem.y))
    first = shocks[0] / pt.sqrt(1 - persistence**2)
    rest = pytensor.scan(
        lambda shock, last, persistence: persistence * last + shock,
        sequences=shocks[1:],
        outputs_info=first,
        non_sequences=persistence,
        return_updates=False,
    )
    f = pm.Deterministic("f", level + pt.concatenate([first[None], rest]))
    pm.Normal("y", 0, pt.exp(f / 2), observed=problem.y)


def pines(problem: Pattern) -> None:
    intercept = pm.Normal("intercept", *problem.intercept_prior())
    lengthscale = pm.LogNormal("lengthscale", *problem.lengthscale_prior(), shape=2)
    left, right = (_factor(problem.centres(), lengthscale[i, None], JITTER / 2) for i in range(2))
    white = pm.Normal("white", shape=(problem.side, problem.side))
    field = pm.LogNormal("amplitude", 0, 1) * (left @ white @ right.T).ravel()
    f = pm.Deterministic("f", intercept + field)
    pm.Poisson("y", problem.cell_area() * pt.exp(f), observed=problem.counts())


def nutpie(
    problem: Problem, seed: int, chains: int, warmup: int, draws: int, backend: str = "jax"
) -> dict[str, Any]:
    backends = {"backend": backend} | ({"gradient_backend": "jax"} if backend == "jax" else {})
    began = time.perf_counter()
    with pm.Model() as model:
        {Dense: dense, Fixed: fixed, Returns: volatility, Pattern: pines}[type(problem)](problem)
    program = sampler.compile_pymc_model(model, var_names=problem.sites, **backends)
    compiled = time.perf_counter()
    lengths = {"chains": chains, "tune": warmup, "draws": draws}
    trace = sampler.sample(program, **lengths, seed=seed, progress_bar=False)
    running = time.perf_counter() - compiled
    # nutpie does not time the phases apart, so its time is shared out by their gradients.
    steps = [float(trace[g]["n_steps"].sum()) for g in ("warmup_sample_stats", "sample_stats")]
    seconds = dict(zip(("warmup", "sampling"), running * np.divide(steps, sum(steps)), strict=True))
    return {
        "draws": {site: trace.posterior[site].values for site in problem.sites},
        "seconds": {"compile": compiled - began} | seconds,
    }
