"""Process-wide settings for heavy work: precision, threads, progress, and time spent compiling."""

import functools
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax
import joblib
import scipy.linalg  # noqa: F401 (loads the BLAS that JAX calls, so that it can be limited)
from rich import progress as bars
from rich.console import Console
from threadpoolctl import threadpool_limits

from latentzoo.gp.support.compiling import COMPILING_EVENT
from latentzoo.gp.support.memory import memory_limit

_COMPILE_EVENTS = ("/jax/core/compile/", COMPILING_EVENT)  # tracing and lowering too


def cores() -> int:
    """Those that this process may use, given its affinity and its container's quota."""
    return joblib.cpu_count()


def bytes_for_draws() -> int:
    return memory_limit() // 2


def enable_float64() -> None:
    jax.config.update("jax_enable_x64", True)


@contextmanager
def workers() -> Iterator[ThreadPoolExecutor]:
    """One thread for each core. Give them compiled functions only: tracing is not thread-safe.

    BLAS gets one thread, so it does not compete with them, and so that results do not depend on
    the number of cores.
    """
    pool = ThreadPoolExecutor(cores())
    with threadpool_limits(1, "blas"):
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)


def progress_bar(shown: bool) -> bars.Progress:
    console = Console(stderr=True)
    return bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=console.is_terminal or console.is_jupyter,  # a log keeps the last state
        disable=not shown,
    )


@functools.cache
def _compile_spans() -> dict[int, list[tuple[float, float]]]:
    """By thread, the start and end of each stretch of compiling that lies within no other."""
    spans: dict[int, list[tuple[float, float]]] = defaultdict(list)

    def add(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith(_COMPILE_EVENTS):
            own = spans[threading.get_ident()]
            while own and own[-1][0] >= start_time:
                own.pop()
            own.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(add)
    return spans


def seconds_compiling() -> float:
    """A running total of JAX's compile time in this thread. Only differences have meaning."""
    return sum(end - start for start, end in _compile_spans()[threading.get_ident()])


def seconds_at_work() -> float:
    """A clock that stands still while this thread compiles."""
    return time.perf_counter() - seconds_compiling()
