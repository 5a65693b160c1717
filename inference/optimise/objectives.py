"""What `optimize` maximises, chosen by what can be proved about the model.

Every objective is a log density in the model's own units, with no Jacobian of a constraint.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from latentzoo.gp.conditioning.laplace import Expansion, Laplace
from latentzoo.gp.conditioning.marginal import exact_sites, sites_around
from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.linalg.missing_cells import Gaps
from latentzoo.gp.priors.approximation import DEFAULT_INDUCING, spread_among
from latentzoo.gp.priors.base import KernelPrior
from latentzoo.gp.priors.inducing import InducingPrior
from latentzoo.gp.priors.titsias_bound import collapsed_bound
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.tracing.ima import Penalties, decoder_grams, gram_contrast
from latentzoo.gp.tracing.joint import Execution, Fields, Joint
from latentzoo.gp.tracing.mark import Mark

_NOISE_FLOORS = (0.35, 0.25)  # as shares of the data's sd; higher ones let clusters merge
Limits = Mapping[str, tuple[Any, Any]]  # by site, in unconstrained coordinates


class Parameters(NamedTuple):
    """Everything that the optimiser moves."""

    theta: Any
    locations: dict[str, Any]  # of each latent's inducing points
    log_sd: Any = None  # of the latent inputs, under a variational objective
    weights: Any = None  # each latent's inducing values, under a stochastic one


class Evaluation(NamedTuple):
    log_density: Array  # before any IMA penalty
    marks: dict[str, Mark]
    beliefs: dict[str, Any]  # what is known of each field: sites, or an inducing posterior


class Objective:
    """The joint density of all sites, which needs no structure. Subclasses integrate f out."""

    distributed: str | None = None  # a site whose part of θ is the mean of a distribution
    thinning = 1  # the fields are kept at one draw in so many

    def __init__(self, joint: Joint, ima_weights: Penalties) -> None:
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
        return Execution(density - self.joint.log_jacobian(theta, trace), trace, marks)

    def contrasts(self, evaluation: Evaluation, names: tuple[str, ...]) -> Array:
        _, marks, beliefs = evaluation
        return gram_contrast(decoder_grams([marks[n] for n in names], [beliefs[n] for n in names]))

    def penalty(self, evaluation: Evaluation) -> Any:
        weights = [(names, weight) for names, weight in self.ima_weights.items() if weight]
        return sum(weight * jnp.sum(self.contrasts(evaluation, n)) for n, weight in weights)

    def value(self, point: Parameters, prepared: Any) -> Array:
        evaluation = self.evaluate(point, prepared)
        return evaluation.log_density - self.penalty(evaluation)

    def c_ima(self, point: Parameters, prepared: Any) -> Array:
        """NaN for a model that does not record it."""
        for names in self.ima_weights:
            return jnp.mean(self.contrasts(self.evaluate(point, prepared), names))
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


class ThroughInducingPoints(Objective):
    """It moves the inducing points of the latents that have them, or of all if `always_bound`."""

    def __init__(self, joint: Joint, ima_weights: Penalties, always_bound: bool = False) -> None:
        super().__init__(joint, ima_weights)
        self.always_bound = always_bound
        self._placements = jit_lightly(self._place)
        shapes = jax.eval_shape(self._placements, np.zeros(joint.size))
        self.inducing = sum(placed.shape[0] for _, placed in shapes.values())

    def _place(self, theta: Array) -> dict[str, tuple[Array, Array]]:
        placements = {}
        for name, mark in self.joint.run(theta).marks.items():
            if isinstance(prior := mark.prior, InducingPrior):
                placements[name] = prior.x, prior.locations
            elif self.always_bound:
                x = mark.prior_as(KernelPrior, "the variational bound").x
                placements[name] = x, x[:DEFAULT_INDUCING]
        return placements

    def begin(self, theta: np.ndarray) -> Parameters:
        """Inducing points that were merely some of the rows start spread among them all."""
        locations = {}
        placements = jax.device_get(self._placements(theta)) if self.inducing else {}
        for name, (x, placed) in placements.items():
            on_rows = all((x == point).all(1).any() for point in placed)
            locations[name] = spread_among(x, len(placed)) if on_rows else placed
        return Parameters(theta, locations)


class Marginal(ThroughInducingPoints):
    """log p(y, θ) under a Gaussian likelihood: exact, or bounded through inducing points."""

    def __init__(self, joint: Joint, ima_weights: Penalties, always_bound: bool = False) -> None:
        super().__init__(joint, ima_weights, always_bound)
        self._sites = jit_lightly(partial(exact_sites, joint))
        # A generic point, where two precisions are equal only if they always are.
        sites = jax.device_get(self._sites(np.random.default_rng(0).uniform(-1, 1, joint.size)))
        self.shared = {name: site.shared() for name, site in sites.items()}
        self.gaps = {name: Gaps.find(site.precision) for name, site in sites.items()}

    def annealing(self, theta: np.ndarray) -> list[Limits]:
        """Falling floors on the noise, so that latent inputs find their broad arrangement first.

        A latent's noise is whichever site changes its likelihood's precision the most.
        """

        def log_noise_shares(theta: np.ndarray) -> np.ndarray:
            sites = jax.device_get(self._sites(theta)).values()
            return -np.log([np.mean(s.precision * s.target**2) for s in sites]) / 2

        names, now = list(self.joint.shapes), log_noise_shares(theta)
        moved = (theta + np.isin(np.arange(len(theta)), self.joint.entries(n)) for n in names)
        grads = np.nan_to_num([log_noise_shares(each) - now for each in moved])
        stages: list[dict[str, tuple[Any, Any]]] = [{} for _ in _NOISE_FLOORS]
        for latent, site in enumerate(np.argmax(abs(grads), 0)):
            if abs(grad := grads[site, latent]) > 0.25:  # a log noise has 1, and a log variance ½
                own = theta[self.joint.entries(names[site])]
                for limits, share in zip(stages, _NOISE_FLOORS, strict=True):
                    edge = own + (np.log(share) - now[latent]) / grad
                    limits[names[site]] = (edge, np.inf) if grad > 0 else (-np.inf, edge)
        return [limits for limits in stages if limits]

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

    def __init__(self, joint: Joint, ima_weights: Penalties) -> None:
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
