"""`predict` and `impute`: rerun a model unobserved, with each latent given by its draws."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import numpyro
import xarray as xr
from jax import Array
from jax import numpy as jnp
from numpyro import handlers
from numpyro.primitives import Messenger

from latentzoo.gp.joint import is_response
from latentzoo.gp.mark import Mark, realise
from latentzoo.gp.messages import note
from latentzoo.inference import machine
from latentzoo.inference.fit import Fit, group, with_role
from latentzoo.inference.frames import embedding_site
from latentzoo.inference.layout import Layout
from latentzoo.inference.problem import check_count

from .latents import points_in_frame
from .new_arguments import NewArguments, table_like_fitted
from .replay import Draw, Replay, frame_of

MOST_JOINT_POINTS = 500


def predict(
    fit: Fit,
    *new_args: Any,
    joint: bool | None = None,
    seed: int = 0,
    progress: bool = True,
    model_kwargs: Mapping[str, Any] | None = None,
    **new_options: Any,
) -> xr.Dataset:
    """Posterior predictive draws at new inputs, over the fit's chains and draws.

    The result holds each latent under its own name, `mean` (of the response: for two classes, the
    probability of the later one in the `class` coordinate) and `y`. With several observed sites,
    each has its own name and `<name>_mean`. A MAP fit gives 1,000 draws at its fitted parameters.

    Args:
        fit: from `sample`, `optimize` or `load`.
        new_args: the model's arguments, without the response. Options of the fit are kept, but
            one with a value for each row, such as `exposure`, must be given anew. For a GPLVM, one
            array of points in the frame of its `embedding`, which are decoded to rows of data.
        joint: whether a draw is of the whole function, at a cost cubic in the number of points,
            or of each point apart. Pointwise summaries are the same. By default, draws are joint
            up to 500 points, and a warning says when they are not.
        seed: one seed gives one result.
        progress: whether to show a progress bar.
        model_kwargs: model options whose names are also keywords of this function.
    """
    check_count("seed", seed, 0)
    options, places = {**new_options, **(model_kwargs or {})}, None
    if with_role(fit, "embedding"):
        if len(new_args) != 1:
            raise TypeError("for a GPLVM, predict takes one array of points in the latent space")
        places = points_in_frame(fit, new_args[0])
        new_args = (table_like_fitted(fit, len(places)),)
    machine.enable_float64()
    arguments = NewArguments(fit, new_args, options)
    layout = arguments.layout()
    points = max((layout.shapes[name][0] for name in layout.latents), default=0)
    whole = points <= MOST_JOINT_POINTS if joint is None else joint
    if joint is None and not whole:
        note(f"each of the {points} points is drawn apart: pass joint=True for whole functions")

    def conditional(mark: Mark, fitted: Mark, field: Array) -> Array:
        return fitted.prior.predict(field, mark.prior, numpyro.prng_key(), whole)

    def given(draw: Draw) -> Draw:
        values = {name: draw[name] for name in shared}
        if places is not None:
            (origin, axes), site = frame_of(draw), embedding_site(fit)
            values[site] = (origin + places @ axes).reshape(layout.shapes[site])
        return values

    shared, activity = arguments.shared_parameters(), "predicting" if progress else None
    return _rerun(fit, layout, given, conditional, seed, activity).assign_attrs(joint=int(whole))


def impute(fit: Fit, *, seed: int = 0, progress: bool = True) -> xr.Dataset:
    """Draws of the fitted table with its missing cells filled in, over the fit's chains and draws.

    In `y`, observed cells keep their values and missing ones are posterior predictive draws. `mean`
    is the response's mean in every cell. A MAP fit gives 1,000 draws at its fitted parameters.
    """
    check_count("seed", seed, 0)
    machine.enable_float64()
    layout = NewArguments(fit, (), {}).layout()
    sampled = [*with_role(fit, "parameter"), *with_role(fit, "embedding")]
    drawn = _rerun(
        fit,
        layout,
        lambda draw: {name: draw[name] for name in sampled},
        lambda mark, fitted, field: field,
        seed,
        "imputing" if progress else None,
    ).drop_vars(layout.latents)
    responses = tuple(layout.observed)
    for name in responses:
        observed, filled = (
            group(fit, "observed_data")[name],
            drawn[_output_names(name, responses)[0]],
        )
        np.copyto(filled.values, observed.values, "unsafe", observed.notnull().values)
    return drawn


def _rerun(
    fit: Fit,
    layout: Layout,
    given: Callable[[Draw], Draw],
    field_of: Callable[[Mark, Mark, Array], Array],
    seed: int,
    activity: str | None,
) -> xr.Dataset:
    """Run the layout's model unobserved at each draw, with the sites that are `given` held.

    `field_of` takes a mark of that model, the fitted mark and its field.
    """
    replay, responses = Replay(fit, None, draws_from_mode=1000), layout.responses

    def one_draw(key: Array, draw: Draw) -> Draw:
        field_key, key = jax.random.split(key)
        fields = replay.fields(field_key, draw)
        with (
            handlers.trace() as trace,
            handlers.seed(rng_seed=key),
            handlers.substitute(data=given(draw)),
            _Unobserved(),
            realise(lambda mark: mark.record(field_of(mark, *fields[mark.name]))),
        ):
            layout.model()
        latents = {name: trace[name]["value"] for name in layout.latents}
        return latents | _responses(trace, responses)

    for name in responses:
        for output in _output_names(name, responses):
            layout.dims[output] = layout.dims[name]
    values = replay.over_draws(one_draw, seed, activity)
    return layout.dataset(values).assign_coords(replay.coords | layout.loose_coords())


class _Unobserved(Messenger):
    def process_message(self, site: dict[str, Any]) -> None:
        if is_response(site):
            site["value"], site["is_observed"] = None, False


def _output_names(site: str, responses: tuple[str, ...]) -> tuple[str, str]:
    return ("y", "mean") if len(responses) == 1 else (site, f"{site}_mean")


def _responses(trace: Mapping[str, Any], responses: tuple[str, ...]) -> Draw:
    outputs = {}
    for name in responses:
        (draw, mean), value = _output_names(name, responses), trace[name]["value"]
        outputs[draw] = value
        try:
            outputs[mean] = jnp.broadcast_to(trace[name]["fn"].mean, value.shape)
        except NotImplementedError:
            note(f"the distribution of {name!r} defines no mean, so the prediction holds none")
    return outputs
