"""The tuned route's state: a replica in each slot of a ladder, and what warm-up gathers."""

from typing import Any, NamedTuple

from .ladder import Ladder
from .mass import Scores
from .moves import Aids
from .target import ScaledLatents


class Tally(NamedTuple):
    """Sums over the sweeps of one window of the warm-up, with a row for each slot."""

    sweeps: Any
    p_swap: Any
    round_trips: Any
    moments: Any  # the first two, of distances between rows and then of the other parameters


class Warmup(NamedTuple):
    left: Any  # iterations
    scores: Scores
    basis: Any
    tally: Tally
    aim: Any  # the cold level's mean of the other parameters, at which the hold keeps the rest


class TunedState(NamedTuple):
    points: ScaledLatents  # with a first axis for the slots
    ladder: Ladder
    step_sizes: Any
    sweeps: Any  # rounds of moves and swaps in each iteration
    aids: Aids
    warmup: Warmup
