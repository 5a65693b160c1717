"""Time and memory on long series and large tables.

Usage: python benchmarks/scale.py
"""

from pathlib import Path

import pandas as pd
from cell import cell

SHORT = {"chains": 2, "draws": 300, "sampler_options": {"sweeps": 2}}
RUNS = {f"volatility-{rows}": SHORT for rows in (1000, 10_000, 100_000)}
RUNS["classification-20000"] = {}

if __name__ == "__main__":
    found = {name: cell(name, "latentzoo", 0, **settings) for name, settings in RUNS.items()}
    rows = [{"problem": name} | run.pop("seconds") | run for name, run in found.items()]
    results = pd.DataFrame(rows).drop(columns=["mean", "mcse"]).round(3)
    results.to_csv(Path(__file__).parent / "results" / "scale.csv", index=False)
    print(results.to_string(index=False))
