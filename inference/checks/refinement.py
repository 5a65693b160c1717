"""Changes an approximation that the library chose, or a Vecchia prior's metric, to suit a fit."""

from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from latentzoo.gp.conditioning.marginal import exact_sites
from latentzoo.gp.priors.approximation import (
    FULL_RANK,
    Approximation,
    Shortfall,
    automatic_constant,
    basis_constant,
    cure,
    describe,
    inducing_constant,
    suits_vecchia,
    usual_neighbours,
    vecchia_constant,
)
from latentzoo.gp.priors.dense import row_limit
from latentzoo.gp.priors.neighbourhoods import Metric
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.data import as_coordinates
from latentzoo.gp.support.messages import statically
from latentzoo.gp.support.notes import ApproximationWarning, note
from latentzoo.gp.tracing.joint import Fields

from ..core.problem import Problem
from ..core.starts import Starts
from ..modes.landscape import Landscape
from .approximation import DRAWS, Shortfalls, find_shortfalls
from .jitter import lower_jitter

_LOW_RANK = basis_constant, inducing_constant
_MOST_RANK, _MOST_PAIRS = 1024, 3 * 10**7  # past these, a refinement would take hours
_PILOT_NEIGHBOURS, _PAIRS_WORTH_A_PILOT = 7, 3 * 10**6
_MOST_DISTORTION = 2.0  # between two inputs' scales, as guessed and as found


