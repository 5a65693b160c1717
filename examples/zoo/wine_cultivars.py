"""Which of three cultivars a wine comes from, given two of its thirteen measurements.

The table is scikit-learn's copy of the UCI wine set, by Forina and others.
"""

from sklearn.datasets import load_wine

import latentzoo as lz

inputs = ["alcohol", "flavanoids"]
wines = load_wine(as_frame=True).frame.rename(columns={"target": "cultivar"})
train = wines[::3]
test = wines.drop(train.index)
fit = lz.sample(lz.models.gp_classification, train[inputs], train["cultivar"], until_ess=500)
print(fit)

chances = lz.predict(fit, test[inputs], joint=False)["mean"].mean(["chain", "draw"])
wrong = (chances.idxmax("class").values != test["cultivar"]).mean()
print(f"test error rate {wrong:.3f}")
lz.plot_fit(fit).savefig("wine_cultivars.png", dpi=80)
