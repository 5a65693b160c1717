"""The rate of coal-mine disasters, and whether the counts vary more than Poisson's law allows."""

import latentzoo as lz

coal = lz.datasets.coal_mining()
fits = {
    likelihood: lz.sample(
        lz.models.gp_counts, coal["year"], coal["disasters"], likelihood=likelihood
    )
    for likelihood in ("poisson", "negative_binomial")
}
print(fits["negative_binomial"])
print(lz.loo(fits).round(2).to_string())
lz.plot_fit(fits["negative_binomial"]).savefig("coal_mining.png", dpi=80)
