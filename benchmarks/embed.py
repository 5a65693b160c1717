"""Embed one table with one method in a fresh process, timed in CPU seconds from a cold start.

`embed` keeps each result in build/embeddings/, so an interrupted benchmark continues where it
stopped. GPy runs under the interpreter named by the variable GPY_PYTHON, or else under this one.
"""

import json
import os
import resource
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

CELLS = Path(__file__).parents[1] / "build" / "embeddings"
Method = Callable[..., dict[str, Any]]


def embed(name: str, method: str, y: np.ndarray, **options: Any) -> dict[str, Any]:
    path = CELLS / ("_".join([name, method, *(f"{k}={v}" for k, v in options.items())]) + ".json")
    if not path.exists():
        python = os.environ.get("GPY_PYTHON", sys.executable) if method == "gpy" else sys.executable
        request = json.dumps({"method": method, "y": y.tolist(), "options": options}).encode()
        one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        done = subprocess.run(
            [python, __file__], input=request, stdout=subprocess.PIPE, env=one_thread, check=True
        )
        CELLS.mkdir(parents=True, exist_ok=True)
        path.write_bytes(done.stdout.splitlines()[-1])
    return json.loads(path.read_text())


def _latentzoo() -> Method:
    from latentzoo import diagnose, embedding, models, optimize

    def run(y: np.ndarray, **options: Any) -> dict[str, Any]:
        fit = optimize(models.gplvm, y, method="variational", progress=False, **options)
        return {
            "embedding": embedding(fit),
            "converged": diagnose(fit).ok,
            "iterations": int(fit.idata.optimisation["iterations"].sum()),
            "c_ima": float(fit.idata.posterior["c_ima"].mean()),
        }

    return run


def _gpy() -> Method:
    import GPy

    def run(y: np.ndarray, latent_dim: int, inducing: int, seed: int) -> dict[str, Any]:
        np.random.seed(seed)
        kernel = GPy.kern.RBF(latent_dim, ARD=True)
        model = GPy.models.BayesianGPLVM(y, latent_dim, kernel=kernel, num_inducing=inducing)
        result = model.optimize()  # GPy's defaults: a PCA start, and 1,000 steps of L-BFGS
        return {
            "embedding": np.asarray(model.X.mean) / np.asarray(kernel.lengthscale),
            "converged": result.status == "Converged",
            "iterations": int(result.funct_eval),
        }

    return run


def main() -> None:
    request = json.load(sys.stdin)
    warnings.simplefilter("ignore")  # each result says whether it converged
    run = {"gpy": _gpy, "optimize": _latentzoo}[request["method"]]()
    began = time.process_time()
    result = run(np.array(request["y"]), **request["options"])
    result["cpu_seconds"] = time.process_time() - began
    result["peak_megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps(result | {"embedding": result["embedding"].tolist()}))


if __name__ == "__main__":
    main()
