"""Default priors that scale with the data, and the `kernel` and `priors` options."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax import numpy as jnp
from numpyro.distributions.transforms import AffineTransform
from numpyro.handlers import Messenger

from latentzoo.gp.kernels.base import Additive, Constant, Kernel
from latentzoo.gp.kernels.dot_product import Linear
from latentzoo.gp.kernels.sphere import DISTANCE, METRICS, canonical, in_space, require_degrees
from latentzoo.gp.kernels.stationary import RBF, Matern12, Matern32, Matern52, RationalQuadratic
from latentzoo.gp.priors.approximation import Approximation
from latentzoo.gp.priors.defaults import LINEAR_INTERCEPT, MARKOV
from latentzoo.gp.support.declaration import declare
from latentzoo.gp.support.messages import from_data
from latentzoo.gp.support.validation import check_choice
from latentzoo.gp.tracing.joint import is_latent
from latentzoo.gp.tracing.latent_gp import latent_gp

from ._inputs import read

KernelOption = str | Callable[[], Kernel]
Priors = Mapping[str, Any] | None


def _rational_quadratic(lengthscale: Array, amplitude: Array, **metric: Any) -> Kernel:
    alpha = numpyro.sample("alpha", dist.LogNormal(0.5, 1))
    return RationalQuadratic(lengthscale, amplitude, alpha, **metric)


def _additive(lengthscale: Array, amplitude: Array) -> Kernel:
    share = amplitude / np.sqrt(len(lengthscale))
    return Additive([RBF(each, share) for each in lengthscale])


NAMED: dict[str, Callable[..., Kernel]] = {
    "rbf": RBF,
    "matern12": Matern12,
    "matern32": Matern32,
    "matern52": Matern52,
    "rational_quadratic": _rational_quadratic,
    "additive": _additive,
    "linear": Linear,
}
_WITHOUT_DISTANCES = ("additive", "linear")


class Inputs(NamedTuple):
    """`names` and `spread` have an entry for each lengthscale."""

    values: np.ndarray
    names: list[Any]
    spread: np.ndarray
    metric: str = "euclidean"


def on_globe(values: np.ndarray, names: list[Any], constant: str) -> Inputs:
    """The first two columns are degrees. `constant` is the key for the fitted rows' spread."""
    require_degrees(values, (0, 1), names)
    places, rest = canonical(values[:, :2]), values[:, 2:]

    def measure() -> dict[str, np.ndarray]:
        spread = np.r_[np.sqrt(in_space(places).var(0).sum() / 2), rest.std(0)]
        if not np.ptp(places, axis=0).any():
            raise ValueError("every row has the same longitude and latitude")
        if not spread.all():
            raise ValueError(
                f"column {names[1 + int(np.argmin(spread))]!r} is constant: leave it out"
            )
        return {"spread": spread, "centre": rest.mean(0)}

    fitted = from_data(constant, measure)
    values = np.hstack([places, rest - fitted["centre"]])
    return Inputs(values, [DISTANCE, *names[2:]], fitted["spread"], "great_circle")


def sample_kernel(
    kernel: KernelOption,
    spread: np.ndarray,
    amplitude: float | dist.Distribution,
    metric: str = "euclidean",
) -> Kernel:
    """A kernel for inputs with standard deviations `spread`. The `amplitude` is a size, or a prior.

    Distances between rows grow as the root of the number of inputs, and so do the lengthscales.
    """
    if isinstance(kernel, Kernel | type):
        raise TypeError(
            "kernel must be a name, or a function of no arguments that samples its "
            "hyperparameters and returns a kernel, such as lambda: RBF(1.0, 1.0)"
        )
    options = {} if metric == "euclidean" else {"metric": metric}
    if options and (callable(kernel) or kernel in _WITHOUT_DISTANCES):
        raise ValueError(
            f'metric={metric!r} is for a named kernel of distances, such as "matern32": give your '
            "own kernel its own metric"
        )
    if callable(kernel):
        return kernel()
    build = NAMED[check_choice("kernel", kernel, NAMED)]
    median = spread * np.sqrt(len(spread))
    if not isinstance(amplitude, dist.Distribution):
        amplitude = dist.LogNormal(np.log(amplitude), 1)
    return build(
        numpyro.sample("lengthscale", dist.LogNormal(np.log(median), 1).to_event(1)),
        numpyro.sample("amplitude", amplitude),
        **options,
    )


def read_inputs(x: read.Data, kernel: KernelOption, metric: str) -> Inputs:
    """A named kernel gets centred, informative columns; the user's own gets them all as given."""
    in_degrees = check_choice("metric", metric, METRICS) == "great_circle"
    values, names, centre, spread = read.columns(
        "x", x, keep_constant=callable(kernel) or in_degrees
    )
    if callable(kernel):
        return Inputs(values, names, spread, metric)
    inputs = (
        on_globe(values, names, "x_globe") if in_degrees else Inputs(values - centre, names, spread)
    )
    declare(sites={"lengthscale": ["input"]}, coords={"input": inputs.names})
    return inputs


