"""Seconds to 1,000 effective draws: the default route beside stock NumPyro NUTS.

Usage: python benchmarks/speed.py [PROBLEM ...]

Each cell runs alone in a fresh process, and is kept in build/speed/ as it finishes. So an
interrupted benchmark continues where it stopped: delete that folder to time everything anew.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

HERE = Path(__file__).parent
CELLS = HERE.parent / "build" / "speed"
SLOW_PEERS = {"logistic-400", "poisson-400"}  # over ten minutes, so run with one seed only


def cell(problem: str, library: str, seed: int) -> dict[str, Any]:
    path = CELLS / f"{problem}_{library}_{seed}.json"
    if not path.exists():
        command = [sys.executable, str(HERE / "cell.py"), problem, library, str(seed)]
        path.write_bytes(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return json.loads(path.read_text())


def measure(problem: str) -> list[dict[str, Any]]:
    ours = [cell(problem, "latentzoo", seed) for seed in range(3)]
    peers = [cell(problem, "numpyro", seed) for seed in range(1 if problem in SLOW_PEERS else 3)]
    rows = []
    for library, runs, others in (("latentzoo", ours, peers), ("numpyro", peers, ours)):
        for seed, run in enumerate(runs):
            other, seconds = others[seed % len(others)], run["seconds"]
            gaps = np.subtract(run["mean"], other["mean"]) / np.hypot(run["mcse"], other["mcse"])
            sampling = 1000 * seconds["sampling"] / run["smallest_ess"]
            rows.append(
                {"problem": problem, "library": library, "seed": seed}
                | {"seconds_to_1000": seconds["compile"] + seconds["warmup"] + sampling}
                | seconds
                | {name: value for name, value in run.items() if np.isscalar(value)}
                | {"largest_z": np.abs(gaps).max()}
            )
    return rows


def table(results: pd.DataFrame) -> str:
    def spread(seconds: pd.Series) -> str:
        extent = f"{seconds.min():,.1f} to {seconds.max():,.1f}" if len(seconds) > 1 else "one seed"
        return f"{seconds.median():,.1f} ({extent})"

    lines = ["| Problem | latentzoo, s | NumPyro NUTS, s | Ratio | Peak memory, MB | Largest z |"]
    lines.append("| --- | --- | --- | --- | --- | --- |")
    for problem, runs in results.groupby("problem", sort=False):
        ours, peer = (runs[runs["library"] == name] for name in ("latentzoo", "numpyro"))
        ratio = peer["seconds_to_1000"].median() / ours["seconds_to_1000"].median()
        counts = not runs["stuck"].any() and runs["largest_z"].max() < 4.5
        lines.append(
            f"| {problem} | {spread(ours['seconds_to_1000'])} | {spread(peer['seconds_to_1000'])} "
            f"| {f'{ratio:.1f}' if counts else 'void: stuck, or the means differ'} "
            f"| {ours['peak_megabytes'].max():.0f} | {runs['largest_z'].max():.1f} |"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    CELLS.mkdir(parents=True, exist_ok=True)
    problems = sys.argv[1:] or ["logistic-400", "poisson-400", "pima"]
    results = pd.DataFrame([row for problem in problems for row in measure(problem)])
    results.round(3).to_csv(HERE / "results" / "speed.csv", index=False)
    print(table(results))
