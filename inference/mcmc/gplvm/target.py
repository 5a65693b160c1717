"""A GPLVM's posterior, in coordinates that suit it.

The latents are measured in lengthscales, so that the likelihood does not tie them to those. Under a
Gaussian likelihood f is integrated out. Otherwise it is whitened, as in the Riemannian variant.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax import numpy as jnp

from latentzoo.gp.conditioning.dynamics import RoughCopy
from latentzoo.gp.conditioning.laplace import Expansion, Laplace, log_near_anchor
from latentzoo.gp.conditioning.marginal import exact_sites
from latentzoo.gp.conditioning.structure import Structure, analyse
from latentzoo.gp.kernels.base import lengthscale_of
from latentzoo.gp.linalg.gaussian_sites import Sites, standard_normal_log_density
from latentzoo.gp.linalg.missing_cells import Gaps
from latentzoo.gp.priors.base import KernelPrior, Whitenable
from latentzoo.gp.priors.inducing import InducingPrior
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.tracing.ima import deferring_ima
from latentzoo.gp.tracing.joint import Fields, Joint, base_distribution, site_log_density

_LEAST_PRECISION = 1e-12
_DYNAMICS = 3  # the work of smoothing, in factorisations


class ScaledLatents(NamedTuple):
    places: Any  # of the rows, (rows, latent dimensions)
    others: Any  # the rest of θ
    white: Fields  # empty where f is integrated out


class Density(NamedTuple):
    """The two terms of the log posterior, of which only the likelihood is tempered."""

    log_prior: Array
    log_likelihood: Array
    fields: Fields


class Target:
    def __init__(self, joint: Joint, structure: Structure) -> None:
        assert joint.embedding and joint.latent_inputs
        self.site, self.decoders = joint.latent_inputs, joint.embedding.decoders
        self._pooled = joint.embedding.lengthscale if joint.embedding.pooled else None
        self.joint, self.integrated = joint, structure.gaussian
        self._costed = self.decoders if self._pooled else self.decoders[:1]
        self._own = joint.entries(self.site)
        self._rest = np.delete(np.arange(joint.size), self._own)
        rows = joint.shapes[self.site][0]
        self.shape = rows, len(self._own) // rows
        self.unpenalised = joint if self.integrated else deferring_ima(joint.model)[0]
        gaussian = self.integrated or analyse(self.unpenalised).gaussian
        self.laplace = None if gaussian else Laplace(self.unpenalised)
        jax.eval_shape(self._inspect, np.zeros(joint.size))
        self._lengthscale = jit_lightly(self.lengthscales)
        self.anywhere = np.random.default_rng(0).uniform(-1, 1, joint.size)  # a generic θ
        self._shared: dict[str, bool] = {}
        self._gaps: dict[str, Gaps | None] = {}
        if gaussian:
            sites = jax.device_get(jit_lightly(self.sites)(self.anywhere, None))
            self._shared = {name: sites[name].shared() for name in self.decoders}
            self._gaps = {name: Gaps.find(site.precision) for name, site in sites.items()}

    def _theta(self, z: Array, others: Array) -> Array:
        order = np.argsort(np.concatenate([self._own, self._rest]))
        return jnp.concatenate([z.ravel(), others])[order]

    def _inspect(self, theta: Array) -> None:
        _, trace, marks = self.unpenalised.run(theta)
        support = base_distribution(trace[self.site]["fn"]).support
        self.unbounded = getattr(support, "base_constraint", support) is dist.constraints.real
        prior = marks[self.decoders[0]].prior
        self.outputs = sum(marks[name].field_shape[1] for name in self._costed)
        self.rank = len(prior.locations) if isinstance(prior, InducingPrior) else prior.rows

    @property
    def factorisations(self) -> float:
        """Roughly, the work of one evaluation, where a Gaussian table with no gaps has 1."""
        return sum(map(self._factorisations, self._costed)) + _DYNAMICS * len(self.joint.stand_ins)

    def _factorisations(self, decoder: str) -> float:
        shared, outputs = self._shared.get(decoder), self.joint.field_shapes[decoder][1]
        if self.integrated:
            return 1 if shared else 1 + outputs / (4 if self._gaps[decoder] else 1)
        return 6 if shared else 4 + 1.5 * outputs

    def lengthscales(self, others: Array) -> Array:
        """Any positive function of the other parameters would be a valid change of variables."""
        _, trace, marks = self.unpenalised.run(self._theta(jnp.zeros(self.shape), others))
        ones = jnp.ones(self.shape[1])
        kernel = marks[self.decoders[0]].prior_as(KernelPrior, "an embedding").kernel
        scale = trace[self._pooled]["value"] if self._pooled else lengthscale_of(kernel)
        scale = jnp.asarray(scale, float)
        return jnp.abs(scale) * ones if self.unbounded and scale.ndim < 2 else ones

    def scales(self, others: Array) -> Array:
        """The other parameters, and then the log lengthscales, sorted because the axes can swap."""
        return jnp.concatenate([others, jnp.sort(jnp.log(self.lengthscales(others)))])

    def stretch(self, others: np.ndarray) -> np.ndarray:
        """The change in the other parameters that adds 1 to each log lengthscale, or nearly."""
        moved = [np.log(self._lengthscale(others + step)) for step in np.eye(len(others))]
        slopes = np.reshape(moved, (-1, self.shape[1])) - np.log(self._lengthscale(others))
        return np.linalg.pinv(np.nan_to_num(slopes)).T

    def split(self, theta: np.ndarray) -> ScaledLatents:
        """The parts of any vector that is laid out like θ, as they are."""
        white = {} if self.integrated else self.joint.zero_fields()
        return ScaledLatents(theta[self._own].reshape(self.shape), theta[self._rest], white)

    def point(self, theta: np.ndarray) -> ScaledLatents:
        z, others, white = self.split(theta)
        return ScaledLatents(z / np.asarray(self._lengthscale(others)), others, white)

    def theta(self, point: ScaledLatents) -> tuple[Array, Array]:
        """θ, and the log determinant of its derivative."""
        scale = self.lengthscales(point.others)
        return self._theta(point.places * scale, point.others), self.shape[0] * jnp.log(scale).sum()

    def sites(self, theta: Array, expansion: Expansion | None) -> dict[str, Sites]:
        if expansion is not None:
            return expansion.at(theta)[0]
        exact = exact_sites(self.unpenalised, theta).items()
        return {name: site.slim(self._shared.get(name, False)) for name, site in exact}

    def log_prior(self, point: ScaledLatents) -> Array:
        theta, total = self.theta(point)
        trace = self.unpenalised.run(theta).trace
        total += sum(jnp.sum(site_log_density(trace[name])) for name in self.joint.shapes)
        total += self.joint.log_jacobian(theta, trace)
        return total + sum(map(standard_normal_log_density, point.white.values()))

    def prior_curvature(self, others: Array, directions: Array) -> Array:
        """At the origin, for each axis and each of these displacements of the rows."""
        origin = jnp.zeros(self.shape)
        if self.joint.stand_ins:
            copy = RoughCopy.of(self.unpenalised.run(self._theta(origin, others)).trace[self.site])
            assert copy is not None
            return self.lengthscales(others)[:, None] ** 2 * copy.stiffness(directions)
        grad = jax.grad(lambda places: self.log_prior(ScaledLatents(places, others, {})))
        by_place = jax.jvp(grad, (origin,), (-jnp.ones(self.shape),))[1]
        return jnp.abs(jnp.nan_to_num(by_place, posinf=0, neginf=0)).T @ directions**2

    def density(self, point: ScaledLatents, expansion: Expansion | None, blur: Array) -> Density:
        """The posterior's, if `blur` is zero. Only an integrated f can be blurred."""
        log_prior = self.log_prior(point)
        if self.integrated:
            return Density(log_prior, self.log_blurred(point, None, blur) - log_prior, {})
        theta, volume = self.theta(point)
        marks, fields = self.unpenalised.run(theta).marks, {}
        for name, sites in self.sites(theta, expansion).items():
            prior = marks[name].prior_as(Whitenable, "the tuned route")
            whitening = prior.whitening(sites)
            white = whitening.to_white(point.white[name])
            fields[name] = whitening.draw(white)
            volume += whitening.log_det + standard_normal_log_density(white)
        return Density(
            log_prior, self.joint.log_density(theta, fields) + volume - log_prior, fields
        )

    def log_blurred(self, point: ScaledLatents, expansion: Expansion | None, blur: Array) -> Array:
        """With f integrated out under its sites, to which `blur` adds noise."""
        theta, total = self.theta(point)
        sites = self.sites(theta, expansion)
        density, _, marks = self.unpenalised.run(theta, {n: s.target for n, s in sites.items()})
        if expansion is not None:
            density = log_near_anchor(self.unpenalised, theta, expansion)
        for name, site in sites.items():
            noisier, log_kept = blurred(site, blur)
            total += marks[name].prior.log_evidence(noisier, self._gaps.get(name)) + log_kept / 2
        return density + total


def axes_scaled(stretch: Any) -> Any:
    """From `Target.stretch`, whether each of the other parameters sets each axis's lengthscale."""
    return abs(stretch) > 1e-6


def blurred(sites: Sites, blur: Array) -> tuple[Sites, Array]:
    """With added noise whose sd is `blur` times the size of the data.

    Also the log of the share of its precision that each cell keeps, summed.
    """
    precision, target = sites
    copies = target.size // precision.size
    size = jnp.sum(precision * target**2) / jnp.maximum(copies * precision.sum(), _LEAST_PRECISION)
    kept = 1 / (1 + precision * blur**2 * size)
    return Sites(kept * precision, target), copies * jnp.sum(jnp.log(kept))
