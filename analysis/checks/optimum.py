"""What `diagnose` says about an optimised fit."""

from latentzoo.gp.conditioning.variants import VARIANTS
from latentzoo.gp.support.advice import Advice
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import REMARKS, group

_SAME_OPTIMUM = 1.0  # in log density


def judge_optimum(fit: Fit) -> tuple[list[Advice], list[str], str]:
    """The problems, the notes, and the verdict to give if there are no problems."""
    attrs, restarts = fit.idata.attrs, group(fit, "optimisation")
    best = restarts.sel(restart=attrs["best_restart"])
    iterations, gain, problems = int(best["iterations"]), float(best["last_gain"]), []
    if not attrs["converged"]:
        finding = (
            f"After {iterations} iterations the objective could still rise by {gain:.3g} "
            f"or more, and the tolerance is {attrs['tolerance']:.3g}."
        )
        prior = "a tighter prior on any parameter that is running towards zero or infinity"
        problems.append(Advice(finding, [{"iterations": 3 * iterations}, prior]))
    gaps = attrs["objective"] - restarts["final_objective"].values
    if "finished" in restarts:  # the others were only tried briefly
        gaps = gaps[restarts["finished"].values]
    lower = gaps > max(_SAME_OPTIMUM, attrs["tolerance"])
    notes = ["the parameters are point estimates, so intervals leave out their uncertainty."]
    notes += attrs.get(REMARKS, "").splitlines()
    if fit.variant in VARIANTS:
        notes.append(
            "this is the joint mode of all sites. A hierarchical prior may have none, and its "
            "scale then ends near zero: sample such a model."
        )
    if lower.any():
        notes.append(
            f"{lower.sum()} of {len(gaps)} restarts ended lower, by up to {gaps.max():.4g}. More "
            "restarts may find a better optimum."
        )
    elif len(gaps) == 1 and "start" not in restarts:
        notes.append("one restart cannot reveal a better optimum.")
    verdict = f"the objective stopped rising at {attrs['objective']:.2f}"
    return problems, notes, f"Converged: {verdict}, after {iterations} iterations."
