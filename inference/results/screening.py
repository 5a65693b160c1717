"""Finds which of many entries mix worst, so that ArviZ, which takes each in turn, sees only those.

These are the measures of Vehtari et al. (2021), for all entries at once. None is ever reported.
Arrays have the shape (entry, half chain, draw).
"""

import numpy as np
from scipy import fft
from scipy.special import ndtri

_KEPT = 4  # for each measure, which allows for small differences from ArviZ's estimates
_TAILS = 0.05, 0.95


def suspects(values: np.ndarray) -> np.ndarray:
    """The places of the worst entries, among finite draws of shape (chain, draw, entry)."""
    if values.shape[2] <= 4 * _KEPT:
        return np.arange(values.shape[2])
    by_entry, half = np.moveaxis(values, 2, 0), values.shape[1] // 2
    halves = np.concatenate([by_entry[..., :half], by_entry[..., -half:]], 1)
    ordered = np.sort(by_entry.reshape(len(halves), -1))
    low, middle, high = np.quantile(ordered, [_TAILS[0], 0.5, _TAILS[1]], 1)[..., None, None]
    scores = _normal_scores(halves)
    r_hat = np.fmax(_r_hat(scores), _r_hat(_normal_scores(np.abs(halves - middle))))
    measures = -r_hat, _ess(scores), np.fmin(_ess(halves <= low), _ess(halves <= high))
    worst = [np.argsort(each)[:_KEPT] for each in measures]  # NaN sorts last
    undefined = np.flatnonzero(np.isnan(np.stack(measures)).any(0))[:_KEPT]
    return np.unique(np.concatenate([*worst, undefined]))


def _normal_scores(halves: np.ndarray) -> np.ndarray:
    """Ties share their mean rank."""
    flat = halves.reshape(len(halves), -1)
    order, count = np.argsort(flat), flat.shape[1]
    rises = np.diff(np.take_along_axis(flat, order, 1), prepend=-np.inf, append=np.inf) > 0
    places = np.arange(count)
    firsts = np.maximum.accumulate(np.where(rises[:, :-1], places, 0), 1)
    lasts = np.minimum.accumulate(np.where(rises[:, 1:], places, count)[:, ::-1], 1)[:, ::-1]
    by_rank = ndtri((np.arange(2 * count - 1) / 2 + 5 / 8) / (count + 1 / 4))
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, by_rank[firsts + lasts], 1)
    return scores.reshape(halves.shape)


def _variances(halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Within the half chains, and over all of them."""
    within = halves.var(2, ddof=1).mean(1)
    return within, within * (1 - 1 / halves.shape[2]) + halves.mean(2).var(1, ddof=1)


def _r_hat(halves: np.ndarray) -> np.ndarray:
    within, overall = _variances(halves)
    return np.sqrt(overall / within)


def _ess(halves: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence."""
    halves, draws = halves.astype(np.float32), halves.shape[2]
    length = fft.next_fast_len(2 * draws, real=True)
    spectra = fft.rfft(halves - halves.mean(2, keepdims=True), length)
    covariances = (
        fft.irfft(np.mean(spectra.real**2 + spectra.imag**2, 1), length)[:, :draws] / draws
    )
    within, overall = _variances(halves)
    correlations = 1 - (within[:, None] - covariances) / overall[:, None]
    correlations[:, 0] = 1
    pairs = correlations[:, : draws // 2 * 2].reshape(len(halves), -1, 2)
    falling = np.minimum.accumulate(pairs.sum(2), 1)
    last = pairs[np.arange(len(pairs)), np.argmax(falling <= 0, 1), 0] * (falling[:, -1] <= 0)
    return halves[0].size / (2 * np.maximum(falling, 0).sum(1) - 1 + np.maximum(last, 0)).clip(0.1)
