"""The mass matrix: the Fisher metric of the rows' places, averaged over rotations.

The full metric turns with the latents, so any fixed copy of it goes stale as soon as a cluster or
the whole embedding turns. Its average over rotations is one matrix between rows, applied to each
latent dimension alike, and it does not. It is estimated as the covariance of the score under
simulated data, which asks nothing of a prior but its evidence. With many rows it is kept as a
diagonal plus its smooth, soft directions, so that time and memory stay linear.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from scipy.spatial.distance import cdist

from latentzoo.gp.conditioning.laplace import Expansion
from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.priors.approximation import spread_among
from latentzoo.gp.support.compiling import jit_lightly

from .target import ScaledLatents, Target, share_kept

_MOST_DIRECTIONS = 150
_SOFTEST = 1e-6


class Mass(NamedTuple):
    """A root of the inverse mass matrix. For places, it is diag(rows) (I + V diag(gains) Vᵀ)."""

    rows: Any
    directions: Any  # V
    gains: Any
    others: Any

    @classmethod
    def unit(cls, point: ScaledLatents) -> "Mass":
        rows = len(point.places)
        count = min(rows, _MOST_DIRECTIONS)
        ones = np.ones((rows, 1)), np.ones(len(point.others))
        return cls(ones[0], np.zeros((rows, count)), np.zeros(count), ones[1])

    def shift(self, point: ScaledLatents, step: ScaledLatents) -> ScaledLatents:
        soft = self.directions @ ((step.places.T @ self.directions) * self.gains).T
        places = point.places + self.rows * (step.places + soft)
        white = jax.tree.map(jnp.add, point.white, step.white)
        return ScaledLatents(places, point.others + self.others * step.others, white)


class Fisher:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._score = jit_lightly(self._simulated_score)

    def _simulated_score(
        self,
        point: ScaledLatents,
        expansion: Expansion | None,
        blur: Array,
        noise: dict[str, Array],
    ) -> tuple[Array, Array]:
        """The score of data simulated at the point, and the curvature of each place's prior."""
        target = self.target
        theta = target.theta(point)[0]
        marks, data = target.unpenalised.run(theta).marks, {}
        for name, site in target.sites(theta, expansion).items():
            site = site._replace(precision=site.precision * share_kept(site, blur))
            scatter = noise[name][1] / jnp.where(site.precision > 0, site.root, 1)
            data[name] = Sites(site.precision, marks[name].prior.draw(noise[name][0]) + scatter)

        def evidence(point: ScaledLatents) -> Array:
            marks = target.unpenalised.run(target.theta(point)[0]).marks
            terms = (target.log_evidence(marks[name], site) for name, site in data.items())
            return sum(terms, jnp.zeros(()))

        def prior(places: Array) -> Array:
            return target.unpenalised.log_density(target.theta(point._replace(places=places))[0])

        curvature = jax.jvp(jax.grad(prior), (point.places,), (-jnp.ones_like(point.places),))[1]
        return jax.grad(evidence)(point).places, curvature

    def mass(
        self,
        points: Sequence[ScaledLatents],
        expansion: Expansion | None,
        blur: float,
        effort: int,
        rng: np.random.Generator,
    ) -> Mass:
        """For the places, averaged over some points of one chain, from `effort` scores each way."""
        mass, shapes = Mass.unit(points[0]), self.target.joint.field_shapes
        rows, latent_dim = self.target.shape
        scores, prior = [], np.zeros(rows)
        count = -(-max(effort * len(mass.gains), 400) // latent_dim)
        for number in range(count):
            noise = {name: rng.normal(size=(2, *shape)) for name, shape in shapes.items()}
            score, curvature = jax.device_get(
                self._score(points[number % len(points)], expansion, blur, noise)
            )
            if np.isfinite(score).all():
                scores.append(score)
                prior += np.abs(curvature).mean(1) / count
        if not scores:
            return mass
        simulated = np.hstack(scores) / np.sqrt(len(scores) * latent_dim)
        scale = 1 / np.sqrt(np.sum(simulated**2, 1) + prior + _SOFTEST)[:, None]
        basis = np.linalg.qr(_smooth_functions(points[-1].places, len(mass.gains)) / scale)[0]
        seen, steps = simulated.T @ (scale * basis), scale * basis
        stiffness, axes = np.linalg.eigh(seen.T @ seen + (steps.T * prior) @ steps)
        gains = np.maximum(stiffness, _SOFTEST) ** -0.5 - 1
        return mass._replace(rows=scale, directions=basis @ axes, gains=gains)


def _smooth_functions(places: np.ndarray, count: int) -> np.ndarray:
    """Displacements of the rows, in each column. They sum to a shift of all rows together."""
    if count == len(places):
        return np.eye(count)
    gaps = cdist(places, spread_among(places, count), "sqeuclidean")
    nearest = gaps.min(1, keepdims=True)
    bumps = np.exp(-(gaps - nearest) / (2 * nearest.max() + _SOFTEST**2))
    return bumps / bumps.sum(1, keepdims=True)
