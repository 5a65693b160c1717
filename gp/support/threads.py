"""NumPyro has one handler stack for the whole process, so threads take turns at running models."""

import functools
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
_turn = threading.Lock()
# Not a reentrant lock, because a call lends its turn to the thread that `outside_traces` starts.
holding_turn: ContextVar[bool] = ContextVar("holding_turn", default=False)


def one_thread_at_a_time(function: Callable[P, R]) -> Callable[P, R]:
    """Decorates a public function that runs a model. A call from another thread waits."""

    @functools.wraps(function)
    def waiting(*args: P.args, **kwargs: P.kwargs) -> R:
        if holding_turn.get():
            return function(*args, **kwargs)
        with _turn:
            token = holding_turn.set(True)
            try:
                return function(*args, **kwargs)
            finally:
                holding_turn.reset(token)

    return waiting
