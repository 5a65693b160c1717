"""`project`: where new rows lie in a GPLVM's latent space."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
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
from latentzoo.gp.tracing.mark import Mark, collecting_marks
from latentzoo.inference.core import runtime
from latentzoo.inference.results.declared import require_embedding
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import draw_count, group, is_optimised, with_role

from ..replay.arguments import NewArguments
from ..replay.fitted_draws import Draw, Fitted, Replay
from ..replay.responses import Setup
from ..replay.row_effects import shared_parameters
from .decoders import side_by_side
from .embedding import frame_by_draw, frame_of, in_frame
from .importance_sampling import NewRows, draw_places
from .modes import Mode, split_frame
from .stand_ins import clock_arguments, has_dynamics, stand_ins, table_argument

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
            be given anew. Also `units`, as for `embedding`.

    Returns:
        A Dataset whose `z` runs over chain, draw, row and latent.
    """
    check_count("seed", seed, 0)
    mode, units, options = split_frame(fit, mode, {**new_options, **(model_kwargs or {})})
    fit = in_frame(fit, mode, units or "lengthscales")
    y_new = _as_row(y_new) if _is_one_row(fit, y_new) else y_new
    placer = Placer(arguments_with_rows(fit, y_new, options))
    draws = _draws_to_place(fit) if draws is None else draws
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


def arguments_with_rows(fit: Fit, y_new: Data, options: Mapping[str, Any]) -> NewArguments:
    """Any times are stand-ins, since rows are placed by their data alone."""
    runtime.enable_float64()
    clocks, y_new = clock_arguments(fit), _as_row(y_new) if _is_one_row(fit, y_new) else y_new
    if timed := [name for name in clocks if name in options]:
        raise ValueError(
            f"new rows are placed by their data alone, so leave out {timed[0]}. To use their times "
            "as well, fit them together with the old rows"
        )
    given = stand_ins(fit, len(as_table("y_new", y_new))) if clocks else {}
    plain = {name: _unlabelled(given[name]) for name in clocks}
    return NewArguments(fit, (), options, plain | {table_argument(fit): y_new})


def _unlabelled(data: Data) -> Data:
    return data.reset_index(drop=True) if isinstance(data, pd.Series | pd.DataFrame) else data


def _draws_to_place(fit: Fit) -> int:
    draws = -(-_DRAWS // group(fit, "posterior").sizes["chain"])
    return draws if is_optimised(fit) else min(draws, draw_count(fit))


def placing_fitted_rows(fit: Fit) -> Setup:
    """With each of the fit's own rows placed anew for each draw."""
    return _placing(NewArguments(fit))


def placing_new_rows(fit: Fit, y_new: Data, options: Mapping[str, Any]) -> Setup:
    return _placing(arguments_with_rows(fit, y_new, options))._replace(draws=_draws_to_place(fit))


def _placing(arguments: NewArguments) -> Setup:
    placer = Placer(arguments)

    def place(key: Array, draw: Draw, fitted: Fitted) -> Array:
        return placer(key, draw, fitted).reshape(placer.layout.shapes[placer.site])

    layout = arguments.layout(whole=False, stand_ins=arguments.new)
    return Setup(arguments, layout, {placer.site: place}, frame_by_draw(arguments.fit))


class Placer:
    """Reads the rows' likelihood and prior from the model, and draws their z under one draw."""

    def __init__(self, arguments: NewArguments) -> None:
        fit = arguments.fit
        self.site, self.decoders = require_embedding(fit)[:2]
        if not (with_role(fit, "embedding") or has_dynamics(fit)):
            raise ValueError(f"placing rows needs {self.site!r} to be sampled, with a prior by row")
        if others := set(with_role(fit, "latent")) - {self.site, *self.decoders}:
            raise ValueError(
                f"placing rows needs every latent_gp to take {self.site!r} as its inputs, and "
                f"{min(others)!r} does not"
            )
        self.layout = arguments.layout(stand_ins=clock_arguments(fit))
        self.shared = shared_parameters(arguments)
        if own := [name for name in with_role(fit, "parameter") if name not in self.shared]:
            raise ValueError(
                f"rows cannot be placed, because each has its own {own[0]!r} as well as its latent"
            )
        joint = deferring_ima(self.layout.model)[0]
        if not analyse(joint).pointwise:
            raise ValueError("placing rows needs a likelihood whose terms each read one value of f")
        self._ends = np.cumsum([joint.field_shapes[name][1] for name in self.decoders])

    def new_rows(self, draw: Draw) -> NewRows:
        """Their field has the outputs of all decoders side by side."""
        shape = self.layout.shapes[self.site]

        def run(field: Array) -> tuple[dict[str, Site], list[Mark]]:
            given = {name: draw[name] for name in self.shared} | {self.site: jnp.zeros(shape)}
            held = handlers.substitute(handlers.seed(self.layout.model, 0), given)
            fields = dict(zip(self.decoders, jnp.split(field, self._ends[:-1], 1), strict=True))
            with (
                handlers.trace() as trace,
                collecting_marks() as marks,
                defer_ima({}),
                supplying(fields),
            ):
                held()
            return trace, marks

        def log_likelihood(field: Array) -> Array:
            responses = filter(is_response, run(field)[0].values())
            return sum((_by_row(site, shape[0]) for site in responses), jnp.zeros(()))

        def log_prior(z: Array) -> Array:
            z = z.reshape(shape)
            inside = base_distribution(prior["fn"]).support(z).reshape(len(z), -1).all(1)
            return jnp.where(inside, _by_row(prior | {"value": z}, len(z)), -jnp.inf)

        trace, marks = run(jnp.zeros((shape[0], self._ends[-1])))
        prior = trace[self.site]
        for process in (mark for mark in marks if mark.name == self.site):
            prior = {"name": self.site, "scale": None, "fn": _at_any_time(process, draw)}
        return NewRows(shape[0], jax.jit(log_likelihood), log_prior)

    def __call__(self, key: Array, draw: Draw, fitted: Fitted) -> Array:
        marks, fields = zip(*(fitted[name] for name in self.decoders), strict=True)
        priors = [mark.prior_as(Differentiable, "the places of new rows") for mark in marks]
        each = [prior.decoder(field) for prior, field in zip(priors, fields, strict=True)]

        def decoder(points: Array) -> tuple[Array, Array]:
            return side_by_side([moments(points) for moments in each])

        rows, to_frame = self.new_rows(draw), jnp.linalg.inv(frame_of(draw)[1])
        return draw_places(key, rows, decoder, priors[0].x, jnp.hstack(fields), to_frame)


def _at_any_time(process: Mark, draw: Draw) -> dist.Distribution:
    """The prior of a row whose time is unknown, as wide as the fitted rows and as the process."""
    fitted, variance = (
        draw[process.name],
        jnp.mean(process.scale**2) * process.prior.variances().mean(),
    )
    centre = jnp.mean(process.value_of(jnp.zeros(process.field_shape)), 0)
    return dist.Normal(centre, jnp.sqrt(jnp.maximum(variance, jnp.mean((fitted - centre) ** 2, 0))))


def _by_row(site: Site, rows: int) -> Array:
    terms = entry_terms(site) * (1 if site["scale"] is None else site["scale"])
    if terms.shape[:1] != (rows,):
        raise ValueError(f"placing rows needs the rows of {site['name']!r} to be independent")
    return terms.reshape(rows, -1).sum(1)
