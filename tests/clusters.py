"""A Dask cluster of local processes, each in a folder of its own."""

import json
import os
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil

# Every address is loopback and given, so Dask never probes for a public route.
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def kill_with_children(process):
    with suppress(psutil.NoSuchProcess):
        for each in (process, *process.children(recursive=True)):
            each.kill()


@contextmanager
def dask_processes(folder):
    """Gives the scheduler's address, and a function that starts a worker and returns it."""
    with ExitStack() as stack:

        def start(name, *words):
            (home := folder / name).mkdir()
            command = [sys.executable, "-m", "dask", *words, *_LOOPBACK]
            process = psutil.Popen(command, cwd=home, env=os.environ | {"TMPDIR": str(home)})
            stack.callback(kill_with_children, process)
            return process

        def add_worker(name, threads=1):
            return start(name, "worker", address, "--no-nanny", "--nthreads", str(threads))

        found = folder / "scheduler.json"
        start("scheduler", "scheduler", "--port", "0", "--scheduler-file", str(found))
        address = json.loads(wait_for(lambda: found.exists() and found.read_text()))["address"]
        yield address, add_worker
