"""What a model tells the library besides its sample sites, sent down NumPyro's handler stack.

These messages have no "name" key, so NumPyro's own handlers and traces pass over them.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
from numpyro.handlers import Messenger, apply_stack

from .notes import held_notes, note
from .threads import holding_turn

Model = Callable[..., Any]
T = TypeVar("T")


def send(kind: str, compute: Callable[..., T], *args: Any) -> T:
    """Return `compute(*args)`, unless a handler replaces the function or supplies the value."""
    message = {"type": kind, "fn": compute, "args": args, "kwargs": {}, "value": None}
    return apply_stack(message)["value"]


class Listener(Messenger):
    """Collects the finished messages of one kind, or what `keep` takes from each."""

    def __init__(self, kind: str, keep: Callable[[Any], Any] = lambda message: message) -> None:
        super().__init__()
        self.kind, self.keep = kind, keep
        self.heard: list[Any] = []

    def __enter__(self) -> list[Any]:
        super().__enter__()
        self.heard = []
        return self.heard

    def postprocess_message(self, message: dict[str, Any]) -> None:
        if message["type"] == self.kind:
            self.heard.append(self.keep(message))


def from_data(name: str, fn: Callable[[], T]) -> T:
    """A constant derived from the data, such as a centre, a scale or a list of classes.

    Args:
        name: its key in `fit.constants`.
        fn: called once for a fit. It may return numbers, text, arrays, and lists or dicts of them.

    Returns:
        Its result, which is stored and replayed in prediction, so priors do not move with the data.
    """
    return send("from_data", lambda _: fn(), name)


class remember(Messenger):
    """Replays the `from_data` constants in `constants`, and adds any new ones to it."""

    def __init__(self, constants: dict[str, Any]) -> None:
        super().__init__()
        self.constants = constants

    def process_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "from_data":
            message["fn"] = lambda name, compute=message["fn"]: self._recall(name, compute)

    def _recall(self, name: str, compute: Callable[[str], Any]) -> Any:
        if name not in self.constants:
            self.constants[name] = outside_traces(lambda: compute(name))
        return self.constants[name]


def statically(inspect: Callable[..., T], *args: Any) -> T:
    """Trace `inspect` for a result that holds no traced array. Nothing is compiled or computed."""
    found: list[T] = []
    jax.eval_shape(lambda *traced: found.append(inspect(*traced)), *args)
    return found[0]


def outside_traces(compute: Callable[[], T]) -> T:
    """Evaluate now, even while JAX is tracing the caller: tracing is local to a thread."""
    notes: list[Any] = []
    with ThreadPoolExecutor(1) as thread:
        thread.submit(held_notes.set, notes)
        thread.submit(holding_turn.set, holding_turn.get())
        result = thread.submit(compute).result()
    for each in notes:
        note(*each)
    return result
