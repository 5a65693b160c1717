"""`latentzoo demo`."""

from pathlib import Path
from typing import Any

import numpy as np
import numpyro.distributions as dist
from sklearn.datasets import load_wine

from latentzoo.analysis.checks.compare import compare
from latentzoo.analysis.checks.diagnose import diagnose
from latentzoo.analysis.plots.embedding import plot_gplvm
from latentzoo.analysis.plots.model import plot_model
from latentzoo.analysis.plots.style import plot_efficiency
from latentzoo.inference.mcmc.sample import sample
from latentzoo.inference.storage.run_file import save

from .. import datasets, models
from .compare import show
from .fit import quietly
from .output import check_writable, say

_ROUTES: dict[str, dict[str, Any]] = {
    "block": {"chains": 4},
    "nuts-noncentered": {"sampler": "nuts", "variant": "noncentered", "warmup": 300},
    "hmc-riemannian": {"sampler": "hmc", "variant": "riemannian", "warmup": 300},
    "mala-centered": {"sampler": "mala", "variant": "centered"},
}
_PLOTS = ("efficiency.png", "classifier.png", "gplvm.png")


def run(folder: Path, overwrite: bool) -> None:
    for name in (*(f"{run}.nc" for run in (*_ROUTES, "gplvm")), *_PLOTS):
        check_writable(folder / name, overwrite)

    x = datasets.ripley()[::5]
    y = x.pop("yc")
    say(f"A GP classifier of {len(y)} rows of Ripley's data, sampled in {len(_ROUTES)} ways\n")
    fits = {}
    for name, route in _ROUTES.items():
        fits[name] = quietly(sample, models.gp_classification, x, y, **{"chains": 2} | route)
        save(fits[name], folder / f"{name}.nc")
    table = compare(fits)
    show(table)
    say(f"\nWhat `diagnose` says of mala-centered:\n{diagnose(fits['mala-centered'])}")

    wines = load_wine(as_frame=True).frame[::6]
    labels = wines.pop("target").rename("cultivar") + 1
    say(f"\nA GPLVM on {len(wines)} rows of scikit-learn's wine data.")
    priors = {"lengthscale": dist.LogNormal(np.log(1.5), 0.1)}
    say("Both lengthscales have a prior near 1.5, so that the picture uses both latents.\n")
    length = {"chains": 2, "warmup": 200, "draws": 400, "until_ess": 400, "time_limit": 120}
    embedded = quietly(sample, models.gplvm, wines, priors=priors, **length)
    save(embedded, folder / "gplvm.nc")
    low, middle, high = embedded.idata.posterior["c_ima"].quantile([0.05, 0.5, 0.95]).values
    say(f"c_IMA has median {middle:.2f} and 90% interval {low:.2f} to {high:.2f}")
    say(diagnose(embedded))

    figures = (
        plot_efficiency(table),
        plot_model(fits["block"])[0],
        plot_gplvm(embedded, labels),
    )
    for name, figure in zip(_PLOTS, figures, strict=True):
        figure.savefig(folder / name, dpi=120)
    say(f"\nWrote {', '.join(_PLOTS)} and {len(fits) + 1} run files to {folder}")
