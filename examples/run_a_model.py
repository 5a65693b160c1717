"""Fit a classifier to Ripley's data, check it, store it, and predict the test rows."""

import numpy as np

import latentzoo as lz

x = lz.datasets.ripley()[::5]
y = x.pop("yc")
fit = lz.sample(lz.models.gp_classification, x, y, chains=2)
print(fit)
print(lz.diagnose(fit))
lz.save(fit, "ripley.nc")

test = lz.datasets.ripley("test")[::5]
truth = test.pop("yc").to_numpy()
chance = lz.predict(lz.load("ripley.nc"), test, joint=False)["mean"].mean(["chain", "draw"]).values
print(f"test error rate {np.mean((chance > 0.5) != truth):.3f}")
