"""NumPyro has one handler stack for the whole process, so threads take turns at running models."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
_turn = threading.Lock()
# Not a reentrant lock, because a call lends its turn to the thread that `outside_traces` starts.
holding_turn: ContextVar[bool] = ContextVar("holding_turn", default=False)


@contextmanager
def taking_turn() -> Iterator[None]:
    """Waits while another thread runs a model."""
    with nullcontext() if holding_turn.get() else _turn:
        token = holding_turn.set(True)
        try:
            yield
        finally:
            holding_turn.reset(token)


def one_thread_at_a_time(function: Callable[P, R]) -> Callable[P, R]:
    """Decorates a public function that runs a model. A call from another thread waits."""

    @functools.wraps(function)
    def waiting(*args: P.args, **kwargs: P.kwargs) -> R:
        with taking_turn():
            return function(*args, **kwargs)

    return waiting
