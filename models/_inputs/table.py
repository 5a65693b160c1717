"""A GPLVM's table, or one view of it, checked against its likelihood."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from latentzoo.gp.support.dropped_columns import Dropped
from latentzoo.gp.support.messages import from_data
from latentzoo.gp.support.validation import check_choice

from . import read

COUNTS = ("poisson", "negative_binomial")


class Table(NamedTuple):
    view: str | None
    likelihood: str
    values: np.ndarray  # with a harmless number in each missing cell
    seen: np.ndarray
    names: list[Any]
    exposure: np.ndarray  # one column
    centre: np.ndarray  # of each column of f
    spread: np.ndarray

    def site(self, name: str) -> str:
        return _prefixed(self.view, name)

    def rough(self) -> np.ndarray:
        """A guess at (f - centre) / spread, with NaN where a cell is missing."""
        if self.likelihood == "gaussian":
            return np.where(self.seen, (self.values - self.centre) / self.spread, np.nan)
        rough = self.values
        if self.likelihood in COUNTS:
            rough = np.log((self.values + 1) / (self.exposure * np.exp(self.centre) + 1))
        means = np.sum(self.seen * rough, 0) / np.maximum(self.seen.sum(0), 1)
        return np.where(self.seen, rough - means, np.nan)


def _prefixed(view: str | None, name: str) -> str:
    return name if view is None else f"{view}_{name}"


def argument_of(view: str | None) -> str:
    """For messages and constants."""
    return "y" if view is None else f"view {view!r}"


def read_table(
    y: read.Data, likelihood: str, scale: str, exposure: read.Data | None, view: str | None = None
) -> Table:
    check_choice("likelihood", likelihood, ["gaussian", "bernoulli", *COUNTS])
    check_choice("scale", scale, ["column", "common"])
    argument = argument_of(view)
    values, names, centre, spread = read.columns(argument, y, allow_missing=True)
    if whole := read.whole_table(argument):
        labels, kept, constant = whole
        latent = constant if likelihood == "gaussian" else np.full(len(labels), np.nan)
        Dropped(_prefixed(view, "output"), labels, kept, constant, latent).declare()
    exposure = 1.0 if exposure is None or likelihood not in COUNTS else exposure
    size = read.positive("exposure", exposure, len(values), "y")[:, None]
    seen = ~np.isnan(values)
    if likelihood == "gaussian":
        if scale == "common":
            spread = np.full(len(names), np.sqrt(np.mean(spread**2)))
        values = np.where(seen, values, centre)
        return Table(view, likelihood, values, seen, names, size, centre, spread)

    values = np.where(seen, values, 0)
    whole_numbers, binary = values.astype(int), likelihood == "bernoulli"
    for place in np.flatnonzero(
        ((whole_numbers != values) | (values < 0) | binary & (values > 1)).any(0)
    ):
        check = read.as_binary if binary else read.as_counts
        check(f"column {names[place]!r} of {argument}", values[:, place])

    def log_rates() -> np.ndarray:
        return np.log(values.sum(0) / np.sum(seen * size, 0))

    centre = logit(centre) if binary else from_data(_prefixed(view, "log_rates"), log_rates)
    return Table(view, likelihood, whole_numbers, seen, names, size, centre, np.ones(len(names)))
