"""An optimised GPLVM as two plain functions, from rows to places and back, with nothing random."""

from typing import Any

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp
from numpyro import handlers

from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.gp.tracing.ima import defer_ima
from latentzoo.gp.tracing.joint import base_distribution, supplying
from latentzoo.inference.results.declared import require_embedding
from latentzoo.inference.results.fit import Fit

from ..replay.fitted_draws import Draw
from .decoders import GivenData, replay_of_decoders, side_by_side
from .embedding import decoding, frame_of
from .importance_sampling import likeliest_places
from .project import Placer, arguments_with_rows


def _decoded(decoders: dict[str, GivenData]) -> Any:
    weights = [(each.prior.kernel, each.weights()) for each in decoders.values()]
    return lambda points: [each.moments(kernel, points) for kernel, each in weights]


@one_thread_at_a_time
def places_of(fit: Fit, y_new: Any) -> np.ndarray:
    """The likeliest for each row, in the frame of `embedding`."""
    replay, placer = replay_of_decoders(fit, 1), Placer(arguments_with_rows(fit, y_new, {}))

    def place(key: Array, draw: Draw) -> Array:
        decoders, (origin, axes) = GivenData.all_of(fit, replay, key, draw), frame_of(draw)
        moments, z = _decoded(decoders), next(iter(decoders.values())).prior.x
        rows, to_frame = placer.new_rows(draw), jnp.linalg.inv(axes)
        best = likeliest_places(rows, lambda at: side_by_side(moments(at)), z, to_frame)
        return (best - origin) @ to_frame

    return np.array(jit_lightly(place)(jax.random.PRNGKey(0), replay.first_draw()))


@one_thread_at_a_time
def rows_at(fit: Fit, points: np.ndarray) -> np.ndarray:
    """The mean of the one response, given each decoder's mean at these points of the frame."""
    replay, setup = replay_of_decoders(fit, 1), decoding(fit, points, {})
    layout, (response,) = setup.layout, setup.layout.responses

    def decode(key: Array, draw: Draw) -> Array:
        decoders, (origin, axes) = GivenData.all_of(fit, replay, key, draw), frame_of(draw)
        z = origin + points @ axes
        means = (mean for mean, _ in _decoded(decoders)(z))
        held = {name: draw[name] for name in draw.keys() - {*layout.latents, *layout.responses}}
        given = handlers.substitute(layout.model, held | {require_embedding(fit).site: z})
        with defer_ima({}), supplying(dict(zip(decoders, means, strict=True))):
            return base_distribution(handlers.trace(given).get_trace()[response]["fn"]).mean

    mean = jit_lightly(decode)(jax.random.PRNGKey(0), replay.first_draw())
    return np.array(layout.dataset({response: mean}, leading=())[response])
