"""Figure 2 of Reizinger et al.: c_IMA before and after fitting an exact GPLVM, and its MCC.

Each fit's row is added to figure2.csv as it finishes, and rows found there are not run again.
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from options import parse, save

import latentzoo as lz

options = parse(__doc__)
rows, restarts, iterations = (60, 1, 40) if options.quick else (500, 5, 120)
dimensions = [2, 3] if options.quick else [2, 3, 5, 8, 10]


def measure(d, seed):
    y, sources, _ = lz.datasets.mobius(rows, d, seed=seed)
    settings = {"restarts": restarts, "iterations": iterations, "seed": seed}
    fit = lz.optimize(lz.models.gplvm, y, latent_dim=d, scale="common", **settings)
    prior = lz.prior_jacobians(lz.kernels.RBF(), sources, d, seed=seed)
    return {
        "d": d,
        "seed": seed,
        "prior": lz.c_ima(prior).mean(),
        "posterior": lz.c_ima(lz.posterior_jacobians(fit, draws=5, seed=seed)).mean(),
        "mcc": lz.mcc(sources, lz.embedding(fit)),
        "converged": lz.diagnose(fit).ok,
    }


path = options.out / ("figure2-quick.csv" if options.quick else "figure2.csv")
for seed in range(options.seeds):
    for d in dimensions:
        if not path.exists() or pd.read_csv(path).query("d == @d and seed == @seed").empty:
            row = pd.DataFrame([measure(d, seed)]).round(5)
            row.to_csv(path, mode="a", header=not path.exists(), index=False)
results = pd.read_csv(path).groupby("d")
print(results[["prior", "posterior", "mcc"]].median().join(results["converged"].sum()))


def median_and_range(axes, column, **style):
    low, middle, high = (results[column].agg(name) for name in ("min", "median", "max"))
    axes.errorbar(middle.index, middle, np.array([middle - low, high - middle]), fmt="o", **style)


figure = Figure((9, 3.5), layout="constrained")
left, right = figure.subplots(1, 2)
left.plot(dimensions, [lz.c_ima_bound(d, d) for d in dimensions], "k--", label="bound")
left.plot(dimensions, [lz.expected_c_ima(d, d) for d in dimensions], "k", label="exact prior mean")
for column in ("prior", "posterior"):
    median_and_range(left, column, label=column)
left.set(xlabel="d = D", ylabel="c_IMA of drawn Jacobians", yscale="log", xticks=dimensions)
figure.legend(loc="outside upper left", ncols=4, frameon=False)
median_and_range(right, "mcc", color="C1")
right.set(xlabel="d = D", ylabel="MCC", ylim=(0, 1), xticks=dimensions)
save(figure, options.out / "figure2.png")
