"""A Poisson GPLVM of a count table: the inked pixels in each part of a handwritten digit.

The digits are scikit-learn's copy of the UCI optical recognition set, by Alpaydin and Kaynak.
"""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import latentzoo as lz

pixels, digits = load_digits(n_class=3, return_X_y=True)
counts = pixels[:45].reshape(-1, 4, 2, 4, 2).sum((2, 4)).reshape(-1, 16)  # on a 4 by 4 grid

brief = {"chains": 2, "warmup": 200, "draws": 300, "sampler_options": {"sweeps": 1}}
fit = lz.sample(lz.models.gplvm, counts, likelihood="poisson", **brief)
print(fit, lz.diagnose(fit), lz.modes(fit), sep="\n\n")
lz.plot_embedding(fit, pd.Series(digits[:45], name="digit")).savefig("digits_embedding.png", dpi=80)

# Decode a walk from the first row's latent, a 0, to the second's, a 1.
walk = np.linspace(*lz.embedding(fit, mode=0)[:2], 8)
rates = lz.predict(fit, walk, mode=0)["mean"].median(["chain", "draw"])
figure = Figure((8, 1.2), layout="constrained")
for axes, rate in zip(figure.subplots(1, len(walk)), rates.values, strict=True):
    axes.imshow(rate.reshape(4, 4), cmap="Greys", vmin=0, vmax=counts.max())
    axes.set(xticks=[], yticks=[])
figure.savefig("digits_walk.png", dpi=80)
