"""Gaussian process classification."""

import numpyro
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr

from latentzoo.gp.priors.approximation import Approximation
from latentzoo.gp.support.declaration import declare
from latentzoo.gp.support.validation import check_choice

from ._inputs import read
from ._options import with_shared_options
from ._priors import KernelOption, Priors, latent_function, read_inputs, replace_priors


@with_shared_options
@declare(
    arguments={"x": "row", "y": "row"},
    inputs="x",
    response="y",
    picture="classes",
    takes_tables=True,
)
def gp_classification(
    x: read.Data,
    y: read.Data | None = None,
    *,
    link: str = "logit",
    approximation: str = "auto",
    inducing: int | None = None,
    basis: int | list[int] | None = None,
    boundary: float | None = None,
    jitter: float | None = None,
    kernel: KernelOption = "rbf",
    priors: Priors = None,
) -> None:
    """Two classes with a logit or probit link, or more with a softmax.

    With two, P(y is the later class) = link⁻¹(f), where f ~ GP(0, kernel).
    With more, P(y) = softmax(f), where f has one such column for each class.
    Sites: `f`, `lengthscale` and `amplitude`.

    Args:
        y: a label for each row. Classes are in their declared order, or else sorted.
        link: "logit", or for two classes, "probit".
    """
    check_choice("link", link, ["logit", "probit"])
    inputs = read_inputs(x, kernel)
    classes, codes = read.labels("y", y, len(inputs.values))
    outputs = len(classes) if len(classes) > 2 else None
    if outputs and link == "probit":
        raise ValueError(f"the probit link is for two classes, but y has {outputs}")
    declare(
        sites={"f": ["row", "class"], "y": ["row"]} if outputs else {}, coords={"class": classes}
    )
    how = Approximation(approximation, inducing, basis, boundary)
    with replace_priors(priors):
        f = latent_function(inputs, kernel, how, jitter, outputs=outputs)
    logits = f if link == "logit" else log_ndtr(f) - log_ndtr(-f)  # finite far into the tails
    numpyro.sample("y", (dist.Categorical if outputs else dist.Bernoulli)(logits=logits), obs=codes)
