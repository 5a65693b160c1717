"""The Fisher information of NumPyro's usual distributions.

A family's information is a list of (parameter, information) pairs, and it adds
Σ information ∇parameter ∇parameterᵀ to a metric. A parameter may be any function of the
distribution's arguments, so each family uses those in which its information is diagonal. Where
there are none, a pair on the sum of two parameters supplies the cross term.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax import numpy as jnp
from jax.scipy.special import polygamma

Pairs = list[tuple[Any, Any]]

_LOG_NODES, _NODE_GAP = np.linspace(-20, 4, 64, retstep=True)


def _trigamma(x: Array) -> Array:
    return polygamma(1, jnp.asarray(x, float))


def _in_logs(rate: Array, count: Any = 1) -> Pairs:
    """(d rate)² / rate, written so that a rate of zero has none."""
    return [(jnp.log(jnp.where(rate > 0, rate, 1)), count * rate)]


def _location_scale(of_location: float, of_log_scale: float) -> Callable[[Any], Pairs]:
    return lambda distribution: [
        (distribution.loc, of_location / distribution.scale**2),
        (jnp.log(distribution.scale), of_log_scale),
    ]


def _student(distribution: Any) -> Pairs:
    df, log_scale = distribution.df, jnp.log(distribution.scale)
    of_df = (_trigamma(df / 2) - _trigamma((df + 1) / 2)) / 4
    of_df -= (df + 5) / (2 * df * (df + 1) * (df + 3))
    cross = -2 / ((df + 1) * (df + 3))
    return [
        (distribution.loc, (df + 1) / (df + 3) / distribution.scale**2),
        (log_scale, 2 * df / (df + 3) - cross),
        (df, of_df - cross),
        (log_scale + df, cross),
    ]


def _trials(distribution: Any) -> Array:
    return jnp.asarray(getattr(distribution, "total_count", 1))


def _by_logits(distribution: Any) -> Pairs:
    probability = jax.nn.sigmoid(distribution.logits)
    return [(distribution.logits, _trials(distribution) * probability * (1 - probability))]


def _by_probs(distribution: Any) -> Pairs:
    probs, trials = distribution.probs, _trials(distribution)
    return _in_logs(probs, trials) + _in_logs(1 - probs, trials)


def _by_class(distribution: Any) -> Pairs:
    return _in_logs(distribution.probs, _trials(distribution)[..., None])


def _negative_binomial(distribution: Any) -> Pairs:
    """The dispersion r needs ψ₁(r) - E ψ₁(r + y), an integral over y's generating function."""
    mean, r = jnp.broadcast_arrays(
        distribution.concentration / distribution.rate, distribution.concentration
    )
    t = np.exp(_LOG_NODES) / r[..., None]
    gap = -jnp.expm1(-t)
    unseen = -jnp.expm1(-r[..., None] * jnp.log1p((mean / r)[..., None] * gap))
    integral = unseen / gap @ (_NODE_GAP * np.exp(2 * _LOG_NODES - np.exp(_LOG_NODES)))
    share = r / (r + mean)
    return [*_in_logs(mean, share), (jnp.log(r), jnp.maximum(integral - mean * share, 0))]


def _gamma(distribution: Any) -> Pairs:
    shape = distribution.concentration
    return [(jnp.log(shape / distribution.rate), shape), (shape, _trigamma(shape) - 1 / shape)]


def _beta(distribution: Any) -> Pairs:
    a, b = distribution.concentration1, distribution.concentration0
    return [(a, _trigamma(a)), (b, _trigamma(b)), (a + b, -_trigamma(a + b))]


def _dirichlet(distribution: Any) -> Pairs:
    total = distribution.concentration.sum(-1)
    return [
        (distribution.concentration, _trigamma(distribution.concentration)),
        (total, -_trigamma(total)),
    ]


# Families on the real line whose first pair is their location.
LOCATED: dict[type, Callable[[Any], Pairs]] = {
    dist.Normal: _location_scale(1, 2),
    dist.Cauchy: _location_scale(1 / 2, 1 / 2),
    dist.Laplace: _location_scale(1, 1),
    dist.Logistic: _location_scale(1 / 3, (3 + np.pi**2) / 9),
    dist.StudentT: _student,
}
_FAMILIES: dict[type, Callable[[Any], Pairs]] = LOCATED | {
    dist.LogNormal: LOCATED[dist.Normal],
    dist.HalfNormal: lambda distribution: [(jnp.log(distribution.scale), 2)],
    dist.HalfCauchy: lambda distribution: [(jnp.log(distribution.scale), 1 / 2)],
    dist.Exponential: lambda distribution: [(jnp.log(distribution.rate), 1)],
    dist.Gamma: _gamma,
    dist.InverseGamma: lambda distribution: _gamma(distribution.base_dist),
    dist.Beta: _beta,
    dist.BetaProportion: _beta,
    dist.Dirichlet: _dirichlet,
    dist.BernoulliLogits: _by_logits,
    dist.BernoulliProbs: _by_probs,
    dist.BinomialLogits: _by_logits,
    dist.BinomialProbs: _by_probs,
    dist.CategoricalLogits: _by_class,
    dist.CategoricalProbs: _by_class,
    dist.MultinomialLogits: _by_class,
    dist.MultinomialProbs: _by_class,
    dist.Poisson: lambda distribution: _in_logs(distribution.rate),
    dist.GammaPoisson: _negative_binomial,
    dist.NegativeBinomial2: _negative_binomial,
    dist.NegativeBinomialLogits: _negative_binomial,
    dist.NegativeBinomialProbs: _negative_binomial,
}


def information(distribution: dist.Distribution) -> Pairs | None:
    """The pairs of one observation, or None if the family is unknown.

    Types must match exactly, because a subclass may have another density.
    """
    if hasattr(distribution, "fisher_information"):
        pairs = distribution.fisher_information()
        listed = isinstance(pairs, list | tuple)
        if not (listed and all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs)):
            raise TypeError(
                f"{type(distribution).__name__}.fisher_information must return a list of "
                "(parameter, information) pairs"
            )
        return list(pairs)
    return _FAMILIES[type(distribution)](distribution) if type(distribution) in _FAMILIES else None
