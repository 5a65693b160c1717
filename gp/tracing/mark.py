"""`latent_gp`: the mark on a model's Gaussian latent, and the ways of sampling it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax import numpy as jnp
from jax.typing import ArrayLike
from numpyro.handlers import Messenger

from ..kernels.base import Kernel
from ..linalg.gaussian_sites import Sites, standard_normal_log_density
from ..priors import select
from ..priors.approximation import Approximation
from ..priors.base import Prior
from ..priors.jitter import default_jitter
from ..support.data import as_coordinates
from ..support.messages import Listener, send

_START_SPREAD = 0.3  # chains start near the prior's mean, where every likelihood is finite


@dataclass(frozen=True, eq=False)
class Mark:
    """A Gaussian latent f = mean + scale * field, where the field has a zero-mean prior."""

    name: str
    prior: Prior
    inputs: Any  # as the model passed them, to recognise inputs that are themselves a site
    mean: Array
    scale: Array
    outputs: int | None
    field_rows: np.ndarray | None  # each row's place in the field, where duplicates were merged

    @property
    def field_shape(self) -> tuple[int, int]:
        return self.prior.rows, self.outputs or 1

    @property
    def site_shape(self) -> tuple[int, ...]:
        return (self.prior.rows,) if self.outputs is None else self.field_shape

    @property
    def white_name(self) -> str:
        return f"{self.name}_white"

    def value_of(self, field: Array) -> Array:
        field = field.reshape(self.site_shape)
        return self.mean + self.scale * (
            field if self.field_rows is None else field[self.field_rows]
        )

    def field_of(self, value: Array) -> Array:
        field = (value - self.mean) / self.scale
        if self.field_rows is not None:
            field = field[np.unique(self.field_rows, return_index=True)[1]]
        return field.reshape(self.field_shape)

    def record(self, field: Array) -> Array:
        return numpyro.deterministic(self.name, self.value_of(field))


def latent_gp(
    name: str,
    kernel: Kernel,
    x: ArrayLike,
    mean: ArrayLike = 0.0,
    *,
    outputs: int | None = None,
    jitter: ArrayLike | None = None,
    scale: ArrayLike = 1.0,
    merge_duplicates: bool = False,
    structure: str | None = None,
    approximation: str | None = None,
    inducing: int | ArrayLike | None = None,
    basis: int | Sequence[int] | None = None,
    boundary: float | None = None,
) -> Array:
    """Draw f = mean + scale * g at the rows of `x`, with g ~ GP(0, kernel), and mark the site.

    Args:
        name: the site that holds f in every variant.
        kernel: from `latentzoo.kernels`.
        x: inputs of shape (n,) or (n, d). They may be latent.
        mean: broadcasts to f's shape.
        outputs: the number of independent functions. f has shape (n, outputs), or (n,) if None.
        jitter: the variance added to the diagonal. By default, a small share of the kernel's
            variance.
        scale: broadcasts to f's shape. c_IMA is measured on g, before this scaling.
        merge_duplicates: give equal rows of `x` one latent value. `x` must then be plain data.
        structure: makes the exact prior cheap. "markov" is for one input and the kernel AR1 or
            Matern12. "grid" is for rows that fill a grid, in any order, and a kernel such as RBF
            that is a product over the inputs. Both need plain data, and merge duplicates.
        approximation: "none" for the exact prior, or "inducing" or "basis" for one whose cost is
            linear in n. "auto" takes one past 1,000 rows, or 500 latent ones, and says so. By
            default the prior is exact unless one of the next three is given.
        inducing: the number of inducing points (100, or 50 for latent inputs), or their locations.
        basis: the number of basis functions along each input (128, 24 or 10, for 1 to 3 inputs).
        boundary: the width of the basis functions' box, as a multiple of the data's range (2.5).
    """
    if not jax.config.read("jax_enable_x64"):
        raise RuntimeError(
            "Gaussian process covariances need float64. "
            "Add this line before you run the model: numpyro.enable_x64()"
        )
    if not isinstance(kernel, Kernel):
        raise TypeError(f"the kernel of {name!r} must be a latentzoo kernel, not {kernel!r}")
    given = x if isinstance(x, Array) else as_coordinates(f"the inputs of {name!r}", x)
    if not isinstance(given, jax.core.Tracer) and not np.isfinite(given).all():
        raise ValueError(f"the inputs x of {name!r} contain NaN or infinity")
    shape = np.shape(given)[:1] + (() if outputs is None else (outputs,))
    mean, scale = _fitting(name, "mean", mean, shape), _fitting(name, "scale", scale, shape)
    points: Any = given
    field_rows, how = None, Approximation(approximation, inducing, basis, boundary)
    if merge_duplicates or structure is not None:
        points, field_rows = select.distinct(name, given, sort=structure is not None)
    if jitter is None and structure != "markov":
        jitter = default_jitter(name, kernel, points)
    if structure is None:
        prior = select.approximate(name, kernel, points, jitter, how)
    elif not how.allows_exact:
        raise ValueError(f"structure={structure!r} is exact, so it takes no approximation")
    else:
        prior = select.structured(structure, kernel, points, jitter)
    return send("mark", sample_noncentered, Mark(name, prior, x, mean, scale, outputs, field_rows))


def _fitting(site: str, what: str, value: ArrayLike, shape: tuple[int, ...]) -> Array:
    value = jnp.asarray(value, float)
    sizes = zip(value.shape[::-1], shape[::-1], strict=False)
    if value.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(f"the {what} of {site!r} has shape {value.shape}, but f has {shape}")
    return value


class realise(Messenger):
    """Produces every enclosed mark's value with `method`. The outermost of these wins."""

    def __init__(self, method: Callable[[Mark], Array]) -> None:
        super().__init__()
        self.method = method

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "mark":
            message["fn"] = self.method


