"""Arguments that only give a fitted GPLVM its number of rows."""

import inspect
from typing import Any

import jax
import numpy as np

from latentzoo.gp.support.data import as_array, shape_of, take_rows
from latentzoo.gp.support.messages import statically
from latentzoo.gp.tracing.joint import Joint
from latentzoo.inference.results.declared import declaration, require_embedding
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import with_role

from ..replay.arguments import NewArguments, require_model


def has_dynamics(fit: Fit) -> bool:
    return require_embedding(fit).site in with_role(fit, "latent")


def clock_arguments(fit: Fit) -> list[str]:
    """Those by row that set the inputs of an embedding that is a latent_gp, or that never vary."""
    if not has_dynamics(fit):
        return []
    fitted, site = NewArguments(fit), require_embedding(fit).site

    def inputs(changed: dict[str, Any]) -> Any:
        joint = Joint(fitted.bound(fitted.stored | changed))
        found = statically(lambda theta: joint.run(theta).marks[site].inputs, np.zeros(joint.size))
        return None if isinstance(found, jax.Array) else as_array(found)

    def moves_them(name: str) -> bool:
        values = fitted.stored[name]
        rolled = take_rows(values, np.roll(np.arange(shape_of(values)[0]), 1))
        if len(shape_of(values)) == 1 and np.array_equal(as_array(rolled), as_array(values)):
            return True
        return not np.array_equal(inputs({name: rolled}), before)

    before, declared = inputs({}), declaration(fit)
    candidates = (name for name in fitted.row_wise if name != declared.response)
    return [name for name in candidates if name == declared.inputs or moves_them(name)]


def table_argument(fit: Fit) -> str:
    """The argument that holds a GPLVM's data. Undeclared, it is the first that is no clock."""
    declared = declaration(fit)
    if declared.arguments is not None and declared.response:
        return declared.response
    clocks = clock_arguments(fit)
    return next(n for n in inspect.signature(require_model(fit)).parameters if n not in clocks)


def stand_ins(fit: Fit, rows: int) -> dict[str, Any]:
    """For its data, and for any inputs of its embedding."""
    stored = inspect.signature(require_model(fit)).bind(*fit.args, **fit.kwargs).arguments
    declared = declaration(fit)
    names = [
        table_argument(fit),
        *filter(declared.by_row, [declared.inputs]),
        *clock_arguments(fit),
    ]
    return {n: take_rows(stored[n], np.arange(rows) % shape_of(stored[n])[0]) for n in names if n}
