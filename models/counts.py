"""Gaussian process regression for counts."""

import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import numpy as jnp

from latentzoo.gp.messages import from_data

from . import _data
from ._priors import KernelOption, Priors, latent_function, read_inputs, replace_priors


def gp_counts(
    x: _data.Data,
    y: _data.Data | None = None,
    *,
    exposure: _data.Data | None = None,
    likelihood: str = "poisson",
    inducing: int | None = None,
    kernel: KernelOption = "rbf",
    priors: Priors = None,
) -> None:
    """Poisson counts, with an optional exposure.

    y ~ Poisson(exposure * exp(f)), where f ~ GP(intercept, kernel).
    Sites: `f` (the log rate for unit exposure), `intercept`, `lengthscale` and `amplitude`.
    """
    _data.choice("likelihood", likelihood, ["poisson"])
    inputs = read_inputs(x, kernel)
    rows = len(inputs.values)
    y = None if y is None else _data.counts("y", y, rows)
    exposure = _data.positive("exposure", 1.0 if exposure is None else exposure, rows)
    events = rows if y is None else max(y.sum(), 0.5)
    log_rate = from_data("log_rate", lambda: float(np.log(events / exposure.sum())))
    with replace_priors(priors):
        intercept = numpyro.sample("intercept", dist.Normal(log_rate, 2))
        f = latent_function(inputs, kernel, inducing, intercept)
    numpyro.sample("y", dist.Poisson(exposure * jnp.exp(f)), obs=y)
