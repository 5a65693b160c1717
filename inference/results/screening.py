"""Finds which of many entries mix worst, so that ArviZ, which takes each in turn, sees only those.

These are the measures of Vehtari et al. (2021), for all entries at once. None is ever reported.
Arrays have the shape (entry, half chain, draw).
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from scipy import fft
from scipy.special import ndtri

from ..core.runtime import cores

_KEPT = 4  # for each measure, which allows for small differences from ArviZ's estimates
_TAILS = 0.05, 0.95
# Past so many entries, a rougher and quicker look first shortlists some for each of its measures.
_MANY_ENTRIES, _SHORTLISTED, _ENOUGH_DRAWS, _BLOCKS = 10_000, 400, 100, 5
_BATCH_NUMBERS = 2**18  # so that the copies stay small


def suspects(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The worst `among` these entries of finite draws, which have shape (chain, draw, entry)."""
    if len(among) <= 4 * _KEPT:
        return among
    if len(among) > _MANY_ENTRIES and values.shape[1] >= _ENOUGH_DRAWS:
        among = _worst(_rough_measures, values, among, _SHORTLISTED)
    count = 2 * len(values) * (values.shape[1] // 2)
    by_rank = ndtri((np.arange(2 * count - 1) / 2 + 5 / 8) / (count + 1 / 4)).astype(np.float32)
    return _worst(partial(_measures, by_rank), values, among, _KEPT)


def _worst(measure: Any, values: np.ndarray, among: np.ndarray, kept: int) -> np.ndarray:
    """`measure` gives a row for each kind of fault, and a column for each entry. Low is bad."""

    def of_batch(entries: np.ndarray) -> np.ndarray:
        by_entry = np.moveaxis(values, 2, 0)[entries].astype(float, copy=False)
        with np.errstate(all="ignore"):
            return measure(np.subtract(by_entry, by_entry[:, :1, :1], order="C"))

    at_once = max(_BATCH_NUMBERS // values[..., 0].size, 1)
    with ThreadPoolExecutor(cores()) as pool:
        found = np.hstack(
            [*pool.map(of_batch, np.split(among, range(at_once, len(among), at_once)))]
        )
    worst = np.argsort(found)[:, :kept]  # NaN sorts last
    return among[np.union1d(worst, np.flatnonzero(np.isnan(found).any(0))[:kept])]


def _halves(chains: np.ndarray) -> tuple[np.ndarray, ...]:
    """With the quantiles of each entry: the lower tail's, the median and the upper tail's."""
    half, ordered = chains.shape[2] // 2, np.sort(chains.reshape(len(chains), -1))
    halves = np.concatenate([chains[..., :half], chains[..., -half:]], 1)
    return halves, *(_quantile(ordered, share) for share in (_TAILS[0], 0.5, _TAILS[1]))


def _measures(by_rank: np.ndarray, chains: np.ndarray) -> np.ndarray:
    halves, low, middle, high = _halves(chains)
    scores, folded = (_normal_scores(each, by_rank) for each in (halves, np.abs(halves - middle)))
    tails = np.fmin(_ess(halves <= low), _ess(halves <= high))
    return np.stack([-np.fmax(_r_hat(scores), _r_hat(folded)), _ess(scores), tails])


def _rough_measures(chains: np.ndarray) -> np.ndarray:
    """How little the means of long blocks of draws vary. Clipping stands in for ranks."""
    halves, low, middle, high = _halves(chains.astype(np.float32))
    clipped, length = np.clip(halves, low, high) - middle, halves.shape[2] // _BLOCKS
    measures = []
    for series in (clipped, np.abs(clipped), halves <= low, halves <= middle, halves >= high):
        blocks = series[..., : _BLOCKS * length].astype(np.float32).reshape(len(halves), -1, length)
        means = np.einsum("ebd->eb", blocks) / length
        spread = np.einsum("ebd,ebd->e", blocks, blocks) / blocks[0].size - means.mean(1) ** 2
        between = means.reshape(len(halves), -1, _BLOCKS).mean(2).var(1)
        measures += [-means.var(1) / spread, -between / spread]
    return np.stack(measures)


def _quantile(ordered: np.ndarray, share: float) -> np.ndarray:
    below, excess = divmod(share * (ordered.shape[1] - 1), 1)
    lower, upper = ordered[:, int(below) : int(below) + 2].T
    return (lower + excess * (upper - lower))[:, None, None]


def _normal_scores(halves: np.ndarray, by_rank: np.ndarray) -> np.ndarray:
    """Ties share their mean rank. `by_rank` has the score of every half rank."""
    count = halves[0].size
    # Each value's last bits give way to its place, since sorting is far quicker than `argsort`.
    bits, places = (halves + 0.0).reshape(-1, count).view(np.int64), (1 << count.bit_length()) - 1
    keys = (bits ^ ((bits >> 63) & (2**63 - 1))) & ~places | np.arange(count)
    keys.sort()
    rises = np.ones(keys.shape, bool)
    rises[:, 1:] = (keys[:, 1:] ^ keys[:, :-1]).view(np.uint64) > places
    firsts = np.flatnonzero(rises)
    ties, scores = np.diff(firsts, append=keys.size), np.empty(keys.size, np.float32)
    order = (keys & places) + count * np.arange(len(keys))[:, None]
    scores[order.ravel()] = np.repeat(by_rank[2 * (firsts % count) + ties - 1], ties)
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
