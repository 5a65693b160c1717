"""One cell of a study: a `latentzoo fit` command, with the files that it reads."""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


@dataclass(frozen=True, eq=False)
class Cell:
    """It carries its files, so that a worker needs no shared disk."""

    labels: dict[str, str | int]  # its place in the grid
    words: list[str]  # the arguments of `latentzoo fit`
    files: dict[str, bytes]
    import_folder: str = ""  # of the model's file, for modules beside it

    @cached_property
    def name(self) -> str:
        """Changed data, code or settings give a new name, so no stale result passes as current."""
        digest = hashlib.sha256(repr(self.words).encode() + b"".join(self.files.values()))
        labels = (re.sub(r"[^\w-]+", "-", str(label))[:40] for label in self.labels.values())
        return f"{'_'.join(labels)}_{digest.hexdigest()[:8]}"


def run_cell(cell: Cell, folder: Path | None = None) -> bytes:
    """The cell's run file. It has a process of its own, so that a crash takes nothing else along.

    A `folder` keeps its checkpoint, from which a later call continues.
    """
    if folder is None:
        with tempfile.TemporaryDirectory() as scratch:
            return run_cell(cell, Path(scratch))
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in cell.files.items():
        (folder / name).write_bytes(content)
    command = [sys.executable, "-m", "latentzoo", "fit", *cell.words]
    imports = filter(None, [os.environ.get("PYTHONPATH"), cell.import_folder])
    done = subprocess.run(
        [*command, "--out", "run.nc", "--resume", "--no-progress"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(imports)},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode < 0:
        raise RuntimeError(f"the process was killed by signal {-done.returncode}")
    if done.returncode:
        last = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
        raise RuntimeError(last.removeprefix("Error: "))
    return (folder / "run.nc").read_bytes()
