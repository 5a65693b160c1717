"""Searches θ for peaks, with the fields integrated out exactly or by Laplace's method."""

import itertools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from latentzoo.gp.conditioning.laplace import Expansion, Laplace
from latentzoo.gp.conditioning.marginal import exact_sites, log_marginal
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.lbfgs import climb, finite
from latentzoo.gp.tracing.joint import Joint

from ..core.starts import Starts
from .ladders import Kernels, Ladder
from .peaks import Peak, Place, laplace_covariance

_NEGLIGIBLE = 10.0  # a peak with this much less log mass than the best is dropped
_SHELF_DEPTH = 8.0  # the most that a shelf's log density lies under the best peak's
_OFF_THE_PEAK = 7.0  # in its standard deviations
_SETTLED = 1.0  # a gain in log density too small to refit the sites for
_STEPS, _STEPS_ON_THE_FIRST_RUNG, _STEPS_ON_A_RUNG = 50, 8, 2
_MOST_CLIMBS, _FEW_CLIMBS = 8, 2  # from rungs
_MORE_PAIRS, _FEW_OTHERS, _CHEAP_ROWS = 4, 3, 300  # of corners
_SAME_FIELD = 25.0  # the squared distance between modes of the fields, in the sites' precision


class Walk(NamedTuple):
    """A ladder's usable rungs, and the slope of the log density along it at each."""

    places: list[Place]
    grads: list[float]


