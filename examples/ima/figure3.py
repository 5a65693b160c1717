"""Figure 3 of Reizinger et al.: the prior's c_IMA, as estimated at few and at many points."""

import numpy as np
from matplotlib.figure import Figure
from options import parse, save

import latentzoo as lz

options = parse(__doc__)
dimensions, seeds = [2, 3] if options.quick else [2, 3, 5, 8, 10], options.seeds
sizes = [10, 20, 50, 100, 200, 500]

figure = Figure((7, 4), layout="constrained")
axes = figure.subplots()
for number, d in enumerate(dimensions):
    colour, exact, bound = f"C{number}", lz.expected_c_ima(d, d), lz.c_ima_bound(d, d)
    estimates = np.empty((len(sizes), seeds))
    for seed in range(seeds):
        sources = lz.datasets.mobius(max(sizes), d, seed=seed).sources
        contrasts = lz.c_ima(lz.prior_jacobians(lz.kernels.RBF(), sources, d, seed=seed))[0]
        estimates[:, seed] = [contrasts[:size].mean() for size in sizes]
    axes.plot(np.repeat(sizes, seeds), estimates.ravel(), ".", c=colour, label=f"d = D = {d}")
    axes.axhline(exact, c=colour, lw=0.8)
    axes.axhline(bound, c=colour, lw=0.8, ls="--")
    print(f"d = {d}: {np.sum(estimates > bound)} of {estimates.size} estimates exceed the bound")
axes.set(xscale="log", yscale="log", xlabel="points", ylabel="mean c_IMA of drawn Jacobians")
axes.set_title("solid: exact mean; dashed: bound")
figure.legend(loc="outside right center")
save(figure, options.out / "figure3.png")