def collecting_marks() -> Listener:
    return Listener("mark", lambda message: message["args"][0])


class _Gaussian(dist.Distribution):
    """A Gaussian array, given by a map from standard normals and by its log density."""

    support = dist.constraints.real_vector
    pytree_aux_fields = ("colour", "density")

    def __init__(
        self,
        shape: tuple[int, ...],
        colour: Callable[[Array], Array],
        density: Callable[..., Array],
    ) -> None:
        self.colour, self.density = colour, density
        self.support = dist.constraints.independent(dist.constraints.real, len(shape))
        super().__init__(event_shape=shape, validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        white = jax.random.normal(key, sample_shape + self.event_shape)
        return jax.vmap(self.colour)(white.reshape(-1, *self.event_shape)).reshape(white.shape)

    def log_prob(self, value: Array) -> Array:
        signature = "(n)->()" if self.event_dim == 1 else "(n,m)->()"
        return jnp.vectorize(self.density, signature=signature)(value)


def _sample(
    name: str,
    law: dist.Distribution,
    colour: Callable[[Array], Array] = lambda white: white,
    **infer: Any,
) -> Array:
    def start(key: Array) -> Array:
        return colour(_START_SPREAD * jax.random.normal(key, law.shape()))

    with Listener("sample") as heard:
        value = numpyro.sample(name, law, infer={"start": start, **infer})
    _require_counted_once(heard[-1])
    return value


def _require_counted_once(site: dict[str, Any]) -> None:
    """The site is one event, so a handler that works by row repeats its whole log density."""
    latent = f"the latent_gp behind site {site['name']!r}"
    for plate in site["cond_indep_stack"]:
        if plate.size > 1:
            raise ValueError(
                f"{latent} is inside the plate {plate.name!r}, which would count its prior once "
                "for each member: call latent_gp before the plate, with outputs= for several "
                "functions"
            )
    if np.prod(site["fn"].batch_shape) > 1 or np.size(site["scale"]) > 1:
        raise ValueError(
            f"{latent} is inside a mask or scale handler with several values, which would count "
            "its prior once for each: call latent_gp before the handler"
        )


def sample_white(mark: Mark) -> Array:
    """ν ~ N(0, I), in the field's shape."""
    white = _sample(mark.white_name, dist.Normal().expand(mark.site_shape).to_event())
    return white.reshape(mark.field_shape)


def sample_noncentered(mark: Mark) -> Array:
    """ν ~ N(0, I) and g = L ν."""
    return mark.record(mark.prior.colour(sample_white(mark)))


def sample_centered(mark: Mark) -> Array:
    """f ~ N(mean, K) itself. Merged rows have no density, so then the site is the distinct g."""

    def field(white: Array) -> Array:
        return mark.prior.colour(white.reshape(mark.field_shape)).reshape(mark.site_shape)

    if mark.field_rows is not None:
        law = _Gaussian(
            mark.site_shape, field, lambda g: mark.prior.log_density(g.reshape(mark.field_shape))
        )
        return mark.record(_sample(f"{mark.name}_distinct", law, field))

    def value(white: Array) -> Array:
        return mark.value_of(field(white))

    def density(f: Array) -> Array:
        log_scale = jnp.sum(jnp.broadcast_to(jnp.log(jnp.abs(mark.scale)), f.shape))
        return mark.prior.log_density(mark.field_of(f)) - log_scale

    return _sample(mark.name, _Gaussian(mark.site_shape, value, density), value)


def sample_whitened(mark: Mark, sites: Sites) -> Array:
    """ξ, which is standard normal given the sites. The posterior is exact for any sites."""
    whitening = mark.prior.whitening(sites)

    def white(xi: Array) -> Array:
        return whitening.to_white(xi.reshape(mark.field_shape))

    law = _Gaussian(
        mark.site_shape,
        lambda nu: whitening.from_white(nu.reshape(mark.field_shape)).reshape(mark.site_shape),
        lambda xi: standard_normal_log_density(white(xi)) + whitening.log_det,
    )
    return mark.record(whitening.colour(white(_sample(mark.white_name, law, to_white=white))))
