"""The density that the block sampler runs on.

Gaussian sites t approximate the likelihood. Standard normal noise u is mapped to a draw g of the
prior times the sites, and the chain runs on

    log π(θ, u) = log ∫ t(g) p(g | θ) dg - ½ |u|² + w,    w = log p(y, θ | g) - log t(g),

whose marginal in (θ, g) is the posterior whatever the sites are. Good sites make w nearly flat in
u, so θ moves almost as if g were integrated out. For a Gaussian likelihood it is, and u is absent.
Where a prior takes sites only approximately, w also holds the log weight that makes up for it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from latentzoo.gp.conditioning.laplace import Expansion, log_surrogate
from latentzoo.gp.conditioning.marginal import exact_sites, log_marginal
from latentzoo.gp.linalg.gaussian_sites import Conditioned, Sites
from latentzoo.gp.linalg.pivoted import Pivots
from latentzoo.gp.priors.base import weighted_field
from latentzoo.gp.tracing.joint import Fields, Joint

_LEAST_PRECISION = 1e-12  # relative to the largest, for rows that are not observed


class BlockPoint(NamedTuple):
    """θ and the noise, with what has been computed from them."""

    theta: Any
    white: Any
    conditioned: dict[str, Any]  # each field's factorised prior times sites, at θ
    fields: Fields
    evidence: Array
    correction: Array  # w

    @property
    def log_density(self) -> Array:
        """Less the noise's own."""
        return self.evidence + self.correction


@dataclass(frozen=True, eq=False)
class Target:
    """With `pivots`, this is the density under the stand-in, and `completed` gives the true one."""

    joint: Joint
    expansion: Expansion | None  # None if the likelihood is Gaussian, and so is its own sites
    pivots: Pivots

    @property
    def noise_shapes(self) -> dict[str, Any]:
        if self.pivots.chosen:
            return self.joint.field_shapes
        return self.joint.noise_shapes if self.expansion or self.joint.inexact else {}

    def noise(self, white: Array) -> Fields:
        shapes = sorted(self.noise_shapes.items())
        ends = np.cumsum([math.prod(shape) for _, shape in shapes], dtype=int)
        parts = zip(shapes, jnp.split(white, ends[:-1]), strict=False)
        return {name: part.reshape(shape) for (name, shape), part in parts}

    def _sites(self, theta: Array) -> dict[str, Sites]:
        if self.expansion is not None:
            return self.expansion.at(theta)[0]
        return {
            name: Sites(jnp.maximum(precision, _LEAST_PRECISION * precision.max()), target)
            for name, (precision, target) in exact_sites(self.joint, theta).items()
        }

    def _priors(self, theta: Array) -> dict[str, tuple[Any, Sites]]:
        marks = self.joint.run(theta).marks
        return {name: (marks[name].prior, sites) for name, sites in self._sites(theta).items()}

    def _conditioned(self, theta: Array) -> dict[str, Any]:
        return {
            name: prior.leading(sites, self.pivots)
            if self.pivots.chosen
            else prior.condition(sites)
            for name, (prior, sites) in self._priors(theta).items()
        }

    def _correction(
        self, theta: Array, drawn: dict[str, tuple[Array, Any]]
    ) -> tuple[Array, Fields]:
        """From each field and its log weight."""
        fields, sites = {n: field for n, (field, _) in drawn.items()}, self._sites(theta)
        approximation = sum(sites[n].log_density(g) - excess for n, (g, excess) in drawn.items())
        return self.joint.log_density(theta, fields) - approximation, fields

    def given(self, theta: Array, white: Array, conditioned: dict[str, Any]) -> BlockPoint:
        """It makes no factorisation."""
        drawn = {n: weighted_field(conditioned[n], u) for n, u in self.noise(white).items()}
        correction, fields = self._correction(theta, drawn)
        evidence = sum((each.log_evidence() for each in conditioned.values()), jnp.zeros(()))
        return BlockPoint(theta, white, conditioned, fields, evidence, correction)

    def at(self, theta: Array, white: Array) -> BlockPoint:
        if not self.noise_shapes:
            evidence = log_marginal(self.joint, theta)
            return BlockPoint(theta, white, {}, {}, evidence, jnp.zeros(()))
        return self.given(theta, white, self._conditioned(theta))

    def completed(self, point: BlockPoint) -> BlockPoint:
        """The true density, at a point of the stand-in's."""
        if not self.pivots.chosen:
            return point
        conditioned = {
            name: prior.completed(point.conditioned[name], sites, self.pivots)
            for name, (prior, sites) in self._priors(point.theta).items()
        }
        return self.given(point.theta, point.white, conditioned)

    def standing_in(self, point: BlockPoint) -> BlockPoint:
        """The reverse of `completed`."""
        return self.given(*point[:2], {n: each.leading for n, each in point.conditioned.items()})

    def blank(self) -> BlockPoint:
        """Zeros of the right shapes."""
        size = sum(map(math.prod, self.noise_shapes.values()))
        shapes = jax.eval_shape(
            lambda *at: self.completed(self.at(*at)), np.zeros(self.joint.size), np.zeros(size)
        )
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

    def log_density(self, theta: Array, white: Array) -> Array:
        """That of `at`, in the form that is quickest to differentiate in reverse."""
        if self.pivots.chosen:
            return self.at(theta, white).log_density
        noise = self.noise(white)
        drawn = {n: p.whitened(sites, noise[n]) for n, (p, sites) in self._priors(theta).items()}
        return self._correction(theta, drawn)[0]

    def rescaled_from(self, reference: Array) -> Callable[[Array, Array], Array]:
        """`log_density`, if θ only scales each field, and its sites, from what they are there."""
        assert self.expansion is not None
        stretch, conditioned = self.expansion.stretch, self._conditioned(reference)
        conditioned |= {
            n: each.for_many_draws()
            for n, each in conditioned.items()
            if isinstance(each, Conditioned)
        }

        def log_density(theta: Array, white: Array) -> Array:
            scales = zip(
                self.noise(white).items(), jnp.exp(stretch @ (theta - reference)), strict=True
            )
            drawn = {}
            for (name, noise), scale in scales:
                field, weight = weighted_field(conditioned[name], noise)
                drawn[name] = scale * field, weight
            return self._correction(theta, drawn)[0]

        return log_density

    def log_surrogate(self, theta: Array, white: Array) -> Array:
        """Nearly the marginal density of θ."""
        if self.expansion is None:
            return log_marginal(self.joint, theta)
        if self.pivots.chosen:
            return self.log_density(theta, white)
        return log_surrogate(self.joint, theta, self.expansion)
