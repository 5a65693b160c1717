"""Simulated nonlinear mixtures of independent sources, for which the true latents are known."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from latentzoo.gp.support.validation import check_count

Mixing = Callable[[Any], Any]
_SHEAR = 0.5


class Mixture(NamedTuple):
    """Observations with the sources that made them.

    Attributes:
        y: the observations, of shape (rows, outputs).
        sources: uniform on [-½, ½], of shape (rows, latent_dim).
        mixing: the noiseless map from sources to observations. JAX can differentiate it.
    """

    y: np.ndarray
    sources: np.ndarray
    mixing: Mixing


def mobius(
    rows: int = 500,
    latent_dim: int = 2,
    *,
    outputs: int | None = None,
    noise: float = 0.0,
    seed: int = 0,
) -> Mixture:
    """Simulated sources under a Möbius map, which is conformal and so has c_IMA 0.

    y = Q (z - a) / |z - a|², for a random orthogonal Q and a random pole a outside the sources'
    cube.

    Args:
        rows: how many to simulate.
        latent_dim: the number of sources.
        outputs: the number of columns. With more than sources, z is padded with zeros.
        noise: a standard deviation, as a share of the root mean variance of y's columns.
        seed: one seed gives one result.

    Returns:
        A named tuple of `y`, the `sources`, and the noiseless `mixing` function.
    """
    return _simulate(_inversion, rows, latent_dim, outputs, noise, seed)


def polar(
    rows: int = 500,
    latent_dim: int = 2,
    *,
    outputs: int | None = None,
    noise: float = 0.0,
    seed: int = 0,
) -> Mixture:
    """Simulated sources read as radii and angles: c_IMA is 0, but the map is not conformal.

    Each pair of sources fills a quarter of a ring with radii ½ to 1½, an odd source out is kept as
    it is, and the result is rotated at random. The arguments and the result are as for `mobius`.
    """
    return _simulate(_rings, rows, latent_dim, outputs, noise, seed)


def sheared(
    rows: int = 500,
    latent_dim: int = 2,
    *,
    outputs: int | None = None,
    noise: float = 0.0,
    seed: int = 0,
) -> Mixture:
    """Simulated sources that are sheared before a Möbius map: a control that breaks IMA.

    Each source gains half of the next one. The arguments and the result are as for `mobius`.
    """
    return _simulate(_sheared_inversion, rows, latent_dim, outputs, noise, seed)


def _simulate(
    build: Callable[[np.random.Generator, int, int], Mixing],
    rows: int,
    latent_dim: int,
    outputs: int | None,
    noise: float,
    seed: int,
) -> Mixture:
    outputs = latent_dim if outputs is None else outputs
    counts = ("rows", rows, 2), ("latent_dim", latent_dim, 2), ("outputs", outputs, latent_dim)
    for name, count, least in counts:
        check_count(name, count, least)
    if not 0 <= noise < np.inf:
        raise ValueError(f"noise must be zero or positive, not {noise!r}")
    rng = np.random.default_rng(seed)  # the map comes first, so it does not change with `rows`
    bend = build(rng, latent_dim, outputs)
    rotation = np.linalg.qr(rng.normal(size=(outputs, outputs)))[0] * rng.choice([-1, 1], outputs)

    def mixing(z: Any) -> Any:
        return bend(z) @ rotation

    sources = rng.uniform(-0.5, 0.5, (rows, latent_dim))
    y = mixing(sources)
    return Mixture(y + noise * np.sqrt(y.var(0).mean()) * rng.normal(size=y.shape), sources, mixing)


def _inversion(rng: np.random.Generator, latent_dim: int, outputs: int) -> Mixing:
    pole = rng.normal(size=outputs)
    while (near := np.abs(pole) <= 0.5).any():
        pole[near] = rng.normal(size=near.sum())

    def invert(z: Any) -> Any:
        gap = z @ np.eye(latent_dim, outputs) - pole
        return gap / (gap**2).sum(-1, keepdims=True)

    return invert


def _rings(rng: np.random.Generator, latent_dim: int, outputs: int) -> Mixing:
    paired = latent_dim - latent_dim % 2

    def bend(z: Any) -> Any:
        xp = z.__array_namespace__()
        radius, angle = 1 + z[..., 0:paired:2], np.pi / 2 * z[..., 1:paired:2]
        parts = [radius * xp.cos(angle), radius * xp.sin(angle), z[..., paired:]]
        return xp.concat(parts, axis=-1) @ np.eye(latent_dim, outputs)

    return bend


def _sheared_inversion(rng: np.random.Generator, latent_dim: int, outputs: int) -> Mixing:
    invert, identity = _inversion(rng, latent_dim, outputs), np.eye(latent_dim)
    shear = (identity + _SHEAR * np.roll(identity, 1, 0)) / (1 + _SHEAR)  # stays inside the cube
    return lambda z: invert(z @ shear)
