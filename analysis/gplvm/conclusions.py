"""Which conclusions a GPLVM's run supports. Its chains often agree on some and not on others."""

from typing import Any

import numpy as np
import pandas as pd

from latentzoo.inference.results.convergence import LEAST_ESS, MOST_RHAT, Convergence
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.gplvm_modes import ROUGH_ESS, ROUGH_RHAT
from latentzoo.inference.results.groups import group, with_role

from .modes import modes

NOT_SUPPORTED = "not supported"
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

    sound = not (found.stuck_chains or found.flaws)
    trusted = ((table.index != "c_ima") | _hyperparameters_agree(table)) & sound

    def within(r_hat: float, ess: float) -> pd.Series:
        return (table["r_hat"] <= r_hat) & (table["ess"] >= ess) & trusted

    grades = [within(MOST_RHAT, LEAST_ESS) & (not found.divergences), within(ROUGH_RHAT, ROUGH_ESS)]
    return table.assign(verdict=np.select(grades, ["supported", "rough"], NOT_SUPPORTED))


def _hyperparameters_agree(table: pd.DataFrame) -> bool:
    """c_IMA scatters widely as the latents turn, which can hide from its R-hat a bias from them."""
    return bool(table["r_hat"].get("hyperparameters", 1) <= ROUGH_RHAT)


def comparison_columns(fit: Fit, found: Convergence, mixed: bool) -> dict[str, Any]:
    verdicts = dict(conclusions(fit, found)["verdict"])
    if "c_ima" not in found.table.index:
        return verdicts
    ess = found.table["ess_bulk"]["c_ima"]
    verdicts = {"c_ima_verdict": verdicts.pop("c_ima"), **verdicts}
    rate = ess / fit.seconds["sampling"] if mixed and not found.stuck_chains else np.nan
    mean = float(group(fit, "posterior")["c_ima"].mean())
    return {"c_ima": mean, "c_ima_ess_per_second": rate, **verdicts}


def describe(table: pd.DataFrame) -> list[str]:
    caveat = "" if _hyperparameters_agree(table) else ", but it rests on the hyperparameters"
    return [
        f"{subject} ({_MEANINGS[str(subject)]}): {verdict}, R-hat {r_hat:.3f}, ESS {ess:.0f}"
        + (caveat if subject == "c_ima" and r_hat <= ROUGH_RHAT else "")
        for subject, r_hat, ess, verdict in table.itertuples()
    ]


def notes_on_embedding(fit: Fit) -> list[str]:
    judged = (
        "z can turn, so it is judged in lengthscales: by row_distance between random rows, "
        "neighbour_distance between close ones, and aligned_latent after Procrustes alignment."
    )
    return [judged, *_on_ladders(fit), *_on_modes(fit)]


def _on_ladders(fit: Fit) -> list[str]:
    stats = group(fit, "sample_stats")
    if "levels" not in stats or not stats.sizes["draw"]:
        return []
    if (levels := stats["levels"].values[:, -1]).max() == 1:
        return ["each chain ran on one level, with no replica exchange."]

    def listed(values: np.ndarray) -> str:
        return ", ".join(f"{each:.4g}" for each in values)

    return [
        f"the chains are independent ladders of {listed(levels)} levels, up to inverse "
        f"temperatures of {listed(stats['hottest_beta'].values[:, -1])}, and made "
        f"{listed(stats['round_trips'].values.sum(1))} round trips."
    ]


def _on_modes(fit: Fit) -> list[str]:
    if len(table := modes(fit)) == 1:
        return []
    weights = ", ".join(f"{weight:.2f}" for weight in table["weight"])
    text = f"there are {len(table)} modes, weighing {weights} by {table['weighting'][0]}"
    if (overall := group(fit, "posterior").get("c_ima")) is not None:
        text += f". c_IMA is {table['c_ima'][0]:.3g} in the first, and {overall.mean():.3g} overall"
    return [f"{text}: see latentzoo.modes."]
