"""Refits the block sampler's sites and proposals to the draws of its warm-up."""

from collections import defaultdict
from typing import Any

import jax
import numpy as np

from ...modes.basins import row
from ...modes.landscape import Landscape
from ..runner import Position
from . import amplitudes, tuning
from .state import BlockState

_SITE_DRAWS = 128
_FEW_ROWS, _SMALL_FACTORS = 150, 10_000
_FEWEST_DRAWS = 20  # in a basin, to refit it from


class Warmup:
    def __init__(self, landscape: Landscape, length: int, sweeps: int | None) -> None:
        """`sweeps` is the user's own number of them, if any."""
        self.joint, self.laplace = landscape.joint, landscape.laplace
        self.length, self.sweeps = length, sweeps

    def adapt(
        self, states: list[BlockState], iteration: int, visited: Position
    ) -> list[BlockState]:
        """Chains that share their sites adapt together. Those in other modes of a field do not."""
        teams, adapted, last = defaultdict(list), list(states), iteration == self.length
        for chain, state in enumerate(states):
            shared = jax.tree.leaves((state.curvature, state.expansion))
            teams[b"".join(np.asarray(leaf).tobytes() for leaf in shared)].append(chain)
        for team in teams.values():
            recent = jax.tree.map(
                lambda rows, team=team: np.concatenate(rows[team, iteration // 3 :]), visited
            )
            changes = self._refit([states[chain] for chain in team], recent, last)
            sweeps = changes["tuner"].sweeps
            if last:
                opened = max([0, *tuning.schedule(self.length)[:-1]])
                window, made = (
                    np.asarray(visited.theta[team, opened:]),
                    int(states[team[0]].tuner.sweeps),
                )
                sweeps = tuning.enough_sweeps(sweeps, window, made, recent.theta.var(0))
            changes["tuner"] = changes["tuner"]._replace(sweeps=np.int64(self.sweeps or sweeps))
            for chain in team:
                adapted[chain] = states[chain]._replace(**changes)
        return adapted

    def _fit_basin(self, draws: Any, curvature: Any, last: bool) -> tuple[Any, ...]:
        """The proposal's centre and factor, and the sites unless warm-up is over."""
        gaussian = tuning.fitted_gaussian(draws.theta, curvature)
        if last or not self.laplace:
            return *gaussian, None
        picks = np.unique(np.linspace(0, len(draws.theta) - 1, _SITE_DRAWS).astype(int))
        return *gaussian, self.laplace.around([row(draws[:2], pick) for pick in picks])

    def _refit(self, states: list[BlockState], recent: Any, last: bool) -> dict[str, Any]:
        """New sites, proposal and tuner from the recent draws of these chains."""
        before, basins, curvature, old_sites = jax.device_get(
            (states[0].proposal, states[0].basins, states[0].curvature, states[0].expansion)
        )
        if not basins.several:
            centre, factor, expansion = self._fit_basin(recent, curvature, last)
        else:
            old_sites = None if last or not old_sites else old_sites._replace(stretch=None)
            places, fitted = basins.of(recent.theta), []
            counts = np.bincount(places, minlength=len(curvature))
            for number, count in enumerate(counts):
                if count < _FEWEST_DRAWS:
                    fitted.append(row((*before[:2], old_sites), number))
                else:
                    draws = row(recent, places == number)
                    fitted.append(self._fit_basin(draws, curvature[number], last))
            centre, factor, expansion = basins.stack(fitted)
            basins = basins.with_shares(counts / counts.sum())

        factors = sum(leaf.size for leaf in jax.tree.leaves(states[0].point.conditioned))
        cheap = self.joint.most_rows <= _FEW_ROWS or 0 < factors <= _SMALL_FACTORS
        tuners = jax.device_get([state.tuner for state in states])
        proposal, tuner = tuning.retune(centre, factor, tuners, cheap, states[0].moves, last)
        if self.laplace and amplitudes.needs_exact_grad(before, tuners, last):
            grads = np.asarray(self.laplace.scale_grads(recent.theta.mean(0)))
            stretch = amplitudes.stretch(grads, recent.theta, recent.fields)
            if not self.joint.sums and amplitudes.may_rescale(before, tuner, grads, stretch):
                proposal, tuner = amplitudes.rescaling(proposal, tuner, grads, recent.theta, before)
                stretch = grads
            else:
                proposal, tuner = amplitudes.walking(proposal, tuner, grads, before)
            if expansion:
                expansion = expansion._replace(stretch=basins.stack([stretch] * len(curvature)))
        sites = {"expansion": expansion, "stale": np.True_} if expansion else {}
        return {"proposal": proposal, "tuner": tuner, "basins": basins, **sites}
