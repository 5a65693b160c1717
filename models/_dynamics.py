"""A Gaussian process over time, as the prior of a GPLVM's latents."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import Array

from latentzoo.gp.kernels.base import Kernel
from latentzoo.gp.support.data import extended_places
from latentzoo.gp.support.declaration import Declaration
from latentzoo.gp.support.messages import from_data
from latentzoo.gp.support.notes import PredictionWarning, note
from latentzoo.gp.support.validation import check_choice, listed
from latentzoo.gp.tracing.latent_gp import latent_gp

from ._inputs import read
from ._priors import NAMED, KernelOption

_KERNELS = ("matern12", "matern32", "matern52", "rbf")
_LOG_SD = 1.5  # of the lengthscale's prior, which must reach from a few steps to a whole sequence


@dataclass(eq=False)
class _BySequence(Kernel):
    """Over a time and the number of its sequence. Sequences are independent."""

    in_time: Kernel

    def evaluate(self, a: Array, b: Array) -> Array:
        return self.in_time.evaluate(a[:1], b[:1]) * (a[1] == b[1])

    def _matrix(self, a: Array, b: Array) -> Array:
        return self.in_time.matrix(a[:, :1], b[:, :1]) * (a[:, 1:] == b[:, 1])


class Times(NamedTuple):
    points: np.ndarray  # each row's time, and the number of its sequence
    typical: float  # between a step and a sequence's length

    def latents(self, kernel: KernelOption, latent_dim: int) -> Array:
        """The site z."""
        order = np.lexsort(self.points.T)
        paths = np.split(order, 1 + np.flatnonzero(np.diff(self.points[order, 1])))
        Declaration(inputs="time", paths=[rows.tolist() for rows in paths]).announce()
        if callable(kernel):
            in_time = kernel()
        else:
            prior = dist.LogNormal(np.log(self.typical), _LOG_SD)
            build = NAMED[check_choice("time_kernel", kernel, _KERNELS)]
            in_time = build(numpyro.sample("time_lengthscale", prior))
        return latent_gp("z", _BySequence(in_time), self.points, outputs=latent_dim)


def read_times(time: read.Data | None, sequence: read.Data | None) -> Times | None:
    if time is None:
        if sequence is not None:
            raise ValueError("sequence says which rows share a clock, so it needs time as well")
        return None
    if isinstance(time, str):
        raise TypeError(f"time must be a column's values, and not its name: pass table[{time!r}]")
    given = read.one_column("time", time)
    is_text = given.map(lambda cell: isinstance(cell, str)).to_numpy(bool)
    read.reject("time", is_text, given, "must be numbers or dates (see pandas.to_datetime)")
    times = read.series("time", time)
    read.reject("time", np.isnan(times), given, "must have no missing values")
    if sequence is None or np.isscalar(sequence):
        labels = pd.Series(0 if sequence is None else sequence, range(len(times)))
    else:
        labels = read.one_column("sequence", sequence)
    if len(labels) != len(times):
        raise ValueError(f"sequence has {len(labels)} rows, but time has {len(times)}")
    read.reject("sequence", labels.isna().to_numpy(), labels, "must have no missing values")
    fitted = from_data("times", lambda: _describe(times, given, labels, sequence is not None))
    if fitted["has_sequence"] != (sequence is not None):
        raise ValueError(f"the fit had {'a' if fitted['has_sequence'] else 'no'} sequence")
    codes, new = extended_places(pd.Index(fitted["sequences"], tupleize_cols=False), labels)
    if len(new):
        note(
            f"the fit had no sequence {listed(new.tolist())}, so its latents follow the prior",
            PredictionWarning,
        )
    return Times(np.column_stack([times, codes]), fitted["typical"])


def _describe(
    times: np.ndarray, given: pd.Series, labels: pd.Series, has_sequence: bool
) -> dict[str, Any]:
    codes, sequences = pd.factorize(labels)
    rows = pd.DataFrame({"time": times, "sequence": codes})
    if (again := rows.duplicated().to_numpy()).any():
        second = int(np.argmax(again))
        first = int(np.argmax((rows == rows.iloc[second]).all(axis=1)))
        where = f" in sequence {labels.tolist()[second]!r}" if has_sequence else ""
        raise ValueError(
            f"time {given.iloc[second]} is repeated{where}, at rows {first} and {second} (counting "
            "from 0): remove one, or tell their recordings apart by sequence="
        )
    by_sequence = rows.sort_values("time").groupby("sequence")["time"]
    step, span = by_sequence.diff().median(), (by_sequence.max() - by_sequence.min()).max()
    if not span:
        raise ValueError("no sequence has two times, so there are no dynamics to fit")
    typical = float(np.sqrt(step * span))
    return {"sequences": sequences.tolist(), "typical": typical, "has_sequence": has_sequence}