class Refinement:
    """A prior gives way to another at most once before sampling, and once after."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self._switched, self._rescaled, self._refitted = problem, False, False, False
        self._before: Landscape | None = None

    def guide(self, landscape: Landscape | None, key: Any) -> None:
        """A Vecchia prior is dear to search, so it starts from the peaks of one that is similar."""
        if not (landscape and landscape.joint is self.problem.joint and landscape.joint.inexact):
            return
        if self._before:
            landscape.follow(self._before)
        elif (pilot := self._pilot(landscape)) and pilot.search(key):
            self._adjust(pilot)  # nothing has been compiled for the full model yet
            landscape.follow(pilot)

    def _pilot(self, landscape: Landscape) -> Landscape | None:
        """With few neighbours, where the rows are so many that compiling it costs less."""
        constants = self.problem.constants
        counts = {
            name: _PILOT_NEIGHBOURS
            for name, (_, rows) in landscape.joint.smooths.items()
            if (near := constants.get(vecchia_constant(name)))
            and rows * (near["neighbours"] ** 2 - _PILOT_NEIGHBOURS**2) > _PAIRS_WORTH_A_PILOT
        }
        if not (counts and (joint := self.problem.with_neighbours(counts))):
            return None
        return Landscape(joint, landscape.laplace is None, Starts(joint, None), brief=True)

    def after_search(self, landscape: Landscape | None) -> bool:
        """Whether the model changed, so that anything compiled for it is outdated."""
        self._before = None
        if not (landscape and landscape.peaks):
            return False
        if not self._switched and self._refine(self._at_peak(landscape), "The search"):
            self._switched = True
            return True
        self._before = landscape
        return self._adjust(landscape)

    def _adjust(self, landscape: Landscape) -> bool:
        rescaled = not self._rescaled and self._rescale(landscape.peaks[0].place.theta)
        self._rescaled = True
        return lower_jitter(self.problem, landscape) or rescaled

    def after_run(self, found: Shortfalls) -> bool:
        """Whether the model changed, so that it must be fitted again."""
        refined, self._refitted = not self._refitted and self._refine(found, "The fit"), True
        self._before = None
        return refined

    def _is_automatic(self, name: str) -> bool:
        chosen = automatic_constant(name) in self.problem.constants
        return chosen and not self.problem.joint.embedding

    def _at_peak(self, landscape: Landscape) -> Shortfalls:
        """Of the priors of low rank, from draws by Laplace's method."""
        problem, joint, peak = self.problem, self.problem.joint, landscape.peaks[0]
        names = [
            name
            for name in filter(self._is_automatic, joint.smooths)
            if any(problem.constants[key(name)] is not None for key in _LOW_RANK)
        ]
        if not names or landscape.joint is not joint:
            return {}

        def draw(theta: Array, key: Array, expansion: Any) -> Fields:
            sites = expansion.at(theta)[0] if expansion else exact_sites(joint, theta)
            marks = joint.run(theta).marks
            return {name: marks[name].prior.draw_given(each, key) for name, each in sites.items()}

        compiled, rng = jit_lightly(draw), np.random.default_rng(0)
        thetas = np.array([peak.draw(rng) for _ in range(DRAWS)])
        keys = rng.integers(2**32, size=(DRAWS, 2), dtype=np.uint32)
        drawn = [compiled(*each, peak.place.expansion) for each in zip(thetas, keys, strict=True)]
        return find_shortfalls(problem, names, thetas, jax.tree.map(lambda *g: np.stack(g), *drawn))

    def _refine(self, found: Shortfalls, source: str) -> bool:
        constants, changed = self.problem.constants, False
        for name, ways in found.items():
            if ways and self._is_automatic(name) and (finer := self._finer(name, ways)):
                before = describe(name, constants)
                constants |= dict.fromkeys(key(name) for key in (*_LOW_RANK, vecchia_constant))
                constants |= finer
                note(
                    f"{source} found the prior of {before} inadequate, since "
                    f"{', and '.join(sorted(ways))}. So it is refined, and the fit starts again "
                    f"with {describe(name, constants) or 'the exact prior'}",
                    ApproximationWarning,
                )
                self.problem.rebuild()
                changed, self._rescaled = True, False
        return changed

    def _finer(self, name: str, ways: set[Shortfall]) -> dict[str, Any] | None:
        """The `from_data` constant of a finer prior, if one is affordable."""
        problem, constants = self.problem, self.problem.constants
        if near := constants.get(vecchia_constant(name)):
            rows = problem.joint.smooths[name][1]
            if isinstance(more := cure(name, constants, ways, rows, row_limit()), str):
                return None
            if "neighbours" not in more:
                return {vecchia_constant(name): None}  # the exact prior costs less
            pairs = rows * more["neighbours"] ** 2
            fits = pairs <= _MOST_PAIRS and problem.with_neighbours({name: more["neighbours"]})
            return {vecchia_constant(name): near | more} if fits else None

        def inspect(theta: Array) -> Any:
            mark = problem.joint.run(theta).marks[problem.joint.smooths[name][0]]
            smooth = mark.smooths()[name]
            if isinstance(smooth.inputs, Array):
                return None
            x, kernel = as_coordinates(name, smooth.inputs), smooth.prior.kernel
            x = np.unique(x.reshape(len(x), -1), axis=0)
            near = {"neighbours": usual_neighbours(kernel, x.shape[1])}
            suits = suits_vecchia(kernel, x.shape[1]) and mark.has_room_for(name)
            return x, near | {"scales": Metric.of_data(kernel, x).scales}, suits

        if (known := statically(inspect, np.zeros(problem.joint.size))) is None:
            return None
        x, near, suits = known
        allowed = constants.get(FULL_RANK) and problem.structure.orthogonal
        if allowed and suits and ways != {Shortfall.TOO_LONG}:
            return {vecchia_constant(name): near}
        remedy = cure(name, constants, ways, len(x), most_rows=min(_MOST_RANK, len(x) - 1))
        if isinstance(remedy, str) or np.prod(remedy.get("basis", 1)) > _MOST_RANK:
            return None
        if "basis" in remedy:
            box = constants[basis_constant(name)]
            return {basis_constant(name): box | {"counts": remedy["basis"]}}
        return {inducing_constant(name): Approximation(**remedy).place(name, x)}

    def _rescale(self, theta: np.ndarray) -> bool:
        """Neighbours should be the points that correlate most, whatever the inputs' units."""
        joint, constants = self.problem.joint, self.problem.constants
        names = [name for name in joint.smooths if constants.get(vecchia_constant(name))]

        def scales(theta: Array) -> dict[str, Array]:
            marks = joint.run(theta).marks
            priors: Any = {n: marks[joint.smooths[n][0]].smooths()[n].prior for n in names}
            return {n: jnp.stack(p.metric.scales_under(p.kernel, p.x)) for n, p in priors.items()}

        changed = False
        for name, found in jax.device_get(jit_lightly(scales)(theta)).items() if names else ():
            ratios = found / (near := constants[vecchia_constant(name)])["scales"]
            if ratios.max() > _MOST_DISTORTION * ratios.min():
                constants[vecchia_constant(name)] = near | {"scales": Metric.rounded(found)}
                changed = True
        return changed
