"""What can be proved about the way a model uses its Gaussian latents."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.infer.util import potential_energy

from ..jaxpr.dependence import Dependence, Obstacle, dependence
from ..jaxpr.indexing import index_past_the_end
from ..linalg.block_sites import BlockSites
from ..support.messages import statically
from ..support.notes import note
from ..tracing.joint import (
    Fields,
    Joint,
    Site,
    base_distribution,
    is_latent,
    numbers_in,
    site_log_density,
    starting_trace,
    supplying,
)
from ..tracing.likelihood_information import LOCATED
from ..tracing.mark import Mark, collecting_marks, realise, sample_white
from .dynamics import has_dynamics, with_sampled_inputs
from .stacking import block_form
from .verification import (
    any_point,
    density_agrees,
    require_embedding_is_inputs,
    require_repeatable,
    without_ima,
)

_MANY_EFFECTS = 20


class Structure(NamedTuple):
    altered: bool  # a handler or plate changes a mark's own site, so its prior is not the kernel's
    nested: bool  # one latent's prior depends on a latent's value
    pointwise: bool  # the log density is a sum of terms that each read one entry of a latent
    orthogonal: bool  # pointwise, but that one latent may set a location and another its scale
    gaussian: bool  # they can be integrated out: they enter only Normal means, affinely, pointwise
    parameters_first: bool  # no other unobserved site's distribution depends on a latent
    scales: tuple[str, ...] = ()  # latents that set a scale, if given them the rest are gaussian
    scaled_values: int = 0  # how many observed values those scales serve
    coupling: tuple[str, Obstacle] | None = None  # if not pointwise, a site and what is to blame
    custom_derivative: str | None = None  # one of the model's own, which a latent passes through
    refuted: bool = False  # the model's density did not bear the proof out, so nothing is claimed
    by_row: type[BlockSites] | None = None  # not orthogonal, but each term seems to read one row
    effects: tuple[str, ...] = ()  # long Normal sites, which could be terms of a sum
    quadratic: bool = False  # gaussian, but that a prior's evidence may be only approximate
    given_inputs: "Structure | None" = None  # that of `with_sampled_inputs`, if there are dynamics


def analyse(joint: Joint) -> Structure:
    """What `prove` finds, if the density bears it out. A broken contract is an error."""
    found = prove(joint)
    _require_indices_in_range(joint)
    _note_derived_inputs(joint)
    require_embedding_is_inputs(joint)
    if has_dynamics(joint) and not found.altered:
        return found._replace(given_inputs=analyse(with_sampled_inputs(joint)))
    if found.altered or found.nested:
        return found
    if not joint.field_shapes:
        return found._replace(effects=_unmarked_effects(joint))
    if density_agrees(joint, found.quadratic, found.scales):
        by_row = block_form(joint) if found.parameters_first and not found.orthogonal else None
        return found._replace(by_row=by_row, effects=_unmarked_effects(joint))
    require_repeatable(joint)
    note(
        "the model's density is not what its JAX program implied, so its latents are given no "
        "shortcut: see latentzoo.check_model"
    )
    return Structure(False, False, False, False, False, False, refuted=True)


def unstacked(joint: Joint, structure: Structure) -> tuple[Joint, Structure]:
    """With any dynamics among the parameters, so that the other latents can be handled apart."""
    if structure.given_inputs is None:
        return joint, structure
    return with_sampled_inputs(joint), structure.given_inputs


def prove(joint: Joint) -> Structure:
    """From the model's JAX program alone. Nothing is compiled."""
    normal: dict[str, bool] = {}
    sizes: dict[str, int] = {}

    def terms(theta: Array, fields: Fields) -> tuple[Any, ...]:
        _, trace, marks = joint.run(theta, fields)
        sites = {name: site for name, site in trace.items() if site["type"] == "sample"}
        families = {name: base_distribution(site["fn"]) for name, site in sites.items()}
        normal.update({name: type(fn) is dist.Normal for name, fn in families.items()})
        sizes.update({name: np.size(site["value"]) for name, site in sites.items()})
        parts = {name: (fn.loc, fn.scale) for name, fn in families.items() if type(fn) in LOCATED}
        priors = numbers_in([mark.prior.fingerprint() for mark in marks.values()])
        return {name: site_log_density(site) for name, site in sites.items()}, parts, priors

    altered = statically(lambda: _altered(joint))
    sites, parts, priors = dependence(terms, np.zeros(joint.size), joint.zero_fields())
    reading = {name: term for name, term in sites.items() if term.degree}
    coupled = [name for name, term in reading.items() if not term.separable]
    quadratic = all(normal[name] and term.degree <= 2 for name, term in reading.items())
    quadratic = quadratic and not coupled and not joint.restricted_sites
    unsuited = [name for name in coupled if not (name in parts and _from_two_latents(*parts[name]))]
    found = Structure(
        altered=altered,
        nested=any(prior.degree for prior in priors),
        pointwise=not coupled,
        orthogonal=not unsuited,
        gaussian=quadratic and not joint.inexact,
        quadratic=quadratic,
        parameters_first=not reading.keys() & joint.shapes.keys(),
        coupling=next(((name, reading[name].obstacle) for name in unsuited + coupled), None),
        custom_derivative=next(filter(None, (t.custom_derivative for t in reading.values())), None),
    )
    if found.pointwise or not found.orthogonal:
        return found
    sources = {parts[name][1].source for name in coupled}
    scales = tuple(name for leaf, name in enumerate(sorted(joint.field_shapes)) if leaf in sources)
    rest = with_parameters(joint, scales)
    if not (rest.field_shapes and prove(rest).gaussian):
        return found
    return found._replace(scales=scales, scaled_values=sum(sizes[name] for name in coupled))


