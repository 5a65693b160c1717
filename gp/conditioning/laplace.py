"""Gaussian approximations to a likelihood. They shape coordinates and proposals, never targets."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from ..linalg.gaussian_sites import Sites
from ..support.compiling import jit_lightly
from ..support.lbfgs import climb
from ..tracing.joint import Fields, Joint
from .marginal import grad_and_curvature

_PRECISION_FLOOR = 1e-4  # relative to the prior's, for likelihoods that are flat or convex
_PRECISION_CEILING = 1e14  # likewise relative, and near the limit of float64
_NEWTON_STEPS = 30
_NEWTON_HALVINGS = 64  # the first step is about as long as the largest count
_NEWTON_TOLERANCE = 1e-2
_LEAST_ROUNDS, _MOST_ROUNDS = 2, 12
_HALVINGS = 10
_TRUSTED_ERROR = 2.0  # in log density, between what sites predict and what refitted ones find


class Expansion(NamedTuple):
    """Sites fitted around (theta, anchor), whose targets follow θ to first order.

    The drift lets the sites keep up with a parameter that is added to f, such as an intercept.
    The stretch lets them grow with an amplitude, where the data fix the sign of f but not its size.
    """

    theta: Any
    anchor: Fields
    sites: dict[str, Sites]
    drift: Fields  # (rows, outputs, parameters)
    scatter: Fields  # how far each entry typically lies from the anchor
    followed: Any = None  # the entries of θ that the drift covers, unless it covers all
    stretch: Any = None  # (fields in sorted order, θ): the slope of the log of the sites' scale

    @property
    def drifts(self) -> bool:
        """False where the likelihood has no parameters. It needs concrete values."""
        return any(drift.any() for drift in self.drift.values())

    def at(self, theta: Array) -> tuple[dict[str, Sites], Fields]:
        """The sites and the anchor, moved to `theta`."""
        change, sites = theta - self.theta, dict(self.sites)
        if self.stretch is not None:
            for name, scale in zip(sorted(sites), jnp.exp(self.stretch @ change), strict=True):
                precision, target = sites[name]
                sites[name] = type(sites[name])(precision / scale**2, target * scale)
        change = change if self.followed is None else change[self.followed]
        shift = {name: drift @ change for name, drift in self.drift.items()}
        sites = {name: s._replace(target=s.target + shift[name]) for name, s in sites.items()}
        return sites, {name: field + shift[name] for name, field in self.anchor.items()}


class _Local(NamedTuple):
    """The likelihood's derivatives at one point."""

    log_density: Array
    grad: Fields
    curvature: Fields
    cross: Fields  # of the slope, in θ
    floor: Fields


def _centred(sites: dict[str, Sites]) -> dict[str, Sites]:
    return {name: site._replace(target=0 * site.target) for name, site in sites.items()}


def log_near_anchor(joint: Joint, theta: Array, expansion: Expansion) -> Array:
    """The likelihood and θ's prior, averaged to either side of the anchor.

    At the anchor alone the fit looks too good, which drives a parameter such as the noise to zero.
    """
    anchor = expansion.at(theta)[1]

    def beside(sign: Array) -> Array:
        return joint.log_density(
            theta, {n: g + sign * expansion.scatter[n] for n, g in anchor.items()}
        )

    return jnp.mean(jax.vmap(beside)(jnp.array([-1, 1])))


def log_surrogate(joint: Joint, theta: Array, expansion: Expansion) -> Array:
    """log p(y, θ) up to a constant, with the sites in place of the likelihood."""
    sites, anchor = expansion.at(theta)
    density, marks = log_near_anchor(joint, theta, expansion), joint.run(theta, anchor).marks
    return density + sum(marks[name].prior.log_evidence(site) for name, site in sites.items())


