"""Holds what a shortcut assumes of a model to the model's own density, at a few points.

The points are arbitrary, so these checks back the proof up and cannot replace it. One at which the
density is not finite says nothing.
"""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from numpyro import handlers
from numpyro.infer.util import potential_energy

from ..linalg.gaussian_sites import standard_normal_log_density
from ..support.compiling import jit_lightly
from ..tracing.embedding import not_the_inputs
from ..tracing.ima import defer_ima
from ..tracing.joint import Execution, Fields, Joint, numbers_in, site_log_density
from ..tracing.mark import Mark, collecting_marks, realise, sample_white
from .marginal import exact_sites, grad_and_curvature

_PARAMETER_POINTS, _FIELD_SCALES = 3, (0.3, 1.0, 5.0)
_TOLERANCE = 1e-7  # as a share of the largest term, which sets the rounding error
_STEPS, _SLOPE_TOLERANCE = (1e-3, 1e-5, 1e-7), 1e-3


def _random_fields(joint: Joint, rng: np.random.Generator, scale: float) -> dict[str, Any]:
    return {name: scale * rng.normal(size=shape) for name, shape in joint.field_shapes.items()}


def any_point(joint: Joint) -> tuple[np.ndarray, dict[str, Any]]:
    """Parameters and fields with nothing special about them."""
    rng = np.random.default_rng(0)
    return rng.uniform(-1, 1, joint.size), _random_fields(joint, rng, _FIELD_SCALES[0])


def without_ima(joint: Joint) -> Joint:
    """c_IMA is slow to trace and to compile, and is not the model's own code."""
    return joint.under(lambda: defer_ima({}))


def _differ(first: Any, second: Any, size: Any) -> bool:
    return bool(np.any(np.abs(first - second) > _TOLERANCE * (1 + size)))


def _as_written(joint: Joint, theta: Array, fields: Fields) -> Execution:
    """The model as NumPyro runs it, but with priors of N(0, I), so that the sites are the fields.

    The trace leaves those sites out, and the log density is theirs alone.
    """
    whites: Fields = {}

    def with_unit_prior(mark: Mark) -> Array:
        whites[mark.white_name] = fields[mark.name].reshape(mark.site_shape)
        return mark.record(sample_white(mark))

    given = handlers.substitute(joint.model, substitute_fn=lambda site: whites.get(site["name"]))
    tracer = handlers.trace(given)
    with handlers.block(), collecting_marks() as marks, realise(with_unit_prior):
        potential_energy(tracer, (), {}, joint.unflatten(theta))
    density = sum(
        (site_log_density(tracer.trace.pop(name)).sum() for name in whites), jnp.zeros(())
    )
    return Execution(density, tracer.trace, {mark.name: mark for mark in marks})


def _ingredients(likelihood: Execution, priors: Execution, log_prior: Any) -> Array:
    """The numbers that make up a density, which compile far sooner than the density does."""
    sites = (site for site in likelihood.trace.values() if site["type"] == "sample")
    parts = [(site["fn"], site["value"], site["scale"]) for site in sites]
    parts += [mark.prior.fingerprint() for mark in priors.marks.values()]
    return jnp.concatenate(numbers_in((log_prior, parts)))


