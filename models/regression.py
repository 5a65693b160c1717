"""Gaussian process regression."""

import numpy as np
import numpyro
import numpyro.distributions as dist

from latentzoo.gp.messages import from_data

from . import _data
from ._priors import KernelOption, Priors, latent_function, read_inputs, replace_priors


def gp_regression(
    x: _data.Data,
    y: _data.Data | None = None,
    *,
    likelihood: str = "gaussian",
    inducing: int | None = None,
    kernel: KernelOption = "rbf",
    priors: Priors = None,
) -> None:
    """A real response with Gaussian noise.

    y ~ Normal(f, noise), where f ~ GP(mean of y, kernel).
    Sites: `f`, `lengthscale`, `amplitude` and `noise`, all in the data's units.
    """
    _data.choice("likelihood", likelihood, ["gaussian"])
    inputs = read_inputs(x, kernel)
    y = None if y is None else _data.real("y", y, len(inputs.values))
    centre, spread = from_data("y_scale", lambda: _centre_and_spread(y))
    with replace_priors(priors):
        noise = numpyro.sample("noise", dist.LogNormal(np.log(spread / 4), 1.5))
        f = latent_function(inputs, kernel, inducing, centre, spread)
    numpyro.sample("y", dist.Normal(f, noise), obs=y)


def _centre_and_spread(y: np.ndarray | None) -> list[float]:
    if y is None:
        return [0.0, 1.0]
    if np.ptp(y) == 0:
        raise ValueError(f"y is constant: every row holds {y[0]}")
    return [float(y.mean()), float(y.std())]
