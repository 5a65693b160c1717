"""`predict`: rerun a model unobserved, with each latent conditioned on its posterior draws."""

from collections.abc import Mapping
from typing import Any

import jax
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
from latentzoo.inference.fit import Fit, with_role
from latentzoo.inference.layout import Layout
from latentzoo.inference.problem import check_count

from .new_arguments import NewArguments
from .replay import Draw, Replay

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
            one with a value for each row, such as `exposure`, must be given anew.
        joint: whether a draw is of the whole function, at a cost cubic in the number of points,
            or of each point apart. Pointwise summaries are the same. By default, draws are joint
            up to 500 points, and a warning says when they are not.
        seed: one seed gives one result.
        progress: whether to show a progress bar.
        model_kwargs: model options whose names are also keywords of this function.
    """
    check_count("seed", seed, 0)
    if with_role(fit, "embedding"):
        raise ValueError("this model's inputs are latent, so there are none to predict at")
    machine.enable_float64()
    arguments = NewArguments(fit, new_args, {**new_options, **(model_kwargs or {})})
    replay, new = Replay(fit, None, draws_from_mode=1000), arguments.bound(arguments.values)
    responses, shared = tuple(arguments.training.observed), arguments.shared_parameters()
    layout = Layout(new, responses)
    points = max((layout.shapes[name][0] for name in layout.latents), default=0)
    whole = points <= MOST_JOINT_POINTS if joint is None else joint
    if joint is None and not whole:
        note(f"each of the {points} points is drawn apart: pass joint=True for whole functions")

    def one_draw(key: Array, draw: Draw) -> Draw:
        field_key, key = jax.random.split(key)
        fields = replay.fields(field_key, draw)

        def conditional(mark: Mark) -> Array:
            fitted, field = fields[mark.name]
            return mark.record(fitted.prior.predict(field, mark.prior, numpyro.prng_key(), whole))

        with (
            handlers.trace() as trace,
            handlers.seed(rng_seed=key),
            handlers.substitute(data={name: draw[name] for name in shared}),
            _Unobserved(),
            realise(conditional),
        ):
            new()
        return {name: trace[name]["value"] for name in layout.latents} | _responses(
            trace, responses
        )

    for name in responses:
        for output in _output_names(name, responses):
            layout.dims[output] = layout.dims[name]
    values = replay.over_draws(one_draw, seed, "predicting" if progress else None)
    coords = replay.coords | layout.loose_coords()
    return layout.dataset(values).assign_coords(coords).assign_attrs(joint=int(whole))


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
