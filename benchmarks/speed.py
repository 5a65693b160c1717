"""Seconds to 1,000 effective draws: the default route beside other libraries.

Usage: python benchmarks/speed.py [PROBLEM ...]    (needs the `benchmark` extra, and stochvol)

Each cell runs alone in a fresh process, and is kept in build/cells/ as it finishes. So an
interrupted benchmark continues where it stopped: delete that folder to time everything anew.
Only the named problems' rows of the results file are replaced.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import records
import shared_data
import speed_summary
from cell import cell
from problems import NOT_BUNDLED

PLOT = Path(__file__).parents[1] / "docs/images/speed.png"
# Each peer's warm-up and draws. Its warm-up counts against it, so short runs favour it.
_FIXED = dict.fromkeys(["nuts", "nutpie", "mgrad", "elliptical_slice", "walnuts"], (200, 1500))
PEERS = {
    "poisson-100": {
        "nuts": (200, 800),
        "nutpie": (200, 1500),
        "laplace_hmc": (100, 400),
        "walnuts": (300, 3000),
    },
    "logistic-400": {"nuts": (120, 500), "nutpie": (300, 1000), "laplace_hmc": (50, 220)},
    "poisson-400": {"nuts": (100, 700), "nutpie": (100, 1800), "laplace_hmc": (50, 600)},
    "pima": {"nuts": (200, 550), "nutpie": (200, 1200), "laplace_hmc": (100, 500)},
    "volatility": {"nuts": (500, 2000), "nutpie": (300, 2000), "stochvol": (1000, 1500)},
    "stochvol-prior": {"stochvol": (1000, 1500)},
    "pines": {"nuts": (500, 25_000), "nutpie": (500, 25_000)},
    "logistic-400-fixed": _FIXED,
    "poisson-400-fixed": _FIXED,
    "nyc": {"nuts": (400, 1500), "nutpie": (700, 5000)},
    **{name: {"nuts": (400, 2000), "nutpie": (700, 6000)} for name in ("germany", "ohio", "epil")},
    **{f"lgm-{name}": {"bambi": (700, 4000)} for name in ("sleepstudy", "epil", "gambia")},
}
LEAST_ESS = 200
SLOW_PEERS = {"logistic-400", "poisson-400", "pines"}  # run with one seed only
# Numba compiles slowly, but calls a small gradient more quickly. Each problem has the better one.
BETTER_UNDER_NUMBA = {"poisson-100", "pines", "nyc", "germany", "ohio", "epil"}
# No ESS across chains measures these: one is multimodal, and the other is optimised.
OWN_SCRIPTS = {"oil-1000": "variational.py"}


def row(run: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    seconds = run["seconds"]
    sampling = 1000 * seconds["sampling"] / run["smallest_ess"]
    gaps = np.subtract(run["mean"], other["mean"]) / np.hypot(run["mcse"], other["mcse"])
    return (
        {"seconds_to_1000": seconds["compile"] + seconds["warmup"] + sampling}
        | seconds
        | {name: value for name, value in run.items() if np.isscalar(value)}
        | {"largest_z": np.abs(gaps).max()}
    )


def long_enough(problem: str, peer: str, seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    """A rate from fewer effective draws would be a guess, so such a run is made again, longer."""
    while (run := cell(problem, peer, seed, **settings))["smallest_ess"] < LEAST_ESS:
        if run["stuck"]:
            break
        growth = min(1.5 * LEAST_ESS / run["smallest_ess"], 4)
        settings = settings | {"draws": round(settings["draws"] * growth)}
    return run


def measure(problem: str) -> Iterator[dict[str, Any]]:
    """Each peer's means are checked against ours, and ours against the first peer's."""
    chains = len(os.sched_getaffinity(0))
    seeds = range(1 if problem in SLOW_PEERS else 3)
    runs = {"latentzoo": [cell(problem, "latentzoo", seed) for seed in range(3)]}
    for peer, (warmup, draws) in PEERS[problem].items():
        settings: dict[str, Any] = {"chains": chains, "warmup": warmup, "draws": draws}
        if peer == "bambi" or (peer == "nutpie" and problem in BETTER_UNDER_NUMBA):
            settings["backend"] = "numba"
        runs[peer] = [long_enough(problem, peer, seed, settings) for seed in seeds]
    for sampler, own in runs.items():
        others = runs[next(iter(PEERS[problem])) if sampler == "latentzoo" else "latentzoo"]
        for seed, run in enumerate(own):
            labels = {"problem": problem, "sampler": sampler, "seed": seed}
            yield labels | row(run, others[seed % len(others)])


if __name__ == "__main__":
    known = [*PEERS, *OWN_SCRIPTS]
    chosen = sys.argv[1:] or known
    if set(chosen) - set(known):
        sys.exit(f"{__doc__}\nThe problems are {', '.join(known)}.")
    for problem in chosen:
        if problem in OWN_SCRIPTS:
            subprocess.check_call([sys.executable, Path(__file__).with_name(OWN_SCRIPTS[problem])])
        elif problem not in NOT_BUNDLED or shared_data.available(NOT_BUNDLED[problem]):
            records.write("speed", pd.DataFrame(measure(problem)), replacing="problem")
    results = records.read("speed").sort_values("problem", key=lambda p: p.map(list(PEERS).index))
    print(speed_summary.table(results), *speed_summary.oil_flow_rows(), sep="\n")
    print(f"\n{speed_summary.whole_process(results)}")
    speed_summary.plot(results).savefig(PLOT, dpi=90)
