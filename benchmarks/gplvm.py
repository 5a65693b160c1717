"""The GPLVM on oil flow: sampling 1,000 rows, projecting and imputing.

Usage: python benchmarks/gplvm.py PART..., where a part is large, project or impute.
Run `large` by itself, for its time and memory.
"""

import resource
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import records
import shared_data
from scipy.spatial import KDTree
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

import latentzoo as lz

TRAIN, TEST = shared_data.read("oil_flow_train"), shared_data.read("oil_flow_test")
TRAIN_LABELS, TEST_LABELS = TRAIN.pop("label").to_numpy(), TEST.pop("label").to_numpy()
Row = dict[str, Any]


def projection(fit: lz.Fit, draws: int | None = None) -> Row:
    began = time.perf_counter()
    z = lz.project(fit, TEST, draws=draws, progress=False)["z"]
    seconds = time.perf_counter() - began
    nearest = KDTree(lz.embedding(fit)).query(z.median(["chain", "draw"]))[1]
    return {
        "project_seconds": seconds,
        "misclassified": np.mean(TRAIN_LABELS[nearest] != TEST_LABELS),
    }


def large() -> Iterator[Row]:
    began = time.perf_counter()
    fit = lz.sample(lz.models.gplvm, TRAIN, chains=2, draws=100, progress=False)
    row = {"seconds": time.perf_counter() - began, "cpu_seconds": time.process_time()}
    row["peak_megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    verdict = lz.diagnose(fit)
    row |= {"gradients": float(fit.idata.sample_stats["n_steps"].mean())}
    row |= {"divergences": verdict.divergences, **verdict.conclusions["r_hat"].add_suffix("_r_hat")}
    yield row | projection(fit, 20)


def project() -> Iterator[Row]:
    for seed in range(3):
        fit = lz.optimize(lz.models.gplvm, TRAIN, method="variational", seed=seed, progress=False)
        yield {"seed": seed} | projection(fit)


def variational_imputer(table: np.ndarray, latent_dim: int) -> np.ndarray:
    options = {"method": "variational", "latent_dim": latent_dim, "progress": False}
    fit = lz.optimize(lz.models.gplvm, table, **options)
    return lz.impute(fit, progress=False)["mean"].mean(["chain", "draw"]).values


def impute() -> Iterator[Row]:
    """Errors are in standard deviations of each column, which is how the peers see the data too."""
    truth = ((TRAIN - TRAIN.mean()) / TRAIN.std()).to_numpy()
    methods = {f"latent_dim={d}": partial(variational_imputer, latent_dim=d) for d in (2, 5)}
    methods["KNNImputer"] = KNNImputer().fit_transform
    methods["IterativeImputer"] = IterativeImputer(random_state=0).fit_transform
    for seed in range(3):
        hidden = np.random.default_rng(seed).random(truth.shape) < 0.1
        for name, method in methods.items():
            began = time.process_time()
            errors = (method(np.where(hidden, np.nan, truth)) - truth)[hidden]
            row = {"seed": seed, "method": name, "rmse": np.sqrt(np.mean(errors**2))}
            yield row | {"mae": np.abs(errors).mean(), "cpu_seconds": time.process_time() - began}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (large, project, impute)}
    if not sys.argv[1:] or set(sys.argv[1:]) - parts.keys():
        sys.exit(__doc__)
    for name in sys.argv[1:]:
        results = pd.DataFrame(parts[name]()).round(4)
        records.write(f"gplvm_{name}", results)
        print(results.to_string())
