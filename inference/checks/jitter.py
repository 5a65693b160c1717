"""Keeps the jitter from acting as noise: lowers the default before a fit, and checks it after."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array

from latentzoo.gp.conditioning.marginal import grad_and_curvature
from latentzoo.gp.priors.approximation import describe, vecchia_constant
from latentzoo.gp.priors.jitter import jitter_constant
from latentzoo.gp.support.advice import Advice
from latentzoo.gp.tracing.joint import Fields

from ..core.problem import Problem
from ..modes.landscape import Landscape
from ..results.fit import Fit
from ..results.groups import JITTER, complete_draws, record_flaws
from .coordinates import over_draws

_MOST_SHARE = 0.2  # of a latent's posterior variance, which widens its intervals by a tenth
_MARGIN = 100  # because a jitter that is too large distorts the peak that it is judged at
_ROUNDING = 1e-15  # for each row: a smaller share of the kernel's variance would not factorise
_ROUNDING_APPROXIMATED = 1e-14
_LOCAL_ROWS = 100  # about as many as inform one place of a field that suits a Vecchia prior
_DRAWS, _LEAST_DRAWS = 200, 20
_MORE_NOISE = (
    "a fixed and larger noise, or for counts the negative binomial, since the jitter is as small "
    "as float64 allows"
)


def _loads(landscape: Landscape | None) -> dict[str, float]:
    """Each jitter times all the data's precision, a bound on its share of a posterior variance."""
    if not (landscape and landscape.peaks):
        return {}
    theta, _, expansion = landscape.peaks[0].place
    sites = expansion.sites if expansion else jax.device_get(landscape.exact_sites(theta))
    jitters = landscape.kernels.jitters(theta)
    totals = {name: float(site.diagonal.sum(0).max()) for name, site in sites.items()}
    return {n: jitter * totals[landscape.joint.smooths[n][0]] for n, jitter in jitters.items()}


def lower_jitter(problem: Problem, landscape: Landscape | None) -> bool:
    """Lower each default jitter that could matter. If any fell, anything compiled is outdated."""
    constants = {}
    for name, load in _loads(landscape).items():
        share = problem.constants.get(jitter_constant(name))
        load *= _rows_at_once(problem, name) / problem.joint.smooths[name][1]
        if share is not None and load > _MOST_SHARE and share > (least := _least(problem, name)):
            # A power of ten, so that other seeds and routes get the same model.
            power = math.floor(math.log10(share * _MOST_SHARE / load / _MARGIN))
            constants[jitter_constant(name)] = max(10.0**power, least)
    problem.constants.update(constants)
    return bool(constants)


def _least(problem: Problem, name: str) -> float:
    rounding = _ROUNDING_APPROXIMATED if describe(name, problem.constants) else _ROUNDING
    return rounding * _rows_at_once(problem, name)


def _rows_at_once(problem: Problem, name: str) -> int:
    rows = problem.joint.smooths[name][1]
    return min(rows, _LOCAL_ROWS) if problem.constants.get(vecchia_constant(name)) else rows


def check_jitter(problem: Problem, fit: Fit, landscape: Landscape | None) -> None:
    joint, fixed = problem.joint, set[str]()
    if not joint.smooths or problem.structure.altered:
        return
    if max(_loads(landscape).values(), default=np.inf) < _MOST_SHARE / 4:
        return
    has_spread = complete_draws(fit).sizes["draw"] >= _LEAST_DRAWS

    def measure(theta: Array, fields: Fields) -> Any:
        marks = joint.run(theta, fields).marks
        priors = {n: each.prior for mark in marks.values() for n, each in mark.smooths().items()}
        # A jitter that the model computes from its parameters is meant as a part of it.
        fixed.update(n for n, p in priors.items() if not isinstance(p.jitter, jax.core.Tracer))
        jitters = {name: prior.added_variance() for name, prior in priors.items()}
        smooth_enough = landscape is not None or not has_spread
        return jitters, fields, grad_and_curvature(joint, theta, fields)[1] if smooth_enough else {}

    jitters, values, curvatures = over_draws(joint, fit, _DRAWS, measure)
    flaws = []
    for name, jitter in jitters.items():
        default = problem.constants.get(jitter_constant(name))
        variances = values[mark := joint.smooths[name][0]].var(0)
        # An intercept can trade with the whole field, whose spread then hides how well it is known.
        precision = np.median(curvatures.get(mark, 0))
        if has_spread:
            precision = np.fmax(precision, np.median(1 / np.maximum(variances, 1e-300)))
        share, moves = np.median(jitter) * precision, not has_spread or variances.any()
        if share <= _MOST_SHARE or not moves or (default is None and name not in fixed):
            continue
        finding = (
            f"The jitter of {name} ({np.median(jitter):.2g}) acts as noise: it makes up about "
            f"{min(share, 1):.0%} of that latent's posterior variance."
        )
        smaller = float(f"{np.median(jitter) * _MOST_SHARE / share / _MARGIN:.0e}")
        least = default is not None and default <= _least(problem, name)
        flaws.append(Advice(finding, [_MORE_NOISE if least else {"jitter": smaller}]))
    record_flaws(fit, JITTER, flaws)
