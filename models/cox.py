"""The log-Gaussian Cox process."""

from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import numpy as jnp

from latentzoo.gp.priors.approximation import Approximation
from latentzoo.gp.support.declaration import declare
from latentzoo.gp.tracing.latent_gp import latent_gp

from ._inputs import read
from ._inputs.pattern import read_pattern
from ._options import with_shared_options
from ._priors import KernelOption, Priors, exact_structure, replace_priors, sample_kernel


@with_shared_options
@declare(
    arguments={"points": "point", "locations": "row"},
    inputs="locations",
    response="points",
    picture="intensity",
    takes_tables=True,
)
def log_gaussian_cox(
    points: read.Data | None,
    window: Any,
    *,
    grid: int | list[int] = 64,
    locations: read.Data | None = None,
    approximation: str = "auto",
    inducing: int | None = None,
    basis: int | list[int] | None = None,
    boundary: float | None = None,
    jitter: float | None = None,
    kernel: KernelOption = "rbf",
    priors: Priors = None,
) -> None:
    """A point pattern in a rectangular window, counted on a grid of cells.

    A cell's count ~ Poisson(its area * exp(f)), where f ~ GP(intercept, kernel) at its centre.
    Sites: `f` (the log intensity), `intercept`, `lengthscale`, `amplitude` and `expected_count`.

    Args:
        points: a row of coordinates for each.
        window: where they were looked for, as [(xmin, xmax), (ymin, ymax)].
        grid: the cells along each side. `f.reshape(grid, grid)` runs over x and then y.
        locations: places for the intensity, given as `predict(fit, locations)`.
    """
    pattern = read_pattern(points, window, grid, locations, named_kernel=not callable(kernel))
    with replace_priors(priors):
        intercept = numpyro.sample("intercept", dist.Normal(pattern.log_intensity, 2))
        covariance = sample_kernel(kernel, pattern.widths / 8 / np.sqrt(len(pattern.widths)), 1.0)
    how = Approximation(approximation, inducing, basis, boundary)
    structure = exact_structure(covariance, pattern.places, how, jitter)
    structure = "grid" if how.allows_exact and covariance.separable else structure
    options = {"jitter": jitter, "structure": structure, **how._asdict()}
    f = latent_gp("f", covariance, pattern.places, intercept, **options)
    expected = pattern.area * jnp.exp(f)
    numpyro.deterministic("expected_count", jnp.sum(expected))
    numpyro.sample("y", dist.Poisson(expected), obs=pattern.counts)
