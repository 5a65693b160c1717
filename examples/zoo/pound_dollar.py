"""The daily volatility of the pound against the dollar, and a forecast of the next month."""

import numpy as np

import latentzoo as lz

returns = lz.datasets.pound_dollar()["log_return_pct"]
fit = lz.sample(lz.models.stochastic_volatility, returns - returns.mean())
print(fit)

sd = np.exp(lz.predict(fit, horizon=20)["f"] / 2)
print(sd.quantile([0.05, 0.5, 0.95], ["chain", "draw"]).T.to_pandas().iloc[[0, 4, 19]].round(2))
lz.plot_fit(fit).savefig("pound_dollar.png", dpi=80)
