"""A fully Bayesian GPLVM of 100 oil-flow rows with gaps: diagnose, impute, project and plot.

The data is not bundled. It is read from the folder in LATENTZOO_DATA, or else ../shared/data.
With --download, `oil_flow` fetches it.
"""

import os
import sys
from pathlib import Path

import numpy as np

import latentzoo as lz

if "--download" not in sys.argv:
    folder = os.environ.setdefault("LATENTZOO_DATA", str(Path(__file__).parents[2] / "shared/data"))
    if not Path(folder).is_dir():
        print(f"Skipped: there is no oil-flow data in {folder}. Pass --download to fetch it.")
        sys.exit()

oil, new = lz.datasets.oil_flow()[:100], lz.datasets.oil_flow("test")[:200]
labels, new_labels = oil.pop("label"), new.pop("label")
hidden = np.random.default_rng(0).random(oil.shape) < 0.05

fit = lz.sample(lz.models.gplvm, oil.mask(hidden), chains=2, warmup=200, draws=200)  # minutes
print(fit, lz.diagnose(fit), lz.modes(fit), sep="\n\n")

low, high = lz.impute(fit)["y"].quantile([0.05, 0.95], ["chain", "draw"]).values
covered = ((low <= oil) & (oil <= high)).to_numpy()[hidden].mean()
print(f"\n90% intervals cover {covered:.0%} of the {hidden.sum()} hidden cells")

# The clusters can be arranged in several ways, and their average is a blur. Mode 0 has most weight.
fit = lz.orient(fit, mode=0)
places = lz.project(fit, new, mode=0)["z"].median(["chain", "draw"]).values
nearest = np.linalg.norm(places[:, None] - lz.embedding(fit, mode=0), axis=2).argmin(1)
wrong = np.mean(labels[nearest].to_numpy() != new_labels)
print(f"For {wrong:.1%} of new rows, the nearest fitted row has another label")

lz.plot_embedding(fit, labels).savefig("oil_embedding.png", dpi=80)
lz.plot_decoder(fit).savefig("oil_decoder.png", dpi=80)
lz.plot_relevance(fit).savefig("oil_relevance.png", dpi=80)
lz.plot_c_ima(fit).savefig("oil_c_ima.png", dpi=80)
