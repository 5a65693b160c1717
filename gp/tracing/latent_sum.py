"""`latent_sum`: the mark on a sum of Gaussian terms, and its three variants."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax import numpy as jnp

from ..linalg.gaussian_sites import Sites, standard_normal_log_density
from ..sums import reading
from ..sums.components import Component
from ..sums.prior import SumPrior, Terms
from ..sums.term import Smooth, Term
from ..support.data import Data
from .latent_gp import require_float64
from .mark import Gaussian, Mark, latent, sample_gaussian


def latent_sum(name: str, *terms: Term, offset: Data = 0.0) -> Array:
    """Draw a linear predictor, offset + Σ terms, and mark it as one Gaussian latent.

    Each term is also a site, under its own name and on its own levels. The block sampler conditions
    on all the terms together, and a Gaussian likelihood integrates them all out.

    Args:
        name: the site that holds the sum.
        terms: from `latentzoo.terms`, all with the same rows.
        offset: one number, or one for each row.

    Returns:
        The sum at each row.
    """
    require_float64()
    if not terms or not all(isinstance(term, Term) for term in terms):
        raise TypeError(f"latent_sum {name!r} takes one or more terms from latentzoo.terms")
    (repeated, count), *_ = Counter([name, *(term.name for term in terms)]).most_common()
    if count > 1:
        raise ValueError(f"a sum and its terms need distinct names, but {repeated!r} is repeated")
    prior = SumPrior(terms)
    for term in terms:
        if (rows := len(term.design.weights)) != prior.rows:
            raise ValueError(
                f"term {term.name!r} has {rows} rows, but {terms[0].name!r} has {prior.rows}"
            )
    try:
        mean = reading.numbers("offset", offset if np.ndim(offset) else offset * np.ones(1))[0]
    except ValueError as error:
        raise ValueError(f"the sum {name!r}: {error}") from None
    if mean.shape not in ((1, 1), (prior.rows, 1)):
        raise ValueError(f"the offset of {name!r} has shape {np.shape(offset)}, for {rows} rows")
    means = (t.design.times(t.mean[:, None]) for t in terms if t.mean is not None)
    return latent(SumMark(name, prior, sum(means, mean)[:, 0]))


@dataclass(frozen=True, eq=False)
class SumMark(Mark):
    """Its field is the sum at the rows, or else the `Terms`, which determine that.

    A model's density reads only the sum. So where the terms are not known, their sites are zero.
    """

    prior: SumPrior
    has_white = True

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.prior.terms

    def smooths(self) -> dict[str, Smooth]:
        return {name: each for term in self.terms for name, each in term.smooths().items()}

    def value_of(self, field: Any) -> Array:
        if isinstance(field, dict):
            field = sum(self.prior.at_rows(field).values())
        return super().value_of(field)

    def record(self, field: Any, sampled: tuple[str, ...] = ()) -> Array:
        for term in self.terms:
            values = field[term.name] if isinstance(field, dict) else jnp.zeros((term.size, 1))
            if term.name not in sampled:
                numpyro.deterministic(term.name, _site_value(term, values))
        return super().record(field)

    def field_in(self, draw: Mapping[str, Array]) -> Terms:
        return {term.name: _less_mean(term, draw[term.name]) for term in self.terms}

    def value_in(self, draw: Mapping[str, Array]) -> Array:
        return self.value_of(self.field_in(draw))

    def terms_at_rows(self, field: Terms) -> dict[str, Array]:
        values = {t.name: _site_value(t, field[t.name]).reshape(-1, 1) for t in self.terms}
        return {name: each[:, 0] for name, each in self.prior.at_rows(values).items()}

    def draw_given(self, sites: Sites, key: Array) -> Terms:
        return self.prior.terms_given(sites, key)

    def mean_given(self, sites: Sites) -> Terms:
        return self.prior.terms_given(sites, None)

    def predict(self, field: Terms, new: Any, key: Array, joint: bool) -> Terms:
        return self.prior.extend(new.prior, field, key, joint)

    def sample_noncentered(self) -> Array:
        def values(term: Term) -> Array:
            white = sample_gaussian(
                f"{term.name}_white", dist.Normal().expand([term.noise()]).to_event()
            )
            return term.root_times(white[:, None]) + _sample_flat(term)

        return self.record({term.name: values(term) for term in self.terms})

    def sample_centered(self) -> Array:
        """A term that has no density of its own is sampled in its components' free coordinates."""
        direct = tuple(term.name for term in self.terms if _is_direct(term))
        return self.record(
            {t.name: _sample_centered(t, t.name in direct) for t in self.terms}, direct
        )

    def sample_whitened(self, sites: Sites) -> Array:
        """The noise of the sum given the sites, with a density that gives the terms their prior."""
        given, shape = self.prior.condition(sites), self.prior.noise_shape(1)

        def density(noise: Array) -> Array:
            misfit = sites.log_density(given.field(noise[:, None]))
            return standard_normal_log_density(noise) + given.log_evidence() - misfit

        def draw(white: Array) -> Array:
            # Noise given sites that were simulated from the prior, as seen from the real ones.
            sizes = np.cumsum([shape[0], self.prior.rows, *(t.noise() for t in self.terms)])
            own, errors, *parts = jnp.split(white[:, None], sizes[:-1])
            drawn = {t.name: t.root_times(part) for t, part in zip(self.terms, parts, strict=True)}
            gap = sum(self.prior.at_rows(drawn).values()) - sites.target
            pull = sites.precision * gap + sites.root * errors
            return (own + jax.vjp(given.field, jnp.zeros(shape))[1](pull)[0])[:, 0]

        noise = shape[0] + self.prior.rows + sum(term.noise() for term in self.terms)
        distribution = Gaussian(shape[:1], draw, density, noise_shape=(noise,))
        white = sample_gaussian(
            self.white_name, distribution, gaussian=lambda noise: (noise, jnp.eye(len(noise)))
        )
        return self.record(given.terms(white[:, None]))


