"""Reads the terms of the Fisher metric off one run of a model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax import numpy as jnp
from numpyro import handlers
from numpyro.distributions.transforms import biject_to

from ..conditioning.marginal import exact_sites
from ..jaxpr.dependence import dependence
from ..priors.base import HasDensity
from ..priors.dense import DensePrior
from ..sums.prior import SumPrior
from ..support.notes import note
from ..tracing import likelihood_information
from ..tracing.joint import (
    Joint,
    Site,
    base_distribution,
    is_latent,
    is_response,
    site_log_density,
    supplying,
)
from ..tracing.mark import Mark, collecting_marks
from .gaussian_information import Gaussian

Values = dict[str, Array]
Trace = dict[str, Site]

_LEAST_CURVATURE = 0.01
_WAYS_OUT = (
    "observe it with a distribution that has a fisher_information method, pass your own metric, "
    'or use sampler="nuts"'
)


class Terms(NamedTuple):
    """G = Σ information ∇parameter ∇parameterᵀ over the pairs, plus the Gaussians' information."""

    pairs: list[tuple[Array, Array]]
    gaussians: list[Gaussian]
    variances: Values  # of each mark's prior, by the name of the site that stands for the mark


def read_terms(model: Callable[[], Any], values: Values) -> Terms:
    """The terms of a model whose marks are sampled in any of the three variants."""
    trace, marks = _run(model, values)
    terms = Terms([], [], {})
    for mark in (mark for mark in marks if not mark.terms):  # a sum's sites describe themselves
        names = (mark.white_name, f"{mark.name}_distinct", mark.name)
        if (name := next((name for name in names if name in trace), None)) is None:
            continue  # a handler renamed the site, which then counts as any other prior
        site = trace[name]
        terms.variances[name] = mark.prior.variances()
        count = 1.0 if site.get("scale") is None else site["scale"]
        if name == mark.white_name:
            white = site.get("infer", {}).get("to_white", jnp.asarray)(site["value"])
            terms.pairs.append((white, jnp.full(white.shape, count)))
        else:
            field = mark.field_of(trace[mark.name]["value"])[None]
            counts = jnp.full((1, field.shape[2]), count)
            slopes = _input_slopes(model, mark, trace, values)
            terms.gaussians.append(Gaussian(field, _covariance(mark)[None], counts, slopes))
    _add_sites(terms, trace, values, skipped=set(terms.variances))
    return terms


def marginal_reader(joint: Joint) -> Callable[[Values], Terms]:
    """Reads the terms with the latents integrated out, where the sites are ỹ ~ N(0, K + R⁻¹)."""

    def responses(theta: Array, fields: Values) -> Values:
        trace = joint.run(theta, fields).trace
        return {name: site_log_density(site) for name, site in trace.items() if is_response(site)}

    found = dependence(responses, np.zeros(joint.size), joint.zero_fields())
    absorbed = {name for name, response in found.items() if response.degree}

    def total_precision(theta: Array) -> tuple[Array, Any]:
        sites = exact_sites(joint, theta)
        return sum((jnp.sum(site.precision**2) for site in sites.values()), jnp.zeros(())), sites

    def at_start(key: Array) -> tuple[Values, Any]:
        slope, sites = jax.grad(total_precision, has_aux=True)(joint.start(key))
        return joint.unflatten(slope), sites

    noise_slopes, first = jax.device_get(jax.jit(at_start)(jax.random.PRNGKey(0)))
    shaping_noise = {name for name, slope in noise_slopes.items() if slope.any()}
    shared = {n: s.shared() for n, s in first.items()}

    def model() -> None:
        with supplying({}):
            joint.model()

    def read(values: Values) -> Terms:
        trace, marks = _run(model, values)
        sites = exact_sites(joint, jnp.concatenate([values[name].ravel() for name in joint.shapes]))
        terms = Terms([], [], {})
        for mark in marks:
            precision, target = sites[mark.name]
            precision = precision.T[:1] if shared[mark.name] else precision.T
            target = target[None] if shared[mark.name] else target.T[..., None]
            seen = precision > 0
            both = seen[:, :, None] & seen[:, None]
            noise = jax.vmap(jnp.diag)(1 / jnp.where(seen, precision, 1))
            by_site = _input_slopes(model, mark, trace, values).items()
            slopes = {n: s * both[:, None] for n, s in by_site if n not in shaping_noise}
            covariance = both * _covariance(mark) + noise
            terms.gaussians.append(
                Gaussian(target, covariance, jnp.ones(target.shape[::2]), slopes)
            )
        _add_sites(terms, trace, values, skipped=absorbed)
        return terms

    return read


