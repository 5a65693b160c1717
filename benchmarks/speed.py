"""Seconds to 1,000 effective draws: the default route beside stock NumPyro NUTS.

Usage: python benchmarks/speed.py [PROBLEM ...]

Each cell runs alone in a fresh process, and is kept in build/cells/ as it finishes. So an
interrupted benchmark continues where it stopped: delete that folder to time everything anew.
Only the named problems' rows of the results file are replaced.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cell import cell
from problems import PINES

RESULTS = Path(__file__).parent / "results" / "speed.csv"
PROBLEMS = ["logistic-400", "poisson-400", "pima", "volatility", "pines"]
SLOW_PEERS = {"logistic-400", "poisson-400", "pines"}  # run with one seed only


def measure(problem: str) -> list[dict[str, Any]]:
    ours = [cell(problem, "latentzoo", seed) for seed in range(1 if problem == "pines" else 3)]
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

    lines = ["| Problem | latentzoo, s | NumPyro NUTS, s | Ratio | In sampling alone |"]
    lines = [lines[0] + " Peak memory, MB | Largest z |", "| --- " * 7 + "|"]
    for problem, runs in results.groupby("problem", sort=False):
        ours, peer = (runs[runs["library"] == name] for name in ("latentzoo", "numpyro"))
        ratio = peer["seconds_to_1000"].median() / ours["seconds_to_1000"].median()
        cost = [(each["sampling"] / each["smallest_ess"]).median() for each in (peer, ours)]
        counts = not runs["stuck"].any() and runs["largest_z"].max() < 4.5
        lines.append(
            f"| {problem} | {spread(ours['seconds_to_1000'])} | {spread(peer['seconds_to_1000'])} "
            f"| {f'{ratio:.1f}' if counts else 'void: stuck, or the means differ'} "
            f"| {cost[0] / cost[1]:.1f} | {ours['peak_megabytes'].max():.0f} "
            f"| {runs['largest_z'].max():.1f} |"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    chosen = sys.argv[1:] or PROBLEMS
    if "pines" in chosen and not PINES.exists():
        print(f"Skipping pines, whose data is not bundled: it is read from {PINES}")
        chosen.remove("pines")
    rows = pd.DataFrame([row for problem in chosen for row in measure(problem)])
    results = pd.concat([pd.read_csv(RESULTS).query("problem not in @chosen"), rows])
    results.round(3).to_csv(RESULTS, index=False)
    print(table(results))
