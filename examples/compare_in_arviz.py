"""Sample one posterior in three ways, and compare the runs in latentzoo and in ArviZ."""

import arviz as az
from matplotlib import pyplot

import latentzoo as lz

coal = lz.datasets.coal_mining()
decades = coal.groupby(coal["year"] // 10 * 10)["disasters"].agg(["sum", "size"])
routes = {
    "block": {},
    "non-centered NUTS": {"sampler": "nuts", "variant": "noncentered"},
    "centered MALA": {"sampler": "mala", "variant": "centered"},
}
data = decades.index, decades["sum"]
fits = {
    name: lz.sample(lz.models.gp_counts, *data, exposure=decades["size"], **route)
    for name, route in routes.items()
}
print(lz.compare(fits).to_string(float_format="{:.3g}".format))

for name, fit in fits.items():
    print(f"\n{name}\n{az.summary(fit.idata, var_names=['lengthscale', 'amplitude'])}")
    az.plot_rank(fit.idata, var_names=["lengthscale", "amplitude"])
    pyplot.savefig(f"ranks_{fit.sampler}.png", bbox_inches="tight")
