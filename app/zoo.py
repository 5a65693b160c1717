"""Finds the zoo's models by name."""

from typing import Any

from latentzoo.gp.support.messages import Model
from latentzoo.inference.core.files import PathLike
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.storage import run_file

from . import models

ZOO: dict[str, Model] = {name: getattr(models, name) for name in models.__all__}


def load(path: PathLike, model: Model | None = None, **unsaved_options: Any) -> Fit:
    """Read a run file. This switches JAX to float64, and never runs code from the file.

    Args:
        path: of the file.
        model: your own model's function, which `predict` needs.
        unsaved_options: by name, any arguments that were functions or priors, which it needs too.

    Returns:
        The `Fit`. Any loaded run serves `diagnose`, `compare` and its draws.
    """
    return run_file.load(path, model, ZOO, unsaved_options)
