"""The benchmarks' results files."""

from pathlib import Path

import pandas as pd

FOLDER = Path(__file__).parent / "results"


def read(name: str) -> pd.DataFrame:
    return pd.read_csv(FOLDER / f"{name}.csv")


def write(name: str, rows: pd.DataFrame, replacing: str | None = None) -> pd.DataFrame:
    """Old rows stay only if `replacing` names a column, and no new row has their value in it."""
    if replacing and (FOLDER / f"{name}.csv").exists():
        old = read(name)
        rows = pd.concat([old[~old[replacing].isin(rows[replacing])], rows])
    rows.to_csv(FOLDER / f"{name}.csv", index=False, float_format="%.6g")
    return rows
