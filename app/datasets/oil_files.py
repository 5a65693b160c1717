"""Finds the oil-flow data, which states no terms and so is not bundled, and checks its values."""

import hashlib
import os
from pathlib import Path

import numpy as np
import pandas as pd
from platformdirs import user_cache_path

SOURCE = (
    "https://raw.githubusercontent.com/lawrennd/datasets_mirror/"
    "2eb6dce7501464457465facc7ef9334250efe4b4/three_phase_oil_flow/"
)
# Apart from the compiled programs, whose folder must be made private.
CACHE = user_cache_path("latentzoo-data")
FILES = {"train": ("DataTrn.txt", "DataTrnLbls.txt"), "test": ("DataTst.txt", "DataTstLbls.txt")}
DIGESTS = {
    "train": "68683a30f649c3877e2968c455f2e4f49baf0e557f1ea11b36119f0d11728378",
    "test": "8f7cb200b6c507a0d524ab04b1d8638844fffff21a6ced424df638ebe54fd63b",
}
COLUMNS = [*(f"x{i}" for i in range(1, 13)), "label"]
_TIMEOUT_SECONDS = 30


def digest(values: np.ndarray) -> str:
    """Of the numbers and not the bytes, so that one digest serves both kinds of file."""
    return hashlib.sha256((values + 0.0).astype("<f8").tobytes()).hexdigest()  # -0.0 becomes 0.0


def _parse(paths: list[Path]) -> np.ndarray:
    """Either one CSV file, or the source's readings and its one-of-three labels."""
    if len(paths) == 1:
        return np.loadtxt(paths[0], delimiter=",", skiprows=1, ndmin=2)
    readings, labels = (np.loadtxt(path, ndmin=2) for path in paths)
    return np.column_stack([readings, labels.argmax(1)])


def _checked(paths: list[Path], split: str) -> pd.DataFrame | None:
    """The table in these files, or None if they hold anything else."""
    try:
        values = _parse(paths)
    except ValueError:
        return None
    if digest(values) != DIGESTS[split]:
        return None
    return pd.DataFrame(values, columns=COLUMNS).astype({"label": "int64"})


def _by_hand(split: str) -> str:
    return (
        f"set LATENTZOO_DATA to a folder that holds {' and '.join(FILES[split])} from {SOURCE}, "
        f"or oil_flow_{split}.csv"
    )


def _from_folder(folder: Path, split: str) -> pd.DataFrame:
    cures = f"{_by_hand(split)}; or unset it, to download the data"
    for names in ([f"oil_flow_{split}.csv"], FILES[split]):
        paths = [folder / name for name in names]
        if all(path.is_file() for path in paths):
            if (table := _checked(paths, split)) is None:
                raise ValueError(
                    f"the values in {' and '.join(names)} in {folder} are not those of the "
                    f"oil-flow data: {cures}"
                )
            return table
    raise FileNotFoundError(f"LATENTZOO_DATA names {folder}, which has no oil-flow data: {cures}")


def _from_source(split: str) -> pd.DataFrame:
    import pooch  # slow to import, and no other data set needs it

    store = pooch.create(CACHE, SOURCE, registry=dict.fromkeys(FILES[split]))
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
    try:
        paths = [Path(store.fetch(name, downloader=downloader)) for name in FILES[split]]
    except OSError as error:
        raise OSError(
            f"the oil-flow data is not bundled, and could not be downloaded to {CACHE} "
            f"({type(error).__name__}): try again with a network connection, or {_by_hand(split)}"
        ) from error
    if (table := _checked(paths, split)) is None:
        for path in paths:
            path.unlink(missing_ok=True)
        raise ValueError(
            "the downloaded values are not those of the oil-flow data, so the files were "
            f"discarded: try again, or {_by_hand(split)}"
        )
    return table


def read(split: str) -> pd.DataFrame:
    folder = os.environ.get("LATENTZOO_DATA")
    return _from_folder(Path(folder).expanduser(), split) if folder else _from_source(split)
