"""The variational GPLVM beside GPy's, in two dimensions, and how its cost grows with the rows.

Usage: python benchmarks/variational.py

An error is a row whose nearest neighbour in the embedding has another label. See embed.py for how
fits are run. The oil-flow and Guo tables are not bundled: see shared_data.py.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import records
import shared_data
from embed import embed
from scipy.spatial import KDTree

import latentzoo as lz

TABLES = {"oil flow": ("oil_flow_train", "label"), "Guo": ("guo_qpcr", "stage")}
OPTIONS = {"latent_dim": 2, "inducing": 50}
LIBRARIES = {"latentzoo": "optimize", "GPy": "gpy"}
SEEDS = 3
GROWTH_ITERATIONS = 300


def tables() -> Iterator[tuple[str, pd.DataFrame, pd.Series]]:
    for name, (file, label) in TABLES.items():
        if shared_data.available(file):
            rows = shared_data.read(file)
            yield name, rows.drop(columns=label), rows[label]


def quality(library: str) -> Iterator[dict[str, Any]]:
    for name, table, labels in tables():
        y = ((table - table.mean()) / table.std(ddof=0)).to_numpy()
        for seed in range(SEEDS):
            found = embed(name, LIBRARIES[library], y, **OPTIONS, seed=seed)
            z = np.array(found.pop("embedding"))
            nearest = KDTree(z).query(z, 2)[1][:, 1]
            errors = np.sum(labels.to_numpy()[nearest] != labels.to_numpy())
            yield {"data": name, "library": library, "seed": seed, "errors": errors} | found


def growth() -> Iterator[dict[str, Any]]:
    for rows in (1_000, 10_000):
        y = lz.datasets.mobius(rows, 2, outputs=12, noise=0.1).y
        found = embed(f"{rows} rows", "optimize", y, **OPTIONS, iterations=GROWTH_ITERATIONS)
        del found["embedding"]
        yield {"data": f"Möbius, {rows:,} rows", "library": "latentzoo", "seed": 0} | found


def table(results: pd.DataFrame) -> str:
    lines = ["| Data | Library | Errors, by seed | CPU s | Converged | Peak memory, MB |"]
    lines.append("| --- | --- | --- | --- | --- | --- |")
    for (data, library), runs in results.groupby(["data", "library"]):
        errors, seconds = (f"{e:.0f}" for e in runs["errors"].dropna()), runs["cpu_seconds"]
        extent = f" ({seconds.min():.1f} to {seconds.max():.1f})" * (len(runs) > 1)
        lines.append(
            f"| {data} | {library} | {', '.join(errors)} | {seconds.median():.1f}{extent} "
            f"| {runs['converged'].sum()} of {len(runs)} | {runs['peak_megabytes'].max():.0f} |"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    results = pd.DataFrame([*(row for each in LIBRARIES for row in quality(each)), *growth()])
    print(table(records.write("variational", results.round(3), replacing="data")))
