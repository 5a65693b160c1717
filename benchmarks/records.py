"""The benchmarks' results files."""

import sys
from collections.abc import Callable, Collection
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

FOLDER = Path(__file__).parent / "results"


def holds(name: str) -> bool:
    return (FOLDER / f"{name}.csv").exists()


def read(name: str) -> pd.DataFrame:
    return pd.read_csv(FOLDER / f"{name}.csv")


def write(name: str, rows: pd.DataFrame, replacing: str | None = None) -> pd.DataFrame:
    """Old rows stay only if `replacing` names a column, and no new row has their value in it."""
    if replacing and holds(name):
        old = read(name)
        rows = pd.concat([old[~old[replacing].isin(rows[replacing])], rows])
    rows.to_csv(FOLDER / f"{name}.csv", index=False, float_format="%.6g")
    return rows


def measure_each(
    name: str, problems: Collection[str], measure: Callable[[str], dict[str, Any]], usage: Any
) -> None:
    """Record the problems that the command line names, each from a fresh process."""
    if not sys.argv[1:] or set(sys.argv[1:]) - set(problems):
        sys.exit(usage)
    for problem in sys.argv[1:]:
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as process:
            result = pd.DataFrame([process.submit(measure, problem).result()])
        write(name, result, replacing="problem")
        print(result.T.to_string(), flush=True)
