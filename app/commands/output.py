"""Where commands write: the terminal, and files that must not be lost."""

import re
import sys
from pathlib import Path

from latentzoo.inference.core.files import check_destination

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def _printable(text: object) -> str:
    return _CONTROL.sub(lambda found: ascii(found.group())[1:-1], str(text))


def say(text: object = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(_printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def warn(text: object) -> None:
    print(_printable(text), file=sys.stderr, flush=True)


def as_flags(advice: str) -> str:
    """Advice that names keywords of `sample`, in the command line's spelling."""
    advice = re.sub(r"sampler_options=(\{.*?\})", r"--sampler-options '\1'", advice)
    return re.sub(r'\b(sampler|variant|draws|warmup|iterations)="?(\w+)"?', r"--\1 \2", advice)


def check_writable(path: Path, overwrite: bool, inputs: tuple[Path, ...] = ()) -> None:
    """Refuse an output path now, rather than after the work."""
    check_destination(path)
    if path.exists() and any(given.exists() and path.samefile(given) for given in inputs):
        raise ValueError(f"{path} is an input of this command: name another file to write")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} already exists: pass --overwrite to replace it")
