"""The commands' folder of compiled programs, which lets a repeated fit start sooner."""

import os
from pathlib import Path

import filelock
from platformdirs import user_cache_dir

from .output import warn

_MOST_BYTES = 50 * 10**6
_LOCK_SECONDS = 10  # as long as JAX waits


def keep_compiled_programs() -> None:
    """Through the environment, which a study's processes inherit. The user's own cache wins."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = Path(user_cache_dir("latentzoo"))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    import jax  # only now, because it reads the environment as it loads

    if jax.config.jax_enable_compilation_cache:
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)  # programs can hold the user's data
            heal(folder)
        except (OSError, ImportError) as error:  # a cache is not worth a failed command
            warn(f"Warning: the compiled programs in {folder} could not be checked: {error}")


def heal(folder: Path) -> None:
    """Mend what a kill or a full disk left.

    JAX never replaces a truncated entry, and in 0.10 it stores nothing more once an entry lacks
    its time of last use. Only entries that changed since the last call are read.
    """
    from jax._src.compilation_cache import decompress_executable

    stamp = folder / ".checked"
    with filelock.FileLock(folder / ".lockfile", timeout=_LOCK_SECONDS):  # the lock that JAX takes
        checked = stamp.stat().st_mtime_ns if stamp.exists() else 0
        for entry in list(folder.glob("*-cache")):
            last_use = entry.with_name(f"{entry.name.removesuffix('-cache')}-atime")
            try:
                if entry.stat().st_mtime_ns >= checked:
                    decompress_executable(entry.read_bytes())
            except Exception:  # each compression library has an error of its own
                entry.unlink()
                last_use.unlink(missing_ok=True)
            else:
                last_use.touch()  # an empty one reads as long ago
        stamp.touch()
