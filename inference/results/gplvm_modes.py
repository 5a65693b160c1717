"""Sorts a GPLVM's draws into modes, by the distances between their rows, and weighs the modes."""

import json
from enum import StrEnum
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from latentzoo.gp.support.remembering import remembered

from ..core.arviz_compat import assemble, groups_of
from .gplvm_frame import MODE_ORIENTATIONS, ORIENTATION
from .gplvm_invariants import pair_distances
from .groups import DRAW_DIMS, Run, group, is_optimised
from .measures import worst_measures

ROUGH_RHAT, ROUGH_ESS = 1.05, 100  # enough for a rough answer
_MODE_WEIGHTS = "mode_weights"  # the attribute that goes with the statistic "mode"
_PAIRS = 600
_MOST_MODES = 8
_LEAST_SHARE, _LEAST_DRAWS = 0.03, 10
_COMPONENTS, _TRIED = 10, 4  # principal components: to split in, and to start a split along
# Between the halves' means. Cutting a Gaussian in two gives 2.7 sds, and a uniform 3.5.
_LEAST_SDS = 3.6
_LEAST_SDS_OF_CHAINS = 2.0  # no cut is sought there, so a smaller gap is telling
_LEAST_CHANGE = 0.1  # as a share of the typical distance; averaging over less does no harm
_STACKED_DRAWS, _STACKING_STEPS = 400, 500


class Weighting(StrEnum):
    SHARE = "share of the draws"
    STACKING = "stacking"
    UNMIXED = "share of unmixed draws (not a probability)"
    OPTIMUM = "the one optimum"


class Modes(NamedTuple):
    labels: np.ndarray  # (chain, draw), from 0 for the mode of most weight
    weights: list[float]
    weighting: Weighting

    @classmethod
    def of(cls, fit: Run) -> "Modes":
        """Those that the run stored, if it did."""
        if stored := fit.idata.attrs.get(_MODE_WEIGHTS):
            weights, weighting = json.loads(stored)
            return cls(group(fit, "sample_stats")["mode"].values, weights, Weighting(weighting))
        if is_optimised(fit):
            sizes = group(fit, "posterior").sizes
            return cls(np.zeros((sizes["chain"], sizes["draw"]), int), [1.0], Weighting.OPTIMUM)
        distances = np.nan_to_num(pair_distances(fit, _PAIRS))
        labels = split_into_modes(np.concatenate(distances))
        if not (mixed := _has_mixed(fit)):
            labels = split_by_chain(distances, labels.reshape(distances.shape[:2])).ravel()
        weights = np.bincount(labels) / len(labels)
        weighting = Weighting.SHARE if mixed else Weighting.UNMIXED
        if not mixed and labels.any() and group(fit, "log_likelihood"):
            weights, weighting = stacking_weights(_left_out(fit, labels)), Weighting.STACKING
        order = np.argsort(-weights, kind="stable")
        labels = np.argsort(order)[labels].reshape(distances.shape[:2])
        return cls(labels, weights[order].tolist(), weighting)


def record_modes(fit: Run) -> None:
    """Keep them in the fit, so that it shows the same modes in every release."""
    labels, *weights = Modes.of(fit)
    groups = groups_of(fit.idata)
    groups["sample_stats"] = groups["sample_stats"].assign(mode=(DRAW_DIMS, labels))
    fit.idata = assemble(groups, {**fit.idata.attrs, _MODE_WEIGHTS: json.dumps(weights)})


def forget_modes(fit: Run) -> None:
    """And the frames' rotations, which go with them."""
    groups, outdated = groups_of(fit.idata), (ORIENTATION, MODE_ORIENTATIONS, _MODE_WEIGHTS)
    if _MODE_WEIGHTS in fit.idata.attrs:
        groups["sample_stats"] = groups["sample_stats"].drop_vars("mode")
    fit.idata = assemble(groups, {n: v for n, v in fit.idata.attrs.items() if n not in outdated})


def _has_mixed(fit: Run) -> bool:
    r_hat, bulk, _ = worst_measures(pair_distances(fit)) or [np.nan] * 3
    return bool(r_hat <= ROUGH_RHAT and bulk >= ROUGH_ESS)


