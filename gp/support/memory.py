"""The memory that this process may use: the machine's, or less in a container or a batch job."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from .device import device, on_accelerator

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@functools.cache
def memory_limit() -> int:
    """In bytes."""
    texts = (file.read_text().strip() for file in _limit_files() if os.access(file, os.R_OK))
    return min([psutil.virtual_memory().total, *(int(text) for text in texts if text != "max")])


def device_memory_limit() -> int:
    """That of the device which JAX computes on, in bytes."""
    return device().memory_stats()["bytes_limit"] if on_accelerator() else memory_limit()


def _limit_files() -> Iterator[Path]:
    """Any cgroup above this process's own may set a limit. A container may see only the top one."""
    for line in _MEMBERSHIP.read_text().splitlines() if os.access(_MEMBERSHIP, os.R_OK) else []:
        _, controllers, name = line.split(":", 2)
        own = PurePosixPath(name.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:  # cgroup v2
                yield _CGROUPS / group / "memory.max"
            elif "memory" in controllers.split(","):
                yield _CGROUPS / controllers / group / "memory.limit_in_bytes"
