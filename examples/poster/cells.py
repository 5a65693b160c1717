"""The study's problem, and one run of one sampler on it."""

import json
import resource
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.special import expit

import latentzoo as lz

CHAINS = 2
# The centered variant fills any cap on a trajectory's length.
CAPS = {"hmc": {"max_num_steps": 63}, "nuts": {"max_tree_depth": 6}}


def logistic_regression(x, y=None):
    lengthscale = numpyro.sample("lengthscale", dist.LogNormal().expand([2]).to_event(1))
    amplitude = numpyro.sample("amplitude", dist.LogNormal())
    f = lz.latent_gp("f", lz.kernels.RBF(lengthscale, amplitude), x)
    numpyro.sample("y", dist.Bernoulli(logits=f), obs=y)


def simulate(rows):
    """Inputs uniform on [-2, 2]², and labels from lengthscales 0.7 and 1.2 and amplitude 2."""
    numpyro.enable_x64()
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (rows, 2))
    covariance = lz.kernels.RBF(np.array([0.7, 1.2]), 2.0).matrix(x) + 4e-6 * np.eye(rows)
    return x, rng.binomial(1, expit(np.linalg.cholesky(covariance) @ rng.normal(size=rows)))


class Cell(NamedTuple):
    rows: int
    variant: str
    sampler: str
    warmup: int  # of each chain
    draws: int  # of all chains together

    def path(self, folder: Path, suffix: str) -> Path:
        return folder / "cells" / ("_".join(map(str, self)) + suffix)

    def run(self, folder: Path) -> None:
        """Sample, and save the run and what it cost."""
        data, began, clock = simulate(self.rows), time.process_time(), time.perf_counter()
        warnings.simplefilter("ignore", lz.ConvergenceWarning)  # the table says so
        fit = lz.sample(
            logistic_regression,
            *data,
            sampler=self.sampler,
            variant="auto" if self.sampler == "block" else self.variant,
            chains=CHAINS,
            warmup=self.warmup,
            draws=self.draws // CHAINS,
            sampler_options=CAPS.get(self.sampler),
            progress=False,
        )
        cost = {
            "cpu_seconds": time.process_time() - began,
            "wall_seconds": time.perf_counter() - clock,
            "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        }
        lz.save(fit, self.path(folder, ".nc"))
        self.path(folder, ".json").write_text(json.dumps(cost))
