"""Whether recovered sources can be trusted, judged without the true ones."""

from math import comb
from typing import NamedTuple

import numpy as np

from latentzoo.gp.support.advice import Advice

from .evidence import dependence_by_chance, dependences, p_two_gaussian, shared_scale, unexplained
from .first_guess import FirstGuess
from .sources import mcc

_LEAST_AGREEMENT = 0.9
_DEPENDENCE_LEVEL, _GAUSSIAN_LEVEL = 0.001, 0.01
_MOST_UNEXPLAINED = 0.25
_LEAST_DEPENDENCE = 0.03  # noise and small errors leave this much, which many rows would detect


class Evidence(NamedTuple):
    agreement: float  # the least MCC with the sources from a half of the rows
    rival: float  # and with those of another map that fits about as well
    dependence: float  # of the most dependent pair
    p_gaussian: float
    shared_scale: float
    unexplained: float

    @classmethod
    def of(cls, sources: np.ndarray, guess: FirstGuess, y: np.ndarray) -> "Evidence":
        def least(others: list[np.ndarray]) -> float:
            return min(mcc(sources, other, method="spearman") for other in others)

        return cls(
            least(guess.halves),
            least(guess.rivals),
            float(dependences(sources).max()),
            p_two_gaussian(guess.held_out),
            shared_scale(sources),
            unexplained(sources, y),
        )

    def flaws(self, rows: int, count: int) -> list[Advice]:
        most = max(
            dependence_by_chance(rows, max(comb(count, 2), 1), _DEPENDENCE_LEVEL), _LEAST_DEPENDENCE
        )
        checks = {
            f"Half of the rows give other sources, whose MCC with these is {self.agreement:.2f}.": (
                self.agreement >= _LEAST_AGREEMENT,
                ["more rows", "fewer sources"],
            ),
            f"Other sources fit about as well, and their MCC with these is {self.rival:.2f}.": (
                self.rival >= _LEAST_AGREEMENT,
                ["more rows"],
            ),
            f"Two of the sources are dependent: {self.dependence:.3f}, over {most:.3f}.": (
                self.dependence <= most,
                ["another latent_dim", "more restarts"],
            ),
            f"Two of the sources may be Gaussian (p = {self.p_gaussian:.2g} on held-out rows), and "
            "any rotation of those would be as independent.": (
                self.p_gaussian <= _GAUSSIAN_LEVEL,
                ["more rows"],
            ),
            "Two of the sources swell and shrink together, and show no axes of their own.": (
                self.shared_scale <= 0,
                ["dividing each row by a measure of its size"],
            ),
            f"The sources leave {self.unexplained:.0%} of a held-out row unexplained.": (
                self.unexplained <= _MOST_UNEXPLAINED,
                ["more sources"],
            ),
        }
        return [Advice(finding, cures) for finding, (passed, cures) in checks.items() if not passed]


def is_no_worse(refined: np.ndarray, start: np.ndarray) -> bool:
    """They must be no more dependent, and if they have moved far, clearly less so."""
    gain = dependences(start).sum() - dependences(refined).sum()
    return bool(gain >= 0 and gain >= 2 * (1 - mcc(start, refined)))
