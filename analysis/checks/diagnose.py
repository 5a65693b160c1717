"""`diagnose`: what is wrong with a run, and what to try."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from latentzoo.gp.support.advice import Advice, Spelling, as_keyword
from latentzoo.inference.core.thinning import MONITORED_ENTRIES
from latentzoo.inference.results.convergence import LEAST_ESS, MOST_RHAT, Convergence
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import (
    NEIGHBOUR_CHECK,
    ROUTE,
    Grounds,
    draw_count,
    group,
    is_optimised,
    thinning_of,
    with_role,
)
from latentzoo.inference.results.measures import LEAST_DRAWS

from ..kinds import analysis_of
from .optimum import judge_optimum

_HOPELESS = 100  # a run that needs this many times its draws needs another route
_OTHER_ROUTES: dict[str, Any] = {
    Grounds.LOCATION_SCALE: "the marginal variant, if the response is Normal",
    Grounds.TUNED: "more sweeps or levels in sampler_options, or a tighter prior on the noise",
    Grounds.REQUESTED: "the default route (leave out sampler and variant)",
}
_FAILURES = {
    "failed_density": (
        "had no computable density, usually from a covariance that would not factorise, and were "
        "rejected. If they are many, raise the jitter or tighten the lengthscale prior"
    ),
    "failed_solver": (
        "had an implicit step that the solver could not finish, and were rejected. That keeps the "
        "chain exact, but it visits sharply curved regions slowly. If they are many, raise "
        "target_accept_prob or max_iterations in sampler_options, or lower a fixed step_size"
    ),
    "failed_reversal": (
        "had an irreversible step, which did not return to its start when run backwards, and were "
        "rejected, because accepting them would bias the draws. If they are many, raise "
        "target_accept_prob in sampler_options, or lower a fixed step_size"
    ),
}


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Printing it gives the verdict in words.

    Attributes:
        problems: each failed check, with a next step.
        notes: things to know that do not fail the run.
        table: by site, the largest R-hat and the smallest bulk and tail ESS.
        divergences: the number of divergent transitions.
        stuck_chains: the chains that hardly moved.
        conclusions: for a sampled GPLVM, the R-hat, ESS and `verdict` for each of hyperparameters,
            reconstructions, neighbourhoods, arrangement and c_ima. The verdict is "supported",
            "rough" (R-hat at most 1.05 and ESS at least 100) or "not supported".
    """

    _advice: list[Advice]
    notes: list[str]
    table: pd.DataFrame
    divergences: int
    stuck_chains: list[int]
    _success: str | None = None  # in place of R-hat and ESS, for an optimised fit
    conclusions: pd.DataFrame | None = None
    _subjects: Sequence[str] = ()  # the conclusions in words

    @property
    def problems(self) -> list[str]:
        return [each.text() for each in self._advice]

    @property
    def ok(self) -> bool:
        return not self._advice

    def __repr__(self) -> str:
        return self.text()

    def text(self, spell: Spelling = as_keyword, subjects: bool = True) -> str:
        verdict = "NOT CONVERGED: do not rely on these draws yet."
        if self.ok and self._success:
            verdict = self._success
        elif self.ok:
            worst = self.table["r_hat"].max(), self.table["ess_bulk"].min()
            verdict = (
                f"Converged: R-hat is at most {worst[0]:.3f}, bulk ESS is at least {worst[1]:.0f}, "
                "and no chain diverged or stuck."
            )
        elif self.conclusions is not None and self.conclusions["verdict"].ne("not supported").any():
            verdict = "NOT CONVERGED: rely on these draws only as far as the verdicts allow."
        lines = [f"* {line}" for line in self._subjects if subjects]
        notes = [f"Note: {note}" for note in self.notes]
        problems = [f"- {each.text(spell)}" for each in self._advice]
        return "\n".join([verdict, *lines, *problems, *notes])


