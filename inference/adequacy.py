"""Checks, after a fit, that its approximate priors could represent what it found."""

from typing import Any

import jax
import numpy as np
from numpyro import handlers

from latentzoo.gp.compiling import jit_lightly
from latentzoo.gp.joint import supplying
from latentzoo.gp.mark import collecting_marks
from latentzoo.gp.messages import note

from .fit import SHORTFALL, Fit, group
from .problem import Problem

_DRAWS = 20
_MOST_DRAWS_OUTRUN = 0.25


def check_approximations(problem: Problem, fit: Fit) -> None:
    """Warn of each shortfall, and keep the words in the fit for `diagnose`."""
    if problem.approximation == "none":
        return

    def shortfalls(draw: dict[str, Any]) -> dict[tuple[str, str], Any]:
        with handlers.block(), collecting_marks() as marks, supplying({}):
            handlers.substitute(problem.joint.model, draw)()
        return {(m.name, how): found for m in marks for how, found in m.prior.shortfalls().items()}

    posterior = group(fit, "posterior")
    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    picks = np.divmod(np.arange(_DRAWS) * chains * draws // _DRAWS, draws)
    values = {name: posterior[name].values[picks] for name in problem.joint.shapes}
    each = jit_lightly(lambda rows: jax.lax.map(lambda row: shortfalls(row[1]), rows))
    lines = [
        f"in {np.mean(found):.0%} of draws, the lengthscales of {name} are {how}, or set "
        'approximation to "none".'
        for (name, how), found in jax.device_get(each((np.arange(_DRAWS), values))).items()
        if np.mean(found) > _MOST_DRAWS_OUTRUN
    ]
    if lines:
        fit.idata.attrs[SHORTFALL] = "\n".join(lines)
    for line in lines:
        note(line.rstrip("."))
