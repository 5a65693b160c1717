"""GPLVMs with dynamics, and of many counts. Each problem has a fresh process.

Usage: python benchmarks/gplvm_family.py PROBLEM..., where the problems are the keys of `PROBLEMS`.
"""

import resource
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import records
import shared_data
from scipy import sparse
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize
from scipy.special import kl_div
from sklearn.datasets import load_digits

import latentzoo as lz

Row = dict[str, Any]
DRAWS, GAP, HIDDEN_SHARE = ["chain", "draw"], 30, 0.05


def fitted(y: Any, **options: Any) -> tuple[lz.Fit, Row]:
    began = time.perf_counter()
    fit = lz.optimize(lz.models.gplvm, y, method="variational", progress=False, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    spent = {"seconds": time.perf_counter() - began, "peak_megabytes": peak}
    spent["iterations"] = int(fit.idata.optimisation["iterations"].sum())
    return fit, spent | {"converged": lz.diagnose(fit).ok}


def mocap(walk: str, first: int) -> Row:
    """Root mean square errors in degrees, over the joint angles that move."""
    table = shared_data.read(f"lgm/mocap_cmu_35_{walk}")
    frames, angles = table.pop("frame"), table.drop(columns=["root_1", "root_2", "root_3"])
    angles, hidden = angles.loc[:, angles.std() > 1e-6], frames.between(first, first + GAP - 1)
    gappy = angles.mask(hidden, axis=0)
    options = {"latent_dim": 5, "inducing": 30, "scale": "common", "noise": "column"}
    dynamic, row = fitted(gappy, time=frames, time_kernel="matern52", **options)
    static = fitted(gappy, **options)[0]
    filled = {
        name: lz.impute(fit, progress=False)["mean"].mean(DRAWS).values[hidden]
        for name, fit in (("dynamic", dynamic), ("static", static))
    }
    filled["cubic"] = CubicSpline(frames[~hidden], angles[~hidden])(frames[hidden])
    filled["linear"] = gappy.interpolate()[hidden].to_numpy()
    truth = angles[hidden].to_numpy()
    return row | {name: np.sqrt(np.mean((each - truth) ** 2)) for name, each in filled.items()}


def cells() -> tuple[np.ndarray, np.ndarray]:
    """10,000 by 500 counts, and each row's size. Five sources switch 30 programmes of genes."""
    rng = np.random.default_rng(0)
    programmes = np.tanh(
        rng.normal(size=(10_000, 5)) @ rng.normal(size=(5, 30)) * 0.6 + rng.normal(size=30)
    )
    loadings = rng.normal(size=(30, 500)) * (rng.random((30, 500)) < 0.1)
    sizes = rng.lognormal(0, 0.4, 10_000)
    return rng.poisson(
        sizes[:, None] * np.exp(rng.normal(-1.5, 1, 500) + 0.7 * programmes @ loadings)
    ), sizes


def digits() -> tuple[np.ndarray, np.ndarray]:
    pixels = load_digits().data
    return pixels[:, np.sum(pixels > 0, 0) >= 20], np.ones(len(pixels))


def linear_factors(y: np.ndarray, seen: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
    """The rates at the mode of a log-linear Poisson model, with N(0, 1) scores and loadings."""
    (rows, columns), y = y.shape, y * seen
    means = np.outer(sizes, y.sum(0) / (sizes @ seen))
    left, values, right = np.linalg.svd(seen * np.log((y + 1) / (means + 1)), full_matrices=False)
    scores, loadings = (
        np.sqrt(rows) * left[:, :count],
        right[:count] * values[:count, None] / np.sqrt(rows),
    )
    start = np.concatenate([scores, loadings, np.zeros(columns)], axis=None)
    steps = np.concatenate(
        [np.full(scores.size, 1 / np.sqrt(columns)), *[y.sum(0) ** -0.5] * (count + 1)]
    )

    def unpacked(step: np.ndarray) -> tuple[np.ndarray, ...]:
        u, v, levels = np.split(start + steps * step, [scores.size, -columns])
        u, v = u.reshape(scores.shape), v.reshape(loadings.shape)
        return u, v, u @ v + levels

    def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
        u, v, f = unpacked(step)
        rates = seen * means * np.exp(f)
        grads = (gaps := rates - y) @ v.T + u, u.T @ gaps + v, gaps.sum(0)
        value = rates.sum() - np.vdot(y, f) + (np.sum(u**2) + np.sum(v**2)) / 2
        return value, steps * np.concatenate(grads, axis=None)

    best = minimize(loss, 0 * start, jac=True, method="L-BFGS-B", options={"ftol": 1e-8})
    assert best.success, best.message
    return means * np.exp(unpacked(best.x)[2])


def counts(table: Callable[[], tuple[np.ndarray, np.ndarray]], latent_dim: int) -> Row:
    """The mean Poisson deviance of the hidden cells."""
    y, sizes = table()
    hidden = np.random.default_rng(1).random(y.shape) < HIDDEN_SHARE
    options = {"likelihood": "poisson", "exposure": sizes, "latent_dim": latent_dim, "inducing": 50}
    fit, row = fitted(sparse.csr_array(np.where(hidden, np.nan, y)), **options)
    decoded = lz.predict(fit, lz.embedding(fit), exposure=sizes, joint=False, progress=False)
    rates = {"gplvm": decoded["mean"].mean(DRAWS).values}
    rates["linear"] = linear_factors(y, ~hidden, sizes, latent_dim)
    return row | {name: 2 * kl_div(y, each)[hidden].mean() for name, each in rates.items()}


PROBLEMS: dict[str, Callable[[], Row]] = {
    **{
        f"mocap-{walk}-{first}": partial(mocap, walk, first)
        for walk in ("01", "10")
        for first in (80, 170, 260)
    },
    "cells": partial(counts, cells, 5),
    "digits": partial(counts, digits, 3),
}


def measure(problem: str) -> Row:
    return {"problem": problem} | PROBLEMS[problem]()


if __name__ == "__main__":
    records.measure_each("gplvm_family", PROBLEMS, measure, __doc__)
