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

IMPORTING = [sys.executable, "-c", "import numpyro, arviz"]
FITS = {
    "regression-45": ("gp_regression", lz.datasets.motorcycle()[::3]),
    "counts-28": ("gp_counts", lz.datasets.coal_mining()[::4]),
    "counts-100": ("gp_counts", lz.datasets.coal_mining()[:100]),
}


def measure(model: str, table: pd.DataFrame) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "table.csv"), index=False)
        words = f"-m latentzoo fit {model} table.csv --target {table.columns[-1]} --out run.nc"
        command, seconds, imports = [sys.executable, *words.split(), "--overwrite"], [], []
        cache = os.environ | {"XDG_CACHE_HOME": folder}
        for _ in range(4):
            for spent, line in ((seconds, command), (imports, IMPORTING)):
                began = time.perf_counter()
                subprocess.run(line, cwd=folder, env=cache, capture_output=True, check=True)
                spent.append(time.perf_counter() - began)
    warm, importing = (pd.Series(each[1:]).median() for each in (seconds, imports))
    return {"cold_seconds": seconds[0], "warm_seconds": warm, "import_seconds": importing}


if __name__ == "__main__":
    results = pd.DataFrame({"fit": name} | measure(*fit) for name, fit in FITS.items())
    print(records.write("command", results.round(2)).to_string(index=False))
