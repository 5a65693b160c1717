"""Where commands write: the terminal, and files that must not be lost."""

import json
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from latentzoo.inference.core.files import check_destination

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def _printable(text: object) -> str:
    return _CONTROL.sub(lambda found: ascii(found.group())[1:-1], str(text))


def say(text: object = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(_printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def warn(text: object) -> None:
    print(_printable(text), file=sys.stderr, flush=True)


def as_flag(name: str, value: Any) -> str:
    """A keyword of `sample`, in the command line's spelling."""
    text = value if isinstance(value, str) else json.dumps(value)
    return f"--{name.replace('_', '-')} {shlex.quote(text)}"


def check_writable(path: Path, overwrite: bool, inputs: tuple[Path, ...] = ()) -> None:
    """Refuse an output path now, rather than after the work."""
    check_destination(path)
    if path.exists() and any(given.exists() and path.samefile(given) for given in inputs):
        raise ValueError(f"{path} is an input of this command: name another file to write")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} already exists: pass --overwrite to replace it")