def _with_intercept(covariance: Kernel, kernel: KernelOption) -> Kernel:
    """Inputs are centred, so a bare linear kernel would pin f at their mean."""
    if kernel != "linear" or not from_data(LINEAR_INTERCEPT, lambda: True):
        return covariance
    assert isinstance(covariance, Linear)
    return covariance + Constant(covariance.amplitude)


def exact_structure(
    covariance: Kernel, x: np.ndarray, how: Approximation, jitter: float | None
) -> str | None:
    """The Markov structure where it applies, since it is exact and linear in the rows."""
    markov = isinstance(covariance, Kernel) and covariance.markov and x.shape[1] == 1
    applies = markov and how.allows_exact and jitter is None
    return "markov" if applies and from_data(MARKOV, lambda: True) else None


def _at_inputs(
    name: str,
    covariance: Kernel,
    inputs: Inputs,
    mean: Any,
    how: Approximation,
    jitter: float | None,
    outputs: int | None = None,
) -> Array:
    options: dict[str, Any] = {"outputs": outputs, "jitter": jitter, **how._asdict()}
    options["structure"] = exact_structure(covariance, inputs.values, how, jitter)
    return latent_gp(name, covariance, inputs.values, mean, merge_duplicates=True, **options)


def latent_function(
    inputs: Inputs,
    kernel: KernelOption,
    how: Approximation,
    jitter: float | None,
    mean: Any = 0.0,
    amplitude: float = 1.0,
    outputs: int | None = None,
) -> Array:
    """The site `f` of a supervised model."""
    if np.ndim(how.inducing):
        raise ValueError("inducing must be a number of points: only latent_gp takes locations")
    covariance = _with_intercept(
        sample_kernel(kernel, inputs.spread, amplitude, inputs.metric), kernel
    )
    return _at_inputs("f", covariance, inputs, mean, how, jitter, outputs)


def latent_log_noise(
    inputs: Inputs, kernel: KernelOption, how: Approximation, mean: Array
) -> Array:
    """The user's own kernel is in the response's units, so there an RBF takes its place."""
    declare(sites={} if callable(kernel) else {"noise_lengthscale": ["input"]})
    spread = np.where(inputs.spread > 0, inputs.spread, 1)
    with numpyro.handlers.scope(prefix="noise", divider="_"):
        covariance = sample_kernel(
            "rbf" if callable(kernel) else kernel, spread, 0.5, inputs.metric
        )
    return _at_inputs("log_noise", covariance, inputs, mean, how, None)


def df_prior(least: float) -> dist.Distribution:
    """Of degrees of freedom. A mean needs more than 1, and a variance more than 2."""
    shift = AffineTransform(least, 1.0, domain=dist.constraints.positive)
    return dist.TransformedDistribution(dist.Gamma(2, 0.1), shift)


def signed(share: dist.Distribution) -> dist.Distribution:
    """A prior on 0 to 1, stretched over -1 to 1."""
    stretch = AffineTransform(-1.0, 2.0, domain=dist.constraints.unit_interval)
    return dist.TransformedDistribution(share, stretch)


class replace_priors(Messenger):
    """Gives the named sites other priors. A number in place of a distribution fixes the site."""

    def __init__(self, priors: Priors, strict: bool = True) -> None:
        """If `strict`, a name that the model does not sample is an error."""
        super().__init__()
        self.strict = strict
        if not isinstance(priors, Mapping | None):
            raise TypeError(f"priors must be a dict from site names to distributions: {priors!r}")
        self.priors, self.seen = dict(priors or {}), dict[str, Any]()  # each site's prior, as used
        self.of_marks: set[str] = set()

    def process_message(self, site: dict[str, Any]) -> None:
        if site["type"] == "mark":
            self.of_marks |= {site["args"][0].name + end for end in ("", "_white", "_distinct")}
        if not is_latent(site) or site["name"] in self.of_marks or site["name"].startswith("_"):
            return
        name, shape = site["name"], site["fn"].shape()
        self.seen[name] = self.priors.get(name, site["fn"])
        if name not in self.priors:
            return
        prior = self.priors[name]
        try:
            if isinstance(prior, dist.Distribution):
                site["fn"] = prior.expand(shape[: len(shape) - prior.event_dim]).to_event()
                site["infer"] = {}
                jnp.broadcast_to(np.empty(site["fn"].shape()), shape)
            else:
                site["type"] = "deterministic"
                site["value"] = jnp.broadcast_to(jnp.asarray(prior, float), shape)
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"the prior for {name!r} must be a distribution or value that fits shape {shape}"
            ) from error

    def __enter__(self) -> "replace_priors":
        super().__enter__()
        return self

    def __exit__(self, kind: Any, *details: Any) -> None:
        super().__exit__(kind, *details)
        unknown = [name for name in self.priors if name not in self.seen]
        if kind is None and self.strict and unknown:
            raise ValueError(
                f"priors names {unknown[0]!r}, but this model's priors are {', '.join(self.seen)}"
            )
