"""Writes a run to its file as it goes: often enough to lose little, rarely enough to be cheap."""

import functools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import ParamSpec, TypeVar

from latentzoo.gp.support.advice import Advice
from latentzoo.gp.support.notes import note

from ..core.files import PathLike, check_destination, remove_abandoned
from ..core.locks import reserved
from ..results.fit import Fit
from ..results.groups import UNCHECKED, keep_flaws
from ..storage import run_file
from .runner import RunState

P = ParamSpec("P")
R = TypeVar("R")
_LEAST_SECONDS = 15.0
_WORK_PER_WRITE = 40  # seconds of sampling for each second spent on a checkpoint
_UNCHECKED = Advice(
    "This is a checkpoint. Its modes, jitter and any approximation are checked only when a run "
    "ends, so resume it."
)


def reserving_checkpoint(run: Callable[P, R]) -> Callable[P, R]:
    """Decorates a function of `checkpoint=`, so that a second run with that file is refused."""

    @functools.wraps(run)
    def sole_writer(*args: P.args, **kwargs: P.kwargs) -> R:
        given = kwargs.get("checkpoint")
        path = given.path if isinstance(given, Checkpoints) else given
        with reserved(Path(path)) if isinstance(path, str | os.PathLike) else nullcontext():
            return run(*args, **kwargs)

    return sole_writer


class Checkpoints:
    def __init__(self, path: PathLike | None, result_too: bool = True) -> None:
        """Without `result_too`, saving the result is left to the caller."""
        if not isinstance(path, str | os.PathLike | None):
            raise TypeError(f"checkpoint must be the path of a file, not {path!r}")
        self.path = None if path is None else Path(path)
        self.result_too = result_too
        self._continued: Fit | None = None
        self._due = time.monotonic() + _LEAST_SECONDS
        self.seconds = 0.0  # spent on checkpoints so far
        if self.path:
            check_destination(self.path)
            remove_abandoned(self.path)

    def earlier_run(self, resume: bool | PathLike | Fit) -> Fit | None:
        """The run to continue. An existing checkpoint is replaced only by its own continuation."""
        if self._continued and resume is self._continued:
            return self._continued
        if resume is True:
            if self.path is None:
                raise ValueError(
                    "resume=True needs checkpoint=PATH; or give resume a Fit or a path"
                )
            if not self.path.exists():
                note(f"there is no checkpoint at {self.path} yet, so the run starts afresh")
                return None
            resume = self.path
        source = Path(resume) if resume and not isinstance(resume, Fit) else None
        earlier = run_file.read(source) if source else resume or None
        if self.path and self.path.exists() and not (source and source.samefile(self.path)):
            raise FileExistsError(
                f"the checkpoint {self.path} already exists: pass resume=True to continue it, or "
                "remove it to start again"
            )
        self._continued = earlier if isinstance(earlier, Fit) else None
        return self._continued

    def write(self, fit: Fit) -> None:
        """A full disk costs the checkpoint, and not the run."""
        try:
            if self.path:
                run_file.save(fit, self.path)
        except OSError as error:
            note(f"a checkpoint was not written, and any earlier one is intact: {error}")

    @contextmanager
    def keeping(self, fit_of: Callable[[RunState], Fit]) -> Iterator[Callable[[RunState], None]]:
        """Gives a function to call with each state. The last state is written on Ctrl-C."""
        latest: RunState | None = None

        def write(run: RunState) -> None:
            keep_flaws(fit := fit_of(run), UNCHECKED, [_UNCHECKED])
            self.write(fit)

        def reached(run: RunState) -> None:
            nonlocal latest
            latest, began = run, time.monotonic()
            if self.path and began > self._due:
                write(run)
                ended = time.monotonic()
                self.seconds += ended - began
                self._due = ended + max(_LEAST_SECONDS, _WORK_PER_WRITE * (ended - began))

        try:
            yield reached
        except KeyboardInterrupt:
            if self.path and latest:
                write(latest)
            raise
