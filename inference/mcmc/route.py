"""Chooses a sampler and coordinates from what can be proved about a model."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

from latentzoo.gp.conditioning.marginal import log_marginal
from latentzoo.gp.conditioning.stacking import MOST_COLUMNS, Stacked
from latentzoo.gp.conditioning.structure import Structure, prove, unstacked, with_parameters
from latentzoo.gp.conditioning.variants import VARIANTS, unwrap
from latentzoo.gp.conditioning.verification import without_ima
from latentzoo.gp.geometry.fisher import FisherMetric, require_small_model
from latentzoo.gp.geometry.metric import as_metric
from latentzoo.gp.priors.approximation import FULL_RANK
from latentzoo.gp.support.messages import Model
from latentzoo.gp.support.validation import check_choice
from latentzoo.gp.tracing.joint import Joint

from ..core.starts import Starts
from ..modes.landscape import Landscape
from ..results.fit import Fit
from ..results.groups import ROUTE, Grounds, with_role
from .block.sampler import BlockSampler
from .gplvm.sampler import OPTIONS as TUNED_OPTIONS
from .gplvm.upgrade import UpgradingSampler
from .kernels.crossing import CrossingSampler
from .kernels.sampler import KERNELS, MANIFOLD_KERNELS, KernelSampler
from .runner import Sampler

SAMPLERS = ("auto", "block", *KERNELS)
COORDINATES = ("auto", *VARIANTS, "marginal", "tuned")
_LATENT_FIRST = (
    "the prior of another unobserved site depends on the latent (sample that site from a fixed "
    "distribution, and then shift or scale it by the latent)"
)
_MANY_EFFECTS = "it would move many Normal effects as hyperparameters"
_ANYWAY = 'sampler="block" is exact even so, but may mix slowly'
_MOST_BLOCK_PARAMETERS = 80
_MOST_BLOCK_OUTPUTS = 10
_MOST_SEARCHED_PARAMETERS = 1000
_MOST_ROWS_FOR_NUTS = 150
_FEW_VALUES_FOR_A_SCALE = 40
_CAREFUL = {"target_accept_prob": 0.99}  # a scale that is too small makes a steep wall


class Route(NamedTuple):
    sampler: str
    variant: str
    reason: str
    grounds: Grounds = Grounds.REQUESTED

    def default_warmup(self, parameters: int) -> int:
        """The block sampler starts near the mode, and its chains tune together."""
        usual = {"block": 100 + 5 * parameters, "mala": 2000, "smmala": 1000, "mmala": 1000}
        return usual.get(self.sampler, 500)


def requested_variant(model: Model, sampler: str, variant: str) -> str:
    """The keyword's, or else that of the model's wrapper. Both names are checked."""
    variant = (unwrap(model)[1] or variant) if variant == "auto" else variant
    check_names(sampler, variant)
    return variant


def constants_for(variant: str) -> dict[str, Any]:
    """A Vecchia prior cannot be integrated out, so "auto" must not choose one for that."""
    return {FULL_RANK: False} if variant == "marginal" else {}


def check_names(sampler: str, variant: str) -> None:
    check_choice("sampler", sampler, SAMPLERS)
    check_choice("variant", variant, COORDINATES)
    if variant == "tuned" and sampler not in ("auto", "hmc", "nuts"):
        raise ValueError(f"the tuned route runs NUTS or HMC: leave out sampler {sampler!r}")
    if sampler == "block" and variant != "auto":
        raise ValueError(
            f"the block sampler has its own coordinates: leave out variant {variant!r}"
        )


def why_not_apart(joint: Joint, structure: Structure) -> str | None:
    """Why the latents cannot be handled apart from the other parameters, if they cannot."""
    if not joint.field_shapes:
        return "the model has no latent_gp or latent_sum"
    if structure.refuted:
        return "the model's density is not what its JAX program implied (see check_model)"
    if structure.altered:
        return "a plate or handler changes the site of a latent_gp (call latent_gp outside it)"
    if structure.nested:
        return "the prior of one latent_gp depends on another (only a mean or scale may do so)"
    return None


def why_not_pointwise(structure: Structure) -> str:
    assert structure.coupling
    site, (operation, understood) = structure.coupling
    if understood:
        return (
            f"a term of site {site!r} reads several latent values, through {operation} (let each "
            "term read one row, and put any smoothing into the kernel, or any sum in a latent_sum)"
        )
    return (
        f"site {site!r} reads the latent through {operation}, which the proof cannot follow "
        "(write it with elementwise jax.numpy functions, such as where)"
    )


def why_derivatives_mislead(structure: Structure) -> str | None:
    if not structure.custom_derivative:
        return None
    return (
        f"the latent passes through {structure.custom_derivative}, whose derivative may not be "
        "the true one (use the plain function)"
    )


def why_not_gaussian(joint: Joint, structure: Structure) -> str:
    if joint.restricted_sites:
        return "a grid prior has no closed form under an arbitrary likelihood"
    if structure.quadratic:
        return "a Vecchia prior has no closed form once noise is added"
    if not structure.pointwise:
        return why_not_pointwise(structure)
    return (
        why_derivatives_mislead(structure)
        or "the latent does not provably enter only the mean of a Normal site, affinely"
    )


def why_block_is_slow(joint: Joint, structure: Structure) -> str | None:
    if not (structure.orthogonal or structure.by_row):
        if (columns := sum(shape[1] for shape in joint.field_shapes.values())) > MOST_COLUMNS:
            return f"the likelihood couples {columns} latent columns, over its {MOST_COLUMNS}"
        return why_not_pointwise(structure)
    if not structure.parameters_first:
        return _LATENT_FIRST
    if joint.size > _MOST_BLOCK_PARAMETERS:
        return (
            f"there are {joint.size} other parameters, over the {_MOST_BLOCK_PARAMETERS} it suits"
        )
    outputs = max(shape[1] for shape in joint.field_shapes.values())
    if outputs > _MOST_BLOCK_OUTPUTS and not structure.quadratic:
        return f"there are {outputs} outputs, over the {_MOST_BLOCK_OUTPUTS} it suits"
    return None


def scale_is_loose(structure: Structure) -> bool:
    """Few values may not rule out a tiny scale, and fixed sites cannot follow a mean down there."""
    return 0 < structure.scaled_values <= _FEW_VALUES_FOR_A_SCALE


def _why_not_tuned(joint: Joint, structure: Structure, settings: Iterable[str]) -> str | None:
    if not joint.latent_inputs:
        return "the model has no sampled embedding"
    if joint.shapes[joint.latent_inputs][0] < 2:
        return "there is only one row"
    if not structure.parameters_first:
        return _LATENT_FIRST
    if not (structure.pointwise or (unpenalised := prove(without_ima(joint))).pointwise):
        return why_not_pointwise(unpenalised)
    return _why_plain_nuts(joint, set(settings) - TUNED_OPTIONS.keys())


def _white_sites(joint: Joint) -> set[str]:
    return {f"{name}_white" for name in (*joint.field_shapes, *joint.stand_ins)}


def _why_plain_nuts(joint: Joint, settings: Iterable[str]) -> str | None:
    of_plain_nuts = {*signature(KERNELS["nuts"]).parameters, *_white_sites(joint)}
    if foreign := sorted(of_plain_nuts.intersection(settings)):
        return f"it has no use for the setting {foreign[0]!r}"
    return None


def choose(
    joint: Joint, structure: Structure, sampler: str, variant: str, settings: Collection[str] = ()
) -> Route:
    """`settings` are the names in `sampler_options` and `init`."""
    if sampler != "block":
        joint, structure = unstacked(joint, structure)
    barrier = why_not_apart(joint, structure)
    if variant == "tuned" or (sampler == variant == "auto" and joint.latent_inputs):
        if not (untuned := barrier or _why_not_tuned(joint, structure, settings)):
            latent = "integrated out and redrawn" if structure.gaussian else "whitened"
            rows = "together" if joint.stand_ins else "singly and together"
            how = f"rows move {rows}, under replica exchange, and f is {latent}"
            usual = "nuts" if "max_tree_depth" in settings else "hmc"
            kernel = usual if sampler == "auto" else sampler
            return Route(kernel, "tuned", f"the inputs are latent, so {how}", Grounds.TUNED)
        if variant == "tuned":
            raise ValueError(f"the tuned route does not apply, because {untuned}")
        integrated = structure.gaussian and not (barrier or _white_sites(joint) & set(settings))
        plain = "marginal" if integrated else joint.usual_variant
        return Route("nuts", plain, f"not the tuned route, because {untuned}", Grounds.UNTUNED)
    if sampler == "block":
        if barrier:
            raise ValueError(f"the block sampler does not apply, because {barrier}: use nuts")
        grounds = Grounds.ROW_BLOCKS if structure.by_row else Grounds.BLOCK
        return Route("block", "block", "the block sampler was requested", grounds)
    if variant == "marginal" and (barrier or not (structure.gaussian or structure.scales)):
        cause = barrier or why_not_gaussian(joint, structure)
        raise ValueError(f"the latent cannot be integrated out, because {cause}")
    if sampler != "auto":
        return Route(sampler, joint.usual_variant if variant == "auto" else variant, "as requested")
    if variant != "auto":
        return Route("nuts", variant, f"the {variant} variant was requested, and NUTS runs it")

    default = _default(joint, structure, barrier, settings)
    return default._replace(reason=default.reason + _rewrite(joint, structure))


def _rewrite(joint: Joint, structure: Structure) -> str:
    """How the model could be written for the block sampler to condition on all its parts."""
    plain = [name for name in joint.field_shapes if name not in joint.sums]
    several = len(joint.field_shapes) > 1
    if not (structure.effects or (plain and several and not structure.orthogonal)):
        return ""
    named = [] if several and structure.orthogonal else plain  # those are not added together
    terms = [f'terms.gp("{name}", kernel, x)' for name in named]
    terms += [f'terms.iid("{site}", labels, sd)' for site in structure.effects]
    return (
        "; if the model adds up latents or independent effects, write them as one sum, such as "
        f'latent_sum("eta", {", ".join(terms)}), which is sampled faster'
    )


def _is_small(joint: Joint) -> bool:
    """Whether its latents are cheap enough for the many gradients that NUTS takes."""
    return joint.most_rows <= _MOST_ROWS_FOR_NUTS


def _default(
    joint: Joint, structure: Structure, barrier: str | None, settings: Collection[str]
) -> Route:
    integrated = (
        "the latent enters only a Normal mean, affinely, so it is integrated out and redrawn"
    )
    slow = barrier or why_block_is_slow(joint, structure)
    if slow is None and structure.by_row:
        slow = _MANY_EFFECTS if structure.effects else _why_plain_nuts(joint, settings)
        if slow is None:
            reads = "each term of the likelihood reads one row of the latents, so sites are blocks"
            return Route("block", "block", reads, Grounds.ROW_BLOCKS)
    if slow is None and scale_is_loose(structure) and "sweeps" not in settings:
        return Route(
            "nuts",
            "marginal",
            "few rows inform a latent scale, so it is non-centered, and the latent mean is "
            "integrated out and redrawn",
            Grounds.LOOSE_SCALE,
        )
    if slow is None and structure.effects and _is_small(joint) and "sweeps" not in settings:
        slow = _MANY_EFFECTS
    if slow is None:
        reads = "one latent value" if structure.pointwise else "one latent location and one scale"
        pointwise = f"each term of the likelihood reads {reads}, and other parameters are few"
        if misleading := why_derivatives_mislead(structure):
            pointwise += f"; nothing is integrated out, because {misleading}"
        grounds = Grounds.BLOCK if structure.pointwise else Grounds.LOCATION_SCALE
        return Route("block", "block", integrated if structure.gaussian else pointwise, grounds)
    reason = f"not the block sampler, because {barrier or f'{slow}; {_ANYWAY}'}"
    if barrier is None and structure.gaussian:
        return Route("nuts", "marginal", f"{integrated}; {reason}", Grounds.NOT_BLOCK)
    return Route("nuts", joint.usual_variant, reason, Grounds.NOT_BLOCK)


def as_before(earlier: Fit, sampler: str, variant: str) -> tuple[str, str]:
    """A run continues on the route that "auto" gave it, though the default may have changed."""
    if earlier.variant == "tuned" and sampler == "auto" and variant in ("auto", "tuned"):
        return earlier.sampler, "tuned"
    if not sampler == variant == "auto":
        return sampler, variant
    if with_role(earlier, "embedding") or earlier.idata.attrs.get(ROUTE) == Grounds.NOT_BLOCK:
        return sampler, earlier.variant
    return "block" if earlier.sampler == "block" else sampler, variant


def structure_as_before(earlier: Fit | None, structure: Structure) -> Structure:
    """A run that began with a site for each value does not go on with blocks."""
    if earlier and earlier.idata.attrs.get(ROUTE) != Grounds.ROW_BLOCKS:
        return structure._replace(by_row=None)
    return structure


def log_likelihood_kind(joint: Joint, structure: Structure, earlier: Fit | None) -> str:
    if earlier:
        return earlier.idata.attrs.get("log_likelihood", "given_latents")
    closed_form = structure.gaussian and not why_not_apart(joint, structure)
    return "leave_one_out" if closed_form and not joint.latent_inputs else "given_latents"


def landscape_for(
    sampler: str, joint: Joint, structure: Structure, init: Mapping[str, Any] | None = None
) -> Landscape | None:
    """The posterior to search for modes, where the fields can be integrated out cheaply enough."""
    if sampler == "block":
        joint = Stacked(joint, structure.by_row) if structure.by_row else joint
        return Landscape(joint, structure.quadratic, Starts(joint, init))
    if joint.latent_inputs or why_not_apart(joint, structure) or structure.by_row:
        return None
    integrable = structure.quadratic and joint.size <= _MOST_SEARCHED_PARAMETERS
    if integrable or not why_block_is_slow(joint, structure):
        return Landscape(joint, structure.quadratic, Starts(joint, None))
    return None


def build(
    route: Route,
    joint: Joint,
    structure: Structure,
    warmup: int,
    init: Mapping[str, Any] | None,
    options: Mapping[str, Any],
    landscape: Landscape | None = None,
) -> tuple[Sampler, Joint]:
    """The route's sampler, and the density whose parameters its positions hold."""
    landscape = landscape or landscape_for(route.sampler, joint, structure, init)
    if route.sampler == "block":
        assert landscape is not None
        return BlockSampler(landscape, warmup, options), joint
    if route.variant in ("tuned", "marginal"):
        joint, structure = unstacked(joint, structure)
    if route.variant == "tuned":
        starts = Starts(joint, init)
        return UpgradingSampler(route.sampler, joint, structure, starts, warmup, options), joint
    manifold = route.sampler in MANIFOLD_KERNELS
    if route.variant == "marginal":
        if manifold and joint.stand_ins:
            raise ValueError("with dynamics, a manifold sampler needs one of the three variants")
        joint = with_parameters(joint, structure.scales)
        log_density: Any = partial(log_marginal, joint)
        if structure.scales and route.sampler == "nuts":
            options = {**_CAREFUL, **options}
    else:
        if manifold:
            require_small_model(joint.model)
        joint = Joint(VARIANTS[route.variant](joint.model), fields_apart=False)
        log_density = joint.log_density
    if not joint.size:
        raise ValueError(f"the model leaves no parameter for {route.sampler} to sample")
    if manifold:
        given = options.get("metric")
        metric = FisherMetric.of(joint) if given is None else given
        options = {**options, "metric": as_metric(metric, joint.unflatten, joint.size)}
    parts = route.sampler, log_density, Starts(joint, init), warmup, options
    if route.variant == "marginal" and landscape:
        return CrossingSampler(*parts, landscape, joint.entries(*landscape.joint.shapes)), joint
    return KernelSampler(*parts), joint
