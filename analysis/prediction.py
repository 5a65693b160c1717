"""`predict`: rerun a model unobserved, with each latent conditioned on its posterior draws."""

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
from latentzoo.inference.layout import Layout
from latentzoo.inference.problem import check_count

from .new_arguments import NewArguments

MOST_JOINT_POINTS = 500
_BATCH = 20
Draw = dict[str, Array]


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
    each has its own name and `<name>_mean`.

    Args:
        fit: from `sample` or `load`.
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
    training, new = arguments.bound(arguments.stored), arguments.bound(arguments.values)
    responses, shared = tuple(arguments.training.observed), arguments.shared_parameters()
    layout = Layout(new, responses)
    if joint is None:
        points = max((layout.shapes[name][0] for name in layout.latents), default=0)
        if not (joint := points <= MOST_JOINT_POINTS):
            note(f"each of the {points} points is drawn apart: pass joint=True for whole functions")

    def one_draw(key: Array, draw: Draw) -> Draw:
        fields = fitted_fields(training, draw)

        def conditional(mark: Mark) -> Array:
            fitted, field = fields[mark.name]
            return mark.record(fitted.prior.predict(field, mark.prior, numpyro.prng_key(), joint))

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
    values = over_draws(fit, one_draw, seed, "predicting" if progress else None)
    posterior = group(fit, "posterior")
    coords = {"chain": posterior["chain"], "draw": posterior["draw"], **layout.loose_coords()}
    return layout.dataset(values).assign_coords(coords).assign_attrs(joint=int(joint))


def fitted_fields(training: Callable[[], Any], draw: Draw) -> dict[str, tuple[Mark, Array]]:
    """Each mark of the fitted model at one posterior draw, and its field."""
    fields = {}

    def replay(mark: Mark) -> Array:
        fields[mark.name] = mark, mark.field_of(draw[mark.name])
        return draw[mark.name]

    with handlers.block(), handlers.substitute(data=draw), realise(replay):
        training()
    return fields


def over_draws(
    fit: Fit, compute: Callable[[Array, Draw], Draw], seed: int, activity: str | None
) -> dict[str, np.ndarray]:
    """Apply `compute(key, draw)` to every posterior draw, in parallel and in bounded memory."""
    posterior = group(fit, "posterior")
    names = [name for role in ("parameter", "embedding", "latent") for name in with_role(fit, role)]
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    total = shape[0] * shape[1]
    draws = {
        name: posterior[name].values.reshape(total, *posterior[name].shape[2:]) for name in names
    }

    def batch(first: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        numbers = np.minimum(np.arange(first, first + _BATCH), total - 1)
        return numbers, {name: values[numbers] for name, values in draws.items()}

    def keyed(numbered: tuple[Array, Draw]) -> Draw:
        return compute(jax.random.fold_in(jax.random.PRNGKey(seed), numbered[0]), numbered[1])

    lowered = jax.jit(lambda rows: jax.lax.map(keyed, rows)).lower(batch(0))
    results = {n: np.empty((total, *a.shape[1:]), a.dtype) for n, a in lowered.out_info.items()}
    with machine.workers() as pool, machine.progress_bar(activity is not None) as bar:
        task, compiled = bar.add_task(activity or "", total=total), lowered.compile()

        def fill(first: int) -> None:
            count = min(_BATCH, total - first)
            for name, values in compiled(batch(first)).items():
                results[name][first : first + count] = np.asarray(values)[:count]
            bar.advance(task, count)

        list(pool.map(fill, range(0, total, _BATCH)))
    return {name: values.reshape(*shape, *values.shape[1:]) for name, values in results.items()}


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
