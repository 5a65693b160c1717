"""Which conclusions a GPLVM's run supports. Its chains often agree on some and not on others."""

import numpy as np
import pandas as pd

from latentzoo.inference.results.convergence import LEAST_ESS, MOST_RHAT, Convergence
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import group, with_role

ROUGH_RHAT, ROUGH_ESS = 1.05, 100
_MEANINGS = {
    "hyperparameters": "the kernel's and the likelihood's parameters",
    "reconstructions": "f, and so imputed cells",
    "neighbourhoods": "distances between rows that are close",
    "arrangement": "distances between any rows, and where clusters lie",
    "c_ima": "the decoder's non-orthogonality",
}
_SUBJECTS = {
    "neighbour_distance": "neighbourhoods",
    "row_distance": "arrangement",
    "aligned_latent": "arrangement",
    "c_ima": "c_ima",
    "c_ima_min": "c_ima",
}


def conclusions(fit: Fit, found: Convergence) -> pd.DataFrame:
    """By subject: the largest R-hat, the smallest bulk or tail ESS, and a verdict."""
    subjects = _SUBJECTS | dict.fromkeys(with_role(fit, "latent"), "reconstructions")
    grouped = found.table.groupby(lambda site: subjects.get(site, "hyperparameters"))
    worst = {
        subject: (np.max(sites["r_hat"].values), np.min(sites[["ess_bulk", "ess_tail"]].values))
        for subject, sites in grouped
    }
    table = pd.DataFrame.from_dict(worst, orient="index", columns=["r_hat", "ess"])
    table = table.loc[[subject for subject in _MEANINGS if subject in worst]]

    def within(r_hat: float, ess: float) -> pd.Series:
        return (table["r_hat"] <= r_hat) & (table["ess"] >= ess) & (not found.stuck_chains)

    grades = [within(MOST_RHAT, LEAST_ESS) & (not found.divergences), within(ROUGH_RHAT, ROUGH_ESS)]
    return table.assign(verdict=np.select(grades, ["supported", "rough"], "not supported"))


def describe(table: pd.DataFrame) -> list[str]:
    return [
        f"{subject} ({_MEANINGS[str(subject)]}): {verdict}, R-hat {r_hat:.3f}, ESS {ess:.0f}"
        for subject, r_hat, ess, verdict in table.itertuples()
    ]


def notes_on_embedding(fit: Fit) -> list[str]:
    judged = (
        "z can turn, so it is judged in lengthscales: by row_distance between random rows, "
        "neighbour_distance between close ones, and aligned_latent after Procrustes alignment."
    )
    return [judged, *_uneven_chains(fit)]


def _uneven_chains(fit: Fit) -> list[str]:
    if fit.variant != "tuned" or (density := group(fit, "sample_stats").get("lp")) is None:
        return []
    means = density.mean("draw").to_series()
    if not np.ptp(means) > density.std("draw").max():
        return []
    listed = ", ".join(f"{each:.0f}" for each in means)
    return [
        f"the chains lie in modes of unequal log density ({listed}), and their "
        f"shares are not those of the posterior. Chain {means.idxmax()} is highest: "
        f"fit.select_chains({means.idxmax()}) shows it alone."
    ]
