"""Time one sampler on one problem in this process, from a cold start, and print JSON.

Usage: python benchmarks/cell.py PROBLEM (latentzoo | numpyro) SEED
"""

import json
import os
import resource
import sys
import time

import arviz as az
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import problems
import xarray as xr
from jax import numpy as jnp
from numpyro.infer import MCMC, NUTS, init_to_median
from threadpoolctl import threadpool_limits

SITES = ["lengthscale", "amplitude", "f"]
# Warm-up and draws for the peer. Its warm-up counts against it, so short runs favour it.
PEER_LENGTHS = {"pima": (200, 400), "logistic-400": (150, 200), "poisson-400": (150, 120)}


def run_latentzoo(name: str, seed: int) -> tuple[xr.Dataset, dict[str, float]]:
    import latentzoo as lz

    problem = problems.load(name)

    def model() -> None:
        problem.observe(lz.latent_gp("f", lz.kernels.RBF(*problem.hyperparameters()), problem.x))

    fit = lz.sample(model, seed=seed, progress=False)
    return xr.Dataset({site: fit.idata.posterior[site] for site in SITES}), fit.seconds


def run_numpyro(name: str, seed: int) -> tuple[xr.Dataset, dict[str, float]]:
    """Non-centered NUTS with one chain per core and one BLAS thread per chain."""
    chains = len(os.sched_getaffinity(0))
    numpyro.set_host_device_count(chains)
    numpyro.enable_x64()
    problem = problems.load(name)
    rows = len(problem.y)
    squared_gaps = np.square(problem.x[:, None] - problem.x[None])

    def model() -> None:
        lengthscale, amplitude = problem.hyperparameters()
        correlation = jnp.exp(squared_gaps @ (-0.5 / lengthscale**2))
        factor = jnp.linalg.cholesky(correlation + problems.JITTER * jnp.eye(rows))
        white = numpyro.sample("white", dist.Normal().expand([rows]).to_event(1))
        problem.observe(numpyro.deterministic("f", amplitude * (factor @ white)))

    compiling: list[float] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiling.append(seconds * ("backend_compile" in event))
    )
    warmup, draws = PEER_LENGTHS.get(name, (500, 500))
    kernel = NUTS(model, init_strategy=init_to_median)
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, num_chains=chains, progress_bar=False)
    with threadpool_limits(1, "blas"):
        began = time.perf_counter()
        mcmc.warmup(jax.random.key(seed))
        jax.block_until_ready(mcmc.post_warmup_state)
        warmed, first_compile = time.perf_counter(), sum(compiling)
        mcmc.run(mcmc.post_warmup_state.rng_key)
        samples = jax.device_get(mcmc.get_samples(group_by_chain=True))
    # Timing the phases apart compiles twice; the peer is charged for the first time only.
    seconds = {
        "compile": first_compile,
        "warmup": warmed - began - first_compile,
        "sampling": time.perf_counter() - warmed - (sum(compiling) - first_compile),
    }
    dims = {site: ("chain", "draw", f"{site}_entry")[: samples[site].ndim] for site in SITES}
    return xr.Dataset({site: (dims[site], samples[site]) for site in SITES}), seconds


def flat(summary: xr.Dataset) -> list[float]:
    return np.concatenate([np.ravel(summary[site]) for site in SITES]).tolist()


def main(name: str, library: str, seed: str) -> None:
    draws, seconds = {"latentzoo": run_latentzoo, "numpyro": run_numpyro}[library](name, int(seed))
    result = {
        "seconds": seconds,
        "chains": draws.sizes["chain"],
        "draws": draws.sizes["draw"],
        "smallest_ess": min(flat(az.ess(draws))),
        "largest_rhat": max(flat(az.rhat(draws))),
        "stuck": bool(min(flat(draws.std("draw").min("chain"))) == 0),
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "mean": flat(draws.mean(["chain", "draw"])),
        "mcse": flat(az.mcse(draws)),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
