"""Three kinds of noise for a crash helmet's acceleration, ranked by leave-one-out."""

import latentzoo as lz

crash = lz.datasets.motorcycle()
fits = {
    likelihood: lz.sample(
        lz.models.gp_regression, crash["times"], crash["accel"], likelihood=likelihood, draws=500
    )
    for likelihood in ("gaussian", "student_t", "heteroscedastic")
}
ranking = lz.loo(fits)
print(ranking.round(2).to_string())
print(best := fits[ranking.index[0]])
lz.plot_fit(best).savefig("motorcycle.png", dpi=80)
