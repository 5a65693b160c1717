"""`impute`: draws for the missing cells of a fitted table."""

import numpy as np
import xarray as xr
from jax import Array

from latentzoo.gp.checks import check_count
from latentzoo.gp.turns import one_thread_at_a_time
from latentzoo.inference import machine
from latentzoo.inference.fit import Fit, group, is_optimised, with_role

from .new_arguments import NewArguments
from .projection import Placer
from .replay import Draw, Fitted, Replay
from .rerun import output_names, rerun

_OPTIMISED_DRAWS = 200


@one_thread_at_a_time
def impute(fit: Fit, *, seed: int = 0, progress: bool = True) -> xr.Dataset:
    """Draws of the fitted table with its missing cells filled in, over the fit's chains and draws.

    In `y`, observed cells keep their values and missing ones are posterior predictive draws. `mean`
    is the response's mean in every cell. An optimised GPLVM holds one place for each row, which may
    be the wrong one for a row with gaps. So its draws place the rows anew, as `project` does.

    Columns that the fit dropped, as constant or empty, are absent. In a model of your own, the
    missing cells are those that its response's `mask` hides.
    """
    check_count("seed", seed, 0)
    machine.enable_float64()
    arguments, embedded = NewArguments(fit, (), {}), with_role(fit, "embedding")
    layout, sampled = arguments.layout(), [*with_role(fit, "parameter"), *embedded]
    placer = Placer(arguments) if embedded and is_optimised(fit) else None

    def given(key: Array, draw: Draw, fitted: Fitted) -> Draw:
        values = {name: draw[name] for name in sampled}
        if placer is not None:
            values[placer.site] = placer(key, draw, fitted).reshape(layout.shapes[placer.site])
        return values

    replay, activity = Replay(fit, None, _OPTIMISED_DRAWS), "imputing" if progress else None
    joint = None if placer is None else False
    drawn = rerun(replay, layout, given, joint, seed, activity, large=True)
    for name in layout.responses:
        observed = group(fit, "observed_data")[name].values
        filled = drawn[output_names(name, layout.responses)[0]].values
        np.copyto(filled, observed, "unsafe", where=layout.seen[name])
    return drawn.drop_vars(layout.latents)
