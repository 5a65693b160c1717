"""What checkpoints, long runs and reports cost.

Usage: python benchmarks/overheads.py

Each case is logistic-100 with one sweep for each draw. So draws are cheap, and storing them weighs
as much as it can.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import problems
import records


def measure(draws: int, folder: Path) -> dict[str, float]:
    import latentzoo as lz

    data, began = problems.simulate("logistic", 100), time.perf_counter()
    settings = {"draws": draws, "sampler_options": {"sweeps": 1}, "progress": False}
    fit = lz.sample(lz.models.gp_classification, *data, checkpoint=folder / "run.nc", **settings)
    sampled = time.perf_counter()
    writing = fit.idata.attrs["checkpoint_seconds"]
    groups = fit.idata.posterior, fit.idata.log_likelihood, fit.idata.sample_stats
    return {
        "draws": draws,
        "seconds": sampled - began,
        "checkpoint_per_cent": 100 * writing / (sampled - began - writing),
        "draws_megabytes": sum(group.nbytes for group in groups) / 2**20,
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def case(draws: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        result = json.loads(subprocess.check_output([sys.executable, __file__, str(draws), folder]))
        began = time.perf_counter()
        subprocess.check_output([sys.executable, "-m", "latentzoo", "report", "run.nc"], cwd=folder)
        result["report_seconds"] = time.perf_counter() - began
        return result | {"report_megabytes": Path(folder, "report.html").stat().st_size / 2**20}


if __name__ == "__main__" and sys.argv[1:]:
    print(json.dumps(measure(int(sys.argv[1]), Path(sys.argv[2]))))
elif __name__ == "__main__":
    results = pd.DataFrame([case(draws) for draws in (10_000, 50_000)]).round(2)
    records.write("overheads", results)
    print(results.to_string(index=False))
