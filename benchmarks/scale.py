"""Time and memory as tables and series grow.

Usage: python benchmarks/scale.py [PROBLEM ...]

Only the named problems' rows of the results file are replaced.
"""

import sys

import pandas as pd
import records
from cell import cell

SHORT = {"chains": 2, "draws": 300, "sampler_options": {"sweeps": 2}}
RUNS = {f"logistic-{rows}": SHORT for rows in (100, 200, 400, 800, 1600)}
RUNS |= {f"volatility-{rows}": SHORT for rows in (1000, 10_000, 100_000)}
RUNS |= {"classification-20000": {}, "wide-300": {}, "cancer-300": {}, "digits-300": {}}

if __name__ == "__main__":
    if set(sys.argv[1:]) - RUNS.keys():
        sys.exit(f"{__doc__}\nThe problems are {', '.join(RUNS)}.")
    for name in sys.argv[1:] or RUNS:
        run = cell(name, "latentzoo", 0, **RUNS[name])
        row = pd.DataFrame([{"problem": name} | run.pop("seconds") | run])
        results = records.write("scale", row.drop(columns=["mean", "mcse"]), replacing="problem")
    print(results.to_string(index=False))
