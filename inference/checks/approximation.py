"""Checks, after a fit, that its approximate priors could represent what the data hold."""

import json
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.spatial import KDTree

from latentzoo.gp.linalg.cholesky import in_turn
from latentzoo.gp.priors.approximation import Shortfall, cure, describe, vecchia_constant
from latentzoo.gp.priors.dense import row_limit
from latentzoo.gp.support.advice import Advice
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.tracing.joint import Fields

from ..core.problem import Problem
from ..results.fit import Fit
from ..results.groups import NEIGHBOUR_CHECK, SHORTFALL, record_flaws
from .coordinates import over_draws, parameter_draws
from .neighbours import shifts

DRAWS, _PARAMETER_DRAWS = 20, 400
_MOST_LATENT_SHIFT, _MOST_PARAMETER_SHIFT = 0.25, 1.0
_MOST_DRAWS_OUTRUN = 0.25
# On a line, one step and two: a cycle of four rows shows only at two.
_NEIGHBOURS = [1, 2], [3, 4]
_MOST_CORRELATION, _MOST_ERRORS = 0.15, 5.0


Shortfalls = dict[str, set[Shortfall]]


def shortfalls_of(problem: Problem, fit: Fit) -> Shortfalls:
    names = [name for name in problem.joint.smooths if describe(name, problem.constants)]
    if not names or problem.structure.altered:
        return {}
    thetas, fields = over_draws(problem.joint, fit, DRAWS, lambda *coordinates: coordinates)
    near = [name for name in names if problem.constants.get(vecchia_constant(name))]
    found = find_shortfalls(problem, [name for name in names if name not in near], thetas, fields)
    if not near:
        return found
    thetas, measured = parameter_draws(problem.joint, fit, _PARAMETER_DRAWS), {}
    for name in near:
        if (shift := shifts(problem, name, thetas, fields)) is None:
            found[name] = {Shortfall.UNCHECKED}
            continue
        measured[name] = shift._asdict()
        if not (
            shift.latent <= _MOST_LATENT_SHIFT and (shift.parameters or 0) <= _MOST_PARAMETER_SHIFT
        ):
            found[name] = {Shortfall.NEIGHBOURS}
    fit.idata.attrs[NEIGHBOUR_CHECK] = json.dumps(measured)
    return found


def find_shortfalls(
    problem: Problem, names: list[str], thetas: np.ndarray, fields: Fields
) -> Shortfalls:
    """Of priors of low rank, at these stacked draws."""
    # The slopes are residuals if each row has its own term, and a neighbour if inputs are data.
    joint, found = problem.joint, Shortfalls()
    has_residuals = problem.structure.orthogonal and not joint.embedding

    def measure(theta: Array, fields: Fields) -> Any:
        marks, measured = joint.run(theta, fields).marks, {}
        grads = jax.grad(joint.log_density, 1)(theta, fields) if has_residuals else {}
        for name in names:
            smooth: Any = marks[owner := joint.smooths[name][0]].smooths()[name]
            residuals = smooth.gather(grads[owner]) if grads else None
            measured[name] = smooth.prior.shortfalls(), smooth.prior.x, residuals
        return measured

    measured = jit_lightly(partial(in_turn, measure))(thetas, fields) if names else {}
    for name, (flags, x, grads) in jax.device_get(measured).items():
        found[name] = {how for how, each in flags.items() if np.mean(each) > _MOST_DRAWS_OUTRUN}
        if grads is not None and neighbours_correlate(x[0], grads):
            found[name].add(Shortfall.RESIDUALS)
    return found


def record_shortfalls(problem: Problem, fit: Fit, found: Shortfalls) -> None:
    flaws = []
    for name, ways in found.items():
        if ways:
            prior, rows = describe(name, problem.constants), problem.joint.smooths[name][1]
            finding = f"The prior of {prior} is not adequate: {', and '.join(sorted(ways))}."
            flaws.append(Advice(finding, [cure(name, problem.constants, ways, rows, row_limit())]))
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
