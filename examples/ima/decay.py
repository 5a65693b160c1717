"""How the prior's c_IMA falls as outputs are added, for kernels that pass and fail the audit."""

import numpy as np
from matplotlib.figure import Figure
from options import parse, save

import latentzoo as lz
from latentzoo import kernels

options = parse(__doc__)
outputs, draws = ([2, 10, 100], 2) if options.quick else ([2, 3, 5, 10, 30, 100, 300, 1000], 20)
points = np.random.default_rng(0).normal(size=(200, 2))
tilted = np.linalg.cholesky(np.linalg.inv([[1, 0.8], [0.8, 1]]))
candidates = {
    "RBF": kernels.RBF([0.5, 2.0]),
    "Matern 3/2": kernels.Matern32([0.5, 2.0]),
    "additive": kernels.Additive(kernels.Matern52()),
    "RBF, full lengthscale matrix": kernels.RBF(tilted),
    "quadratic": kernels.Polynomial(),
}

figure = Figure((8, 4), layout="constrained")
axes = figure.subplots()
for (name, kernel), marker in zip(candidates.items(), "o+xs^", strict=True):
    audit = lz.audit_kernel(kernel, 2, points)
    print(f"{name}. {audit}")
    drawn = [lz.c_ima(lz.prior_jacobians(kernel, points, D, draws=draws)).mean() for D in outputs]
    label = f"{name} ({'passes' if audit.orthogonal else 'fails'})"
    axes.plot(outputs, [lz.expected_c_ima(2, D) + audit.excess for D in outputs], "0.6", lw=0.8)
    axes.plot(outputs, drawn, marker, fillstyle="none", markersize=8, label=label)
axes.plot(outputs, [lz.c_ima_bound(2, D) for D in outputs], "k--", label="bound")
axes.set(xscale="log", yscale="log", xlabel="outputs D", ylabel="prior c_IMA, d = 2")
axes.set_title("markers: simulated; grey: exact")
axes.legend(loc="lower left")
save(figure, options.out / "decay.png")
