"""`compare`: the efficiency of several runs, and whether they found the same posterior."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from latentzoo.inference.core import arviz_compat
from latentzoo.inference.results.convergence import Convergence
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import group, is_optimised
from latentzoo.inference.results.kinds import results_of
from latentzoo.inference.results.measures import LEAST_DRAWS, entries

from ..kinds import analysis_of

_FALSE_ALARM_RATE = 1e-3
_Moments = dict[str, tuple[np.ndarray, np.ndarray]]  # by site: estimates, and their errors


def compare(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """One row for each named fit, in the order given.

    ESS and R-hat are the worst over all entries of the sites that `diagnose` judges. A run with a
    stuck chain gets an ESS of zero. `ess_per_second` divides bulk ESS by the time spent sampling,
    and `seconds` includes compiling and warm-up too. `failures` counts divergences and proposals
    that could not be computed.

    The `reference` is the run with the most effective draws, preferring one that converged. `max_z`
    is a run's largest gap from it in any posterior mean or standard deviation, in Monte Carlo
    errors, and `agrees` says whether chance explains that gap. Both are missing for a run that
    shares no site with the reference, and `agrees` is False for a run on other data.
    A sampled GPLVM also has the mean `c_ima`, `c_ima_ess_per_second`, and a column with the verdict
    on each subject of `diagnose`. If its R-hat is above 1.05 it has not mixed, so it gets
    neither rate, is not the reference, and agrees with nothing.

    An optimised fit has no ESS, R-hat or Monte Carlo error, so those entries are missing. It is
    the reference only if no run was sampled.

    Args:
        fits: runs by name, such as {"block": fit}.

    Returns:
        A DataFrame with those columns.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise ValueError('compare takes a dict of named fits, such as {"block": fit}')
    table = pd.DataFrame([_efficiency(fit) for fit in fits.values()], index=pd.Index(list(fits)))
    ranked = table.sort_values(["converged", "ess_bulk"], ascending=False, kind="stable")
    sampled = [name for name in ranked.index if not is_optimised(fits[name])]
    unmixed = table.pop("unmixed")
    reference = unmixed.loc[sampled or ranked.index].idxmin()
    moments = {name: _moments(fit) for name, fit in fits.items()}
    gaps = [_gaps(each, moments[reference]) for each in moments.values()]
    table["max_z"] = [gap.max() if gap.size else np.nan for gap in gaps]
    limits = [_chance_limit(g.size, ess) for g, ess in zip(gaps, table["ess_bulk"], strict=True)]
    data = observations(fits[reference])
    same_data = np.array([observations(fit) == data for fit in fits.values()])
    agrees = ((table["max_z"] <= limits) & same_data & ~table["stuck"]).astype("boolean")
    table["max_z"] = table["max_z"].mask(unmixed | unmixed[reference])
    table["agrees"] = agrees.mask(table["max_z"].isna() & same_data)
    table["reference"] = (table.index == reference) & ~unmixed
    return table.rename_axis("run")


def _efficiency(fit: Fit) -> dict[str, object]:
    found = Convergence.of(fit)
    ess = found.table[["ess_bulk", "ess_tail"]].min(skipna=False)
    bulk, tail = (0.0, 0.0) if found.stuck_chains else ess
    analysis, sampled = analysis_of(fit), not is_optimised(fit)
    unmixed = sampled and not analysis.can_be_ranked(found)
    return {
        "sampler": fit.sampler,
        "variant": fit.variant,
        "ess_bulk": bulk,
        "ess_tail": tail,
        "ess_per_second": np.nan if unmixed else bulk / fit.seconds["sampling"],
        "r_hat": found.table["r_hat"].max(),
        "failures": found.divergences + sum(found.failures.values()),
        "stuck": bool(found.stuck_chains),
        "seconds": sum(fit.seconds.values()),
        "converged": not found.faults,
        "unmixed": unmixed,
    } | (analysis.columns(found) if sampled else {})


def observations(fit: Fit) -> list[bytes]:
    observed = group(fit, "observed_data").values()
    return sorted(site.values.astype(float).tobytes() for site in observed)


def _moments(fit: Fit) -> _Moments:
    def measure(site: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
        values = entries(site)
        mean, sd = values.mean((0, 1)), values.std((0, 1))
        unit = (values - mean) / np.where(sd > 0, sd, 1)
        with np.errstate(all="ignore"):
            errors = [sd * arviz_compat.mcse(unit, method=of) for of in ("mean", "sd")]
        return np.concatenate([mean, sd]), np.nan_to_num(np.concatenate(errors))

    draws = results_of(fit).comparable()
    enough = draws.sizes["draw"] >= LEAST_DRAWS
    return {str(name): measure(site) for name, site in draws.items() if enough}


def _gaps(run: _Moments, reference: _Moments) -> np.ndarray:
    gaps = [np.zeros(0)]
    for name in run.keys() & reference.keys():
        (ours, our_error), (theirs, their_error) = run[name], reference[name]
        if ours.shape == theirs.shape:
            rounding = 1e-9 * np.tile(np.abs(np.split(theirs, 2)[0]), 2) + 1e-300
            gaps.append(np.abs(ours - theirs) / (np.hypot(our_error, their_error) + rounding))
    return np.concatenate(gaps)


def _chance_limit(comparisons: int, ess: float) -> float:
    """Bonferroni's bound, with Student's tails because the errors are themselves estimates."""
    freedom = np.clip(np.nan_to_num(ess) / 10, 30, None)
    return max(4.0, stats.t.isf(_FALSE_ALARM_RATE / 2 / max(comparisons, 1), freedom))
