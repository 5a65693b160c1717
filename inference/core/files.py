"""Writing files so that a kill or a full disk loses nothing."""

import io
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]


def check_destination(path: Path) -> None:
    """Refuse an output path now, rather than after the work."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder: name a file to write")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"cannot write {path}: the folder {path.parent} is read-only")


def hidden_prefix(path: Path) -> str:
    return f".{zlib.crc32(os.fsencode(path.name)):08x}"


def remove_abandoned(path: Path) -> None:
    """Remove what a process left when it was killed while writing `path`."""
    for abandoned in path.parent.glob(f"{hidden_prefix(path)}.*.partial"):
        abandoned.unlink(missing_ok=True)


@contextmanager
def atomically(path: PathLike) -> Iterator[Path]:
    """A temporary file that replaces `path` once it is complete, and otherwise vanishes."""
    path = Path(path)
    check_destination(path)
    remove_abandoned(path)
    partial = path.with_name(f"{hidden_prefix(path)}.{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


class PatientFile(io.RawIOBase):
    """A new file that holds back a failure to write until it is closed.

    HDF5 crashes the process if a write fails. So after one, this carries on in memory.
    """

    def __init__(self, path: Path) -> None:
        self._file: Any = io.FileIO(path, "w+")
        self._failure: OSError | None = None

    def _changing(self, method: str, argument: Any) -> Any:
        try:
            return getattr(self._file, method)(argument)
        except OSError as failure:
            with self._file as full:
                place = full.tell()
                full.seek(0)
                self._file, self._failure = io.BytesIO(full.read()), failure
            self._file.seek(place)
            return getattr(self._file, method)(argument)

    def write(self, content: Any) -> int:
        rest = whole = memoryview(content).cast("B")
        while rest:
            rest = rest[self._changing("write", rest) :]
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        return self._changing("truncate", size)

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(buffer)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def __exit__(self, *_: Any) -> None:
        self._file.close()
        if self._failure:
            raise self._failure