class Laplace:
    """Fits sites to one model, by Newton's method or from posterior draws."""

    def __init__(self, joint: Joint) -> None:
        self.joint, self.followed = joint, None
        if inputs := joint.latent_inputs:  # they are many, and the likelihood does not read them
            self.followed = np.delete(np.arange(joint.size), joint.entries(inputs))
        self._local = jit_lightly(self._derivatives)
        self._mean = jit_lightly(self._mean_given)
        self._scatter = jit_lightly(self._deviation)
        self.scale_grads = jit_lightly(jax.jacrev(self._log_scales))
        self.surrogate = jit_lightly(jax.value_and_grad(lambda t, e: log_surrogate(joint, t, e)))

    def blank(self) -> Expansion:
        """An expansion of the right shapes, filled with zeros."""
        fields, size = self.joint.zero_fields(), self.joint.size
        count = size if self.followed is None else len(self.followed)
        sites = {
            name: self.joint.site_form.independent(field, field) for name, field in fields.items()
        }
        drift: Any = {name: np.zeros((*field.shape, count)) for name, field in fields.items()}
        return Expansion(np.zeros(size), fields, sites, drift, fields, self.followed)

    def prepare(self) -> None:
        """Start to compile what Newton's method needs."""
        theta, fields, sites = self.blank()[:3]
        self._local.prepare(theta, fields)
        self._mean.prepare(theta, sites, fields)

    def _derivatives(self, theta: Array, fields: Fields) -> _Local:
        density, _, marks = self.joint.run(theta, fields)
        followed = np.arange(len(theta)) if self.followed is None else self.followed

        def grad(part: Array) -> Fields:
            # Also in θ, because forward mode fails on a custom_vjp that reverse mode has not met.
            return jax.grad(self.joint.log_density, (0, 1))(theta.at[followed].set(part), fields)[1]

        cross = jax.jacfwd(grad)(theta[followed])
        floor = {n: _PRECISION_FLOOR / jnp.mean(m.prior.variances()) for n, m in marks.items()}
        return _Local(density, *grad_and_curvature(self.joint, theta, fields), cross, floor)

    def _mean_given(self, theta: Array, sites: dict[str, Sites], fields: Fields) -> Any:
        marks = self.joint.run(theta, fields).marks
        solved = {name: marks[name].prior.mean_given(site) for name, site in sites.items()}
        return tuple({name: pair[i] for name, pair in solved.items()} for i in range(2))

    def _deviation(self, theta: Array, sites: dict[str, Sites], fields: Fields) -> Fields:
        """One draw's distance from the mean, which serves because the likelihood sums over rows."""
        marks, key = self.joint.run(theta, fields).marks, jax.random.PRNGKey(0)
        return {n: marks[n].prior.draw_given(site, key) for n, site in _centred(sites).items()}

    def _log_scales(self, theta: Array) -> Array:
        marks = sorted(self.joint.run(theta).marks.items())
        return jnp.stack([jnp.log(jnp.mean(mark.prior.variances())) / 2 for _, mark in marks])

    def _with_scatter(self, mode: Expansion) -> Expansion:
        if not mode.drifts:
            return mode  # no parameter reads the scatter, so it need not be compiled
        return mode._replace(
            scatter=jax.device_get(self._scatter(mode.theta, mode.sites, mode.anchor))
        )

    @np.errstate(all="ignore")  # sites that overflow are refused by `log_marginal`
    def around(self, points: Sequence[tuple[Any, Any]]) -> Expansion:
        """Sites that match the likelihood's mean slope and curvature over (θ, fields) points."""
        total = None
        for point in points:
            local = jax.device_get((point, self._local(*point)))
            total = local if total is None else jax.tree.map(np.add, total, local)
        (theta, anchor), mean = jax.tree.map(lambda leaf: leaf / len(points), total)
        sites: dict[str, Sites] = {}
        drift: dict[str, Any] = {}
        for name, field in anchor.items():
            derivatives = (each[name] for each in mean[1:])
            sites[name], drift[name] = self.joint.site_form.matching(field, *derivatives)
            if project := self.joint.restricted_sites.get(name):
                precision: Any = project(np.asarray(sites[name].precision))
                sites[name] = Sites(precision, field + mean.grad[name] / precision)
        scatter: dict[str, Any] = {n: np.std([at[n] for _, at in points], 0) for n in anchor}
        return Expansion(theta, anchor, sites, drift, scatter, self.followed)

    def mode(self, theta: np.ndarray, guess: Expansion | None = None) -> Expansion:
        """The expansion around the most probable fields at `theta`, by damped Newton steps."""
        zeros = self.joint.zero_fields()
        if guess is None:
            grads = np.concatenate([*self._local(theta, zeros).grad.values()], axis=None)
            if not (np.isfinite(grads).all() and grads.any()):  # as for a function of f²
                return self.mode_towards(theta, jax.tree.map(np.ones_like, zeros))
        return self._newton(theta, (zeros, zeros), guess)

    def mode_towards(self, theta: np.ndarray, direction: Fields) -> Expansion:
        """The mode that is reached from smooth fields of the prior's size, along `direction`."""
        zeros = self.joint.zero_fields()
        floors = jax.device_get(self._local(theta, zeros).floor)
        precision = {name: floor / _PRECISION_FLOOR for name, floor in floors.items()}
        form = self.joint.site_form.independent
        sites = {n: form(zeros[n] + precision[n], each) for n, each in direction.items()}
        smooth, weights = jax.device_get(self._mean(theta, sites, zeros))
        size = {n: np.sqrt(precision[n] * np.mean(each**2)) or 1.0 for n, each in smooth.items()}
        start = tuple(
            {name: each[name] / size[name] for name in size} for each in (smooth, weights)
        )
        return self._newton(theta, start, None)

    def _newton(self, theta: np.ndarray, current: Any, guess: Expansion | None) -> Expansion:
        """`current` holds the starting fields, and K⁻¹ times them."""

        def log_joint(fields: Fields, weights: Fields) -> float:
            penalty = sum(np.vdot(fields[name], weights[name]) for name in fields) / 2
            return float(self._local(theta, fields).log_density) - float(penalty)

        best = float(np.nan_to_num(log_joint(*current), nan=-np.inf, neginf=-np.inf))
        for step in range(_NEWTON_STEPS):
            sites = (guess if guess and not step else self.around([(theta, current[0])])).sites
            trial = jax.device_get(self._mean(theta, sites, current[0]))
            for _ in range(_NEWTON_HALVINGS):
                if (reached := log_joint(*trial)) >= best:
                    break
                trial = jax.tree.map(lambda old, new: (old + new) / 2, current, trial)
            else:
                break
            current, gain, best = trial, reached - best, reached
            if gain < _NEWTON_TOLERANCE:
                break
        return self.around([(theta, current[0])])

    def near(self, theta: np.ndarray, guess: Expansion | None = None) -> Expansion:
        """The expansion around the mode, with its scatter."""
        return self._with_scatter(self.mode(theta, guess))

    def log_marginal(self, expansion: Expansion) -> float:
        """log p(y, θ) at the expansion's own θ, judged by the likelihood where the sites lead."""
        theta, sites, scatter = expansion.theta, expansion.sites, expansion.scatter
        floors = jax.device_get(self._local(theta, expansion.anchor).floor)
        ceilings = {n: floor / _PRECISION_FLOOR * _PRECISION_CEILING for n, floor in floors.items()}
        if not all((site.precision <= ceilings[name]).all() for name, site in sites.items()):
            return -np.inf  # as where a latent noise runs to zero: rounding would give any value
        mean, weights = jax.device_get(self._mean(theta, sites, expansion.anchor))
        # Targets lie far off where the likelihood is convex, and their terms would not cancel.
        centred = expansion._replace(anchor=mean, sites=_centred(sites))
        log_density = float(self.surrogate(theta, centred)[0])
        with np.errstate(all="ignore"):
            for name, site in sites.items():
                penalty = abs(np.vdot(mean[name], weights[name]))
                log_density += float(np.vdot(site.diagonal, scatter[name] ** 2) - penalty) / 2
        return log_density if np.isfinite(log_density) else -np.inf

    def fit(self, theta: np.ndarray) -> Expansion:
        return self.refit(self.near(theta))

    def refit(
        self,
        here: Expansion,
        spread: np.ndarray | float = 1.0,
        settled: float = np.inf,
        until: Callable[[np.ndarray], bool] = lambda _: False,
    ) -> Expansion:
        """Alternate between the fields' mode and the best θ under the resulting sites.

        Far from their own θ, sites can predict any gain, so a step that proves a loss is halved.
        After two rounds, it stops when one gains less than `settled`.
        """
        log_density = self.log_marginal(here)
        for done in range(1, _MOST_ROUNDS + 1):
            if until(here.theta):
                break
            surrogate = lambda theta, fixed=here: self.surrogate(theta, fixed)  # noqa: E731
            theta = climb(surrogate, here.theta, spread, until=until)
            for _ in range(_HALVINGS):
                there = self.near(theta, here)
                if (reached := self.log_marginal(there)) >= log_density - _TRUSTED_ERROR:
                    break
                theta = (theta + here.theta) / 2
            else:
                break
            here, log_density, gain = there, reached, reached - log_density
            if done >= _LEAST_ROUNDS and not gain > settled:
                break
        return here
