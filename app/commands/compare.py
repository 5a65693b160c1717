"""`latentzoo compare`."""

from pathlib import Path

import pandas as pd

from latentzoo.analysis.checks.compare import compare
from latentzoo.analysis.checks.loo import loo

from ..zoo import load
from .output import say

_FORMATS = {"ess_bulk": ".0f", "ess_tail": ".0f", "ess_per_second": ".1f", "r_hat": ".3f"}
_FORMATS |= {"seconds": ".1f", "c_ima": ".4f", "c_ima_ess_per_second": ".1f"}
_HEADINGS = {"ess_bulk": "ESS", "ess_tail": "tail ESS", "ess_per_second": "ESS/s", "r_hat": "R-hat"}
_HEADINGS |= {"c_ima": "c_IMA", "c_ima_ess_per_second": "its ESS/s", "c_ima_verdict": "its verdict"}


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """A table from `compare`, as rounded numbers and words."""
    shown = table.drop(columns=["stuck", "max_z", "reference"]).rename_axis(None)
    for column in _FORMATS.keys() & set(table):
        shown[column] = table[column].map(f"{{:{_FORMATS[column]}}}".format).replace("nan", "-")
    words = {True: "yes", False: "no"}
    shown["converged"] = table["converged"].map(words).mask(table["stuck"], "stuck")
    agrees = table["agrees"].map(words).astype(object).fillna("unknown")
    shown["agrees"] = agrees.mask(table["reference"], "reference")
    return shown.rename(columns=_HEADINGS).fillna("-")


def show(table: pd.DataFrame) -> None:
    say(readable(table).to_string())


def run(paths: list[Path], by_prediction: bool) -> None:
    fits = {str(path): load(path) for path in paths}
    if by_prediction:
        say(loo(fits).rename_axis(None).round(2).to_string())
    else:
        show(compare(fits))
