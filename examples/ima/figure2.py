"""Figure 2 of Reizinger et al.: c_IMA before and after fitting an exact GPLVM, and its MCC.

With as many latents as columns the noise would fall to zero, so it is held at a floor. Principal
components already have an orthogonal decoder, so each fit is repeated from a shear of them.

Each fit's row is added to figure2.csv as it finishes, and rows found there are not run again.
"""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from options import parse, save

import latentzoo as lz

NOISE, SHEAR = 0.1, 0.7
STARTS = {"orthogonal": "C1", "sheared": "C2"}
options = parse(__doc__)
rows, dimensions = (60, [2]) if options.quick else (500, [2, 3, 5, 8, 10])


def measure(d, seed, start):
    y, sources, _ = lz.datasets.mobius(rows, d, seed=seed)
    z = np.linalg.svd(y - y.mean(0), full_matrices=False)[0]
    z = z @ (np.eye(d) + SHEAR * (start == "sheared") * np.eye(d, k=1))
    model = {"latent_dim": d, "scale": "common", "priors": {"noise": NOISE}}
    fit = lz.optimize(lz.models.gplvm, y, init={"z": z / z.std(0)}, seed=seed, **model)
    prior = lz.prior_jacobians(lz.kernels.RBF(), sources, d, seed=seed)
    return {
        "d": d,
        "seed": seed,
        "start": start,
        "prior": lz.c_ima(prior).mean(),
        "first": lz.c_ima(np.linalg.lstsq(z, y)[0].T),
        "posterior": lz.c_ima(lz.posterior_jacobians(fit, draws=5, seed=seed)).mean(),
        "first_mcc": lz.mcc(sources, z),
        "mcc": lz.mcc(sources, lz.embedding(fit)),
        "converged": lz.diagnose(fit).ok,
    }


path = options.out / ("figure2-quick.csv" if options.quick else "figure2.csv")
for seed, d, start in product(range(options.seeds), dimensions, STARTS):
    done = pd.read_csv(path)[["seed", "d", "start"]].values.tolist() if path.exists() else []
    if [seed, d, start] not in done:
        row = pd.DataFrame([measure(d, seed, start)]).round(5)
        row.to_csv(path, mode="a", header=not path.exists(), index=False)
results = pd.read_csv(path)
by_cell = results.drop(columns="seed").groupby(["start", "d"])
print(by_cell.median().assign(converged=by_cell["converged"].sum()))


def median_and_range(axes, start, column, **style):
    values = results[results["start"] == start].groupby("d")[column]
    low, middle, high = (values.agg(name) for name in ("min", "median", "max"))
    places = middle.index + 0.1 * (start == "sheared")
    axes.errorbar(places, middle, np.array([middle - low, high - middle]), fmt="o", **style)


figure = Figure((9, 3.5), layout="constrained")
left, right = figure.subplots(1, 2)
left.plot(dimensions, [lz.c_ima_bound(d, d) for d in dimensions], "k--", label="bound")
left.plot(dimensions, [lz.expected_c_ima(d, d) for d in dimensions], "k", label="exact prior mean")
median_and_range(left, "orthogonal", "prior", label="prior")
for start, colour in STARTS.items():
    median_and_range(left, start, "posterior", color=colour, label=f"posterior, {start} start")
    median_and_range(right, start, "mcc", color=colour)
left.set(xlabel="d = D", ylabel="c_IMA of drawn Jacobians", yscale="log", xticks=dimensions)
right.set(xlabel="d = D", ylabel="MCC", ylim=(0, 1), xticks=dimensions)
figure.legend(loc="outside upper left", ncols=5, frameon=False, fontsize="small")
save(figure, options.out / "figure2.png")
