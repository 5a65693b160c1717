"""`recover_sources`: the GPLVM fit that is tuned to find independent sources."""

from copy import deepcopy
from typing import Any

import numpy as np

from latentzoo.analysis.gplvm.embedding import embedding
from latentzoo.analysis.ima.first_guess import first_guess
from latentzoo.analysis.ima.sources import mcc, to_unit_cube
from latentzoo.analysis.ima.verdict import Evidence, is_no_worse
from latentzoo.gp.support.advice import Advice
from latentzoo.gp.support.notes import holding_notes, note
from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.gp.support.validation import MOST_REPEATS, check_count
from latentzoo.inference.core import runtime
from latentzoo.inference.core.layout import Layout
from latentzoo.inference.core.problem import bind
from latentzoo.inference.optimise.optimize import Optimisation
from latentzoo.inference.optimise.restarts import Restart
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import REMARKS, UNSUPPORTED, record_flaws
from latentzoo.models import gplvm

_DECODER_ITERATIONS = 100
_FIRST_NOISE = 0.1
_MOST_NOISE = 0.5  # past this, the penalty is most cheaply met by explaining nothing
_LEAST_ROWS = 8  # so that each half can be unmixed and tested


@one_thread_at_a_time
def recover_sources(
    y: Any,
    latent_dim: int = 2,
    *,
    ima_weight: float = 5.0,
    inducing: int | None = None,
    restarts: int = 2,
    iterations: int = 1000,
    seed: int = 0,
    progress: bool = True,
) -> Fit:
    """Estimate independent sources that were mixed by a map with orthogonal Jacobian columns.

    An invertible map is fitted first. From its sources, this fits the variational `gplvm` with a
    learned latent prior, one scale for all columns, and the IMA penalty. If that makes them no more
    independent, they are held where they started, and `diagnose` says so. `embedding(fit)` gives
    the sources, up to their order, signs and monotone maps. This switches JAX to float64.

    `diagnose` passes the fit only if each half of the rows finds the same sources, no others fit as
    well, they are independent, no two are Gaussian or share a scale, they predict held-out rows,
    and the noise is not capped.

    Args:
        y: a table whose columns share one unit, since rescaling them apart changes c_IMA.
        latent_dim: the number of sources.
        ima_weight: the penalty on each row's c_IMA. The GPLVM drops it, with a warning, if the
            first map is clearly not orthogonal.
        inducing: the number of inducing points. By default, 40 or six for each source.
        restarts: how many first maps to try. The one whose sources are most independent is taken.
        iterations: the most for the GPLVM.
        seed: one seed gives one result.
        progress: whether to show a progress bar.

    Returns:
        The variational `Fit`, whose group `optimisation` holds the evidence, the `start`, and the
        GPLVM's `refined` sources, whether or not they were kept.
    """
    for name, count in (("latent_dim", latent_dim), ("restarts", restarts)):
        check_count(name, count, 1, MOST_REPEATS)
    check_count("iterations", iterations, 1)
    check_count("seed", seed, 0)
    if inducing is None:
        inducing = min(max(40, 6 * latent_dim), np.shape(y)[0]) if np.ndim(y) else 1
    options: dict[str, Any] = {"latent_dim": latent_dim, "inducing": inducing}
    options |= {"ima_weight": ima_weight, "latent_prior": "learned", "scale": "common"}
    values = _table(y, options)
    guess = first_guess(values, latent_dim, ima_weight, restarts, seed)
    remarks = [f"the sources started from {guess.method}."]
    if guess.breaks_ima and ima_weight:
        options["ima_weight"] = 0.0
        remarks.append("that map is not orthogonal, so the IMA penalty was left out.")
        note(
            "the mixing does not keep IMA, so the penalty is left out: see latentzoo.diagnose(fit)"
        )

    run = Optimisation(gplvm, (y,), options, None, "variational", None, seed)
    with run.working(1, progress) as next_restart:
        next_restart()
        climb, held, refined = _refined(run, guess.sources, iterations)
    settings = {"method": "recover_sources", "restarts": restarts, "iterations": iterations}
    by_row = "restart", "row", "latent"
    evidence = Evidence.of(_sources(run, climb), guess, values)
    fit = run.fit(
        [climb],
        settings,
        start=(by_row, to_unit_cube(guess.sources)[None]),
        refined=(by_row, refined[None]),
        finished=("restart", [True]),
        held=held,
        **evidence._asdict(),
    )
    if held:
        remarks.append("the GPLVM made them no more independent, so they are held at that start.")
    else:
        remarks.append(
            f"the GPLVM moved them to an MCC of {mcc(guess.sources, embedding(fit)):.3f} with it."
        )
    remarks.append("a pass shows that these sources suit the data, and not that no others do.")
    fit.idata.attrs[REMARKS] = "\n".join(remarks)
    flaws = evidence.flaws(*guess.sources.shape)
    if fit.idata.posterior["noise"].max() > 0.99 * _MOST_NOISE:
        flaws.append(Advice(f"The noise ended on its cap of {_MOST_NOISE}.", ["more sources"]))
    record_flaws(fit, UNSUPPORTED, flaws)
    return fit


def _table(y: Any, options: dict[str, Any]) -> np.ndarray:
    """As the model reads and checks it. Each gap holds its column's mean."""
    runtime.enable_float64()
    with holding_notes() as notes:
        values = Layout(bind(gplvm, (y,), options, {})).observed["y"]
        notes.clear()  # the fit gives them
    if len(values) < _LEAST_ROWS:
        raise ValueError(f"recovering sources needs at least {_LEAST_ROWS} rows, not {len(values)}")
    return values


def _sources(run: Optimisation, climb: Restart) -> np.ndarray:
    joint = run.objective.joint
    return (
        run.search.point(climb.ascent.position).theta[joint.entries("z")].reshape(joint.shapes["z"])
    )


def _refined(
    run: Optimisation, start: np.ndarray, iterations: int
) -> tuple[Restart, bool, np.ndarray]:
    """The climb, whether it holds the sources at their start, and where they went when freed."""
    joint, size = run.objective.joint, start.shape[1]
    theta = np.zeros(joint.size)
    shares = (np.arange(joint.shapes["source_places"][1]) + 0.5) / joint.shapes["source_places"][1]
    for name, value in {
        "amplitude": np.log(2),
        "lengthscale": np.log(2 * np.sqrt(size)),
        "noise": np.log(_FIRST_NOISE),
        "source_places": np.quantile(start, shares, axis=0).T,
        "source_widths": np.log(0.3),
        "z": start,
    }.items():
        theta[joint.entries(name)] = np.ravel(value)
    capped = {"noise": (-np.inf, np.log(_MOST_NOISE))}
    pinned = capped | {"z": (start.ravel(), start.ravel())}
    held = run.search.start(run.objective.begin(theta))
    run.search.advance(held, min(_DECODER_ITERATIONS, iterations), pinned)
    run.search.advance(free := deepcopy(held), iterations, capped)
    if is_no_worse(refined := _sources(run, free), start):
        return free, False, refined
    run.search.advance(held, iterations, pinned)
    return held, True, refined
