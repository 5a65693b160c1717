"""The left side of a formula, checked against its family."""

from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from jax import numpy as jnp
from numpyro.distributions.transforms import OrderedTransform
from scipy.special import logsumexp

from latentzoo.gp.support.declaration import declare
from latentzoo.gp.support.messages import from_data
from latentzoo.gp.support.notes import PredictionWarning, note
from latentzoo.gp.support.validation import check_choice, listed

from .._families.censoring import Censored
from .._families.links import LINKS
from .._families.records import FAMILIES, Support
from .._inputs import read
from .._inputs.observations import Observations
from .rows import Rows
from .syntax import Formula

_CLASSES = (Support.BINARY, Support.ORDERED, Support.UNORDERED)
_WHOLE = (Support.COUNT, Support.SUCCESSES)


class Response:
    def __init__(self, formula: Formula, rows: Rows, family: str, link: str | None) -> None:
        self.name, self.family = family, FAMILIES[check_choice("family", family, FAMILIES)]
        self.link_name = self.family.links[0] if link is None else link
        self.link = LINKS[
            check_choice(f"the link of the {family} family", self.link_name, self.family.links)
        ]
        self.support, self.where = self.family.support, rows.where(formula.response)
        self._require_form(formula)
        self.classes: list[Any] = []
        self.given: dict[str, Any] = {}  # to the family's distribution
        self.limit: np.ndarray | None = None
        self.observed = Observations()
        if self.support in _CLASSES:
            self._read_classes(formula, rows)
        else:
            self._read_numbers(formula, rows)

    def _require_form(self, formula: Formula) -> None:
        if (self.support is Support.SUCCESSES) != bool(formula.trials):
            raise ValueError(
                "prop(successes, trials) is the response of the binomial and beta_binomial "
                f"families, and only of those, but the family is {self.name} and the response is "
                f"{'prop' if formula.trials else self.where}. For single trials, use bernoulli"
            )
        if formula.event and not self.family.takes_censoring:
            able = [name for name, family in FAMILIES.items() if family.takes_censoring]
            raise ValueError(f"censored is for the families {', '.join(able)}, not {self.name}")

    def _read_classes(self, formula: Formula, rows: Rows) -> None:
        if not isinstance(formula.response.tree, str):
            raise ValueError(
                f"the {self.name} family needs a plain column of classes, not {self.where}"
            )
        column = pd.Series(np.nan, range(len(rows)))
        if rows.has(formula.response):
            column = rows.series(formula.response, allow_missing=True)
        ordered = self.support is Support.ORDERED
        from_data("ordered_classes", lambda: ordered and self._has_order(column))
        self.classes, codes = read.class_codes(self.where, column)
        if self.support is Support.BINARY and len(self.classes) > 2:
            raise ValueError(
                f"the bernoulli family needs two classes, but {self.where} has "
                f"{listed(self.classes)}: use categorical, ordinal or binomial"
            )
        self.observed = Observations.of(self.where, codes, int)
        declare(coords={"class": self.classes}, sites={"y": ["row"]})
        if self.outputs:
            declare(coords={"output": self.classes[1:]})

    def _has_order(self, column: pd.Series) -> bool:
        if column.dtype.kind not in "biuf" and not getattr(column.dtype, "ordered", False):
            raise ValueError(
                f"the ordinal family needs to know the order of the classes in {self.where}: give "
                f'numbers or an ordered Categorical, or write C({column.name}, levels="a, b")'
            )
        return True

    def _read_numbers(self, formula: Formula, rows: Rows) -> None:
        values = np.full(len(rows), np.nan)
        if rows.has(formula.response) and rows.has(formula.event):
            values = rows.numbers(formula.response, allow_missing=True)
        where, seen = f"for the {self.name} family, {self.where}", ~np.isnan(values)
        if self.support in _WHOLE:
            read.as_counts(where, np.nan_to_num(values))
        elif self.support is Support.POSITIVE:
            read.reject(where, values <= 0, values, "must be positive")
        elif self.support is Support.SHARE:
            read.reject(
                where, np.abs(values - 0.5) >= 0.5, values, "must lie strictly between 0 and 1"
            )
        self.observed = Observations.of(
            self.where, values, int if self.support in _WHOLE else float
        )
        if formula.trials:
            self.given["trials"] = trials = _trials(formula, rows, seen)
            read.reject(
                where, values > trials, values, f"cannot exceed its trials, {formula.trials.label}"
            )
            if seen.any():
                self.observed = Observations(self.observed.values * seen, seen)
        if formula.event and seen.any():
            event = np.where(seen, rows.numbers(formula.event, allow_missing=True), 1)
            rule = (
                "must hold only 0 and 1, with 1 where the event was seen (for 1 and 2, take away 1)"
            )
            read.reject(rows.where(formula.event), ~np.isin(event, (0, 1)), event, rule)
            self.limit = np.where(event, np.inf, values)

    @property
    def outputs(self) -> int | None:
        """Unordered classes each have a predictor, for their odds against the first."""
        return len(self.classes) - 1 if self.support is Support.UNORDERED else None

    @property
    def has_cutpoints(self) -> bool:
        return self.support is Support.ORDERED

    def measure(self, offset: np.ndarray) -> list[float]:
        """The predictor's centre and scale, without the offset, and the response's own sd."""
        y, offset = self.family.transform(self.observed.known), offset[self.observed.seen]
        if self.support in (Support.REAL, Support.POSITIVE, Support.SHARE) and np.ptp(y) == 0:
            raise ValueError(f"{self.where} is constant: every row holds {self.observed.known[0]}")
        if self.link.has_units:
            spread = (y - offset).std() or y.std()
            return [(y - offset).mean(), spread, spread]
        if self.link_name == "log":
            if (total := y.sum() + (self.support is Support.COUNT) / 2) <= 0:
                raise ValueError(
                    f"the log link needs a positive mean, but that of {self.where} is {y.mean():g}"
                )
            return [np.log(total) - logsumexp(offset), 1.0, y.std()]
        if self.outputs:
            return [0.0, 1.0, 1.0]
        if self.has_cutpoints:  # the intercept is the first cutpoint's negative
            return [-self.link.predictor(np.mean(y == 0)) - offset.mean(), 1.0, 1.0]
        trials = self.given["trials"][self.observed.seen].sum() if self.given else len(y)
        return [self.link.predictor((y.sum() + 0.5) / (trials + 1)) - offset.mean(), 1.0, 1.0]

    def sample_cutpoints(self, first: float, sd: float) -> Array:
        """The first is Normal, and the gaps between them are log-normal."""
        gaps = len(self.classes) - 2
        means, sds = np.r_[first, [np.log(4 / len(self.classes))] * gaps], np.r_[sd, [1.25] * gaps]
        prior = dist.TransformedDistribution(dist.Normal(means, sds), OrderedTransform())
        labels = [
            f"{low}|{high}" for low, high in zip(self.classes, self.classes[1:], strict=False)
        ]
        declare(sites={"cutpoints": ["cutpoint"]}, coords={"cutpoint": labels})
        self.cutpoints = numpyro.sample("cutpoints", prior)
        return self.cutpoints

    def sample_parameters(self, spread: float) -> None:
        self.likelihood = self.family.likelihood(spread, **self.given)

    def follow(self, f: Array) -> None:
        if self.has_cutpoints:
            f = self.cutpoints - f[:, None]
        elif self.outputs == 1:  # as a product, each term provably reads one value
            f = f * np.arange(2)
        elif self.outputs:
            f = jnp.pad(f, ((0, 0), (1, 0)))
        distribution = self.likelihood(self.link.location(f))
        self.observed.follow(
            distribution if self.limit is None else Censored(distribution, self.limit)
        )


def _trials(formula: Formula, rows: Rows, seen: np.ndarray) -> np.ndarray:
    assert formula.trials
    if rows.has(formula.trials) or rows.has(formula.response):
        where, trials = rows.where(formula.trials), rows.numbers(formula.trials, allow_missing=True)
        read.reject(
            where, np.isnan(trials) & seen, trials, "must be given wherever the response is"
        )
        return read.as_counts(where, np.nan_to_num(trials, nan=1))
    note(
        f"the new rows have no {formula.trials.label!r}, so each is one trial, whose mean is its "
        "probability",
        PredictionWarning,
    )
    return np.ones(len(rows), int)