def _require_indices_in_range(joint: Joint) -> None:
    def used(theta: Array, fields: Fields) -> tuple[Array, list[Array]]:
        density, _, marks = without_ima(joint).run(theta, fields)
        return density, numbers_in([mark.prior.fingerprint() for mark in marks.values()])

    if index := index_past_the_end(used, *any_point(joint)):
        raise ValueError(
            f"the index in {index} lies past the end of its array, and JAX would read the last "
            "entry instead: count from 0, and give the array an entry for each level"
        )


def _unmarked_effects(joint: Joint) -> tuple[str, ...]:
    """Normal sites with many entries that shape no latent's prior, as inputs or lengthscales do."""

    def is_normal(site: str) -> bool:
        def inspect(theta: Array) -> bool:
            return type(base_distribution(joint.run(theta).trace[site]["fn"])) is dist.Normal

        return statically(inspect, np.zeros(joint.size))

    def priors(marks: list[Mark]) -> list[Array]:
        return numbers_in([mark.prior.fingerprint() for mark in marks])

    if joint.embedding:
        return ()
    long = [name for name, shape in joint.shapes.items() if np.prod(shape) >= _MANY_EFFECTS]
    return tuple(name for name in long if is_normal(name) and not _reads(joint, priors, name))


def _note_derived_inputs(joint: Joint) -> None:
    """Inputs computed from a site with values for each row make a GPLVM in all but name."""
    if joint.latent_inputs:
        return
    for latent in joint.computed_inputs:
        rows = joint.field_shapes[latent][0]

        def inputs(marks: list[Mark], latent: str = latent) -> list[Array]:
            return [mark.inputs for mark in marks if mark.name == latent]

        for name, shape in joint.shapes.items():
            size = np.prod(shape)
            if size > 1 and size % rows == 0 and _reads(joint, inputs, name):
                note(
                    f"the inputs of {latent!r} are latent, but are computed from {name!r} and are "
                    "not a sampled site, so the model is not treated as a GPLVM: it has no "
                    "embedding, and R-hat does not allow for rotations. To make it one, or to say "
                    "that it is not, pass embedding= to latentzoo.declare"
                )
                return


def _reads(joint: Joint, numbers_of: Callable[[list[Mark]], list[Array]], site: str) -> bool:
    """Whether these numbers, taken from the model's marks, depend on a sampled site."""

    def numbers(rest: Fields, own: Fields) -> list[Array]:
        with numpyro.handlers.block(), collecting_marks() as marks, supplying({}):
            potential_energy(without_ima(joint).model, (), {}, rest | own)
        return numbers_of(marks)

    blank = {name: np.zeros(shape) for name, shape in joint.shapes.items()}
    return any(each.degree for each in dependence(numbers, blank, {site: blank[site]}))


def with_parameters(joint: Joint, latents: tuple[str, ...]) -> Joint:
    """The same density, in which the named latents are non-centered parameters and not fields."""

    def named(message: Site) -> bool:
        return message["type"] == "mark" and message["args"][0].name in latents

    return Joint(numpyro.handlers.block(joint.model, named)) if latents else joint


def _from_two_latents(location: Dependence, scale: Dependence) -> bool:
    """A symmetric family has no Fisher information between the two, so sites suit each apart."""
    return None not in (location.source, scale.source) and location.source != scale.source


def _altered(joint: Joint) -> bool:
    with (
        numpyro.handlers.block(),
        collecting_marks() as marks,
        realise(lambda mark: mark.record(sample_white(mark))),
    ):
        trace = starting_trace(joint.model, jax.random.PRNGKey(0))
    return not all(
        (site := trace.get(mark.white_name)) is not None
        and sum(other.name == mark.name for other in marks) == 1  # as under `scope`
        and is_latent(site)
        and site["scale"] is None
        and type(site["fn"]) is dist.Independent
        and site["fn"].shape() == mark.site_shape
        and type(base_distribution(site["fn"])) is dist.Normal
        for mark in marks
    )
