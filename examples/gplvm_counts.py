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

fit = lz.sample(lz.models.gplvm, counts, likelihood="poisson", chains=2, warmup=300, draws=400)
print(fit, lz.diagnose(fit), sep="\n\n")
one = fit.select_chains(0)  # chains may arrange the clusters differently
lz.plot_embedding(one, pd.Series(digits[:45], name="digit")).savefig("digits_embedding.png", dpi=80)

# Decode a walk from the first row's latent, a 0, to the second's, a 1.
walk = np.linspace(*lz.embedding(one)[:2], 8)
rates = lz.predict(one, walk)["mean"].median(["chain", "draw"])
figure = Figure((8, 1.2), layout="constrained")
for axes, rate in zip(figure.subplots(1, len(walk)), rates.values, strict=True):
    axes.imshow(rate.reshape(4, 4), cmap="Greys", vmin=0, vmax=counts.max())
    axes.set(xticks=[], yticks=[])
figure.savefig("digits_walk.png", dpi=80)
