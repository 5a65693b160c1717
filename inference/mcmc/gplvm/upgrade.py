"""Continues a tuned run that was stored before the route had a ladder."""

from operator import itemgetter
from typing import Any

import jax
import numpy as np
import xarray as xr

from latentzoo.gp.support.notes import note

from ..runner import Runner, RunState
from .sampler import TunedSampler

_RENAMED = {
    ".point.": ".points.",
    ".mass.": ".aids.mass.",
    ".expansion.": ".aids.expansion.",
    ".neighbours": ".aids.similar",
    ".stretch": ".aids.stretch",
    ".step_size": ".step_sizes",
    ".warmup_left": ".warmup.left",
}


def lacks_ladder(stored: dict[str, np.ndarray]) -> bool:
    return any(name.endswith(".warmup_left") for name in stored)


def on_one_level(stored: dict[str, np.ndarray], blank: dict[str, np.ndarray]) -> dict[str, Any]:
    """The arrays of a `blank` state, by name, with the old position and tuning in their places."""
    note(
        "this run began under an older sampler. It goes on exactly, but on one level, and its "
        "draws are not those of an unbroken run: start afresh to get replica exchange"
    )
    state = blank | {name: each for name, each in stored.items() if "chains" not in name}
    for name, array in stored.items():
        for old, new in _RENAMED.items():
            if (place := name.replace(f"]{old}", f"]{new}", 1)) != name and place in blank:
                by_slot = new in (".points.", ".step_sizes")
                state[place] = np.broadcast_to(array, blank[place].shape) if by_slot else array
    return state


def statistics(old: xr.Dataset, runner: Runner) -> xr.Dataset:
    """The old draws' statistics, and for those that they lack, the values of a lone level."""
    lone = {"levels": 1, "hottest_beta": 1, "sweeps": 1}
    absent = runner.draw_shapes.sample_stats.keys() - old.keys()
    return old.assign({name: xr.full_like(old["lp"], lone.get(name, 0)) for name in absent})


def has_same_density(runner: Runner, run: RunState) -> bool:
    """Whether the model gives the last draws the density that it gave them then."""
    assert isinstance(runner.sampler, TunedSampler)
    density = jax.jit(runner.sampler.target.density)
    for chain, last in zip(run.chains, run.kept.sample_stats["lp"][:, -1:], strict=True):
        now = density(jax.tree.map(itemgetter(0), chain.points), chain.aids.expansion, 0.0)
        if not np.allclose(now.log_prior + now.log_likelihood, last, 1e-6, 1e-9):
            return False
    return True
