"""What goes round the climbs, which differs for a model with an embedding."""

from dataclasses import dataclass

import numpy as np

from latentzoo.gp.conditioning.dynamics import with_sampled_inputs
from latentzoo.gp.support.notes import note
from latentzoo.gp.tracing.joint import Joint

from ..checks.approximation import record_shortfalls, shortfalls_of
from ..checks.jitter import check_jitter
from ..core.problem import Problem
from ..modes.landscape import Landscape
from ..results.fit import Fit
from .objectives import Limits, Objective
from .principal_components import principal_shift


@dataclass
class Plan:
    """For a model whose inputs are not among its parameters."""

    problem: Problem

    def check_method(self, method: str) -> None:
        """Warn if it is known to fail on this model."""

    def shift(self, joint: Joint, starts: np.ndarray) -> np.ndarray | float:
        """What to add to each random start."""
        return 0.0

    def stages(self, objective: Objective, theta: np.ndarray) -> list[Limits]:
        """Limits to climb within, one after another, before climbing freely."""
        return []

    def check_fit(self, fit: Fit, landscape: Landscape | None) -> None:
        record_shortfalls(self.problem, fit, shortfalls_of(self.problem, fit))
        check_jitter(self.problem, fit, landscape)


class EmbeddingPlan(Plan):
    """For a GPLVM."""

    def check_method(self, method: str) -> None:
        joint = with_sampled_inputs(self.problem.joint)
        outputs = sum(shape[1] for shape in joint.field_shapes.values())
        if method == "map" and np.prod(joint.shapes[str(joint.latent_inputs)][1:]) >= outputs:
            note(
                "with a latent dimension for each column, the MAP fit copies the data and a free "
                'noise collapses: use method="variational", or fewer latent dimensions'
            )

    def shift(self, joint: Joint, starts: np.ndarray) -> np.ndarray:
        return principal_shift(joint, starts)

    def stages(self, objective: Objective, theta: np.ndarray) -> list[Limits]:
        return objective.annealing(theta)

    def check_fit(self, fit: Fit, landscape: Landscape | None) -> None:
        """The checks do not apply, since any inducing points are fitted to a bound."""


def plan_for(problem: Problem) -> Plan:
    embeds = problem.joint.latent_inputs or problem.structure.given_inputs
    return EmbeddingPlan(problem) if embeds else Plan(problem)
