"""The Gaussian process latent variable model."""

from collections.abc import Callable
from numbers import Integral

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import ndtr

from latentzoo.gp.ima import record_ima
from latentzoo.gp.mark import latent_gp
from latentzoo.gp.messages import name_axes

from . import _data
from ._priors import KernelOption, Priors, replace_priors, sample_kernel

HALF_WIDTH = np.sqrt(3)  # of a uniform law with variance 1


def gplvm(
    y: _data.Data,
    *,
    latent_dim: int = 2,
    likelihood: str = "gaussian",
    inducing: int | None = None,
    latent_prior: str = "normal",
    scale: str = "column",
    ima_weight: float = 0.0,
    kernel: KernelOption = "rbf",
    priors: Priors = None,
) -> None:
    """A nonlinear embedding of a table's rows, with c_IMA for each draw.

    Each standardised column is a GP(0, kernel) at z, plus Normal(0, noise). The `latent_prior` of
    z is "normal" or "uniform", with mean 0 and variance 1. `scale` standardises each "column"
    apart, or all by one "common" factor. `inducing` is a number of inducing points, and
    `ima_weight` times the rows' summed c_IMA is taken from the log density.
    Sites: `z`, `f` (in the data's units), `lengthscale`, `amplitude`, `noise` and `c_ima`.
    """
    _data.choice("likelihood", likelihood, ["gaussian"])
    _data.choice("latent_prior", latent_prior, ["normal", "uniform"])
    _data.choice("scale", scale, ["column", "common"])
    values, names, centre, spread = _data.columns("y", y)
    rows, outputs = values.shape
    _check_latent_dim(latent_dim, rows, outputs)
    if scale == "common":
        spread = np.full(outputs, np.sqrt(np.mean(spread**2)))
    name_axes({"z": ["row", "latent"]}, {"output": names})
    if not callable(kernel):
        name_axes({"lengthscale": ["latent"]}, {})

    law = dist.Normal() if latent_prior == "normal" else dist.Uniform(-HALF_WIDTH, HALF_WIDTH)
    start = _near_principal_components((values - centre) / spread, latent_dim, law)
    with replace_priors(priors):
        z = numpyro.sample("z", law.expand([rows, latent_dim]).to_event(2), infer={"start": start})
        covariance = sample_kernel(kernel, np.ones(latent_dim), 1.0)
        noise = numpyro.sample("noise", dist.LogNormal(np.log(0.25), 1))
    with record_ima(ima_weight):
        f = latent_gp("f", covariance, z, centre, outputs=outputs, scale=spread, inducing=inducing)
    numpyro.sample("y", dist.Normal(f, noise * spread), obs=values)


def _check_latent_dim(latent_dim: int, rows: int, outputs: int) -> None:
    if not isinstance(latent_dim, Integral) or latent_dim < 1:
        raise ValueError(f"latent_dim must be a whole number of at least 1, not {latent_dim!r}")
    if latent_dim > outputs:
        raise ValueError(f"latent_dim is {latent_dim}, but y has only {outputs} usable column(s)")
    if latent_dim >= rows:
        raise ValueError(f"latent_dim is {latent_dim}, so y needs more than its {rows} rows")


def _near_principal_components(
    standardised: np.ndarray, count: int, law: dist.Distribution
) -> Callable[[Array], Array]:
    def start(key: Array) -> Array:
        scores = np.linalg.svd(standardised, full_matrices=False)[0][:, :count]
        normal = np.sqrt(len(scores)) * scores + 0.2 * jax.random.normal(key, scores.shape)
        return normal if isinstance(law, dist.Normal) else law.icdf(0.01 + 0.98 * ndtr(normal))

    return start
