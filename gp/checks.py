"""Checks of options, which name the option in their errors."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any


def check_count(name: str, value: Any, least: int) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (whole and least <= int(value) < 2**63):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_positive(name: str, value: Any, below: float = math.inf) -> None:
    number = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(number, Real) or isinstance(number, bool) or not 0 < float(number) < below:
        limit = "" if below == math.inf else f" below {below}"
        raise ValueError(f"{name} must be a positive number{limit}, not {value!r}")


def check_mapping(name: str, value: Any) -> None:
    if not isinstance(value, Mapping | None):
        raise TypeError(f"{name} must be a dict from names to values, not {value!r}")
