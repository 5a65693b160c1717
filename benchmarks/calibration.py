"""Simulation-based calibration of every model on its default route, and of every sampler.

Usage: python benchmarks/calibration.py [CASE ...] [--replicates N] [--draws N]

A case's rows of results/calibration.csv are replaced as it finishes, and its plot of ranks goes to
build/calibration/. A run with either option is kept beside the plain one.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import records

import latentzoo as lz

PLOTS = Path(__file__).parents[1] / "build" / "calibration"
RNG = np.random.default_rng(0)
X, Y, COUNTS = RNG.uniform(0, 5, 10), RNG.normal(size=10), RNG.poisson(3, 10)
TWO_CLASSES = "gp_classification", (X[:6], np.arange(6) % 2)
BRIEF_LADDER = {"warmup": 100, "draws": 200, "sampler_options": {"sweeps": 2}}
CASES: dict[str, tuple[str, tuple[Any, ...], dict[str, Any]]] = {
    "regression": ("gp_regression", (X, Y), {}),
    "student_t": ("gp_regression", (X, Y), {"likelihood": "student_t"}),
    "heteroscedastic": ("gp_regression", (X, Y), {"likelihood": "heteroscedastic"}),
    "classification": ("gp_classification", (X, np.arange(10) % 2), {}),
    "softmax": ("gp_classification", (X, np.arange(10) % 3), {}),
    "counts": ("gp_counts", (X, COUNTS), {}),
    "negative_binomial": ("gp_counts", (X, COUNTS), {"likelihood": "negative_binomial"}),
    "basis": ("gp_counts", (X, COUNTS), {"basis": 8}),
    "cox": ("log_gaussian_cox", (RNG.uniform(size=(30, 2)), [(0, 1), (0, 1)]), {"grid": 4}),
    "volatility": ("stochastic_volatility", (RNG.normal(size=30),), {}),
    "gplvm": ("gplvm", (RNG.normal(size=(15, 3)),), BRIEF_LADDER),
    "nuts": (*TWO_CLASSES, {"sampler": "nuts", "variant": "riemannian", "warmup": 200}),
    "hmc": (*TWO_CLASSES, {"sampler": "hmc", "warmup": 200}),
    "mala": (*TWO_CLASSES, {"sampler": "mala", "draws": 3000}),
    "smmala": (*TWO_CLASSES, {"sampler": "smmala", "draws": 3000}),
    "mmala": (*TWO_CLASSES, {"sampler": "mmala", "draws": 3000}),
    "rmhmc": (*TWO_CLASSES, {"sampler": "rmhmc", "warmup": 150, "draws": 200}),
}


def measure(case: str, changes: dict[str, int]) -> pd.DataFrame:
    (model, data, options), began = CASES[case], time.process_time()
    found = lz.calibrate(getattr(lz.models, model), *data, progress=False, **options | changes)
    case += "".join(f"-{value}-{name}" for name, value in changes.items())
    PLOTS.mkdir(parents=True, exist_ok=True)
    found.plot().savefig(PLOTS / f"{case}.png", dpi=80)
    print(found, flush=True)
    rows = found.table.rename_axis("quantity").reset_index()
    seconds = time.process_time() - began
    return rows.assign(case=case, route=found.subject, passes=found.ok, cpu_seconds=seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--replicates", type=int)
    parser.add_argument("--draws", type=int)
    changes = vars(parser.parse_args())
    cases = changes.pop("cases")
    if set(cases) - CASES.keys():
        parser.error(f"the cases are {', '.join(CASES)}")
    for case in cases:
        records.write("calibration", measure(case, changes), replacing="case")
