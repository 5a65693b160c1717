"""The `from_data` constants that record which defaults a fit was made with."""

from collections.abc import Iterable, Mapping
from typing import Any

from .approximation import basis_constant, inducing_constant
from .jitter import RELATIVE_JITTER, jitter_constant

MARKOV = "markov_where_exact"
LINEAR_INTERCEPT = "linear_kernel_intercept"


def defaults_of_run(latents: Iterable[str], constants: Mapping[str, Any]) -> dict[str, Any]:
    """A stored run's defaults. One that it does not record had not yet been brought in."""
    first: dict[str, Any] = {MARKOV: False, LINEAR_INTERCEPT: False}
    for name in latents:
        first |= {inducing_constant(name): None, basis_constant(name): None}
        first[jitter_constant(name)] = RELATIVE_JITTER
    return {name: constants.get(name, value) for name, value in first.items()}
