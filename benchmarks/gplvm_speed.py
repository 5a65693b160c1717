"""Effective draws per second on oil-100: the default route, beside stock NumPyro NUTS.

Usage: python benchmarks/gplvm_speed.py [stock] [tuned] [tuned-300]

Both sample one posterior with f integrated out, from near the principal components. Chains lie in
different modes, which pins a pooled ESS near the number of chains, so it is also taken within each.
"""

import sys
import time
from typing import Any

import arviz as az
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import records
import shared_data
import xarray as xr
from jax import numpy as jnp
from numpyro.infer import MCMC, NUTS, init_to_value
from scipy.spatial.distance import pdist

import latentzoo as lz

OIL = shared_data.read("oil_flow_train")[:100].drop(columns="label")
Y = ((OIL - OIL.mean()) / OIL.std(ddof=0)).to_numpy()
SITES = ("z", "lengthscale", "amplitude", "noise")
Draws = dict[str, np.ndarray]


def covariance(z: Any, lengthscale: Any, amplitude: Any) -> Any:
    squares = jnp.sum(((z[:, None] - z) / lengthscale) ** 2, 2)
    return amplitude**2 * (jnp.exp(-squares / 2) + 1e-6 * jnp.eye(len(z)))


def marginal_model() -> None:
    z = numpyro.sample("z", dist.Normal().expand([len(Y), 2]).to_event(2))
    lengthscale = numpyro.sample("lengthscale", dist.LogNormal(np.log(2) / 2).expand([2]))
    amplitude = numpyro.sample("amplitude", dist.LogNormal())
    noise = numpyro.sample("noise", dist.LogNormal(np.log(0.25)))
    total = covariance(z, lengthscale, amplitude) + noise**2 * jnp.eye(len(Y))
    numpyro.sample("y", dist.MultivariateNormal(jnp.zeros(len(Y)), total), obs=Y.T)


def stock() -> tuple[Draws, float, float]:
    """Draws by site, the seconds spent sampling, and the gradients for each draw."""
    scores, chains, seconds, steps = 10 * np.linalg.svd(Y)[0][:, :2], [], 0.0, []
    for chain in range(2):
        z = scores + 0.2 * np.random.default_rng(chain).normal(size=scores.shape)
        start = {"z": z, "lengthscale": np.ones(2), "amplitude": 1.0, "noise": 0.25}
        kernel = NUTS(marginal_model, init_strategy=init_to_value(values=start))
        mcmc = MCMC(kernel, num_warmup=250, num_samples=300, progress_bar=False)
        mcmc.warmup(jax.random.PRNGKey(chain))
        jax.block_until_ready(mcmc.post_warmup_state)
        began = time.process_time()
        mcmc.run(mcmc.post_warmup_state.rng_key, extra_fields=["num_steps"])
        chains.append(jax.device_get(mcmc.get_samples()))
        seconds += time.process_time() - began
        steps.append(mcmc.get_extra_fields()["num_steps"])
    return (
        {n: np.stack([each[n] for each in chains]) for n in SITES},
        seconds,
        float(np.mean(steps)),
    )


def tuned(length: int) -> tuple[Draws, float, float]:
    began = time.process_time()
    fit = lz.sample(lz.models.gplvm, OIL, draws=length, progress=False)
    share = fit.seconds["sampling"] / sum(fit.seconds.values())  # right when run on one core
    draws = {name: fit.idata.posterior[name].values for name in SITES}
    steps = float(fit.idata.sample_stats["n_steps"].mean())
    return draws, share * (time.process_time() - began), steps


def reconstructions(draws: Draws) -> np.ndarray:
    """An exact draw of f for each draw of the rest."""
    rng, f = np.random.default_rng(0), np.empty((*draws["noise"].shape, *Y.shape))
    for index in np.ndindex(f.shape[:2]):
        prior = np.asarray(covariance(*(draws[name][index] for name in SITES[:3])))
        noise, white = draws["noise"][index], rng.normal(size=(2, *Y.shape))
        guess = np.linalg.cholesky(prior) @ white[0]
        gap = np.linalg.solve(prior + noise**2 * np.eye(len(Y)), Y - guess - noise * white[1])
        f[index] = guess + prior @ gap
    return f.reshape(*f.shape[:2], -1)


def as_dataset(values: np.ndarray) -> xr.Dataset:
    return xr.Dataset({"value": (("chain", "draw", "entry"), values)})


def measure(draws: Draws, seconds: float, steps: float) -> dict[str, float]:
    scales = [
        np.sort(draws["lengthscale"]),
        draws["amplitude"][..., None],
        draws["noise"][..., None],
    ]
    chains, length = draws["noise"].shape
    row = {"chains": chains, "draws": length, "cpu_seconds": seconds, "gradients": steps}
    for name, values in (("hyper", np.concatenate(scales, 2)), ("f", reconstructions(draws))):
        within = np.stack([az.ess(as_dataset(chain[None]))["value"] for chain in values])
        row[f"{name}_pooled"] = float(az.ess(as_dataset(values))["value"].min())
        row[f"{name}_least"], row[f"{name}_median"] = (
            within.min(1).sum(),
            np.median(within, 1).sum(),
        )
    points = draws["z"] / draws["lengthscale"][:, :, None]
    distances = np.array([[pdist(each)[::25] for each in chain] for chain in points])
    r_hat = az.rhat(as_dataset(distances))["value"]
    return row | {"r_hat_median": float(r_hat.median()), "r_hat_most": float(r_hat.max())}


if __name__ == "__main__":
    numpyro.enable_x64()
    runs = {"stock": stock, "tuned": lambda: tuned(1000), "tuned-300": lambda: tuned(300)}
    for name in sys.argv[1:] or runs:
        row = pd.DataFrame([{"sampler": name} | measure(*runs[name]())])
        records.write("gplvm_speed", row, replacing="sampler")
    results = records.read("gplvm_speed").set_index("sampler")
    rates = results.filter(regex="^(hyper|f)_").div(results["cpu_seconds"], axis=0)
    print(results.T, "\nESS per CPU second of sampling", rates.T, sep="\n")
