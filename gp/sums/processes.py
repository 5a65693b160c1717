"""A Gaussian process as a term."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from jax import Array
from jax import numpy as jnp

from ..linalg.cholesky import semidefinite_root, solve, upper_factor
from ..priors.base import Approximate, KernelPrior
from .components import Component, Process
from .design import Design
from .term import Extension, Factor, Smooth


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianProcess(Factor):
    prior: KernelPrior
    inputs: Any

    @classmethod
    def of(
        cls,
        name: str,
        prior: KernelPrior,
        inputs: Any,
        axes: dict[str, pd.Index],
        codes: np.ndarray,
    ) -> "GaussianProcess":
        return cls(
            name=name,
            axes=axes,
            design=Design.picking(codes),
            variance=prior.variances(),
            parameters=prior.fingerprint(),
            prior=prior,
            inputs=inputs,
        )

    def components(self) -> list[Component]:
        return [Process(self.prior)]

    def smooths(self) -> dict[str, Smooth]:
        gather = partial(self.design.against, levels=self.size)
        return {self.name: Smooth(self.prior, self.inputs, gather)}

    def extend(self, new: "GaussianProcess", values: Array, key: Array, joint: bool) -> Array:
        return self.prior.predict(values, new.prior, key, joint)

    def extension(self, new: "GaussianProcess") -> Extension:
        assert not isinstance(self.prior, Approximate)
        kernel, points = self.prior.kernel, new.prior.x
        cross = kernel.matrix(self.prior.x, points)
        weights = solve(upper_factor(self.prior.covariance()), cross).T
        left = kernel.matrix(points) - weights @ cross
        root = semidefinite_root(left + self.prior.added_variance() * jnp.eye(new.size))
        return Extension(weights.__matmul__, root.__matmul__, new.size)
