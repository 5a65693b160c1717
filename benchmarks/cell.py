"""Time one sampler on one problem in this process, from a cold start, and print JSON.

Usage: python benchmarks/cell.py PROBLEM (latentzoo | numpyro) SEED [KEYWORDS OF sample, AS JSON]
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import arviz as az
import jax
import numpy as np
import numpyro
import problems
import xarray as xr
from numpyro.infer import MCMC, NUTS, init_to_median
from threadpoolctl import threadpool_limits

import latentzoo as lz

CELLS = Path(__file__).parents[1] / "build" / "cells"
# Warm-up and draws for the peer. Its warm-up counts against it, so short runs favour it.
PEER_LENGTHS = {"pima": (200, 400), "logistic-400": (150, 200), "poisson-400": (150, 120)}
PEER_LENGTHS["pines"] = 500, 3000  # any shorter, and its ESS is too small to estimate
_MOST_LATENTS = 5000  # past this, evenly spaced ones are measured
Result = tuple[xr.Dataset, dict[str, Any]]


def cell(problem: str, library: str, seed: int, **settings: Any) -> dict[str, Any]:
    """Run this script in a fresh process, unless its result is already kept in build/cells."""
    words = [problem, library, str(seed)]
    path = CELLS / ("_".join([*words, *settings]) + ".json")
    if not path.exists():
        CELLS.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, __file__, *words, json.dumps(settings)]
        path.write_bytes(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return json.loads(path.read_text())


def run_latentzoo(name: str, seed: int, **settings: Any) -> Result:
    problem, began = problems.load(name), time.perf_counter()
    fit = lz.sample(problem.ours, seed=seed, progress=False, **settings)
    found = {"seconds": fit.seconds, "passes_diagnose": lz.diagnose(fit).ok}
    found["seconds_with_diagnosis"] = time.perf_counter() - began
    return xr.Dataset({site: fit.idata.posterior[site] for site in problem.sites}), found


def run_numpyro(name: str, seed: int) -> Result:
    """Non-centered NUTS with one chain per core and one BLAS thread per chain."""
    chains = len(os.sched_getaffinity(0))
    numpyro.set_host_device_count(chains)
    numpyro.enable_x64()
    problem = problems.load(name)
    compiling: list[float] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: compiling.append(seconds * ("backend_compile" in event))
    )
    warmup, draws = PEER_LENGTHS.get(name, (500, 500))
    kernel = NUTS(problem.stock, init_strategy=init_to_median)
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
    dims = {n: ("chain", "draw", f"{n}_entry")[: samples[n].ndim] for n in problem.sites}
    return xr.Dataset({site: (dims[site], samples[site]) for site in dims}), {"seconds": seconds}


def flat(summary: xr.Dataset) -> list[float]:
    return np.concatenate([np.ravel(site) for site in summary.values()]).tolist()


def main(name: str, library: str, seed: str, settings: str = "{}") -> None:
    run: Any = {"latentzoo": run_latentzoo, "numpyro": run_numpyro}[library]
    draws, result = run(name, int(seed), **json.loads(settings))
    result["peak_megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    step = -(-draws["f"].shape[2] // _MOST_LATENTS)
    draws = draws.isel({draws["f"].dims[2]: slice(None, None, step)})
    result |= {
        "chains": draws.sizes["chain"],
        "draws": draws.sizes["draw"],
        "smallest_ess": min(flat(az.ess(draws))),
        "largest_rhat": max(flat(az.rhat(draws))),
        "stuck": bool(min(flat(draws.std("draw").min("chain"))) == 0),
        "mean": flat(draws.mean(["chain", "draw"])),
        "mcse": flat(az.mcse(draws)),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
