"""Whether the default GPLVM converges on real tables, and how its c_IMA compares with the prior's.

Usage: python benchmarks/gplvm_mixing.py TABLE-ROWS[-SEED]..., such as wine-60 or oil-30-1.
The tables are oil, and scikit-learn's wine, iris, breast_cancer, diabetes and linnerud.
"""

import sys
import time
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import records
import shared_data
from sklearn import datasets

import latentzoo as lz


def table(name: str, rows: int) -> np.ndarray:
    if name == "oil":
        return shared_data.read("oil_flow_train").to_numpy()[:rows, :12]
    data = getattr(datasets, f"load_{name}")().data
    return data[np.linspace(0, len(data) - 1, rows).round().astype(int)]


def measure(name: str, rows: str, seed: str = "0") -> dict[str, Any]:
    y, began = table(name, int(rows)), time.perf_counter()
    fit = lz.sample(lz.models.gplvm, y, seed=int(seed), progress=False)
    row = {"run": f"{name}-{rows}-{seed}", "seconds": time.perf_counter() - began}
    verdict, stats = lz.diagnose(fit), fit.idata.sample_stats
    row |= {
        "levels": stats["levels"].mean().item(),
        "round_trips": stats["round_trips"].sum().item(),
    }
    row |= {"divergences": verdict.divergences, "modes": len(lz.modes(fit))}
    for subject, measures in verdict.conclusions.iterrows():
        row |= dict(measures.add_prefix(f"{subject}_"))
    site = fit.idata.posterior["c_ima"].values
    drawn = lz.c_ima(lz.posterior_jacobians(fit, draws=250, progress=False)).mean(2)
    for kind, values in {"c_ima": site, "drawn": drawn}.items():
        row |= {kind: values.mean(), f"{kind}_error": float(az.mcse(values))}
    return row | {"prior": lz.expected_c_ima(2, y.shape[1])}


if __name__ == "__main__":
    for run in sys.argv[1:] or sys.exit(__doc__):
        result = pd.DataFrame([measure(*run.split("-"))])
        records.write("gplvm_mixing", result, replacing="run")
        print(result.T.to_string(), flush=True)
