"""Checks, after a fit, that its approximate priors could represent what the data hold."""

from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.spatial import KDTree

from latentzoo.gp.priors.approximation import Shortfall, cure, describe
from latentzoo.gp.priors.dense import row_limit
from latentzoo.gp.support.advice import Advice
from latentzoo.gp.tracing.joint import Fields

from ..core.problem import Problem
from ..results.fit import Fit
from ..results.groups import SHORTFALL, record_flaws
from .coordinates import over_draws

_DRAWS = 20
_MOST_DRAWS_OUTRUN = 0.25
# On a line, one step and two: a cycle of four rows shows only at two.
_NEIGHBOURS = [1, 2], [3, 4]
_MOST_CORRELATION, _MOST_ERRORS = 0.15, 5.0


def check_approximations(problem: Problem, fit: Fit) -> None:
    joint = problem.joint
    names = [name for name in joint.smooths if describe(name, problem.constants)]
    if not names or problem.structure.altered:
        return
    # The slopes are residuals if each row has its own term, and a neighbour if inputs are data.
    has_residuals = problem.structure.orthogonal and not joint.latent_inputs

    def measure(theta: Array, fields: Fields) -> Any:
        marks, found = joint.run(theta, fields).marks, {}
        grads = jax.grad(joint.log_density, 1)(theta, fields) if has_residuals else {}
        for name in names:
            smooth: Any = marks[owner := joint.smooths[name][0]].smooths()[name]
            residuals = smooth.gather(grads[owner]) if grads else None
            found[name] = smooth.prior.shortfalls(), smooth.prior.x, residuals
        return found

    flaws = []
    for name, (flags, x, grads) in over_draws(joint, fit, _DRAWS, measure).items():
        found = {how for how, each in flags.items() if np.mean(each) > _MOST_DRAWS_OUTRUN}
        if grads is not None and neighbours_correlate(x[0], grads):
            found.add(Shortfall.RESIDUALS)
        if found:
            prior, ways = describe(name, problem.constants), ", and ".join(sorted(found))
            remedy = cure(name, problem.constants, found, joint.smooths[name][1], row_limit())
            flaws.append(Advice(f"The prior of {prior} is not adequate: {ways}.", [remedy]))
    record_flaws(fit, SHORTFALL, flaws)


def neighbours_correlate(x: np.ndarray, residuals: np.ndarray) -> bool:
    """Whether residuals of shape (draw, row, output) hold structure that the latent has missed.

    What is too fine for an approximation passes for noise, and leaves no trace in the lengthscales.
    """
    if len(x) <= np.max(_NEIGHBOURS):
        return False
    scaled = x / np.where(x.std(0) > 0, x.std(0), 1)
    nearest = KDTree(scaled).query(scaled, 1 + np.max(_NEIGHBOURS))[1]
    residuals = residuals - residuals.mean(1, keepdims=True)
    for orders in _NEIGHBOURS:
        pairs = np.stack(np.broadcast_arrays(nearest[:, :1], nearest[:, orders]), -1).reshape(-1, 2)
        first, second = np.unique(np.sort(pairs), axis=0).T
        products = residuals[:, first] * residuals[:, second]
        total = np.abs(products.sum((1, 2)))
        large = total > _MOST_CORRELATION * products[0].size * np.mean(residuals**2, (1, 2))
        certain = total > _MOST_ERRORS * np.sqrt(np.sum(products**2, (1, 2)))
        if np.mean(large & certain) > _MOST_DRAWS_OUTRUN:
            return True
    return False
