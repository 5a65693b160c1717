"""How well the sources of simulated mixtures are found, and whether the verdict can be trusted.

Usage: python benchmarks/recovery.py

Batches that results/recovery.csv holds are not run again. Delete it to start afresh.
"""

import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import NamedTuple

import pandas as pd
import records
from mixtures import BREAK_IMA, GAUSSIAN, KEEP_IMA, SHAPES, simulate
from sklearn.decomposition import FastICA

import latentzoo as lz

SIZES, NOISES = (2, 4, 6), (0.0, 0.05)
PENALTY, WRONG, GOOD = 5.0, 0.9, 0.95


class Batch(NamedTuple):
    """Fits that share a process."""

    mixing: str
    d: int
    seed: int
    weight: float = PENALTY
    shapes: tuple[str, ...] = tuple(SHAPES)
    noises: tuple[float, ...] = NOISES

    @property
    def name(self) -> str:
        return f"{self.mixing}-{self.d}-{self.seed}-{self.weight:g}-{self.shapes[0]}"


BATCHES = [
    *(Batch(mixing, d, 0) for mixing, d in product(KEEP_IMA | BREAK_IMA, SIZES)),
    *(Batch(mixing, 4, 0, weight=0, noises=(0.05,)) for mixing in ("polar", "parabolic")),
    *(Batch(mixing, 2, 0, shapes=tuple(GAUSSIAN)) for mixing in KEEP_IMA),
]


def measure(batch: Batch) -> pd.DataFrame:
    warnings.simplefilter("ignore")  # each row has the verdict
    mixing, d, seed, weight, shapes, noises = batch
    rows = []
    for shape, noise in product(shapes, noises):
        (y, sources), began = simulate(mixing, shape, d, noise, seed), time.perf_counter()
        fit = lz.recover_sources(y, d, ima_weight=weight, seed=seed, progress=False)
        row = {"batch": batch.name, "mixing": mixing, "shape": shape, "d": d, "noise": noise}
        row |= {"seed": seed, "weight": weight, "seconds": time.perf_counter() - began}
        found = {name: fit.idata.optimisation[name][0] for name in ("start", "refined")}
        found["fastica"] = FastICA(d, random_state=seed, max_iter=1000).fit_transform(y)
        found["mcc"] = lz.embedding(fit)
        row |= {name: lz.mcc(sources, each) for name, each in found.items()}
        rows.append(row | {"held": bool(fit.idata.optimisation["held"]), "ok": lz.diagnose(fit).ok})
    return pd.DataFrame(rows)


def report(results: pd.DataFrame) -> None:
    fits = results[(results["weight"] == PENALTY) & results["shape"].isin(SHAPES)]
    cells = fits.groupby(["mixing", "shape", "d", "noise"], sort=False)["mcc"].median()
    by_mixing = fits.groupby("mixing", sort=False)
    table = by_mixing[["mcc", "start", "refined", "fastica", "seconds"]].median().round(3)
    table["slowest"], table["fits"] = by_mixing["seconds"].max().round(), by_mixing.size()
    table["good_cells"] = (cells >= GOOD).groupby("mixing").sum()
    table[["passed", "held"]] = by_mixing[["ok", "held"]].sum()
    table["passed_wrongly"] = (fits["ok"] & (fits["mcc"] < WRONG)).groupby(fits["mixing"]).sum()
    print(table.to_string(), cells[cells < GOOD].to_string(), sep="\n\n")
    plain = results[results["weight"] == 0]
    paired = plain.merge(fits, on=["mixing", "shape", "d", "noise", "seed"], suffixes=("_0", ""))
    print(paired[["mixing", "shape", "mcc_0", "mcc"]].to_string())
    print(results[results["shape"].isin(GAUSSIAN)][["mixing", "noise", "mcc", "ok"]].to_string())


if __name__ == "__main__":
    done = set(records.read("recovery")["batch"]) if records.holds("recovery") else set()
    for batch in BATCHES:
        if batch.name not in done:
            with ProcessPoolExecutor(1, max_tasks_per_child=1) as process:
                records.write("recovery", process.submit(measure, batch).result(), "batch")
    report(records.read("recovery"))
