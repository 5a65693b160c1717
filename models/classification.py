"""Gaussian process classification."""

import numpyro
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr

from latentzoo.gp.messages import name_axes

from . import _data
from ._priors import KernelOption, Priors, latent_function, read_inputs, replace_priors


def gp_classification(
    x: _data.Data,
    y: _data.Data | None = None,
    *,
    link: str = "logit",
    inducing: int | None = None,
    kernel: KernelOption = "rbf",
    priors: Priors = None,
) -> None:
    """Two classes, with a logit or probit link.

    P(y is the later class in sorted order) = link⁻¹(f), where f ~ GP(0, kernel).
    Sites: `f`, `lengthscale` and `amplitude`.
    """
    _data.choice("link", link, ["logit", "probit"])
    inputs = read_inputs(x, kernel)
    classes, codes = _data.labels("y", y, len(inputs.values))
    name_axes({}, {"class": classes})
    with replace_priors(priors):
        f = latent_function(inputs, kernel, inducing)
    logits = f if link == "logit" else log_ndtr(f) - log_ndtr(-f)  # finite far into the tails
    numpyro.sample("y", dist.Bernoulli(logits=logits), obs=codes)