def _run(model: Callable[[], Any], values: Values) -> tuple[Trace, list[Mark]]:
    """Sites are substituted one by one, so JAX sees which results a direction cannot change."""

    def constrained(site: Site) -> Array | None:
        if is_latent(site) and site["name"] in values:
            return biject_to(site["fn"].support)(values[site["name"]])
        return None

    with handlers.block(), collecting_marks() as marks:
        trace = handlers.trace(handlers.substitute(model, substitute_fn=constrained)).get_trace()
    return trace, marks


def _covariance(mark: Mark) -> Array:
    if isinstance(mark.prior, SumPrior):
        return mark.prior.covariance()
    return mark.prior_as(HasDensity, "a metric").covariance()


def _input_slopes(model: Callable[[], Any], mark: Mark, trace: Trace, values: Values) -> Values:
    """`Gaussian.slopes`, if a dense prior's inputs are a site constrained entry by entry.

    The site must not also shape the kernel or the jitter.
    """
    name = next((name for name in values if trace[name]["value"] is mark.inputs), None)
    dense = mark.prior
    if (
        not isinstance(dense, DensePrior)
        or name is None
        or base_distribution(trace[name]["fn"]).event_dim
    ):
        return {}

    def besides_inputs(rest: Values, own: Values) -> Array:
        prior: Any = next(m.prior for m in _run(model, rest | own)[1] if m.name == mark.name)
        origin, jitter = jnp.zeros(prior.x.shape[1]), 0 if prior.jitter is None else prior.jitter
        return prior.kernel.evaluate(origin, origin + 1) + jitter

    if dependence(besides_inputs, values, {name: values[name]}).degree:
        return {}
    x, constrain = dense.x, biject_to(trace[name]["fn"].support)

    def against_fixed_inputs(free: Array) -> Array:
        return dense.kernel.matrix(constrain(free), x)

    def slope(axis: Array) -> Array:
        along = jnp.broadcast_to(axis, values[name].shape)
        return jax.jvp(against_fixed_inputs, (values[name],), (along,))[1]

    return {name: jax.vmap(slope)(jnp.eye(x.shape[1]))[None]}


def _add_sites(terms: Terms, trace: Trace, values: Values, skipped: set[str]) -> None:
    observed = any(map(is_response, trace.values()))
    for name, site in trace.items():
        if site["type"] != "sample" or name in skipped:
            continue
        if is_latent(site) or is_response(site):
            _add_site(terms, site, values.get(name))
        elif observed:
            note(f"the Fisher metric leaves out the factor {name!r}; the samplers stay exact")
        else:
            raise ValueError(
                f"the likelihood is the factor {name!r}, whose Fisher information is unknown: "
                f"{_WAYS_OUT}"
            )


def _add_site(terms: Terms, site: Site, free: Array | None) -> None:
    """A response adds its Fisher information. So does a prior, with its curvature in `free`."""
    distribution, value = base_distribution(site["fn"]), site["value"]
    count = _count(site)
    if describe := site["infer"].get("gaussian"):
        residual, covariance = describe(value)
        counts = jnp.full((1, residual.shape[1]), count)
        terms.gaussians.append(Gaussian(residual[None], covariance[None], counts, {}))
        return
    if free is not None:
        distribution, value = _untransformed(distribution, value)
    batch = jnp.shape(value)[: jnp.ndim(value) - distribution.event_dim]
    count = count * jnp.ones(batch) if count.ndim >= len(batch) else _spread(count, batch)
    if type(distribution) is dist.MultivariateNormal:
        terms.gaussians.append(_multivariate(distribution, value, count))
        return

    pairs = likelihood_information.information(distribution)
    if free is None and pairs is None:
        raise ValueError(
            f"site {site['name']!r} has the likelihood {type(distribution).__name__}, whose Fisher "
            f"information is unknown: {_WAYS_OUT}"
        )
    pairs, batch_axes = pairs or [], len(distribution.batch_shape)
    if free is not None and type(distribution) in likelihood_information.LOCATED:
        pairs[0], batch_axes = (value - pairs[0][0], pairs[0][1]), count.ndim
    elif free is not None:
        terms.pairs.append((free, _positive_curvature(site, free)))
    terms.pairs.extend(_totalled(*pair, count, batch_axes) for pair in pairs)


