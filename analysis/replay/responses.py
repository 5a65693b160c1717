"""Runs a fitted model unobserved at each draw, to give its latents and responses."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import xarray as xr
from jax import Array
from jax import numpy as jnp
from numpyro import handlers
from numpyro.handlers import Messenger

from latentzoo.gp.support.declaration import Picture
from latentzoo.gp.support.notes import PredictionWarning, note
from latentzoo.gp.tracing.joint import base_distribution, is_response
from latentzoo.gp.tracing.mark import Mark, realise
from latentzoo.inference.core.layout import Layout
from latentzoo.inference.results.declared import declaration
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import DRAW_DIMS

from .arguments import NewArguments, require_model
from .fitted_draws import Draw, Fitted, Replay


class Setup(NamedTuple):
    """What a fitted model is rerun with: its arguments, and any sites that are placed anew."""

    arguments: NewArguments
    layout: Layout
    placed: Mapping[str, Callable[[Array, Draw, Fitted], Array]] = {}
    extra: dict[str, np.ndarray] | None = None  # what each draw must carry for `placed`
    draws: int | None = None  # of each chain, if not all

    @classmethod
    def at_new_data(cls, fit: Fit, args: tuple[Any, ...], options: Mapping[str, Any]) -> "Setup":
        """A point pattern's lone argument is the places at which its intensity is wanted."""
        declared, takes = declaration(fit), inspect.signature(require_model(fit)).parameters
        named = {}
        if len(args) == 1 and declared.picture == Picture.INTENSITY and declared.inputs in takes:
            named, args = {str(declared.inputs): args[0]}, ()
        arguments = NewArguments(fit, args, options, named)
        return cls(arguments, arguments.layout())

    @classmethod
    def at_fitted_rows(cls, fit: Fit) -> "Setup":
        arguments = NewArguments(fit)
        return cls(arguments, arguments.layout(whole=False))

    def rerun(
        self,
        kept: Collection[str],
        draws_from_mode: int,
        joint: bool | None,
        seed: int,
        activity: str | None,
        large: bool = False,
    ) -> xr.Dataset:
        """With the `kept` sites at their fitted values, unless they are placed.

        Each latent is drawn given the fitted one, jointly or point by point. If `joint` is None, it
        is the fitted one.
        """
        replay, one_draw = self.replaying(kept, draws_from_mode, joint)
        values = replay.over_draws(one_draw, seed, activity, large)
        return self.labelled(values, tuple(DRAW_DIMS)).assign_coords(replay.coords)

    def replaying(
        self, kept: Collection[str], draws_from_mode: int, joint: bool | None
    ) -> tuple[Replay, Callable[[Array, Draw], Draw]]:
        """The draws for `rerun`, and what it computes from each."""
        replay = Replay(self.arguments.fit, self.draws, draws_from_mode, self.extra)
        layout, responses = self.layout, self.layout.responses

        def one_draw(key: Array, draw: Draw) -> Draw:
            field_key, key = jax.random.split(key)
            fitted = replay.fields(field_key, draw)
            own_key, held = jax.random.fold_in(field_key, len(fitted)), {n: draw[n] for n in kept}
            held |= {name: place(own_key, draw, fitted) for name, place in self.placed.items()}

            terms: Draw = {}

            def conditional(mark: Mark) -> Array:
                old, field = fitted[mark.name]
                if joint is not None:
                    field = old.predict(field, mark, numpyro.prng_key(), joint)
                terms.update(mark.terms_at_rows(field))
                return mark.record(field)

            with (
                handlers.trace() as trace,
                handlers.seed(rng_seed=key),
                handlers.substitute(data=held),
                Unobserved(),
                realise(conditional),
            ):
                layout.model()
            latents = {name: trace[name]["value"] for name in layout.latents}
            return latents | terms | _responses(trace, responses)

        return replay, one_draw

    def labelled(self, values: Mapping[str, np.ndarray], leading: tuple[str, ...]) -> xr.Dataset:
        layout, responses = self.layout, self.layout.responses
        layout.dims |= {term: layout.dims[latent] for term, latent in layout.terms.items()}
        for name in responses:
            draw, mean = output_names(name, responses)
            by_class = mean in values and values[mean].ndim > values[draw].ndim
            layout.dims[draw] = layout.dims[name]
            layout.dims[mean] = [*layout.dims[name], "class"] if by_class else layout.dims[name]
        return layout.dataset(values, leading).assign_coords(layout.loose_coords())


class Unobserved(Messenger):
    """Draws each response anew, value by value, though its distribution was only broadcast."""

    def process_message(self, site: dict[str, Any]) -> None:
        if is_response(site):
            distribution, shape = site["fn"], jnp.shape(site["value"])
            batch = jnp.broadcast_shapes(
                distribution.batch_shape, shape[: len(shape) - distribution.event_dim]
            )
            site["fn"] = distribution.expand(batch)
            site["value"], site["is_observed"] = None, False


def output_names(site: str, responses: tuple[str, ...]) -> tuple[str, str]:
    return ("y", "mean") if len(responses) == 1 else (site, f"{site}_mean")


def _responses(trace: Mapping[str, Any], responses: tuple[str, ...]) -> Draw:
    outputs = {}
    for name in responses:
        (draw, mean), value = output_names(name, responses), trace[name]["value"]
        outputs[draw], distribution = value, base_distribution(trace[name]["fn"])
        if isinstance(distribution, dist.CategoricalLogits | dist.CategoricalProbs):
            outputs[mean] = jnp.broadcast_to(
                distribution.probs, value.shape + distribution.probs.shape[-1:]
            )
            continue
        try:
            outputs[mean] = jnp.broadcast_to(trace[name]["fn"].mean, value.shape)
        except NotImplementedError:
            note(
                f"the distribution of {name!r} defines no mean, so the prediction holds none",
                PredictionWarning,
            )
    return outputs
