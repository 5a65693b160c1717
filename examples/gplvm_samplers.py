"""Which variant and sampler give a GPLVM's c_IMA soonest? Nine pairs, beside the default.

The table is scikit-learn's copy of the UCI wine set, by Forina and others. The runs are brief, and
the lengthscales known: gplvm_study.toml makes the comparison at full length, and without that.
"""

from itertools import product

from matplotlib.figure import Figure
from sklearn.datasets import load_wine

import latentzoo as lz

wines = load_wine().data[::9]
routes = {"default": {}} | {
    f"{variant} {sampler}": {"variant": variant, "sampler": sampler}
    for variant, sampler in product(
        ["centered", "noncentered", "riemannian"], ["nuts", "hmc", "mala"]
    )
}
brief = {"chains": 2, "warmup": 300, "draws": 500}
fits = {
    name: lz.sample(lz.models.gplvm, wines, priors={"lengthscale": 1.5}, **brief, **route)
    for name, route in routes.items()
}
table = lz.compare(fits)[["c_ima", "c_ima_verdict", "c_ima_ess_per_second", "r_hat", "seconds"]]
print(table.to_string(float_format="{:.3g}".format))

# A run that has not mixed has no rate.
rates = table["c_ima_ess_per_second"]
figure = Figure((7, 4), layout="constrained")
axes = figure.subplots()
bars = axes.barh(rates.index, rates.fillna(0))
axes.bar_label(bars, rates.map("{:.0f}".format).where(rates.notna(), "not mixed"), padding=3)
axes.invert_yaxis()
axes.set_xlabel("effective draws of c_IMA per second of sampling")
figure.savefig("gplvm_samplers.png", dpi=80)
