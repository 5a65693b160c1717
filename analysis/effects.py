"""Which of a fit's sampled sites carry over to new rows."""

from latentzoo.inference.fit import with_role
from latentzoo.inference.layout import Layout

from .new_arguments import NewArguments


def shared_parameters(arguments: NewArguments) -> list[str]:
    """The sampled sites that carry over. One with a value for each row is drawn afresh."""
    names, shapes = with_role(arguments.fit, "parameter"), arguments.training.shapes
    if absent := [
        name for name in (*names, *with_role(arguments.fit, "latent")) if name not in shapes
    ]:
        raise ValueError(f"this is not the fitted model: it has no site {absent[0]!r}")
    replaced = [name for name in arguments.row_wise if name in arguments.new]
    if not replaced or not any(arguments.row_counts & set(shapes[name]) for name in names):
        return names
    shorter = {name: arguments.stored[name][:-1] for name in arguments.row_wise}
    probed = Layout(arguments.bound(arguments.stored | shorter)).shapes
    return [name for name in names if probed.get(name) == shapes[name]]
