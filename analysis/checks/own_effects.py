"""Leave-one-out where a row has an effect of its own, as in a sum or under a Vecchia prior.

Such a row holds most of what is known about its own value, which breaks importance sampling. So
that value is integrated out, given the sum at all other rows (Li et al. 2016). Where the others
determine it, this is the plain log likelihood.
"""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from jax.scipy.special import logsumexp

from latentzoo.gp.conditioning.log_likelihood import entry_terms, without_gaps
from latentzoo.gp.jaxpr.alignment import Alignment
from latentzoo.gp.jaxpr.dependence import dependence
from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.priors.base import Prior
from latentzoo.gp.tracing.joint import Joint, is_response
from latentzoo.inference.core import runtime
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import draw_count

from ..replay.fitted_draws import Draw, Replay

_CERTAIN = 1e4  # the precision of a value that counts as known, relative to the data's
_NEWTON_STEPS, _LONGEST_STEP = 6, 2.0  # the second is in standard deviations
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)


def integrated_log_likelihood(fit: Fit) -> np.ndarray | None:
    """Over (chain, draw, observation), or None unless each one reads its own row of a latent."""
    runtime.enable_float64()
    replay = Replay(fit, None, draw_count(fit))
    joint = Joint(replay.model)
    if len(joint.field_shapes) != 1:
        return None
    ((name, shape),) = joint.field_shapes.items()

    def by_row(theta: Array, field: Array) -> dict[str, Array]:
        trace = joint.run(theta, {name: field}).trace.items()
        return {n: entry_terms(site) for n, site in trace if is_response(site)}

    found = dependence(by_row, np.zeros(joint.size), np.zeros(shape))
    if [each.alignment for each in found.values()] != [Alignment.of(0, shape[:1])]:
        return None
    (response,) = found

    def one_draw(key: Array, draw: Draw) -> Draw:
        mark, terms = replay.fields(key, draw)[name]
        theta, field = joint.start(key, draw), mark.field_of(mark.value_of(terms))
        scores = _integrated(mark.prior, field, lambda g: by_row(theta, g)[response][:, None])
        return without_gaps(joint.run(theta).trace, {response: scores})

    return replay.over_draws(one_draw, 0, None)[response]


def _integrated(prior: Prior, field: Array, terms: Callable[[Array], Array]) -> Array:
    def derivatives(at: Array) -> tuple[Array, Array]:
        return Sites.derivatives(jax.grad(lambda g: terms(g).sum()), at)

    size = jnp.abs(derivatives(field)[1])
    known = _CERTAIN * jnp.maximum(size, size.mean() + 1 / prior.variances().mean())
    # The evidence's slopes give each row's mean and variance, given the sites of all the others.
    by_precision, by_target = jax.grad(prior.log_evidence)(Sites(known, field))
    own = known + 2 * known**2 * by_precision + by_target**2
    variance = jnp.maximum(1 / own - 1 / known, 1e-6 / known)
    mean = field + by_target / own

    def newton(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        grad, curvature = derivatives(state[0])
        sd = (jnp.maximum(curvature, 0) + 1 / variance) ** -0.5
        step = sd * (grad - (state[0] - mean) / variance)
        return state[0] + sd * jnp.clip(step, -_LONGEST_STEP, _LONGEST_STEP), sd

    start = jnp.clip(field, mean - 6 * variance**0.5, mean + 6 * variance**0.5)
    mode, sd = jax.lax.fori_loop(0, _NEWTON_STEPS, newton, (start, variance))
    points = mode + sd * _NODES[:, None, None]
    density = jax.vmap(terms)(points) + jax.scipy.stats.norm.logpdf(points, mean, variance**0.5)
    return logsumexp(density + (np.log(_WEIGHTS) + _NODES**2 / 2)[:, None, None] + jnp.log(sd), 0)[
        :, 0
    ]