def density_agrees(joint: Joint, gaussian: bool, scales: tuple[str, ...] = ()) -> bool:
    """Whether the model's density is the one that a shortcut would use.

    Every shortcut takes it to be `joint.log_density` times priors that read no latent. To
    integrate latents out, which are all if `gaussian` or else all but any `scales`, is also to
    take the likelihood to be their `exact_sites`.
    """
    joint = without_ima(joint)

    def evaluate(theta: Array, fields: Fields) -> tuple[Any, ...]:
        written, apart = _as_written(joint, theta, fields), joint.run(theta, fields)
        priors = joint.run(theta) if len(fields) > 1 else apart
        log_prior = sum(map(standard_normal_log_density, fields.values()))
        terms = jnp.zeros(2)
        if gaussian or scales:
            sites = exact_sites(joint, theta, {name: fields[name] for name in scales})
            quadratic = sum(site.log_density(fields[name]) for name, site in sites.items())
            terms = jnp.array([apart.log_density, -quadratic])
        actual = _ingredients(written, written, written.log_density)
        return actual, _ingredients(apart, priors, log_prior), terms

    compiled, rng = jit_lightly(evaluate), np.random.default_rng(0)
    for theta in rng.uniform(-1, 1, (_PARAMETER_POINTS, joint.size)):
        points, terms = [_random_fields(joint, rng, scale) for scale in _FIELD_SCALES], []
        with np.errstate(invalid="ignore"):
            for fields in points:  # in turn, since each result is several times the data's size
                held = {name: points[0][name] for name in scales}
                actual, assumed, pair = jax.device_get(compiled(theta, fields | held))
                if actual.shape != assumed.shape or _differ(actual, assumed, np.abs(actual)):
                    return False
                terms.append(pair)
            peaks, sizes = np.sum(terms, 1), np.abs(terms).sum(1)  # right sites leave a constant
            if _differ(peaks, peaks[0], sizes + sizes[0]):
                return False
    return True


def require_repeatable(joint: Joint) -> None:
    """Two tracings of the model must give one density."""

    def density(theta: Array, fields: Fields) -> Array:
        run = without_ima(joint).run(theta, fields)
        return _ingredients(run, run, run.log_density)

    first, second = (jit_lightly(partial(density))(*any_point(joint)) for _ in range(2))
    if not np.array_equal(first, second, equal_nan=True):
        raise ValueError(
            "the density changes from one call to the next: draw random numbers only with "
            "numpyro.sample, and keep no state"
        )


def require_embedding_is_inputs(joint: Joint) -> None:
    if not (joint.embedding and joint.embedding.declared):
        return
    site, decoders = joint.embedding[:2]

    def gaps(theta: Array, fields: Fields) -> list[Array]:
        _, trace, marks = without_ima(joint).run(theta, fields)
        return [
            jnp.ravel(marks[name].inputs) - jnp.ravel(trace[site]["value"]) for name in decoders
        ]

    if _differ(np.array(jit_lightly(gaps)(*any_point(joint))), 0, 0):
        raise not_the_inputs(site)


def curvature_agrees(joint: Joint) -> bool:
    """Whether the slope and diagonal curvature that Laplace's method reads match differences.

    One of several steps must suit, at most of the points, since a step may cross a kink.
    """
    compiled = jit_lightly(
        lambda theta, g: (joint.log_density(theta, g), *grad_and_curvature(joint, theta, g))
    )

    def local(theta: np.ndarray, fields: Fields) -> tuple[Any, ...]:
        value, *parts = jax.device_get(compiled(theta, fields))
        return value, *map(_flat, parts)

    def fails_at(theta: np.ndarray) -> bool:
        fields, direction = (_random_fields(joint, rng, scale) for scale in (0.5, 1.0))
        (_, grad, curvature), along = local(theta, fields), _flat(direction)
        for step in _STEPS:
            below, above = (
                local(
                    theta, {name: g + sign * step * direction[name] for name, g in fields.items()}
                )
                for sign in (-1, 1)
            )
            rise, bend = ((above[order] - below[order]) / (2 * step) for order in (0, 1))
            errors = abs(rise - grad @ along), np.linalg.norm(bend + curvature * along)
            if not max(errors) > _SLOPE_TOLERANCE * (1 + np.linalg.norm([grad, curvature])):
                return False
        return True

    rng = np.random.default_rng(0)
    with np.errstate(invalid="ignore", over="ignore"):
        failures = sum(map(fails_at, rng.uniform(-1, 1, (_PARAMETER_POINTS, joint.size))))
    return failures <= _PARAMETER_POINTS // 2


def _flat(fields: Fields) -> np.ndarray:
    return np.concatenate([np.ravel(field) for field in jax.tree.leaves(fields)])
