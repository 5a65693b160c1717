"""What `optimize` maximises, chosen by what can be proved about the model.

Every objective is a log density in the model's own units, with no Jacobian of a constraint.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from numpyro.distributions.transforms import biject_to

from latentzoo.gp.conditioning.laplace import Expansion, Laplace
from latentzoo.gp.conditioning.marginal import exact_sites, sites_around
from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.linalg.missing_cells import Gaps
from latentzoo.gp.priors.approximation import DEFAULT_INDUCING, spread_among
from latentzoo.gp.priors.base import KernelPrior
from latentzoo.gp.priors.inducing import InducingPrior
from latentzoo.gp.priors.titsias_bound import collapsed_bound
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.tracing.ima import row_contrasts
from latentzoo.gp.tracing.joint import Execution, Fields, Joint
from latentzoo.gp.tracing.mark import Mark

_NOISE_FLOORS = (0.35, 0.25)  # as shares of the data's sd; higher ones let clusters merge
Limits = Mapping[str, tuple[Any, Any]]  # by site, in unconstrained coordinates


class Parameters(NamedTuple):
    """Everything that the optimiser moves."""

    theta: Any
    locations: dict[str, Any]  # of each latent's inducing points
    log_sd: Any = None  # of the latent inputs, under a variational objective


class Evaluation(NamedTuple):
    log_density: Array  # before any IMA penalty
    marks: dict[str, Mark]
    beliefs: dict[str, Any]  # what is known of each field: sites, or an inducing posterior


class Objective:
    """The joint density of all sites, which needs no structure. Subclasses integrate f out."""

    distributed: str | None = None  # a site whose part of θ is the mean of a distribution

    def __init__(self, joint: Joint, ima_weights: dict[str, float]) -> None:
        self.joint, self.ima_weights = joint, ima_weights

    def begin(self, theta: np.ndarray) -> Parameters:
        return Parameters(theta, {})

    def annealing(self, theta: np.ndarray) -> list[Limits]:
        """Limits to climb within, one after another, before climbing freely."""
        return []

    def prepare(self, theta: np.ndarray) -> Any:
        """Work that cannot be compiled or differentiated, whose result `evaluate` receives."""
        return None

    def evaluate(self, point: Parameters, prepared: Any) -> Evaluation:
        return Evaluation(self.run(point.theta, {}).log_density, {}, {})

    def run(self, theta: Array, fields: Fields) -> Execution:
        density, trace, marks = self.joint.run(theta, fields)
        for name, free in self.joint.unflatten(theta).items():
            transform = biject_to(trace[name]["fn"].support)
            density -= jnp.sum(transform.log_abs_det_jacobian(free, trace[name]["value"]))
        return Execution(density, trace, marks)

    def contrasts(self, evaluation: Evaluation, name: str) -> Array:
        return row_contrasts(evaluation.marks[name], evaluation.beliefs[name])

    def value(self, point: Parameters, prepared: Any) -> Array:
        evaluation = self.evaluate(point, prepared)
        weights = [(name, weight) for name, weight in self.ima_weights.items() if weight]
        penalty = sum(weight * jnp.sum(self.contrasts(evaluation, n)) for n, weight in weights)
        return evaluation.log_density - penalty

    def c_ima(self, point: Parameters, prepared: Any) -> Array:
        """NaN for a model that does not record it."""
        for name in self.ima_weights:
            return jnp.mean(self.contrasts(self.evaluate(point, prepared), name))
        return self.joint.run(point.theta).trace.get("c_ima", {"value": jnp.nan})["value"]

    def draws(self, point: Parameters, prepared: Any, key: Array) -> tuple[Array, Fields]:
        """The θ and fields that the fit keeps, stacked. For a mode, there is one of each."""
        _, marks, beliefs = self.evaluate(point, prepared)
        means = {name: _mean_field(marks[name], belief) for name, belief in beliefs.items()}
        return jax.tree.map(lambda each: each[None], (point.theta, means))


def _mean_field(mark: Mark, belief: Any) -> Any:
    if isinstance(belief, Sites):
        precision = jnp.broadcast_to(belief.precision, belief.target.shape)
        return mark.mean_given(Sites(precision, belief.target))
    assert isinstance(mark.prior, InducingPrior)
    return mark.prior.low_rank().features @ belief.mean


class Marginal(Objective):
    """log p(y, θ) under a Gaussian likelihood: exact, or bounded through inducing points."""

    def __init__(
        self, joint: Joint, ima_weights: dict[str, float], always_bound: bool = False
    ) -> None:
        super().__init__(joint, ima_weights)
        self.always_bound = always_bound
        self._survey = jit_lightly(self._look)
        # A generic point, where two precisions are equal only if they always are.
        anywhere = np.random.default_rng(0).uniform(-1, 1, joint.size)
        sites, placements = jax.device_get(self._survey(anywhere))
        self.shared = {name: site.shared() for name, site in sites.items()}
        self.gaps = {name: Gaps.find(site.precision) for name, site in sites.items()}
        self.inducing = sum(len(placed) for _, placed in placements.values())

    def _look(self, theta: Array) -> tuple[dict[str, Sites], dict[str, tuple[Array, Array]]]:
        placements = {}
        for name, mark in self.joint.run(theta).marks.items():
            if isinstance(prior := mark.prior, InducingPrior):
                placements[name] = prior.x, prior.locations
            elif self.always_bound:
                x = mark.prior_as(KernelPrior, "the variational bound").x
                placements[name] = x, x[:DEFAULT_INDUCING]
        return exact_sites(self.joint, theta), placements

    def begin(self, theta: np.ndarray) -> Parameters:
        """Inducing points that were merely some of the rows start spread among them all."""
        locations = {}
        for name, (x, placed) in jax.device_get(self._survey(theta)[1]).items():
            on_rows = all((x == point).all(1).any() for point in placed)
            locations[name] = spread_among(x, len(placed)) if on_rows else placed
        return Parameters(theta, locations)

    def annealing(self, theta: np.ndarray) -> list[Limits]:
        """Falling floors on the noise, so that latent inputs find their broad arrangement first.

        The noise is whichever site changes the likelihood's precision the most.
        """

        def log_noise_share(theta: np.ndarray) -> float:
            sites = jax.device_get(self._survey(theta)[0]).values()
            return -float(np.log(np.mean([np.mean(s.precision * s.target**2) for s in sites]))) / 2

        places = jax.device_get(jax.jit(self.joint.unflatten)(np.arange(len(theta))))
        now, grads = log_noise_share(theta), {}
        for name, entries in places.items():
            grads[name] = log_noise_share(theta + np.isin(np.arange(len(theta)), entries)) - now
        name = max(grads, key=lambda name: abs(np.nan_to_num(grads[name])))
        if not abs(grad := grads[name]) > 0.25:  # a log noise has 1, and a log variance has ½
            return []
        edges = (theta[places[name]].ravel() + (np.log(s) - now) / grad for s in _NOISE_FLOORS)
        return [{name: (edge, np.inf) if grad > 0 else (-np.inf, edge)} for edge in edges]

    def uncertain_inputs(
        self, point: Parameters, execution: Execution
    ) -> tuple[Array, dict[str, tuple[Array, Array]]]:
        """A term of the objective, and the mean and variance of each latent's uncertain inputs."""
        return jnp.zeros(()), {}

    def evaluate(self, point: Parameters, prepared: Any) -> Evaluation:
        beliefs: dict[str, Any] = exact_sites(self.joint, point.theta)
        execution = self.run(point.theta, {name: site.target for name, site in beliefs.items()})
        extra, moments = self.uncertain_inputs(point, execution)
        total, marks = execution.log_density + extra, dict(execution.marks)
        for name, sites in list(beliefs.items()):
            prior: Any = marks[name].prior
            slim = sites.slim(self.shared[name])
            if name in point.locations:
                x, variance = moments.get(name, (prior.x, None))
                prior = InducingPrior(prior.kernel, x, point.locations[name], prior.jitter)
                marks[name] = replace(marks[name], prior=prior)
                evidence, beliefs[name] = collapsed_bound(prior, slim, variance)
            else:
                evidence, beliefs[name] = prior.log_evidence(sites, self.gaps[name]), slim
            total += evidence
        return Evaluation(total, marks, beliefs)


