"""The checkpoint that `latentzoo fit` keeps beside its output."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from latentzoo.inference.mcmc.checkpoints import Checkpoints

from .output import warn


@contextmanager
def checkpointed(
    out: Path, resume: bool, overwrite: bool, draws: int | None
) -> Iterator[dict[str, Any]]:
    """The keywords of `sample` that keep a checkpoint beside `out` until `out` is written."""
    checkpoint, aside = (out.with_name(f"{out.name}.{end}") for end in ("checkpoint", "replaced"))
    keywords: dict[str, Any] = {"checkpoint": Checkpoints(checkpoint, result_too=False)}
    if resume:
        extending = out.exists() and not checkpoint.exists() and not overwrite
        source = out if extending else checkpoint
        if earlier := keywords["checkpoint"].earlier_run(source if source.exists() else True):
            keywords["resume"] = earlier
            draws = int(earlier.idata.attrs.get("draws_planned", 1)) if draws is None else draws
    elif checkpoint.exists() and overwrite:
        checkpoint.replace(aside)  # not yet removed, because the new run may be refused
    elif checkpoint.exists():
        raise FileExistsError(
            f"{checkpoint} holds an interrupted run: pass --resume to continue it, or --overwrite"
        )
    try:
        yield keywords if draws is None else keywords | {"draws": draws}
    except KeyboardInterrupt:
        warn("Interrupted. To continue, run the command again with --resume.")
        raise
    except Exception:
        if aside.exists() and not checkpoint.exists():
            aside.replace(checkpoint)
        raise
    else:
        checkpoint.unlink(missing_ok=True)
    finally:
        aside.unlink(missing_ok=True)
