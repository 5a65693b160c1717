"""Figure 1 of Reizinger et al.: true latents, their Möbius mixture, and a GPLVM's reconstruction.

As in the paper, the sparse GPLVM shown is the one with the lowest c_IMA over five seeds of
five restarts. A last panel adds `recover_sources`.
"""

import numpy as np
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure
from options import parse, save

import latentzoo as lz

options = parse(__doc__)
rows, restarts = (100, 1) if options.quick else (500, 5)
y, sources, _ = lz.datasets.mobius(rows, 2)


def contrast(fit):
    return float(fit.idata.posterior["c_ima"].mean())


def describe(name, fit):
    return f"{name}\nMCC {lz.mcc(sources, lz.embedding(fit)):.3f}, c_IMA {contrast(fit):.4f}"


settings = {"inducing": 20, "scale": "common", "restarts": restarts}
fits = [lz.optimize(lz.models.gplvm, y, **settings, seed=seed) for seed in range(options.seeds)]
for seed, fit in enumerate(fits):
    print(describe(f"seed {seed}", fit).replace("\n", ": "))
panels = {"true latents": sources + 0.5, "observations": y}
for name, fit in {
    "sparse GPLVM": min(fits, key=contrast),
    "recover_sources": lz.recover_sources(y, latent_dim=2, restarts=restarts),
}.items():
    panels[describe(name, fit)] = lz.to_unit_cube(lz.embedding(fit))

colours = hsv_to_rgb(np.c_[0.8 * (sources[:, 0] + 0.5), np.ones(rows), 0.7 + 0.6 * sources[:, 1]])
figure = Figure((11, 3.6), layout="constrained")
for axes, (title, points) in zip(figure.subplots(1, 4), panels.items(), strict=True):
    axes.scatter(*points.T, c=colours, s=10)
    axes.set(title=title, box_aspect=1, xticks=[], yticks=[])
    axes.set_aspect("equal", "datalim")
save(figure, options.out / "figure1.png")
