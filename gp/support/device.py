"""The device that JAX computes on."""

from typing import Any

import jax


def device() -> Any:
    chosen = jax.config.jax_default_device  # a device, the name of a platform, or None
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def on_accelerator() -> bool:
    return device().platform != "cpu"


def batching() -> bool:
    """Whether chains, and a ladder's levels, run as one batch. On a CPU, threads are quicker."""
    return on_accelerator()
