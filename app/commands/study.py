"""`latentzoo study`."""

import itertools
import shutil
from concurrent.futures import as_completed
from pathlib import Path

import pandas as pd

from latentzoo.analysis.checks.compare import compare
from latentzoo.inference.core import executors
from latentzoo.inference.core.files import atomically
from latentzoo.inference.core.locks import reserved_folder
from latentzoo.inference.core.runtime import cores
from latentzoo.inference.results.groups import draw_count

from ..studies.cell import Cell, run_cell
from ..studies.plan import read_plan
from ..tables.table import spreadsheet_safe
from ..zoo import load
from .compare import readable
from .output import say, warn


def run(plan: Path, out: Path | None, workers: int | None, scheduler: str | None) -> bool:
    """Whether every cell has a result."""
    if workers and scheduler:
        raise ValueError("--workers is for local runs: a cluster's size is set on the cluster")
    cells, chains = read_plan(plan)
    folder = out or plan.with_suffix("")
    with reserved_folder(folder):
        return _run_into(folder, cells, workers or max(cores() // chains, 1), scheduler)


def _run_into(folder: Path, cells: list[Cell], workers: int, scheduler: str | None) -> bool:
    paths = {cell: folder / f"{cell.name}.nc" for cell in cells}
    waiting = [cell for cell in cells if not paths[cell].exists()]
    say(f"{len(cells)} cell(s): {len(cells) - len(waiting)} finished, {len(waiting)} to run")
    errors = _execute(waiting, paths, workers, scheduler)

    results = _results(paths, errors)
    with atomically(folder / "study-results.csv") as partial:
        spreadsheet_safe(results).to_csv(partial, index=False)
    if not (done := results[results["error"].isna()]).empty:
        numbers = done.drop(columns=["file", "error"]).infer_objects()
        say(f"\n{readable(numbers).to_string(index=False)}")
    for cell, error in errors.items():
        warn(f"Failed: {cell.name}: {error}")
    say(f"\nWrote {folder / 'study-results.csv'}")
    return not errors


def _execute(
    cells: list[Cell], paths: dict[Cell, Path], workers: int, scheduler: str | None
) -> dict[Cell, str]:
    """Write each run file as it arrives, and return the errors."""
    errors: dict[Cell, str] = {}
    if not cells:
        return errors
    work = {cell: None if scheduler else paths[cell].with_suffix(".unfinished") for cell in cells}
    with executors.cluster(scheduler) if scheduler else executors.local(workers) as executor:
        futures = {executor.submit(run_cell, cell, work[cell]): cell for cell in cells}
        for count, future in enumerate(as_completed(list(futures)), start=1):
            cell = futures[future]
            try:
                with atomically(paths[cell]) as partial:
                    partial.write_bytes(future.result())
            except Exception as error:
                errors[cell] = str(error) or type(error).__name__
            if (scratch := work[cell]) and (cell not in errors or not any(scratch.glob("run.*"))):
                shutil.rmtree(scratch, ignore_errors=True)
            del futures[future]  # it holds the whole run file
            say(f"[{count}/{len(cells)}] {cell.name}: {'failed' if cell in errors else 'done'}")
    return errors


def _results(paths: dict[Cell, Path], errors: dict[Cell, str]) -> pd.DataFrame:
    """One row for each cell. Runs are compared with those of the same data and model."""
    rows = []
    for _, members in itertools.groupby(paths, lambda c: (c.labels["data"], c.labels["model"])):
        cells, fits = list(members), {}
        for cell in (cell for cell in cells if cell not in errors):
            try:
                fits[cell.name] = load(paths[cell])
            except ValueError as error:
                errors[cell] = f"{error}: remove it to run the cell again"
        draws = [draw_count(fit) for fit in fits.values()]
        table = compare(fits).assign(draws=draws).to_dict("index") if fits else {}
        for cell in cells:
            file = None if cell in errors else paths[cell].name
            outcome = {**table.get(cell.name, {}), "file": file, "error": errors.get(cell)}
            rows.append(cell.labels | outcome)
    return pd.DataFrame(rows)
