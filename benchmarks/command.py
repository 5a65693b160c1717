"""Wall time of `latentzoo fit` on small tables: the first run, and then with its cache warm.

Usage: python benchmarks/command.py
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import records

import latentzoo as lz

FITS = {
    "regression-45": ("gp_regression", lz.datasets.motorcycle()[::3]),
    "counts-28": ("gp_counts", lz.datasets.coal_mining()[::4]),
    "counts-112": ("gp_counts", lz.datasets.coal_mining()),
}


def measure(model: str, table: pd.DataFrame) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "table.csv"), index=False)
        words = f"-m latentzoo fit {model} table.csv --target {table.columns[-1]} --out run.nc"
        command, seconds = [sys.executable, *words.split(), "--overwrite"], []
        cache = os.environ | {"XDG_CACHE_HOME": folder}
        for _ in range(4):
            began = time.perf_counter()
            subprocess.run(command, cwd=folder, env=cache, capture_output=True, check=True)
            seconds.append(time.perf_counter() - began)
    return {"cold_seconds": seconds[0], "warm_seconds": pd.Series(seconds[1:]).median()}


if __name__ == "__main__":
    results = pd.DataFrame({"fit": name} | measure(*fit) for name, fit in FITS.items())
    print(records.write("command", results.round(2)).to_string(index=False))
