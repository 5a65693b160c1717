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

from latentzoo.gp.conditioning.laplace import Expansion, Laplace, log_near_anchor
from latentzoo.gp.conditioning.marginal import exact_sites
from latentzoo.gp.conditioning.structure import Structure, analyse
from latentzoo.gp.kernels.base import lengthscale_of
from latentzoo.gp.linalg.gaussian_sites import Sites, standard_normal_log_density
from latentzoo.gp.linalg.missing_cells import Gaps
from latentzoo.gp.priors.base import KernelPrior, Whitenable
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.tracing.ima import deferring_ima
from latentzoo.gp.tracing.joint import Fields, Joint, base_distribution
from latentzoo.gp.tracing.mark import Mark

_LEAST_PRECISION = 1e-12


class ScaledLatents(NamedTuple):
    places: Any  # of the rows, (rows, latent dimensions)
    others: Any  # the rest of θ
    white: Fields  # empty where f is integrated out


class Target:
    def __init__(self, joint: Joint, structure: Structure) -> None:
        assert joint.embedding
        self.site, (self.decoder, *_) = joint.embedding[:2]
        self.joint, self.integrated = joint, structure.gaussian
        self._own = joint.entries(self.site)
        self._rest = np.delete(np.arange(joint.size), self._own)
        rows = joint.shapes[self.site][0]
        self.shape = rows, len(self._own) // rows
        self.unpenalised = joint if self.integrated else deferring_ima(joint.model)[0]
        gaussian = self.integrated or analyse(self.unpenalised).gaussian
        self.laplace = None if gaussian else Laplace(self.unpenalised)
        self.unbounded: bool
        self._lengthscale = jit_lightly(self._lengthscales)
        jax.eval_shape(self._lengthscale, np.zeros(len(self._rest)))
        self._shared: dict[str, bool] = {}
        self._gaps: dict[str, Gaps | None] = {}
        if gaussian:
            anywhere = np.random.default_rng(0).uniform(-1, 1, joint.size)
            sites = jax.device_get(jit_lightly(self.sites)(anywhere, None))
            self._shared = {name: site.shared() for name, site in sites.items()}
            self._gaps = {name: Gaps.find(site.precision) for name, site in sites.items()}

    def _theta(self, z: Array, others: Array) -> Array:
        order = np.argsort(np.concatenate([self._own, self._rest]))
        return jnp.concatenate([z.ravel(), others])[order]

    def _lengthscales(self, others: Array) -> Array:
        """Any positive function of the other parameters would be a valid change of variables."""
        _, trace, marks = self.joint.run(self._theta(jnp.zeros(self.shape), others))
        site, ones = trace[self.site], jnp.ones(self.shape[1])
        support = base_distribution(site["fn"]).support
        self.unbounded = getattr(support, "base_constraint", support) is dist.constraints.real
        kernel = marks[self.decoder].prior_as(KernelPrior, "an embedding").kernel
        scale = jnp.asarray(lengthscale_of(kernel), float)
        return jnp.abs(scale) * ones if self.unbounded and scale.ndim < 2 else ones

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
        scale = self._lengthscales(point.others)
        return self._theta(point.places * scale, point.others), self.shape[0] * jnp.log(scale).sum()

    def sites(self, theta: Array, expansion: Expansion | None) -> dict[str, Sites]:
        return exact_sites(self.unpenalised, theta) if expansion is None else expansion.at(theta)[0]

    def log_evidence(self, mark: Mark, sites: Sites) -> Array:
        return mark.prior.log_evidence(sites, self._gaps.get(mark.name))

    def log_density(
        self, point: ScaledLatents, expansion: Expansion | None, blur: Array
    ) -> tuple[Array, Fields]:
        """The posterior's, if `blur` is zero. Only an integrated f can be blurred."""
        if self.integrated:
            return self.log_blurred(point, None, blur), {}
        theta, volume = self.theta(point)
        marks, fields = self.joint.run(theta).marks, {}
        for name, (precision, target) in self.sites(theta, expansion).items():
            slim = precision[:, :1] if self._shared.get(name) else precision
            whitening = (
                marks[name].prior_as(Whitenable, "the tuned route").whitening(Sites(slim, target))
            )
            white = whitening.to_white(point.white[name])
            fields[name] = whitening.draw(white)
            volume += whitening.log_det + standard_normal_log_density(white)
        return self.joint.log_density(theta, fields) + volume, fields

    def log_blurred(self, point: ScaledLatents, expansion: Expansion | None, blur: Array) -> Array:
        """With f integrated out under its sites, to which `blur` adds noise."""
        theta, total = self.theta(point)
        sites = self.sites(theta, expansion)
        density, _, marks = self.unpenalised.run(theta, {n: s.target for n, s in sites.items()})
        if expansion is not None:
            density = log_near_anchor(self.unpenalised, theta, expansion)
        for name, site in sites.items():
            kept = share_kept(site, blur)
            total += self.log_evidence(marks[name], Sites(kept * site.precision, site.target))
            total += jnp.sum(jnp.log(kept)) / 2
        return density + total


def share_kept(sites: Sites, blur: Array) -> Array:
    """Of each precision, once noise is added whose sd is `blur` times the size of the data."""
    precision, target = sites
    size = jnp.sum(precision * target**2) / jnp.maximum(precision.sum(), _LEAST_PRECISION)
    return 1 / (1 + precision * blur**2 * size)
