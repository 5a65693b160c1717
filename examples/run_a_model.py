"""Fit a classifier to Ripley's data, check it, store it, and predict the test rows."""

import numpy as np

import latentzoo as lz

x = lz.datasets.ripley()[::3]
y = x.pop("yc")
fit = lz.sample(lz.models.gp_classification, x, y)
print(fit)
print(lz.diagnose(fit))
lz.save(fit, "ripley.nc")

test = lz.datasets.ripley("test")[::5]
truth = test.pop("yc").to_numpy()
chance = lz.predict(lz.load("ripley.nc"), test)["mean"].mean(["chain", "draw"]).to_numpy()
print(f"test error rate {np.mean((chance > 0.5) != truth):.3f}")