def _untransformed(
    distribution: dist.Distribution, value: Array
) -> tuple[dist.Distribution, Array]:
    """A prior such as LogNormal as its base family, if that has a location."""
    if isinstance(distribution, dist.TransformedDistribution):
        base = base_distribution(distribution.base_dist)
        if type(base) in (*likelihood_information.LOCATED, dist.MultivariateNormal):
            return base, dist.transforms.ComposeTransform(distribution.transforms).inv(value)
    return distribution, value


def _spread(leading: Array, shape: tuple[int, ...]) -> Array:
    """Broadcast an array that has the leading axes of `shape`."""
    return leading.reshape(leading.shape + (1,) * (len(shape) - leading.ndim)) * jnp.ones(shape)


def _count(site: Site) -> Array:
    """How many times each entry of a site counts in the log density, after masks and scales."""
    distribution, shape = site["fn"], jnp.shape(site["value"])
    shape = jnp.broadcast_shapes(shape, distribution.shape())

    def ones() -> Array:
        return jnp.ones(shape[: len(shape) - distribution.event_dim])

    count = ones() * (1 if site["scale"] is None else site["scale"])
    while distribution is not base_distribution(distribution):
        if isinstance(distribution, dist.MaskedDistribution):
            count = count * distribution._mask
        distribution = distribution.base_dist
        count = _spread(count, ones().shape)
    return count


def _totalled(
    parameter: Any, information: Any, count: Array, batch_axes: int
) -> tuple[Array, Array]:
    """Sum a pair's information over the observations that share each entry of its parameter."""
    parameter = jnp.asarray(parameter, float)
    event_axes = max(parameter.ndim - batch_axes, jnp.ndim(information) - batch_axes, 0)
    total = count.reshape(count.shape + (1,) * event_axes) * information * jnp.ones(parameter.shape)
    sizes = (1,) * (total.ndim - parameter.ndim) + parameter.shape
    repeated = [axis for axis, size in enumerate(sizes) if size == 1]
    return parameter, total.sum(repeated).reshape(parameter.shape)


def _multivariate(distribution: dist.Distribution, value: Array, count: Array) -> Gaussian:
    rows, covariance = distribution.event_shape[0], distribution.covariance_matrix
    residual = jnp.broadcast_to(value - distribution.loc, (*count.shape, rows)).reshape(-1, rows)
    if covariance.size == rows**2:
        return Gaussian(
            residual.T[None], covariance.reshape(1, rows, rows), count.reshape(1, -1), {}
        )
    covariance = jnp.broadcast_to(covariance, (*count.shape, rows, rows)).reshape(-1, rows, rows)
    return Gaussian(residual[..., None], covariance, count.reshape(-1, 1), {})


def _positive_curvature(site: Site, free: Array) -> Array:
    """|∂² log p| in each unconstrained entry, rounded off smoothly where it is close to zero."""
    constrain = biject_to(site["fn"].support)

    def log_density(at: Array) -> Array:
        value = constrain(at)
        jacobian = constrain.log_abs_det_jacobian(at, value)
        return jnp.sum(site_log_density({**site, "value": value})) + jnp.sum(jacobian)

    if base_distribution(site["fn"]).event_dim:
        curvature = jnp.diag(jax.hessian(log_density)(free).reshape(free.size, -1))
    else:
        curvature = jax.jvp(jax.grad(log_density), (free,), (jnp.ones_like(free),))[1]
    size = jnp.abs(curvature).reshape(free.shape)
    rounded = (size**2 / _LEAST_CURVATURE + _LEAST_CURVATURE) / 2
    return jnp.where(size < _LEAST_CURVATURE, rounded, size)
