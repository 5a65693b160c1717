"""Time one sampler on one problem in this process, from a cold start, and print JSON.

Usage: python benchmarks/cell.py PROBLEM SAMPLER SEED [THE SAMPLER'S KEYWORDS, AS JSON]
"""

import json
import os
import resource
import subprocess
import sys
import zlib
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import arviz as az
import numpy as np
import problems
import xarray as xr

CELLS = Path(__file__).parents[1] / "build" / "cells"
LIBRARIES = {"latentzoo": "latentzoo", "nuts": "numpyro", "nutpie": "pymc", "bambi": "bambi"}
LIBRARIES |= dict.fromkeys(["laplace_hmc", "mgrad", "elliptical_slice"], "blackjax")
LIBRARIES |= {"stochvol": "stochvol", "walnuts": "walnutpie"}
_MOST_LATENTS = 5000  # past this, evenly spaced ones are measured


def cell(problem: str, sampler: str, seed: int, **settings: Any) -> dict[str, Any]:
    """Run this script in a fresh process, unless its result is already kept in build/cells."""
    words = [problem, sampler, str(seed)]
    path = CELLS / ("_".join([*words, f"{zlib.crc32(json.dumps(settings).encode()):x}"]) + ".json")
    if not path.exists():
        CELLS.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, __file__, *words, json.dumps(settings)]
        with TemporaryDirectory() as empty:
            # No compiled code is reused, and BLAS does not compete with a chain on each core.
            cold = {"NUMBA_CACHE_DIR": empty, "PYTENSOR_FLAGS": f"base_compiledir={empty}"}
            cold |= {"JAX_ENABLE_COMPILATION_CACHE": "false", "OPENBLAS_NUM_THREADS": "1"}
            path.write_bytes(subprocess.check_output(command, env=os.environ | cold))
    return json.loads(path.read_text())


def flat(summary: xr.Dataset) -> list[float]:
    return np.concatenate([np.ravel(site) for site in summary.values()]).tolist()


def main(name: str, sampler: str, seed: str, settings: str = "{}") -> None:
    run = getattr(import_module(f"with_{LIBRARIES[sampler]}"), sampler)
    problem = problems.load(name)
    result = run(problem, int(seed), **json.loads(settings))
    result["peak_megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    arrays = result["draws"]
    arrays["f"] = arrays["f"][..., :: -(-arrays["f"].shape[2] // _MOST_LATENTS)]
    draws = xr.Dataset(
        {n: (("chain", "draw", f"{n}_entry")[: arrays[n].ndim], arrays[n]) for n in problem.sites}
    )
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
