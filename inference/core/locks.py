"""One writer for each output, so that no run replaces the result of another that ran beside it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import filelock

from latentzoo.gp.support.notes import note

from .files import check_destination, hidden_prefix


def reserved(path: Path) -> AbstractContextManager[None]:
    """Keep other writers from a file, for the whole of the work that ends in writing it."""
    check_destination(path)
    return _locked(path.with_name(f"{hidden_prefix(path)}.lock"), path)


def reserved_folder(folder: Path) -> AbstractContextManager[None]:
    """The same for a folder of results, which is made if need be."""
    folder.mkdir(parents=True, exist_ok=True)
    return _locked(folder / ".latentzoo.lock", folder)


@contextmanager
def _locked(marker: Path, path: Path) -> Iterator[None]:
    """The system frees the lock of a killed process, and the next writer removes its marker."""
    lock = filelock.FileLock(marker, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise FileExistsError(
            f"another run is writing {path}: wait for it to end, or write to another place"
        ) from None
    except OSError as error:  # some network file systems have no locks
        note(f"{path} cannot be locked, so take care that no other run writes it: {error}")
    try:
        yield
    finally:
        # While it is still held, or it could be the next writer's. Windows removes it on release.
        with suppress(OSError):
            marker.unlink()
        lock.release()
