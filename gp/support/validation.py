"""Checks of options, which name the option in their errors."""

import difflib
import math
from collections.abc import Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from .memory import device_memory_limit, memory_limit

MOST_REPEATS = 10**6 - 1  # chains, restarts or replicates, each of which is a fit of its own


def check_count(name: str, value: Any, least: int, most: int = 2**63 - 1) -> None:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (whole and least <= int(value)):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if int(value) > most:
        raise ValueError(f"{name} must be a whole number of at most {most:,}, not {int(value):,}")


def check_room(what: str, numbers: int, on_host: bool = False) -> None:
    """Refuse work that must hold this many floats at once, if they cannot fit in memory."""
    if 8 * numbers > (limit := memory_limit() if on_host else device_memory_limit()):
        raise ValueError(
            f"{what} need at least {8 * numbers / 1e9:,.1f} GB, and do not fit in this machine's "
            f"memory of {limit / 1e9:,.1f} GB: ask for fewer"
        )


def check_positive(name: str, value: Any, below: float = math.inf) -> None:
    number = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(number, Real) or isinstance(number, bool) or not 0 < float(number) < below:
        limit = "" if below == math.inf else f" below {below}"
        raise ValueError(f"{name} must be a positive number{limit}, not {value!r}")


def check_mapping(name: str, value: Any) -> None:
    if not isinstance(value, Mapping | None):
        raise TypeError(f"{name} must be a dict from names to values, not {value!r}")


def check_choice(name: str, value: Any, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def nearest(name: str, known: Iterable[Any]) -> str:
    """Words that suggest the most similar of the `known` names."""
    by_folded = {str(each).casefold(): each for each in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, 1, 0)
    return f"The nearest is {by_folded[close[0]]!r}" if close else "There are none"


def listed(labels: Any, most: int = 20) -> str:
    """The first few of a list, an array or an index, for a message."""
    shown = labels[:most] if isinstance(labels, list) else labels[:most].tolist()
    more = f" and {len(labels) - most:,} more" if len(labels) > most else ""
    return ", ".join(map(repr, shown)) + more