def _site_value(term: Term, values: Array) -> Array:
    return (values + term.mean_column).reshape(term.shape)


def _less_mean(term: Term, value: Array) -> Array:
    return value.reshape(-1, 1) - term.mean_column


def _is_direct(term: Term) -> bool:
    first, *rest = term.components()
    return first.is_direct and not rest


def _sample_flat(term: Term) -> Any:
    for each in term.components():
        if each.flat:
            flat = dist.Normal().expand([each.free]).to_event().mask(False)
            return each.spread(sample_gaussian(f"{term.name}_slope", flat)[:, None])
    return 0.0


def _sample_centered(term: Term, direct: bool) -> Array:
    proper: list[Component] = [each for each in term.components() if not each.flat]
    ends = np.cumsum([each.free for each in proper])

    def parts(stacked: Array) -> Any:
        return zip(proper, jnp.split(stacked, ends[:-1]), strict=True)

    def free(site: Array) -> Array:
        return _less_mean(term, site) if direct else site[:, None]

    def draws(white: Array) -> Array:
        return jnp.vstack([each.draw(part) for each, part in parts(white)])

    def draw(white: Array) -> Array:
        drawn = draws(white.reshape(-1, 1))
        return _site_value(term, drawn) if direct else drawn[:, 0]

    def density(site: Array) -> Array:
        return sum((each.log_density(part) for each, part in parts(free(site))), jnp.zeros(()))

    def gaussian(site: Array) -> tuple[Array, Array]:
        return free(site)[:, 0], (root := draws(jnp.eye(ends[-1]))) @ root.T

    name, shape = (term.name, term.shape) if direct else (f"{term.name}_free", (int(ends[-1]),))
    site = sample_gaussian(name, Gaussian(shape, draw, density), draw, gaussian=gaussian)
    return sum((each.spread(part) for each, part in parts(free(site))), _sample_flat(term))
