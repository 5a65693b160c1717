"""Covariance functions. They combine with `+` and `*`; amplitudes are standard deviations."""

from latentzoo.gp.kernels import (
    AR1,
    RBF,
    Additive,
    Constant,
    Kernel,
    Linear,
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    Polynomial,
    RationalQuadratic,
)

__all__ = [
    "AR1",
    "RBF",
    "Additive",
    "Constant",
    "Kernel",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "Periodic",
    "Polynomial",
    "RationalQuadratic",
]
