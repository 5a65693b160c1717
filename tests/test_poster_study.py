"""The study's quick mode runs from end to end."""

import subprocess
import sys

import pandas as pd
import pytest
from helpers import ROOT


@pytest.mark.slow
def test_quick_mode_writes_its_results_and_keeps_finished_cells(tmp_path):
    chosen = ["--samplers", "mala", "rmhmc", "--variants", "noncentered"]
    command = [
        sys.executable,
        ROOT / "examples/poster/study.py",
        "--quick",
        "--out",
        tmp_path,
        *chosen,
    ]
    first, second = (subprocess.run(command, capture_output=True, text=True) for _ in range(2))
    assert first.returncode == second.returncode == 0, first.stderr + second.stderr
    assert (first.stdout.count("Running"), second.stdout.count("Running")) == (3, 0)

    table = pd.read_csv(tmp_path / "poster_efficiency.csv", index_col="sampler")
    assert table.loc["mala", "factorisations"] == table.loc["mala", "draws"]
    assert table.loc["rmhmc", "ess_f"] > table.loc["mala", "ess_f"] > 0
    assert pd.read_csv(tmp_path / "poster_coupling.csv")["largest_correlation"].between(0, 1).all()
    assert len(list(tmp_path.glob("*.png"))) == 3
