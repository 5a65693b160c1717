"""One sweep of the block sampler at 400 rows, beside its two Cholesky factorisations in SciPy.

Usage: python benchmarks/sweep.py
"""

import time

import numpy as np
import pandas as pd
import problems
import records
import with_latentzoo
from scipy.linalg import cholesky
from threadpoolctl import threadpool_limits

import latentzoo as lz

SWEEPS, DRAWS = 4, 250


def measure(name: str, seed: int) -> dict[str, float | str]:
    problem = problems.load(name)
    settings = {"chains": 1, "draws": DRAWS, "sampler_options": {"sweeps": SWEEPS}, "seed": seed}
    fit = lz.sample(with_latentzoo.model(problem), progress=False, **settings)
    prior = np.asfortranarray(problems.correlation(problem.x))
    matrices = prior, np.asfortranarray(prior + np.eye(len(prior)))
    with threadpool_limits(1, "blas"):
        began = time.perf_counter()
        for matrix in matrices * DRAWS:
            cholesky(matrix, lower=True, check_finite=False)
        bare = (time.perf_counter() - began) / DRAWS
    sweep = fit.seconds["sampling"] / (SWEEPS * DRAWS)
    times = {"sweep_ms": 1000 * sweep, "factorisations_ms": 1000 * bare, "ratio": sweep / bare}
    return {"problem": name, "seed": seed} | times


if __name__ == "__main__":
    names = "logistic-400", "poisson-400"
    results = pd.DataFrame(measure(name, seed) for name in names for seed in range(3)).round(3)
    records.write("sweep", results)
    print(results.to_string(index=False))
