"""Seconds per integrator step: RMHMC with its reverse check, beside BlackJAX's, which has none.

Usage: python benchmarks/rmhmc.py [PROBLEM ...]    (needs the `benchmark` extra)

Both get the same density, the same `lz.fisher_metric`, the same posterior draws to start from and
the same steps, and each keeps its own solver's default tolerance. "latentzoo, matrix only" hides
the metric's structure behind a plain function, as a metric of the user's would be.
"""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import blackjax
import jax
import numpy as np
import pandas as pd
import problems
import records
import with_latentzoo
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro.infer.util import potential_energy
from threadpoolctl import threadpool_limits

import latentzoo as lz

STEP_SIZE, STEPS, STARTS, ROUNDS = 0.3, 5, 6, 3


def transitions(potential: Callable[[Array], Array], metric: Any, unravel: Any) -> dict[str, Any]:
    """For each library, the functions that make a first state and that advance it."""

    def ours(given: Any) -> tuple[Any, Any]:
        kernel = lz.RMHMC(
            potential_fn=potential, metric=given, step_size=STEP_SIZE, num_steps=STEPS
        )

        def advance(key: Array, state: Any) -> tuple[Any, Array, Array]:
            state = kernel.sample(state._replace(rng_key=key), (), {})
            return state, state.accept_prob, state.num_steps

        return lambda q: kernel.init(jax.random.PRNGKey(0), 0, q, (), {}), advance

    def matrix(q: Array) -> Array:
        return metric(unravel(q))

    peer = blackjax.rmhmc(lambda q: -potential(q), STEP_SIZE, matrix, STEPS)

    def advance_peer(key: Array, state: Any) -> tuple[Any, Array, int]:
        state, info = peer.step(key, state)
        return state, info.acceptance_rate, STEPS

    return {
        "latentzoo": ours(metric),
        "latentzoo, matrix only": ours(matrix),
        "BlackJAX": (peer.init, advance_peer),
    }


def measure(name: str) -> list[dict[str, Any]]:
    model = with_latentzoo.model(problems.load(name))
    posterior = lz.sample(
        model, sampler="nuts", chains=1, warmup=100, draws=60, progress=False
    ).idata.posterior
    draws = {site: np.log(posterior[site].values[0]) for site in ("lengthscale", "amplitude")}
    draws["f_white"] = posterior["f_white"].values[0]
    points = [{site: rows[i] for site, rows in draws.items()} for i in range(0, 60, 60 // STARTS)]
    unravel = ravel_pytree(points[0])[1]
    potential = jax.jit(lambda q: potential_energy(model, (), {}, unravel(q)))

    rows, ready = [], {}
    for library, pair in transitions(potential, lz.fisher_metric(model), unravel).items():
        begin, advance = map(jax.jit, pair)
        states = [begin(ravel_pytree(point)[0]) for point in points]
        ready[library] = advance, states
        jax.block_until_ready(advance(jax.random.PRNGKey(0), states[0]))
    for seed in range(ROUNDS):
        keys = list(jax.random.split(jax.random.PRNGKey(seed), STARTS))
        for library, (advance, states) in ready.items():
            began = time.process_time()
            ends = [
                jax.block_until_ready(advance(*pair)) for pair in zip(keys, states, strict=True)
            ]
            seconds = time.process_time() - began
            rows.append(
                {"problem": name, "library": library, "seed": seed}
                | {"ms_per_step": 1000 * seconds / sum(int(end[2]) for end in ends)}
                | {"acceptance": np.mean([end[1] for end in ends])}
            )
    return rows


def table(results: pd.DataFrame) -> str:
    lines = ["| Problem | Library | CPU ms per step | BlackJAX's time over this | Acceptance |"]
    lines.append("| --- | --- | --- | --- | --- |")
    for (problem, library), runs in results.groupby(["problem", "library"], sort=False):
        peer = results.query("problem == @problem and library == 'BlackJAX'")["ms_per_step"]
        ms = runs["ms_per_step"]
        lines.append(
            f"| {problem} | {library} | {ms.median():.1f} ({ms.min():.1f} to {ms.max():.1f}) "
            f"| {peer.median() / ms.median():.1f} | {runs['acceptance'].mean():.2f} |"
        )
    return "\n".join(lines)


if __name__ == "__main__":
    with threadpool_limits(1, "blas"):
        warnings.simplefilter("ignore", lz.ConvergenceWarning)  # it only supplies starts
        names = sys.argv[1:] or ["logistic-100"]
        results = pd.DataFrame([row for name in names for row in measure(name)])
    records.write("rmhmc", results.round(3))
    print(table(results))
