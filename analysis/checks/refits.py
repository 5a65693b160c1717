"""Samples a model again with some rows held out, and compiles it only once for a series of folds.

A row with no weight in the likelihood keeps its place in the latents, so it is predicted.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax import Array
from numpyro.handlers import Messenger

from latentzoo.gp.conditioning.log_likelihood import entry_terms
from latentzoo.gp.conditioning.marginal import draw_fields
from latentzoo.gp.support.messages import Model
from latentzoo.gp.support.notes import holding_notes
from latentzoo.gp.support.replaceable import Replaceable
from latentzoo.gp.tracing.joint import Fields, Joint, Site, is_response
from latentzoo.inference.core import runtime
from latentzoo.inference.core.draws import Draws
from latentzoo.inference.core.problem import Problem
from latentzoo.inference.mcmc import route
from latentzoo.inference.mcmc.runner import Runner

CHAINS = 4


class _Weighing(Messenger):
    """Scales each row's log likelihood by an entry of a replaceable array."""

    def __init__(self, model: Model, rows: int) -> None:
        super().__init__(model)
        self.weights = Replaceable(np.ones(rows))

    def process_message(self, site: Site) -> None:
        if is_response(site):
            if (axes := np.ndim(site["value"]) - site["fn"].event_dim) < 1:
                raise ValueError(f"site {site['name']!r} is one event, so no row can be held out")
            weights = self.weights.read().reshape(-1, *[1] * (axes - 1))
            site["scale"] = weights if site["scale"] is None else weights * site["scale"]


def problem_again(call: tuple[Any, ...]) -> Problem:
    """Without the warnings, which the first `Problem(*call)` gave."""
    with holding_notes() as notes:
        problem = Problem(*call)
        notes.clear()
    return problem


def refits(
    call: tuple[Any, ...], draws: int, folds: Sequence[tuple[np.ndarray, int]]
) -> Iterator[tuple[np.ndarray, Draws]]:
    """`call` makes the `Problem`. Each fold is a mask of its rows, and a seed.

    Yields that mask, and the draws of θ and of every row's log likelihood without those rows.
    """
    problem, rows = problem_again(call), len(folds[0][0])
    chosen = route.choose(problem.joint, problem.structure, "auto", "auto")
    warmup, (response,) = chosen.default_warmup(problem.joint.size), problem.layout.observed
    weighing = _Weighing(problem.layout.model, rows)

    def record(key: Array, theta: Array, fields: Fields) -> Draws:
        if density.field_shapes and not fields:
            fields = draw_fields(density, theta, key)
        terms = entry_terms(density.run(theta, fields).trace[response])
        return Draws({"theta": theta}, {"rows": terms.reshape(rows, -1).sum(1)}, {})

    with runtime.workers() as pool:
        sampler, density = route.build(chosen, Joint(weighing), problem.structure, warmup, None, {})
        runner = Runner(sampler, record, CHAINS, 0, warmup, pool)
        for held, seed in folds:
            weighing.weights.replace(~held)
            yield held, runner.run_afresh(seed, draws)
