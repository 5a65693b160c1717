"""The start of `recover_sources`: the most independent of several guesses, and its two halves."""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from . import charts
from .contrast import c_ima
from .evidence import dependence_by_chance, dependences
from .unmixing import Family, fitted_map, unless_beaten, unmix

_MOST_CONTRAST = 0.02  # of a map that is taken to keep IMA
_CLOSE = 3.0  # in log likelihood
_PRINCIPAL = "the principal components"


class FirstGuess(NamedTuple):
    sources: np.ndarray  # with mean 0 and variance 1
    method: str
    breaks_ima: bool
    halves: list[np.ndarray]  # every row's sources, under the map that suits each half of the rows
    held_out: list[np.ndarray]  # the same, at the rows of the other half
    rivals: list[np.ndarray]  # the sources of the other maps that fit about as well


def first_guess(y: np.ndarray, count: int, weight: float, starts: int, seed: int) -> FirstGuess:
    """The starts take the two charts in turn. A later one must be clearly the more independent."""
    rng, tried = np.random.default_rng(seed), []
    for name, chart in islice(cycle(_charts(y, count)), starts):
        guess, rivals = unmix(chart, rng, len(y), weight)
        dependence = dependences(guess.map(chart)).max()
        margin = dependence_by_chance(len(y), 1, 0.05) * (name != _PRINCIPAL)
        tried.append((dependence + margin, name, chart, guess, rivals))
    _, name, chart, guess, rivals = min(tried, key=lambda each: np.nan_to_num(each[0], nan=np.inf))
    parts = np.array_split(rng.permutation(len(y)), 2)
    halves = []
    for rows in parts:
        # A search can miss its best peak, which says nothing of the data. The half judges both.
        nearby = fitted_map(guess.family, guess.map, chart[rows], len(y), weight)
        alone = unmix(chart[rows], rng, len(y), weight)[0]
        halves.append(unless_beaten(nearby, alone).map(chart))
    sources, straight = guess.map(chart), guess.family is not Family.BENT
    oblique = straight and c_ima(np.linalg.inv(guess.map.matrix)) > _MOST_CONTRAST
    return FirstGuess(
        (sources - sources.mean(0)) / sources.std(0),
        f"{guess.family} of {name}",
        bool(oblique and name == _PRINCIPAL),
        halves,
        [found[rows] for found, rows in zip(halves, parts[::-1], strict=True)],
        [rival.map(chart) for rival in rivals if rival.score > guess.score - _CLOSE],
    )


def _charts(y: np.ndarray, count: int) -> Iterator[tuple[str, np.ndarray]]:
    yield _PRINCIPAL, charts.principal(y, count)
    yield "conformal Isomap's coordinates", charts.unbent(y, count)
