"""The Gaussian process latent variable model."""

from latentzoo.gp.support.declaration import declare
from latentzoo.gp.tracing.ima import record_ima

from ._decoders import sample_decoders
from ._dynamics import read_times
from ._inputs import read
from ._inputs.views import Likelihoods, Views, read_views
from ._latents import priors_for_rows, sample_latents
from ._options import with_shared_options
from ._priors import KernelOption, Priors, replace_priors

_BY_ROW = dict.fromkeys(["y", "exposure", "time", "sequence"], "row")


@with_shared_options
@declare(arguments=_BY_ROW, response="y", embedding="z", takes_tables=True)
def gplvm(
    y: read.Data,
    *,
    latent_dim: int = 2,
    likelihood: Likelihoods = "gaussian",
    exposure: read.Data | None = None,
    time: read.Data | None = None,
    sequence: read.Data | None = None,
    time_kernel: KernelOption = "matern32",
    views: Views = None,
    noise: str = "common",
    approximation: str = "auto",
    inducing: int | None = None,
    jitter: float | None = None,
    latent_prior: str = "normal",
    scale: str = "column",
    ima_weight: float = 0.0,
    kernel: KernelOption = "rbf",
    priors: Priors = None,
) -> None:
    """A nonlinear embedding of a table's rows, with c_IMA for each draw.

    Each column of f is a GP at z, around that column's mean. Sites: `z`, `f`, `lengthscale`,
    `amplitude`, `noise` or `concentration`, and `c_ima`. A view's own have its name and "_" first.

    Args:
        y: the table, or a SciPy sparse matrix. NaN and masked cells are missing.
        latent_dim: the number of columns of z.
        likelihood: "gaussian", "bernoulli" with logits f, or "poisson" or "negative_binomial" with
            mean exposure * exp(f). With views, it may be a dict by view.
        time: each row's number or date. Each column of z is then a GP over time, of variance 1.
        sequence: each row's label, where there are several independent recordings.
        time_kernel: "matern12", "matern32", "matern52" or "rbf", with the site `time_lengthscale`;
            or a function, as for `kernel`.
        views: a dict from a name to its columns. Each view has its own kernel and likelihood.
        noise: one `noise` or `concentration` in "common", or one for each "column".
        latent_prior: "normal", "uniform", or a "learned" mixture of five normals for each column of
            z. Each has mean 0 and variance 1.
        scale: for a Gaussian, standardise each "column" apart, or all by one "common" factor.
        ima_weight: times the rows' summed c_IMA, it is taken from the log density.
    """
    times = read_times(time, sequence)
    tables = read_views(y, times and len(times.points), views, likelihood, scale, exposure)
    with replace_priors(priors_for_rows(priors, tables)):
        z = sample_latents(tables, latent_dim, latent_prior, times, time_kernel)
        decoders = sample_decoders(tables, kernel, latent_dim, noise)
    how = {"jitter": jitter, "approximation": approximation, "inducing": inducing}
    with record_ima(ima_weight):
        latents = [decoder.latent(z, **how) for decoder in decoders]
    for decoder, f in zip(decoders, latents, strict=True):
        decoder.observe(f, given=y is not None)