class LaplaceMarginal(Objective):
    """log p(y, θ) by Laplace's method, for a likelihood that is pointwise but not Gaussian."""

    def __init__(self, joint: Joint, ima_weights: dict[str, float]) -> None:
        super().__init__(joint, ima_weights)
        self.laplace = Laplace(joint)

    def prepare(self, theta: np.ndarray) -> Expansion:
        return self.laplace.mode(theta)

    def evaluate(self, point: Parameters, prepared: Expansion) -> Evaluation:
        def newton(fields: Fields, theta: Array) -> Fields:
            marks, sites = self.joint.run(theta).marks, sites_around(self.joint, theta, fields)
            return {name: marks[name].prior.mean_given(site)[0] for name, site in sites.items()}

        # At the mode a Newton step forgets its start, so one step has the mode's derivative in θ.
        fixed = jax.lax.stop_gradient(point.theta)
        polished = jax.lax.fori_loop(0, 2, lambda _, g: newton(g, fixed), prepared.anchor)
        mode = newton(polished, point.theta)
        sites = sites_around(self.joint, point.theta, mode)
        total, _, marks = self.run(point.theta, mode)
        for name, site in sites.items():
            total += marks[name].prior.log_evidence(site) - site.log_density(mode[name])
        return Evaluation(total, marks, sites)
