"""A Gibbs scan over a random half of the rows, which offers each of them many places at once.

Each row draws candidates from a q that reads only the other half, adds its present place, and takes
one with weight prior * likelihood / q. The scan is reversible for the rows' own
prior times the decoders' evidence. As a proposal it is thus exact for any model,
and it is always accepted where that product is the posterior.
"""

from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from numpyro.distributions.transforms import biject_to

from latentzoo.gp.conditioning.laplace import Expansion
from latentzoo.gp.priors.base import Differentiable
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.tracing.joint import base_distribution

from .target import ScaledLatents, Target, blurred

_PLACES = 24
_SIMILAR = 12
_BROAD_SHARE = 0.35
_BROAD_WIDTH = 1.3  # in standard deviations of the other rows
_NEAR_WIDTH = 0.7  # as a share of the gap between similar rows


def similar_rows(data: np.ndarray) -> np.ndarray:
    """For each row, the other rows with the most similar data."""
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=min(_SIMILAR, len(data) - 1)).fit(data).kneighbors()[1]


def candidates(key: Array, places: Array, block: Array, similar: Array) -> tuple[Array, Array]:
    """For each row of the block, its own place and draws of q, and log q at them all.

    q is a mixture of a Gaussian over the other half, and small ones around its most similar rows.
    """
    outside = jnp.ones(len(places)).at[block].set(0)
    centre = outside @ places / outside.sum()
    spread = jnp.sqrt((outside @ (places - centre) ** 2 + 0.1) / outside.sum())
    near, usable = places[similar[block]], outside[similar[block]]
    gaps = sum((axis[:, :, None] - axis[:, None]) ** 2 for axis in jnp.moveaxis(near, 2, 0))
    gaps = jnp.where(usable[:, None] * (gaps > 0), gaps, jnp.inf).min(2)
    widths = jnp.clip(_NEAR_WIDTH * jnp.sqrt(gaps)[..., None], 0.02 * spread, spread)
    shares = usable / (2 + jnp.arange(usable.shape[1]))
    shares *= (1 - _BROAD_SHARE) / jnp.maximum(shares.sum(1, keepdims=True), 1e-9)

    def with_broad(parts: Array, broad: Array) -> Array:
        return jnp.concatenate([parts, jnp.broadcast_to(broad, parts[:, :1].shape)], 1)

    centres, widths = with_broad(near, centre), with_broad(widths, _BROAD_WIDTH * spread)
    shares = with_broad(shares, 1 - shares.sum(1, keepdims=True))
    keys, shape = jax.random.split(key), (len(block), _PLACES - 1)
    uniform = jax.random.uniform(keys[0], (*shape, 1))
    picks = jnp.arange(len(block))[:, None], jnp.sum(uniform >= shares.cumsum(1)[:, None, :-1], 2)
    drawn = centres[picks] + widths[picks] * jax.random.normal(keys[1], (*shape, places.shape[1]))
    offered = jnp.concatenate([places[block, None], drawn], 1)
    heights = jnp.log(shares) - jnp.log(widths).sum(2)
    squares = sum(
        ((offered[:, None, :, axis] - centres[..., axis, None]) / widths[..., axis, None]) ** 2
        for axis in range(places.shape[1])
    )
    return offered, jnp.log(jnp.sum(jnp.exp(heights[..., None] - squares / 2), 1))


class RowScan:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.movable = np.flatnonzero(jit_lightly(self._movable)(target.anywhere))

    def _movable(self, theta: Array) -> Array:
        """No row is, unless their prior is independent. Nor is one that others rest on."""
        _, trace, marks = self.target.unpenalised.run(theta)
        site, priors = trace[self.target.site], [marks[n].prior for n in self.target.decoders]
        applies = base_distribution(site["fn"]).event_dim < jnp.ndim(site["value"])
        movable = jnp.full(self.target.shape[0], applies)
        for prior in priors:
            if not (isinstance(prior, Differentiable) and prior.rows == len(movable)):
                return jnp.zeros_like(movable)
            movable &= ~prior.anchored_rows()
        return movable

    def propose(
        self,
        key: Array,
        point: ScaledLatents,
        expansion: Expansion | None,
        blur: Array,
        beta: Array,
        similar: Array,
    ) -> tuple[ScaledLatents, Array]:
        """The new point, and the log ratio of reverse to forward proposal densities."""
        target, keys = self.target, jax.random.split(key, 3)
        count = max(len(self.movable) // 2, 1)
        order = jnp.argsort(jax.random.uniform(keys[0], self.movable.shape))
        block = jnp.asarray(self.movable)[order[:count]]
        # All that the scan holds fixed is read with the block's places hidden.
        theta = target.theta(point._replace(places=point.places.at[block].set(0)))[0]
        _, trace, marks = target.unpenalised.run(theta)
        sites = target.sites(theta, expansion)
        prior = base_distribution(trace[target.site]["fn"])

        def constrained(places: Array) -> tuple[Array, Array]:
            scaled = places * target.lengthscales(point.others)
            free = scaled.reshape(target.joint.shapes[target.site])
            z = (transform := biject_to(prior.support))(free)
            terms = prior.log_prob(z) + transform.log_abs_det_jacobian(free, z)
            return z.reshape(len(z), -1), terms.reshape(len(z), -1).sum(1)

        offered, log_q = candidates(keys[1], point.places, block, similar)
        tried = jax.vmap(lambda new: constrained(point.places.at[block].set(new)), 1, 1)(offered)
        inputs, log_prior = (each[block] for each in tried)
        movers = [
            marks[name]
            .prior_as(Differentiable, "moves of rows")
            .moving_rows(tried[0][:, 0], blurred(sites[name], blur)[0])
            for name in target.decoders
        ]

        def move(states: list[Any], each: tuple[Array, ...]) -> tuple[list[Any], Any]:
            row, places, log_prior, bonus = each
            offers = [m.offer(state, row, places) for m, state in zip(movers, states, strict=True)]
            density = log_prior + beta * sum(offer.log_evidence for offer in offers)
            # The largest of the log weights plus Gumbel noise is a draw in proportion to them.
            chosen = jnp.argmax(jnp.where(jnp.isnan(density), -jnp.inf, density + bonus))
            return [offer.take(chosen) for offer in offers], (chosen, density[chosen] - density[0])

        rows = block, inputs, log_prior, jax.random.gumbel(keys[2], log_q.shape) - log_q
        chosen, gains = jax.lax.scan(move, [mover.state for mover in movers], rows)[1]
        places = point.places.at[block].set(offered[jnp.arange(count), chosen])
        return point._replace(places=places), -gains.sum()
