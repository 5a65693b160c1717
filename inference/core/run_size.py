"""Refuses a run that could never finish, before anything is compiled or started."""

import math

from latentzoo.gp.support.validation import MOST_REPEATS, check_count, check_room
from latentzoo.gp.tracing.joint import Joint

from .runtime import bytes_for_draws

_MOST_WARMUP = 10**9 - 1


def check_run_size(
    chains: int, warmup: int | None, draws: int, joint: Joint | None = None, thinning: int = 1
) -> None:
    """It counts only what every sampler must hold. Without `joint`, the model is the smallest."""
    check_count("chains", chains, 1, MOST_REPEATS)
    check_count("warmup", 0 if warmup is None else warmup, 0, _MOST_WARMUP)
    check_count("draws", draws, 1)
    chains, warmup = int(chains), int(warmup or 0)  # NumPy's integers could overflow
    parameters = joint.size if joint else 1
    shapes = (
        [shape for n, shape in joint.field_shapes.items() if n not in joint.sums] if joint else []
    )
    latents = sum(map(math.prod, shapes)) // thinning
    positions = f"{warmup:,} positions of warmup in each of {chains:,} chain(s)"
    check_room(positions, chains * warmup * parameters, on_host=True)
    each = 8 * chains * (parameters + latents + 1)  # a draw has at least one statistic
    if draws > (most := bytes_for_draws() // each):
        raise ValueError(
            f"{draws:,} draws in each of {chains:,} chain(s) do not fit in this machine's memory, "
            f"which has room for at most {most:,} in each: ask for fewer draws or chains"
        )
