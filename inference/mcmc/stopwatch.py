"""Accounts for all the time of a call to `sample`."""

import time

from ..core.runtime import seconds_compiling
from ..results.fit import Fit
from .runner import RunState


class Stopwatch:
    def __init__(self) -> None:
        self._began, self._compile = time.perf_counter(), 0.0
        self._before: dict[str, float] = {}

    def continue_from(self, earlier: Fit | None) -> None:
        self._before = earlier.seconds if earlier else {}

    def _outside(self, run: RunState) -> float:
        """All the time, over every call, that was not warm-up or sampling."""
        total = sum(self._before.values()) + time.perf_counter() - self._began
        return total - sum(run.seconds.values())

    def chains_begin(self, run: RunState) -> None:
        """All else so far went on reading the model and building its programs."""
        so_far = self._outside(run) - self._before.get("diagnostics", 0.0)
        self._compile = so_far - seconds_compiling()

    def attrs(self, run: RunState) -> dict[str, float]:
        compiling = self._compile + seconds_compiling()
        rest = {"compile": compiling, "diagnostics": self._outside(run) - compiling}
        return {f"{phase}_seconds": spent for phase, spent in (run.seconds | rest).items()}