class Landscape:
    """Nothing is compiled until `search`, which sets `spread`, `peaks` and `shelves`."""

    def __init__(self, joint: Joint, gaussian: bool, starts: Starts, brief: bool = False) -> None:
        """A `brief` search moves all lengthscales together, and climbs from few places."""
        self.joint, self.starts, self.brief = joint, starts, brief
        self.laplace = None if gaussian else Laplace(joint)
        self.kernels = Kernels(joint)
        exact = jit_lightly(jax.value_and_grad(lambda theta, _: log_marginal(joint, theta)))
        self.surrogate = self.laplace.surrogate if self.laplace else exact
        self.exact_sites = jit_lightly(lambda theta: exact_sites(joint, theta))
        self.spread = np.ones(joint.size)  # of the prior
        self.peaks: list[Peak] = []  # by falling mass; those at one θ differ in the fields
        self.shelves: list[Peak] = []  # high ground far from any peak, which needs its own proposal
        self._key: Any = None
        self._known: tuple[list[Peak], list[Peak]] | None = None

    def follow(self, similar: "Landscape") -> None:
        """Have the next search only climb from that one's peaks."""
        self._known = similar.peaks, similar.shelves

    def prepare(self) -> None:
        """Start to compile what every search needs, the slowest first."""
        self.surrogate.prepare(np.zeros(self.joint.size), self.laplace and self.laplace.blank())
        self.starts.prepare()
        if self.laplace:
            self.laplace.prepare()
        if self.joint.size and not self.joint.latent_inputs:
            self.kernels.prepare(self.joint.size)

    def search(self, key: Any) -> list[Peak]:
        """One key gives one result. Latent inputs have too many modes to list, so they get none."""
        if not np.array_equal(key, self._key):
            self.prepare()
            self._key, self.spread = key, self.starts.spread(key)
            if self._known:
                self.peaks, self.shelves = self._moved(*self._known)
                self._known = None
                return self.peaks
            first = None if self.joint.latent_inputs else self._from_prior(0)
            rng = np.random.default_rng(key)
            self.peaks, self.shelves = self._explore(first, rng) if first else ([], [])
        return self.peaks

    def peaks_for(self, key: Any, chain: int) -> list[Peak]:
        """Where the search lists none, each chain climbs to its own."""
        if peaks := self.search(key):
            return peaks
        top = self._from_prior(chain)
        return [self.peak(top)] if top else []

    def at(self, theta: np.ndarray, guess: Expansion | None) -> Place:
        """`guess` chooses among the modes of the fields."""
        if self.laplace:
            expansion = self.laplace.near(theta, guess)
            return Place(theta, self.laplace.log_marginal(expansion), expansion)
        log_density = float(self.surrogate(theta, None)[0])
        return Place(theta, log_density if np.isfinite(log_density) else -np.inf, None)

    def ascend(self, place: Place, known: list[Peak]) -> Place:
        """Climb to a peak, or until one of the `known` ones is in reach."""

        def arrived(theta: np.ndarray) -> bool:
            return any(peak.covers(theta) for peak in known)

        if self.laplace and place.expansion:
            expansion = self.laplace.refit(place.expansion, self.spread, _SETTLED, arrived)
            return Place(expansion.theta, self.laplace.log_marginal(expansion), expansion)
        exact = lambda theta: self.surrogate(theta, None)  # noqa: E731
        return self.at(climb(exact, place.theta, self.spread, _STEPS, arrived), None)

    def peak(self, place: Place) -> Peak:
        def grad(theta: np.ndarray) -> Array:
            return self.surrogate(theta, place.expansion)[1]

        return Peak(place, laplace_covariance(grad, place.theta, self.spread))

    def _from_prior(self, number: int) -> Place | None:
        """The top of a climb from a random start, unless no start has a finite density."""
        # Where the density is seldom finite, only the user's `init` may lead to it.
        held = self.starts.candidates(self._key, number, True) if self.starts.held.any() else ()
        for theta in itertools.chain(self.starts.candidates(self._key, number), held):
            place = self.at(theta, None)
            grad = self.surrogate(theta, place.expansion)[1]
            if finite(place.log_density, grad):
                return self.ascend(place, [])
        return None

    def _moved(self, peaks: list[Peak], shelves: list[Peak]) -> tuple[list[Peak], list[Peak]]:
        def here(each: Peak) -> Place:
            return self.at(each.place.theta, each.place.expansion)

        tops, moved = [self.peak(self.ascend(here(peak), [])) for peak in peaks], list[Peak]()
        for top in sorted(tops, key=lambda peak: -peak.log_mass):
            if not any(_same_mode(top, better) for better in moved):
                moved.append(top)
        return moved, self._shelves(list(map(here, shelves)), moved)

    def _explore(self, first: Place, rng: np.random.Generator) -> tuple[list[Peak], list[Peak]]:
        peaks = [self.peak(first)]
        middle = self.starts.middle(self._key)
        ladders = self.kernels.ladders(middle, self.spread) if self.joint.size else []
        walks = self._walk_ladders(ladders[:1] if self.brief else ladders, middle, first)
        rungs = [place for walk in walks for place in _promising(walk)]
        rungs.sort(key=lambda place: -place.log_density)
        corners = self._corners(middle, ladders, rng)
        sides = [] if self.brief else [self.at(corner, first.expansion) for corner in corners]
        for start in (*rungs[: _FEW_CLIMBS if self.brief else _MOST_CLIMBS], *sides):
            if np.isfinite(start.log_density):
                self._add(peaks, self.ascend(start, peaks))
        peaks += self._other_field_modes(max(peaks, key=lambda peak: peak.log_mass), rng)
        peaks.sort(key=lambda peak: -peak.log_mass)
        peaks = [peak for peak in peaks if peak.log_mass >= peaks[0].log_mass - _NEGLIGIBLE]
        if self.laplace and len(self.joint.field_shapes) > 1:
            # Sites of two latents can stall a climb on a flank, and make its peak look too narrow.
            return [peak for peak in peaks if not self._on_flank(peak, peaks[0])], []
        rungs = walks[0].places if walks else []
        return peaks, self._shelves([*rungs, *self._with_less_noise(peaks[0])], peaks)

    def _corners(
        self, middle: np.ndarray, ladders: list[Ladder], rng: np.random.Generator
    ) -> np.ndarray:
        """Opposite sides of the prior, under the roughest kernels.

        One side has a small noise, and modes that owe nothing to a kernel, such as of a sign, get
        a start each. More such parameters have more corners, so where climbs are cheap, more start.
        """
        others = self.joint.size - len({entry for each in ladders for entry in each.entries})
        pairs = _MORE_PAIRS if others > _FEW_OTHERS and self.joint.most_rows <= _CHEAP_ROWS else 1
        offsets = 1.5 * self.spread * rng.choice([-1, 1], (pairs, self.joint.size))
        corners = np.vstack([middle + offsets, middle - offsets])
        for ladder in ladders:
            corners[:, ladder.entries] = ladder.rungs[0]
        return corners

    def _on_flank(self, peak: Peak, best: Peak) -> bool:
        """Whether no valley parts it from the best peak."""
        if peak.overlaps(best):
            return False
        halfway = self.at((peak.place.theta + best.place.theta) / 2, best.place.expansion)
        return halfway.log_density > min(peak.place.log_density, best.place.log_density) - _SETTLED

    def _with_less_noise(self, peak: Peak) -> list[Place]:
        """One step of whichever parameter most raises a Gaussian likelihood's precision."""
        if self.laplace or not self.joint.size:
            return []

        def precision(theta: np.ndarray) -> float:
            sites = jax.device_get(self.exact_sites(theta)).values()
            return float(np.nan_to_num(sum(site.precision.sum() for site in sites)))

        top, sds = peak.place, np.sqrt(np.diag(peak.covariance))
        steps = np.diag(np.maximum(self.spread, _OFF_THE_PEAK * sds))
        theta = max([*(top.theta + steps), *(top.theta - steps)], key=precision)
        if precision(theta) <= precision(top.theta):
            return []
        free = np.where(theta == top.theta, self.spread, 0)
        return [self._on_rung(theta, free, None, _STEPS_ON_THE_FIRST_RUNG)[0]]

    def _shelves(self, rungs: list[Place], peaks: list[Peak]) -> list[Peak]:
        """A rough kernel can stand in for the noise, which is then free to vanish.

        That need make no peak, but a proposal fitted to the peak leaves a chain stuck there.
        """
        floor = peaks[0].place.log_density - _SHELF_DEPTH
        shelves: list[Peak] = []
        for rung in sorted(rungs, key=lambda place: -place.log_density):
            reached = any(each.reaches(rung.theta) for each in (*peaks, *shelves))
            if rung.log_density > floor and not reached:
                shelves.append(self.peak(rung))
        return shelves

    def _add(self, peaks: list[Peak], top: Place) -> None:
        highest = max(peak.place.log_density for peak in peaks)
        same = [number for number, peak in enumerate(peaks) if peak.covers(top.theta)]
        if same and top.log_density > peaks[same[0]].place.log_density + _SETTLED:
            peaks[same[0]] = self.peak(self.ascend(top, []))  # the earlier climb had stopped short
        elif not same and top.log_density > highest - 2 * _NEGLIGIBLE:
            new = self.peak(top)
            lower = [peak for peak in peaks if peak.place.log_density < top.log_density]
            absorbed = {id(peak) for peak in lower if new.covers(peak.place.theta)}
            peaks[:] = [*(peak for peak in peaks if id(peak) not in absorbed), new]

    def _walk_ladders(self, ladders: list[Ladder], middle: np.ndarray, first: Place) -> list[Walk]:
        """They start from the prior's middle, fitted under the roughest kernels.

        The `first` peak may call the signal noise, and its tiny amplitude would hide any other.
        """
        if not ladders:
            return []
        (shaping, together), theta, free = ladders[0], middle.copy(), self.spread.copy()
        theta[shaping], free[shaping] = together[0], 0
        rough = self._on_rung(theta, free, first.expansion, _STEPS_ON_THE_FIRST_RUNG)[0]
        theta = rough.theta.copy()
        theta[shaping] = first.theta[shaping]
        base = rough._replace(theta=theta) if np.isfinite(rough.log_density) else first
        # Where the likelihood has no parameters, no noise need follow the later ladders.
        bare = base.expansion and not base.expansion.drifts
        steps = [_STEPS_ON_A_RUNG, *[0 if bare else _STEPS_ON_A_RUNG] * (len(ladders) - 1)]
        return [self._walk(each, base, count) for each, count in zip(ladders, steps, strict=True)]

    def _walk(self, ladder: Ladder, base: Place, steps: int) -> Walk:
        """Other parameters follow from the roughest rung, where the noise is least.

        From the other end, a large noise would hide whatever fine structure the data have.
        """
        free = self.spread.copy()
        free[ladder.entries] = 0
        place, places, grads = base, [], []
        for rung in ladder.rungs:
            theta = place.theta.copy()
            theta[ladder.entries] = rung
            here, grad = self._on_rung(theta, free, place.expansion, steps)
            if np.isfinite(here.log_density):
                places.append(place := here)
                grads.append(grad[ladder.entries] @ (ladder.rungs[-1] - ladder.rungs[0]))
        return Walk(places, grads)

    def _on_rung(
        self, theta: np.ndarray, free: np.ndarray, guess: Expansion | None, steps: int
    ) -> tuple[Place, np.ndarray]:
        """A few steps of the free parameters under the last rung's sites, and the slope there."""
        found = {}

        def surrogate(theta: np.ndarray) -> tuple[Any, Any]:
            if (key := theta.tobytes()) not in found:
                found[key] = jax.device_get(self.surrogate(theta, guess))
            return found[key]

        moved = climb(surrogate, theta, free, steps) if steps else theta
        value, grad = surrogate(moved)
        return self.at(moved, guess) if self.laplace else Place(moved, float(value), None), grad

    def _other_field_modes(self, best: Peak, rng: np.random.Generator) -> list[Peak]:
        """A likelihood that is not log-concave, as of f², can have several at one θ."""
        laplace, home = self.laplace, best.place.expansion
        if laplace is None or home is None:
            return []
        noise: Any = {name: rng.normal(size=field.shape) for name, field in home.anchor.items()}
        level: Any = {name: np.ones_like(field) for name, field in noise.items()}
        opposites = [jax.tree.map(np.negative, each) for each in (home.anchor, level, noise)]
        found = [home]
        for direction in (level, noise, *opposites):
            mode = laplace.mode_towards(home.theta, direction)
            if all(_field_gap(mode, other) > _SAME_FIELD for other in found):
                found.append(mode)
        tops = [self.ascend(self.at(home.theta, mode), []) for mode in found[1:]]
        return [
            self.peak(top)
            for top in tops
            if top.expansion
            and top.log_density > best.place.log_density - 2 * _NEGLIGIBLE
            and _field_gap(top.expansion, laplace.mode(top.theta, home)) > _SAME_FIELD
        ]


def _promising(walk: Walk) -> list[Place]:
    """The rungs that have a peak before the next one uphill."""
    densities = np.array([-np.inf, *(place.log_density for place in walk.places), -np.inf])
    uphill = np.where(np.array(walk.grads) > 0, densities[2:], densities[:-2])
    return [walk.places[rung] for rung in np.flatnonzero(densities[1:-1] > uphill)]


def _same_mode(first: Peak, second: Peak) -> bool:
    one, other = first.place.expansion, second.place.expansion
    return first.overlaps(second) and not (one and other and _field_gap(one, other) > _SAME_FIELD)


def _field_gap(first: Expansion, second: Expansion) -> float:
    total = 0.0
    for name, anchor in first.anchor.items():
        precision = np.minimum(first.sites[name].diagonal, second.sites[name].diagonal)
        total += float(np.sum(precision * (anchor - second.anchor[name]) ** 2))
    return total
