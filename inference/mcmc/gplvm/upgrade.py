"""Continues a tuned run that was stored before the route had a ladder."""

from operator import itemgetter

import jax
import numpy as np
import xarray as xr

from latentzoo.gp.support.notes import note

from ..runner import Restorer, RunState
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


class UpgradingSampler(TunedSampler):
    def restorer_for(self, stored: dict[str, np.ndarray]) -> type[Restorer]:
        lacks_ladder = any(name.endswith(".warmup_left") for name in stored)
        return _OnOneLevel if lacks_ladder else Restorer


class _OnOneLevel(Restorer):
    def arrays(self, blank: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Those of the `blank` state, with the old position and tuning in their places."""
        note(
            "this run began under an older sampler. It goes on exactly, but on one level, and its "
            "draws are not those of an unbroken run: start afresh to get replica exchange"
        )
        state = blank | {name: each for name, each in self.stored.items() if "chains" not in name}
        for name, array in self.stored.items():
            for old, new in _RENAMED.items():
                if (place := name.replace(f"]{old}", f"]{new}", 1)) != name and place in blank:
                    by_slot = new in (".points.", ".step_sizes")
                    state[place] = np.broadcast_to(array, blank[place].shape) if by_slot else array
        return state

    def statistics(self, stored: xr.Dataset) -> xr.Dataset:
        """For those that the old draws lack, the values of a lone level."""
        lone = {"levels": 1, "hottest_beta": 1, "sweeps": 1}
        absent = self.runner.draw_shapes.sample_stats.keys() - stored.keys()
        return stored.assign(
            {name: xr.full_like(stored["lp"], lone.get(name, 0)) for name in absent}
        )

    def model_is_unchanged(self, run: RunState, preview: np.ndarray) -> bool:
        """The next step is another now, so this compares the density of the last draws."""
        assert isinstance(self.runner.sampler, TunedSampler)
        density = jax.jit(self.runner.sampler.target.density)
        for chain, last in zip(run.chains, run.kept.sample_stats["lp"][:, -1:], strict=True):
            now = density(jax.tree.map(itemgetter(0), chain.points), chain.aids.expansion, 0.0)
            if not np.allclose(now.log_prior + now.log_likelihood, last, 1e-6, 1e-9):
                return False
        return True
