"""`project`: where new rows lie in a GPLVM's latent space."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import xarray as xr
from jax import Array
from jax import numpy as jnp
from numpyro import handlers

from latentzoo.gp.conditioning.log_likelihood import entry_terms
from latentzoo.gp.conditioning.structure import analyse
from latentzoo.gp.priors.base import Differentiable
from latentzoo.gp.support.data import Data, as_array, as_table, row_labels, shape_of
from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.gp.support.validation import check_count
from latentzoo.gp.tracing.ima import defer_ima, deferring_ima
from latentzoo.gp.tracing.joint import Site, base_distribution, is_response, supplying
from latentzoo.inference.core import runtime
from latentzoo.inference.results.declared import require_embedding
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import draw_count, group, is_optimised, with_role

from ..replay.arguments import NewArguments
from ..replay.fitted_draws import Draw, Fitted, Replay
from ..replay.responses import Setup
from ..replay.row_effects import shared_parameters
from .embedding import frame_by_draw, frame_of, stand_ins, table_argument
from .importance_sampling import NewRows, draw_places
from .modes import Mode, in_mode, split_mode

_DRAWS = 200  # of all chains together


@one_thread_at_a_time
def project(
    fit: Fit,
    y_new: Any,
    *,
    draws: int | None = None,
    mode: Mode = None,
    seed: int = 0,
    progress: bool = True,
    model_kwargs: Mapping[str, Any] | None = None,
    **new_options: Any,
) -> xr.Dataset:
    """Posterior draws `z` of the latents of new rows, in the frame of `embedding(fit)`.

    Each draw places every row under one draw of the fitted decoder, which the new rows do not
    change. Cells may be NaN. A row that fits in several places gets draws in each, so look at its
    draws before you average them.

    Args:
        fit: of a GPLVM, from `sample`, `optimize` or `load`.
        y_new: a table with the fitted columns, or one row. Named ones are matched by name.
        draws: how many to make for each chain. By default, 200 among all chains.
        mode: a number from `modes`, or "all" to average them. By default, the leading one.
        seed: one seed gives one result.
        progress: whether to show a progress bar.
        model_kwargs: model options whose names are also keywords of this function.
        new_options: options of the model. One with a value for each row, such as `exposure`, must
            be given anew.

    Returns:
        A Dataset whose `z` runs over chain, draw, row and latent.
    """
    check_count("seed", seed, 0)
    mode, options = split_mode(fit, mode, {**new_options, **(model_kwargs or {})})
    fit = in_mode(fit, mode)
    runtime.enable_float64()
    if _is_one_row(fit, y_new):
        y_new = _as_row(y_new)
    arguments = NewArguments(fit, (), options, {table_argument(fit): y_new})
    placer = Placer(arguments)
    if draws is None:
        draws = -(-_DRAWS // group(fit, "posterior").sizes["chain"])
        draws = draws if is_optimised(fit) else min(draws, draw_count(fit))
    replay = Replay(fit, draws, draws, frame_by_draw(fit))

    def one_draw(key: Array, draw: Draw) -> Draw:
        (field_key, key), (origin, axes) = jax.random.split(key), frame_of(draw)
        z = placer(key, draw, replay.fields(field_key, draw))
        return {"z": (z - origin) @ jnp.linalg.inv(axes)}

    z = replay.over_draws(one_draw, seed, "projecting" if progress else None, large=True)["z"]
    labels = row_labels(y_new)
    rows = np.arange(z.shape[2]) if labels is None else np.asarray(labels)
    coords = replay.coords | {"row": rows, "latent": np.arange(z.shape[3])}
    return xr.Dataset({"z": (("chain", "draw", "row", "latent"), z)}, coords)


def _is_one_row(fit: Fit, y_new: Data) -> bool:
    if len(shape_of(y_new)) != 1 or as_table("y_new", y_new).shape[1] > 1:
        return False
    first = stand_ins(fit, 1)[table_argument(fit)]
    return len(shape_of(first)) > 2 or as_table("y", first).shape[1] > 1


def _as_row(row: Data) -> Data:
    """The labels along a series are the names of the row's columns."""
    if row_labels(row) is None:
        return as_array(row)[None]
    return as_table("y_new", row).T


def placing_fitted_rows(fit: Fit) -> Setup:
    """With each of the fit's own rows placed anew for each draw."""
    setup = Setup.at_fitted_rows(fit)
    placer = Placer(setup.arguments)

    def place(key: Array, draw: Draw, fitted: Fitted) -> Array:
        return placer(key, draw, fitted).reshape(setup.layout.shapes[placer.site])

    return setup._replace(placed={placer.site: place}, extra=frame_by_draw(fit))


class Placer:
    """Reads the rows' likelihood and prior from the model, and draws their z under one draw."""

    def __init__(self, arguments: NewArguments) -> None:
        self.site = require_embedding(arguments.fit).site
        latents = with_role(arguments.fit, "latent")
        if not with_role(arguments.fit, "embedding"):
            raise ValueError(f"placing rows needs {self.site!r} to be sampled, with a prior by row")
        if len(latents) != 1:
            raise ValueError(f"placing rows needs a model with one latent_gp, not {len(latents)}")
        self.latent, self.layout = latents[0], arguments.layout()
        self.shared = shared_parameters(arguments)
        if own := [
            name for name in with_role(arguments.fit, "parameter") if name not in self.shared
        ]:
            raise ValueError(
                f"rows cannot be placed, because each has its own {own[0]!r} as well as its latent"
            )
        if not analyse(deferring_ima(self.layout.model)[0]).pointwise:
            raise ValueError("placing rows needs a likelihood whose terms each read one value of f")

    def __call__(self, key: Array, draw: Draw, fitted: Fitted) -> Array:
        (mark, field), shape = fitted[self.latent], self.layout.shapes[self.site]

        def run(field: Array) -> dict[str, Site]:
            given = {name: draw[name] for name in self.shared} | {self.site: jnp.zeros(shape)}
            held = handlers.substitute(handlers.seed(self.layout.model, 0), given)
            with handlers.trace() as trace, defer_ima({}), supplying({self.latent: field}):
                held()
            return trace

        def log_likelihood(field: Array) -> Array:
            responses = filter(is_response, run(field).values())
            return sum((_by_row(site, shape[0]) for site in responses), jnp.zeros(()))

        def log_prior(z: Array) -> Array:
            z = z.reshape(shape)
            inside = base_distribution(prior["fn"]).support(z).reshape(len(z), -1).all(1)
            return jnp.where(inside, _by_row(prior | {"value": z}, len(z)), -jnp.inf)

        prior = run(jnp.zeros((shape[0], field.shape[1])))[self.site]
        rows = NewRows(shape[0], jax.jit(log_likelihood), log_prior)
        to_frame = jnp.linalg.inv(frame_of(draw)[1])
        process = mark.prior_as(Differentiable, "the places of new rows")
        return draw_places(key, rows, process.decoder(field), process.x, field, to_frame)


def _by_row(site: Site, rows: int) -> Array:
    terms = entry_terms(site) * (1 if site["scale"] is None else site["scale"])
    if terms.shape[:1] != (rows,):
        raise ValueError(f"placing rows needs the rows of {site['name']!r} to be independent")
    return terms.reshape(rows, -1).sum(1)
