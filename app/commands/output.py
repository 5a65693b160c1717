"""Where commands write: the terminal, and files that must not be lost."""

import os
import re
import sys
from pathlib import Path

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def _printable(text: object) -> str:
    return _CONTROL.sub(lambda found: ascii(found.group())[1:-1], str(text))


def say(text: object = "") -> None:
    print(_printable(text), flush=True)


def warn(text: object) -> None:
    print(_printable(text), file=sys.stderr, flush=True)


def check_writable(path: Path, overwrite: bool, inputs: tuple[Path, ...] = ()) -> None:
    """Refuse an output path now, rather than after the work."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder: name a file to write")
    if path.exists() and any(given.exists() and path.samefile(given) for given in inputs):
        raise ValueError(f"{path} is an input of this command: name another file to write")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} already exists: pass --overwrite to replace it")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"cannot write {path}: the folder {path.parent} is read-only")
