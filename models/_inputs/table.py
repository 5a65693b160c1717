"""A GPLVM's table, checked against its likelihood."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from latentzoo.gp.support.dropped_columns import Dropped
from latentzoo.gp.support.messages import from_data
from latentzoo.gp.support.validation import check_choice

from . import read

_COUNTS = ("poisson", "negative_binomial")


class Table(NamedTuple):
    values: np.ndarray  # with a harmless number in each missing cell
    seen: np.ndarray
    names: list[Any]
    exposure: np.ndarray  # one column
    centre: np.ndarray  # of each column of f
    spread: np.ndarray
    rough: np.ndarray  # a guess at (f - centre) / spread, with NaN where a cell is missing


def read_table(y: read.Data, likelihood: str, scale: str, exposure: read.Data | None) -> Table:
    check_choice("likelihood", likelihood, ["gaussian", "bernoulli", *_COUNTS])
    check_choice("scale", scale, ["column", "common"])
    if exposure is not None and likelihood not in _COUNTS:
        raise ValueError(f"exposure is for counts, not for the likelihood {likelihood!r}")
    values, names, centre, spread = read.columns("y", y, allow_missing=True)
    if whole := read.whole_table("y"):
        labels, kept, constant = whole
        latent = constant if likelihood == "gaussian" else np.full(len(labels), np.nan)
        Dropped("output", labels, kept, constant, latent).declare()
    exposure = 1.0 if exposure is None else exposure
    size = read.positive("exposure", exposure, len(values), "y")[:, None]
    seen = ~np.isnan(values)
    if likelihood == "gaussian":
        if scale == "common":
            spread = np.full(len(names), np.sqrt(np.mean(spread**2)))
        rough = (values - centre) / spread
        return Table(np.where(seen, values, centre), seen, names, size, centre, spread, rough)

    values = np.where(seen, values, 0)
    for name, column in zip(names, values.T, strict=True):
        check = read.as_binary if likelihood == "bernoulli" else read.as_counts
        check(f"column {name!r} of y", column)
    if likelihood == "bernoulli":
        rough, centre = values - centre, logit(centre)
    else:
        centre = from_data("log_rates", lambda: np.log(values.sum(0) / np.sum(seen * size, 0)))
        rough = np.log((values + 1) / (size * np.exp(centre) + 1))
        rough -= np.sum(seen * rough, 0) / np.maximum(seen.sum(0), 1)
    rough = np.where(seen, rough, np.nan)
    return Table(values.astype(int), seen, names, size, centre, np.ones(len(names)), rough)