def diagnose(fit: Fit) -> Diagnosis:
    """Check R-hat, bulk and tail ESS, divergences and stuck chains.

    A run passes with R-hat at most 1.01 and ESS at least 400 for every entry of every site, or for
    128 entries of a thinned one. A GPLVM is judged on distances between rows and on aligned latents
    in place of `z`, and gets a verdict for each kind of conclusion. An optimised fit passes if its
    objective had stopped rising.
    Any fit fails if it missed a known mode, outran an approximation, or took its jitter for noise.

    Args:
        fit: from `sample`, `optimize` or `load`.

    Returns:
        A verdict that prints in words, with `.ok`, `.problems`, `.notes` and `.table`.
    """
    found = Convergence.of(fit)
    flaws = [each for findings in found.flaws.values() for each in findings]
    if is_optimised(fit):
        problems, notes, success = judge_optimum(fit)
        return Diagnosis(flaws + problems, notes, found.table, 0, [], success)
    conclusions, subjects = analysis_of(fit).conclusions(found)
    return Diagnosis(
        flaws + _problems(fit, found),
        _notes(fit, found),
        found.table,
        found.divergences,
        found.stuck_chains,
        conclusions=conclusions,
        _subjects=subjects,
    )


def _listed(values: pd.Series, style: str) -> str:
    return ", ".join(f"{name} ({value:{style}})" for name, value in values.items())


def _other_route(fit: Fit) -> dict[str, str] | str:
    if not with_role(fit, "latent", "term"):
        return "a non-centered form of any hierarchical prior"
    return _OTHER_ROUTES.get(
        fit.idata.attrs.get(ROUTE), {"sampler": "nuts", "variant": "riemannian"}
    )


def _problems(fit: Fit, found: Convergence) -> list[Advice]:
    problems, other = list[Advice](), _other_route(fit)

    def add(finding: str, *remedies: Any) -> None:
        problems.append(Advice(finding, remedies))

    if chains := ", ".join(map(str, found.stuck_chains)):
        stuck = f"Chain {chains} is stuck: it almost never moved, so the ESS means nothing."
        add(stuck, "a longer warmup", other)
    if found.divergences:
        cautious = 0.999 if group(fit, "sample_stats")["acceptance_rate"].mean() > 0.95 else 0.95
        lost = f"{found.divergences} divergent transition(s): part of the posterior may be missed."
        add(lost, {"sampler_options": {"target_accept_prob": cautious}}, other)
    if sites := _listed(found.unmixed, ".3f"):
        disagree = f"The chains disagree: R-hat is above {MOST_RHAT} for {sites}."
        if fit.idata.attrs.get("latent_modes", 1) > 1:
            add(
                f"{disagree} The likelihood has several modes in the latent, and chains were "
                "started in each. Change the model so that the data identify the latent, as by "
                "fixing a sign."
            )
            return problems
        add(disagree, "more warmup and draws", other)
    if sites := _listed(found.scarce, ".0f"):
        draws = draw_count(fit)
        needed = 100 * math.ceil(1.5 * draws * LEAST_ESS / found.scarce.min() / 100)
        scarce = f"Too few effective draws: bulk or tail ESS is below {LEAST_ESS} for {sites}."
        add(scarce, *([{"draws": needed}] if needed < _HOPELESS * draws else []), other)
    if found.unmeasured:
        add(
            f"R-hat and ESS cannot be computed for {', '.join(found.unmeasured)}. They need finite "
            f"values and at least {LEAST_DRAWS} draws: check the model, and take more draws."
        )
    return problems


def _notes(fit: Fit, found: Convergence) -> list[str]:
    notes = [
        f"{count} proposal(s) {_FAILURES.get(kind, 'were rejected')} (see {kind} in sample_stats)."
        for kind, count in found.failures.items()
        if count
    ]
    if group(fit, "posterior").sizes["chain"] == 1:
        notes.append("R-hat compares the halves of one chain, and so cannot reveal a missed mode.")
    for name, shifts in json.loads(fit.idata.attrs.get(NEIGHBOUR_CHECK, "{}")).items():
        moved = "With more neighbours ({neighbours}), {0} would move by {latent:.2f} posterior sds"
        moved += (
            "." if shifts["parameters"] is None else ", and no parameter by over {parameters:.2f}."
        )
        notes.append(moved.format(name, **shifts))
    if long := ", ".join(map(str, group(fit, "latents"))):
        notes.append(
            f"Only 1 draw in {thinning_of(fit)} keeps {long}, in idata.latents. R-hat and ESS are "
            f"from {MONITORED_ENTRIES} entries of each such site, which every draw keeps."
        )
    return notes + analysis_of(fit).notes()
