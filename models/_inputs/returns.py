"""A series of returns, checked, or the steps that follow it."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from latentzoo.gp.support.messages import from_data
from latentzoo.gp.support.notes import DataWarning, note
from latentzoo.gp.support.validation import check_count, check_room

from . import read

_ENOUGH_SIGNS, _ENOUGH_TO_CORRELATE = 12, 20
_MOST_AUTOCORRELATION = 0.85  # of returns; prices have nearly 1
_STALE_RUN, _STALE_RANGE = 5, 0.02  # steps in a row, and how little they vary, in sds
_STALE_SHARE = 0.05  # of the returns that sit on one value


class Series(NamedTuple):
    times: np.ndarray
    values: np.ndarray | None
    seen: np.ndarray
    log_variance: float  # of the fitted returns


def read_returns(returns: read.Data | None, horizon: int | None) -> Series:
    if horizon is not None:
        check_count("horizon", horizon, 1)
        check_room(f"{horizon:,} steps of horizon", 4 * int(horizon))  # times, f, mean and y
    values = None if returns is None else read.series("returns", returns)
    fitted = from_data("returns", lambda: _describe(values, horizon))
    if values is not None and _digest(values) != fitted["digest"]:
        raise ValueError("a fit belongs to its own returns: to forecast them, pass only horizon=")
    if horizon is not None:
        times = fitted["length"] + np.arange(horizon)
        return Series(times, None, np.array(True), fitted["log_variance"])
    seen = np.array(True) if values is None else np.nan_to_num(values) != 0
    values = None if values is None else np.nan_to_num(values)
    return Series(np.arange(fitted["length"]), values, seen, fitted["log_variance"])


def _digest(values: np.ndarray) -> str:
    return hashlib.sha256(np.nan_to_num(values).tobytes()).hexdigest()


def _describe(values: np.ndarray | None, horizon: int | None) -> dict[str, Any]:
    if (values is None) == (horizon is None):
        raise ValueError(
            "give returns to fit, or else a horizon to simulate. To forecast a fit, call "
            "predict(fit, horizon=steps)"
        )
    if values is None:
        return {"length": 0, "log_variance": 0.0, "digest": ""}
    moves = values[np.nan_to_num(values) != 0]
    if len(np.unique(moves)) < 2:
        raise ValueError("returns needs at least two different values besides zero")
    _refuse_prices(moves)
    if zeros := np.sum(values == 0):
        note(
            f"{zeros} of the returns are exactly zero, and are treated as missing: they would "
            "otherwise drive the variance to zero",
            DataWarning,
        )
    if (stale := _stale(moves)).any():
        note(
            f"{stale.sum()} of the returns barely differ from {np.median(moves[stale]):.3g}, as do "
            "those of an unchanged price once a mean is subtracted. They drive the variance "
            "towards zero, and distort the forecast: set them to NaN, which counts as missing",
            DataWarning,
        )
    log_variance = float(np.log(np.mean(moves**2)))
    return {"length": len(values), "log_variance": log_variance, "digest": _digest(values)}


def _stale(moves: np.ndarray) -> np.ndarray:
    """Small returns that lie in a nearly constant run, or that share one value far too often."""
    sd = np.quantile(np.abs(moves - np.median(moves)), 0.9) / 1.645 or moves.std()
    stale, small = np.zeros(len(moves), bool), np.abs(moves) < sd / 2
    if len(moves) < _STALE_RUN:
        return stale
    flat = np.ptp(sliding_window_view(moves, _STALE_RUN), axis=1) < _STALE_RANGE * sd
    stale |= np.convolve(flat, np.ones(_STALE_RUN)) > 0
    _, value, ties = np.unique(np.round(moves / sd, 6), return_inverse=True, return_counts=True)
    runner_up = int(np.sort(ties)[:-1].max(initial=0))  # rounding makes ties at every value
    stale |= ties[value] >= max(_STALE_RUN, _STALE_SHARE * len(moves), 3 * runner_up)
    return stale & small


def _refuse_prices(moves: np.ndarray) -> None:
    if len(moves) < _ENOUGH_SIGNS:
        return
    centred = moves - moves.mean()
    correlation = centred[1:] @ centred[:-1] / (centred @ centred)
    wanders = len(moves) >= _ENOUGH_TO_CORRELATE and correlation > _MOST_AUTOCORRELATION
    if (moves > 0).all() or wanders:
        sign = "they are all positive" if (moves > 0).all() else "each is close to the last"
        raise ValueError(
            f"these look like prices, not returns, because {sign}: pass np.diff(np.log(prices))"
        )
