"""How well the true sources of a simulated mixture are found, beside GPy and FastICA.

Usage: python benchmarks/recovery.py

Every method sees the same 500 rows, and is scored by MCC. See embed.py for how fits are run.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import records
from embed import embed

import latentzoo as lz

# The mixing, its options, and the number of seeds. Slow comparisons use the first few seeds.
SETTINGS: dict[str, tuple[Any, dict[str, Any], int]] = {
    **{f"Möbius, d = {d}": (lz.datasets.mobius, {"latent_dim": d}, 10) for d in range(2, 7)},
    **{f"Möbius, d = {d}": (lz.datasets.mobius, {"latent_dim": d}, 3) for d in (8, 10)},
    "Möbius, d = 3, 10% noise": (lz.datasets.mobius, {"latent_dim": 3, "noise": 0.1}, 3),
    "Möbius, d = 3, D = 10": (lz.datasets.mobius, {"latent_dim": 3, "outputs": 10}, 3),
    "polar, d = 4": (lz.datasets.polar, {"latent_dim": 4}, 3),
    "sheared, d = 3 (control)": (lz.datasets.sheared, {"latent_dim": 3}, 3),
}
FEW_SEEDS = 3
METHODS = {
    "recover_sources": ("recover_sources", {}),
    "no penalty": ("recover_sources", {"ima_weight": 0}),
    "GPy": ("gpy", {"inducing": 20}),
    "FastICA": ("fastica", {}),
}


def measure(label: str) -> Iterator[dict[str, Any]]:
    method, options = METHODS[label]
    for setting, (simulate, shape, seeds) in SETTINGS.items():
        for seed in range(FEW_SEEDS if label in ("GPy", "no penalty") else seeds):
            y, sources, _ = simulate(500, **shape, seed=seed)
            if label == "GPy":  # it does not scale its data, and its starting values assume this
                y = (y - y.mean(0)) / np.sqrt(y.var(0).mean())
            found = embed(setting, method, y, latent_dim=shape["latent_dim"], seed=seed, **options)
            found["mcc"] = lz.mcc(sources, found.pop("embedding"))
            if "start" in found:
                found["start_mcc"] = lz.mcc(sources, found.pop("start"))
            yield {"setting": setting, "method": label, "seed": seed} | found


def tables(results: pd.DataFrame) -> str:
    """All seeds for the fast methods, and then the seeds that every method ran."""

    def summary(runs: pd.DataFrame, method: str, column: str = "mcc") -> str:
        values = runs[runs["method"] == method][column]
        if column == "cpu_seconds":
            return f"{values.median():.0f} ({values.max():.0f})"
        return f"{values.median():.3f} ({values.min():.2f})"

    ours = "recover_sources"
    every = [["Mixture", "Converged", ours, "CPU s", "Start", "FastICA"], ["---"] * 6]
    few = [[f"First {FEW_SEEDS} seeds", "With penalty", "Without", "GPy", "GPy CPU s"], ["---"] * 5]
    for setting, runs in results.groupby("setting", sort=False):
        converged = runs[runs["method"] == ours]["converged"]
        every.append([setting, f"{converged.sum()} of {len(converged)} seeds"])
        every[-1] += [summary(runs, ours, column) for column in ("mcc", "cpu_seconds", "start_mcc")]
        every[-1].append(summary(runs, "FastICA"))
        first = runs[runs["seed"] < FEW_SEEDS]
        few.append([setting, *(summary(first, each) for each in (ours, "no penalty", "GPy"))])
        few[-1].append(summary(first, "GPy", "cpu_seconds"))
    return "\n\n".join("\n".join(f"| {' | '.join(row)} |" for row in t) for t in (every, few))


if __name__ == "__main__":
    results = pd.DataFrame([row for label in METHODS for row in measure(label)])
    records.write("recovery", results.round(4))
    print(tables(results))
