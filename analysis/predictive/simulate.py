"""Data simulated from a model's prior or posterior, in the form that ArviZ's checks take."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import xarray as xr
from jax import Array
from jax import numpy as jnp
from numpyro import handlers

from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.messages import Model
from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.gp.support.validation import check_count, check_room
from latentzoo.inference.core import runtime
from latentzoo.inference.core.arviz_compat import assemble
from latentzoo.inference.core.layout import Layout
from latentzoo.inference.core.problem import Problem, refusing_shared_keywords
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import SAMPLED, complete_draws, group, with_role

from ..replay.responses import Setup, Unobserved, output_names
from .predict import DRAWS_FROM_MODE


def simulate(layout: Layout, key: Array, draws: int) -> tuple[dict[str, Array], Array]:
    """Every site's draws from the prior, with new data, and the log likelihood of that data."""
    each = sum(map(math.prod, layout.shapes.values()))
    check_room(f"{draws:,} draws from the prior", int(draws) * each)

    def one_draw(key: Array) -> tuple[dict[str, Array], Array]:
        with handlers.block(), handlers.trace() as trace, handlers.seed(rng_seed=key), Unobserved():
            layout.model()
        terms = (trace[name]["fn"].log_prob(trace[name]["value"]) for name in layout.observed)
        sites = {name: jnp.asarray(trace[name]["value"]) for name in layout.shapes}
        return sites, sum(map(jnp.sum, terms), jnp.zeros(()))

    return jit_lightly(partial(jax.lax.map, one_draw))(jax.random.split(key, draws))


def require_data(layout: Layout) -> None:
    if not layout.observed:
        raise ValueError("the model observes nothing: pass its data, which gives the shapes too")


def require_proper_prior(layout: Layout) -> None:
    if layout.flat:
        raise ValueError(
            f"the slope of term {layout.flat[0]!r} has a flat prior, which cannot be simulated: "
            "give it a slope_sd"
        )
    if layout.factors:
        raise ValueError(
            f"the factor {layout.factors[0]!r} changes the model's prior, which then cannot be "
            "simulated"
        )


@one_thread_at_a_time
@refusing_shared_keywords
def prior_predictive(
    model: Model,
    *args: Any,
    draws: int = 500,
    seed: int = 0,
    model_kwargs: Mapping[str, Any] | None = None,
    **model_options: Any,
) -> Any:
    """Draws of every site, and of new data, from the model's prior.

    Args:
        model: a NumPyro model function, called as `model(*args, **model_options)`.
        args: the model's data, which sets the shapes and any priors that scale with it.
        draws: how many to make.
        seed: one seed gives one result.
        model_kwargs: model options whose names are also keywords of this function.
        model_options: the model's own keywords.

    Returns:
        ArviZ's container, with the groups `prior`, `prior_predictive` and `observed_data`.
    """
    check_count("draws", draws, 1)
    check_count("seed", seed, 0)
    layout = Problem(model, args, model_options, model_kwargs).layout
    require_data(layout)
    require_proper_prior(layout)
    drawn = simulate(layout, jax.random.PRNGKey(seed), draws)[0]
    sites = layout.dataset({name: values[None] for name, values in drawn.items()})
    responses = list(layout.observed)
    groups = {"prior": sites.drop_vars(responses), "prior_predictive": sites[responses]}
    return assemble(groups | {"observed_data": layout.observed_data()}, {})


@one_thread_at_a_time
def posterior_predictive(fit: Fit, *, seed: int = 0, progress: bool = True) -> Any:
    """For each draw, new data at the fitted rows.

    Cells that were missing stay missing. For new rows, see `predict`.

    Args:
        fit: from `sample`, `optimize` or `load`.
        seed: one seed gives one result.
        progress: whether to show a progress bar.

    Returns:
        ArviZ's container, with the groups `posterior`, `posterior_predictive` and `observed_data`.
    """
    check_count("seed", seed, 0)
    runtime.enable_float64()
    setup, observed = Setup.at_fitted_rows(fit), group(fit, "observed_data")
    require_data(setup.layout)
    activity = "simulating" if progress else None
    drawn = setup.rerun(with_role(fit, *SAMPLED), DRAWS_FROM_MODE, None, seed, activity)
    responses = tuple(map(str, observed))
    data = {name: drawn[output_names(name, responses)[0]] for name in responses}
    for name in responses:
        if (site := observed[name]).isnull().any():
            data[name] = data[name].where(site.notnull())
    groups = {"posterior": complete_draws(fit), "posterior_predictive": xr.Dataset(data)}
    return assemble(groups | {"observed_data": observed}, {})
