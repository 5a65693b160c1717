"""Filippone and Girolami's comparison of samplers and variants, on GP logistic regression.

Usage: python examples/poster/study.py [--quick] [--out FOLDER]; see also --help

Each cell runs in a process of its own and is kept in FOLDER/cells as it finishes, so an
interrupted study continues where it stopped. The tables and plots cover the chosen cells.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import figures
import measures
from cells import Cell

SAMPLERS = ["mala", "hmc", "nuts", "smmala", "mmala", "rmhmc"]
VARIANTS = ["centered", "noncentered", "riemannian"]
# Lengths are each chain's warm-up, and the draws of both chains together.
FULL = 1000, 10_000
LARGER = [
    Cell(300, "block", "block", 200, 2000),
    Cell(300, "noncentered", "mala", 300, 3000),
    Cell(300, "noncentered", "hmc", 150, 1000),
    Cell(300, "noncentered", "smmala", 300, 3000),
    Cell(300, "noncentered", "rmhmc", 100, 600),
]


def plan(chosen: argparse.Namespace) -> list[Cell]:
    pairs = [("block", "block")] + [(v, s) for v in chosen.variants for s in chosen.samplers]
    if chosen.quick:
        return [Cell(12, *pair, 60, 100) for pair in pairs]
    cells = [Cell(100, *pair, *FULL) for pair in pairs]
    return cells + [cell for cell in LARGER if (cell.variant, cell.sampler) in pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="12 rows and 100 draws, as a check")
    parser.add_argument("--out", type=Path, default=Path("build/poster"))
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=SAMPLERS)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    chosen = parser.parse_args()
    folder, cells = chosen.out, plan(chosen)
    (folder / "cells").mkdir(parents=True, exist_ok=True)
    for cell in cells:
        if not cell.path(folder, ".json").exists():
            print(f"Running {cell}", flush=True)
            with ProcessPoolExecutor(1, max_tasks_per_child=1) as process:
                process.submit(cell.run, folder).result()

    fits = {cell: measures.load(cell, folder) for cell in cells}
    efficiency = measures.efficiency(fits, folder)
    small = {cell: fit for cell, fit in fits.items() if cell.rows == cells[0].rows}
    draws = measures.coordinates(small, efficiency)
    coupling = measures.coupling(draws, cells[0].rows)
    efficiency.to_csv(folder / "poster_efficiency.csv", index=False, float_format="%.5g")
    coupling.to_csv(folder / "poster_coupling.csv", index=False, float_format="%.5g")
    figures.efficiency(efficiency[efficiency["rows"] == cells[0].rows], folder)
    figures.traces(small, folder)
    figures.coupling(draws, folder)
    print(measures.tables(efficiency, coupling), f"The results and plots are in {folder}", sep="\n")


if __name__ == "__main__":
    main()
