"""The problems as hand-written, non-centered NumPyro models, under NUTS."""

import time
from functools import partial
from typing import Any

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax import numpy as jnp
from numpyro.infer import MCMC, NUTS, init_to_median
from problems import JITTER, LOG_RATE, Dense, Fixed, Pattern, Problem, Returns, squared_gaps


def _white(*shape: int) -> Array:
    return numpyro.sample("white", dist.Normal().expand(shape).to_event())


def factor(x: np.ndarray, lengthscale: Array, jitter: float = JITTER) -> Array:
    correlation = jnp.exp(squared_gaps(x) @ (-0.5 / lengthscale**2))
    return jnp.linalg.cholesky(correlation + jitter * jnp.eye(len(x)))


def hyperparameters(problem: Dense) -> tuple[Array, Array]:
    per_input = dist.LogNormal(problem.log_lengthscale(), 1)
    return (
        numpyro.sample("lengthscale", per_input.to_event(1)),
        numpyro.sample("amplitude", dist.LogNormal(0, 1)),
    )


def likelihood(problem: Dense | Fixed, f: Array) -> dist.Distribution:
    return dist.Poisson(jnp.exp(f + LOG_RATE)) if problem.counts else dist.Bernoulli(logits=f)


def dense(problem: Dense) -> None:
    lengthscale, amplitude = hyperparameters(problem)
    f = amplitude * (factor(problem.x, lengthscale) @ _white(len(problem.x)))
    numpyro.sample("y", likelihood(problem, numpyro.deterministic("f", f)), obs=problem.y)


def fixed(problem: Fixed) -> None:
    f = np.linalg.cholesky(problem.covariance()) @ _white(len(problem.x))
    numpyro.sample("y", likelihood(problem, numpyro.deterministic("f", f)), obs=problem.y)


def volatility(problem: Returns) -> None:
    level = numpyro.sample("level", dist.Normal(0, np.sqrt(10)))
    half = numpyro.sample("half", dist.Beta(20, 1.5))
    persistence = numpyro.deterministic("persistence", 2 * half - 1)
    variance = numpyro.sample("variance", dist.InverseGamma(2.5, 0.025))
    shocks = numpyro.deterministic("volatility", jnp.sqrt(variance)) * _white(len(problem.y))
    shocks = shocks.at[0].divide(jnp.sqrt(1 - persistence**2))
    path = jax.lax.scan(lambda last, shock: (persistence * last + shock,) * 2, 0.0, shocks)[1]
    f = numpyro.deterministic("f", level + path)
    numpyro.sample("y", dist.Normal(0, jnp.exp(f / 2)), obs=problem.y)


def pines(problem: Pattern) -> None:
    intercept = numpyro.sample("intercept", dist.Normal(*problem.intercept_prior()))
    per_axis = dist.LogNormal(*problem.lengthscale_prior()).expand([2])
    lengthscale = numpyro.sample("lengthscale", per_axis)
    amplitude = numpyro.sample("amplitude", dist.LogNormal(0, 1))
    left, right = (factor(problem.centres(), each[None], JITTER / 2) for each in lengthscale)
    field = amplitude * (left @ _white(problem.side, problem.side) @ right.T).ravel()
    f = numpyro.deterministic("f", intercept + field)
    numpyro.sample("y", dist.Poisson(problem.cell_area() * jnp.exp(f)), obs=problem.counts())


def _covered(spans: list[tuple[float, float]]) -> float:
    """The length of their union, since one trace may lie within another."""
    total, reached = 0.0, 0.0
    for start, end in sorted(spans):
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total


def nuts(problem: Problem, seed: int, chains: int, warmup: int, draws: int) -> dict[str, Any]:
    numpyro.set_host_device_count(chains)
    numpyro.enable_x64()
    compiling: list[tuple[float, float]] = []  # tracing, lowering and compiling
    jax.monitoring.register_event_time_span_listener(
        lambda event, start, end, **_: "/compile/" in event and compiling.append((start, end))
    )
    model = {Dense: dense, Fixed: fixed, Returns: volatility, Pattern: pines}[type(problem)]
    kernel = NUTS(partial(model, problem), init_strategy=init_to_median)
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, num_chains=chains, progress_bar=False)
    began = time.perf_counter()
    mcmc.warmup(jax.random.key(seed))
    jax.block_until_ready(mcmc.post_warmup_state)
    warmed, first_compile = time.perf_counter(), _covered(compiling)
    mcmc.run(mcmc.post_warmup_state.rng_key)
    samples = jax.device_get(mcmc.get_samples(group_by_chain=True))
    # Timing the phases apart compiles twice; the peer is charged for the first time only.
    seconds = {
        "compile": first_compile,
        "warmup": warmed - began - first_compile,
        "sampling": time.perf_counter() - warmed - (_covered(compiling) - first_compile),
    }
    return {"draws": samples, "seconds": seconds}
