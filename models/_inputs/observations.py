"""A model's response, of which some may be missing."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist

from latentzoo.gp.support.messages import from_data
from latentzoo.gp.support.notes import DataWarning, note


def _all(values: Any) -> Any:
    return values


class Observations(NamedTuple):
    values: Any = None  # with a harmless number in each gap, or None if all are to be predicted
    seen: Any = np.True_

    @classmethod
    def of(cls, where: str, values: np.ndarray, dtype: type = float) -> "Observations":
        """From a value for each row, in which NaN is missing."""
        seen = ~np.isnan(values)
        from_data("missing_responses", lambda: _count_gaps(where, seen))
        return (
            cls(np.where(seen, values, np.nanmin(values)).astype(dtype), seen)
            if seen.any()
            else cls()
        )

    @property
    def known(self) -> np.ndarray:
        return self.values[self.seen]

    def follow(
        self, distribution: dist.Distribution, site: str = "y", rows: Callable[[Any], Any] = _all
    ) -> None:
        """What is missing adds nothing to the likelihood. `rows` may choose some of them."""
        gaps, values = not self.seen.all(), None if self.values is None else rows(self.values)
        distribution = distribution.mask(rows(self.seen)) if gaps else distribution
        numpyro.sample(site, distribution, obs=values, infer={"gaps": gaps})


def _count_gaps(where: str, seen: np.ndarray) -> int:
    if not seen.any():
        raise ValueError(f"{where} is missing in every row, so there is nothing to fit")
    if count := int(np.sum(~seen)):
        note(
            f"{where} is missing in {count:,} of {len(seen):,} rows, the first being row "
            f"{np.argmin(seen)} (counting from 0), so those are predicted and not fitted: see "
            "latentzoo.impute",
            DataWarning,
        )
    return count
