"""Mauna Loa's monthly carbon dioxide as a level, a trend, a season and noise.

Usage: python examples/mauna_loa.py CSV. The table is not bundled. It needs the columns year, month
and co2, as of Keeling and Whorf's series in R's datasets.
"""

import sys

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from matplotlib.figure import Figure

import latentzoo as lz


def parts(month, ppm=None):
    trend_sd = numpyro.sample("trend_sd", dist.LogNormal(2, 2))
    season_sd = numpyro.sample("season_sd", dist.LogNormal(0, 2))
    eta = lz.latent_sum(
        "eta",
        lz.terms.linear("level", np.ones(len(month)), sd=100.0, mean=300.0),
        lz.terms.random_walk("trend", month, trend_sd, order=2),
        lz.terms.random_walk("season", month, season_sd, order=2, cyclic=12),
    )
    numpyro.sample("ppm", dist.Normal(eta, numpyro.sample("noise", dist.HalfNormal(1))), obs=ppm)


table = pd.read_csv(sys.argv[1] if sys.argv[1:] else sys.exit(__doc__))
ppm, months = table["co2"].to_numpy(), (12 * table["year"] + table["month"] - 1).to_numpy()
fit = lz.sample(parts, months, ppm)
print(fit)

months = np.append(months, months[-1] + np.arange(1, 25))
drawn, years = lz.predict(fit, months), months / 12
panels = {"level + trend": drawn["level"] + drawn["trend"], "season": drawn["season"]}
panels["noise"] = ppm - drawn["eta"][..., : len(ppm)]
figure = Figure((7, 6), layout="constrained")
for axes, (name, draws) in zip(figure.subplots(3, sharex=True), panels.items(), strict=True):
    low, middle, high = draws.quantile([0.05, 0.5, 0.95], ["chain", "draw"])
    axes.fill_between(years[: len(low)], low, high, alpha=0.3, linewidth=0)
    axes.plot(years[: len(low)], middle, linewidth=0.8)
    axes.set_ylabel(f"{name}, ppm")
axes.set_xlabel("year, with two years forecast; bands are 90% intervals")
figure.savefig("mauna_loa.png", dpi=80)
