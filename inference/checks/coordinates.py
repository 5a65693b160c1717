"""From a fit's draws back to the coordinates of its density."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from numpyro import handlers

from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.tracing.joint import Fields, Joint
from latentzoo.gp.tracing.mark import Mark, realise

from ..results.fit import Fit
from ..results.groups import group


def over_draws(joint: Joint, fit: Fit, most: int, compute: Callable[[Array, Fields], Any]) -> Any:
    """`compute(θ, fields)` at evenly spaced draws, stacked."""

    def at_draw(draw: dict[str, Array]) -> Any:
        fields = {}

        def stored(mark: Mark) -> Array:
            fields[mark.name] = mark.field_of(draw[mark.name])
            return draw[mark.name]

        with (
            handlers.block(),
            handlers.trace() as trace,
            handlers.substitute(data=draw),
            realise(stored),
        ):
            joint.model()
        return compute(joint.flatten(trace), fields)

    posterior = group(fit, "posterior")
    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    count = min(most, chains * draws)
    picks = np.divmod(np.arange(count) * chains * draws // count, draws)
    values = {name: posterior[name].values[picks] for name in (*joint.shapes, *joint.field_shapes)}
    return jax.device_get(jit_lightly(lambda rows: jax.lax.map(at_draw, rows))(values))
