"""Sources of four shapes, under four mixings that keep IMA and two that break it."""

from collections.abc import Callable

import numpy as np
from scipy.stats import ortho_group

import latentzoo as lz

ROWS = 500
Draw = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]
SHAPES: dict[str, Draw] = {
    "uniform": lambda rng, size: rng.uniform(size=size),
    "skewed": lambda rng, size: rng.gamma(2, size=size),
    "peaked": lambda rng, size: rng.laplace(size=size),
    "two-humped": lambda rng, size: rng.normal(rng.choice([-1, 1], size), 0.45),
}
GAUSSIAN: dict[str, Draw] = {"gaussian": lambda rng, size: rng.normal(size=size)}


def orthogonal(sources: np.ndarray, seed: int) -> np.ndarray:
    rng, size = np.random.default_rng(seed), sources.shape[1]
    return sources * rng.uniform(0.5, 2, size) @ ortho_group.rvs(size, random_state=rng)


def parabolic(sources: np.ndarray, seed: int) -> np.ndarray:
    """Each pair is stretched unequally, and then read as parabolic coordinates."""
    pairs = (0.8 + sources[:, 0::2] + 1.6j * sources[:, 1::2]) ** 2
    return np.hstack([pairs.real, pairs.imag]) @ ortho_group.rvs(
        sources.shape[1], random_state=seed
    )


def layers(sources: np.ndarray, seed: int) -> np.ndarray:
    """Two random layers of a neural network, which is invertible but far from orthogonal."""
    rng, size = np.random.default_rng(seed), sources.shape[1]
    for _ in range(2):
        turned = orthogonal(sources / sources.std(), int(rng.integers(2**32))) + rng.normal(
            0, 0.5, size
        )
        sources = 0.25 * turned + 0.75 * np.logaddexp(0, 2 * turned) / 2
    return sources


def _bundled(simulate: Callable[..., tuple]) -> Callable[[np.ndarray, int], np.ndarray]:
    return lambda sources, seed: simulate(2, sources.shape[1], seed=seed)[2](sources)


KEEP_IMA = {
    "Möbius": _bundled(lz.datasets.mobius),
    "polar": _bundled(lz.datasets.polar),
    "orthogonal": orthogonal,
    "parabolic": parabolic,
}
BREAK_IMA = {"sheared": _bundled(lz.datasets.sheared), "layers": layers}


def simulate(mixing: str, shape: str, size: int, noise: float, seed: int) -> tuple[np.ndarray, ...]:
    """The table, and its sources, which are scaled to span the cube of side 1 about the origin."""
    rng = np.random.default_rng([seed, size])
    sources = lz.to_unit_cube((SHAPES | GAUSSIAN)[shape](rng, (ROWS, size))) - 0.5
    y = (KEEP_IMA | BREAK_IMA)[mixing](sources, seed)
    return y + noise * np.sqrt(y.var(0).mean()) * rng.normal(size=y.shape), sources