@remembered(32)
def split_into_modes(features: np.ndarray) -> np.ndarray:
    """A label for each row, by bisecting k-means. Only a split across a clear gap is made."""
    least = max(_LEAST_SHARE * len(features), _LEAST_DRAWS)
    labels, splits = np.zeros(len(features), int), [_best_split(features, least)]
    while len(splits) < _MOST_MODES and max(gain for gain, _ in splits):
        parent = int(np.argmax([gain for gain, _ in splits]))
        labels[np.flatnonzero(labels == parent)[splits[parent][1]]] = len(splits)
        splits.append(_best_split(features[labels == len(splits)], least))
        splits[parent] = _best_split(features[labels == parent], least)
    # An early cut may pass through a mode that lies between two others.
    for first, second in combinations(range(len(splits)), 2):
        parts = features[labels == first], features[labels == second]
        if all(map(len, parts)) and not _apart(*parts, np.mean(np.sum(features**2, 1))):
            labels[labels == first] = second
    return np.unique(labels, return_inverse=True)[1]


def split_by_chain(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Within each mode, part the chains that disagree though no clear gap lies between them."""
    labels, mean_square = labels.copy(), np.mean(np.sum(features**2, 2))
    for mode in range(labels.max() + 1):
        found: dict[int, np.ndarray] = {}  # by label, the draws of the first chain that has it
        for own, draws in zip(labels, features, strict=True):
            if len(draws := draws[own == mode]) < max(_LEAST_SHARE * labels.size, _LEAST_DRAWS):
                continue
            alike = (
                label
                for label, first in found.items()
                if not _apart(first, draws, mean_square, _LEAST_SDS_OF_CHAINS)
            )
            new = labels.max() + 1
            label = next(alike, new if found and new < _MOST_MODES else mode)
            found.setdefault(label, draws)
            own[own == mode] = label
    return labels


def _apart(
    first: np.ndarray, second: np.ndarray, mean_square: float, least_sds: float = _LEAST_SDS
) -> bool:
    gap = first.mean(0) - second.mean(0)
    spread = np.sqrt((np.var(first @ gap) + np.var(second @ gap)) / 2)
    chance = np.sqrt(1 + _COMPONENTS * (1 / len(first) + 1 / len(second)))  # few draws part easily
    return gap @ gap > max(least_sds * chance * spread, _LEAST_CHANGE**2 * mean_square)


def _best_split(features: np.ndarray, least: float) -> tuple[float, np.ndarray]:
    """The sum of squares that it explains, which is 0 if there is none, and one side's rows."""
    best = 0.0, np.zeros(len(features), bool)
    if len(features) < 2 * least or not features.size:
        return best
    centred, mean_square = features - features.mean(0), np.mean(np.sum(features**2, 1))
    scores = centred @ np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :_COMPONENTS]
    for start in scores.T[:_TRIED]:
        side = start > 0
        for _ in range(20):
            if not 0 < side.sum() < len(side):
                break
            ends = scores[side].mean(0), scores[~side].mean(0)
            along = scores @ (gap := ends[0] - ends[1])
            side = along > (ends[0] + ends[1]) @ gap / 2
        if least <= side.sum() <= len(side) - least:
            gain = gap @ gap * side.sum() * np.mean(~side)
            if gain > best[0] and _apart(scores[side], scores[~side], mean_square):
                best = gain, side
    return best


def _left_out(fit: Run, labels: np.ndarray) -> np.ndarray:
    """By mode, each cell's log density given the others, by truncated importance sampling.

    Fewer draws flatter the estimate, so every mode has as many.
    """
    sites = [site.values.reshape(len(labels), -1) for site in group(fit, "log_likelihood").values()]
    rows, count = [], min(int(np.bincount(labels).min()), _STACKED_DRAWS)
    for mode in range(labels.max() + 1):
        members = np.flatnonzero(labels == mode)
        terms = np.hstack(
            [site[members[np.arange(count) * len(members) // count]] for site in sites]
        )
        log_weights = np.minimum(-terms, logsumexp(-terms, 0) - np.log(len(terms)) / 2)
        rows.append(logsumexp(log_weights + terms, 0) - logsumexp(log_weights, 0))
    return np.array(rows)


def stacking_weights(log_densities: np.ndarray) -> np.ndarray:
    """Of the mixture of the rows that best predicts the columns (Yao et al. 2022), by EM."""
    densities = np.exp(log_densities - log_densities.max(0))
    weights = np.full(len(densities), 1 / len(densities))
    for _ in range(_STACKING_STEPS):
        weights *= np.mean(densities / (weights @ densities), 1)
    return weights
