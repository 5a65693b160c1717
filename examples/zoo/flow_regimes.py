"""Which of three regimes oil, water and gas flow in, from two of twelve readings."""

import latentzoo as lz

inputs = ["x7", "x10"]
train, test = lz.datasets.oil_flow()[:80], lz.datasets.oil_flow("test")[:300]
fit = lz.sample(lz.models.gp_classification, train[inputs], train["label"], until_ess=500)
print(fit)

chances = lz.predict(fit, test[inputs], joint=False)["mean"].mean(["chain", "draw"])
wrong = (chances.idxmax("class").values != test["label"]).mean()
print(f"test error rate {wrong:.3f}")
lz.plot_fit(fit).savefig("flow_regimes.png", dpi=80)
