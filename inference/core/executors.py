"""Where independent fits run: a study's cells, and the refits of `kfold` and `calibrate`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import TypeVar

from latentzoo.gp.support.threads import one_thread_at_a_time

from .runtime import progress_bar

T = TypeVar("T")
R = TypeVar("R")
Work = Callable[[Sequence[T]], Iterable[R]]
_CONNECT_SECONDS = 15


@contextmanager
def local(workers: int) -> Iterator[Executor]:
    """Each thread only waits for a cell's process."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def cluster(address: str) -> Iterator[Executor]:
    """Dask gives the task of a worker that dies to another."""
    try:
        from distributed import Client
    except ImportError:
        raise ValueError(
            "a scheduler needs Dask: install latentzoo with its cluster extra, such as by "
            'pip install ".[cluster]" in its folder'
        ) from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise ConnectionError(f"no Dask scheduler answers at {address} ({error})") from None
    with client:
        yield client.get_executor(pure=False)


def spread(
    work: Work[T, R], items: Sequence[T], at_once: int, scheduler: str | None, activity: str | None
) -> list[R]:
    """A result for each item, in order, from this process or from a Dask `scheduler`'s workers.

    `work` sets up once and yields a result for each of its items. A worker gets `at_once` of them.
    """
    with progress_bar(activity is not None) as bar:
        counted = partial(bar.track, total=len(items), description=activity or "")
        if scheduler is None:
            return _finished(lambda items: counted(work(items)), items)
        tasks = [items[first : first + at_once] for first in range(0, len(items), at_once)]
        with cluster(scheduler) as executor:
            return list(counted(chain.from_iterable(executor.map(partial(_finished, work), tasks))))


@one_thread_at_a_time
def _finished(work: Work[T, R], items: Sequence[T]) -> list[R]:
    return list(work(items))


def check_scheduler(scheduler: str | None) -> None:
    if not isinstance(scheduler, str | None):
        raise TypeError(
            f"scheduler must be an address, such as client.scheduler.address, not {scheduler!r}"
        )
