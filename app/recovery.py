"""`recover_sources`: the GPLVM fit that is tuned to find independent sources."""

import warnings
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from scipy.special import logit
from scipy.stats import ortho_group

from latentzoo.analysis.gplvm.embedding import embedding
from latentzoo.analysis.ima.sources import mcc, to_unit_cube
from latentzoo.gp.support.notes import ConvergenceWarning, note
from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.gp.support.validation import MOST_REPEATS, check_count
from latentzoo.inference.optimise.optimize import Optimisation
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import FAULT
from latentzoo.models import gplvm

_TRIAL_ITERATIONS = 40
_TRIAL_NOISE = 0.1  # held at first, so that a poor start cannot explain itself away as noise
_MOST_NOISE = 0.5  # past this, the penalty is most cheaply met by explaining nothing
_LEAST_KEPT = 0.6
_NEIGHBOURS = 20
_LANDMARKS = 200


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

    It fits the variational `gplvm` with a uniform latent prior, one scale for all columns, and the
    IMA penalty. `embedding(fit)` gives the sources, up to their order, signs and monotone maps.
    This switches JAX to float64 for the whole process.

    Args:
        y: a table whose columns share one unit, since rescaling them apart changes c_IMA.
        latent_dim: the number of sources.
        ima_weight: the penalty on each row's c_IMA.
        inducing: the number of inducing points. By default, 40 or six for each source.
        restarts: how many starts to try briefly. The one with the best objective is finished.
        iterations: the most for finishing it.
        seed: one seed gives one result.
        progress: whether to show a progress bar.

    Returns:
        The variational `Fit`.
    """
    for name, count in (("latent_dim", latent_dim), ("restarts", restarts)):
        check_count(name, count, 1, MOST_REPEATS)
    check_count("iterations", iterations, 1)
    if inducing is None:
        inducing = min(max(40, 6 * latent_dim), len(y)) if np.ndim(y) else 1
    options = {"latent_dim": latent_dim, "inducing": inducing, "ima_weight": ima_weight}
    options |= {"latent_prior": "uniform", "scale": "common"}  # type: ignore[dict-item]
    run = Optimisation(gplvm, (y,), options, None, "variational", None, seed)
    values, held = run.problem.layout.observed["y"], np.log(_TRIAL_NOISE)  # gaps hold the mean

    starts, climbs = list(islice(_candidates(values, latent_dim, seed), restarts)), []
    with run.working(restarts, progress) as next_restart:
        for start in starts:
            next_restart()
            free = {
                "amplitude": np.log(2),
                "lengthscale": np.full(latent_dim, np.log(2 * np.sqrt(latent_dim))),
                "noise": held,
                "z": logit(0.02 + 0.96 * start),
            }
            theta = np.concatenate([free[name] for name in run.objective.joint.shapes], axis=None)
            climbs.append(run.search.start(run.objective.begin(theta)))
            run.search.advance(climbs[-1], _TRIAL_ITERATIONS, {"noise": (held, held)})
        best = max(climbs, key=lambda climb: climb.ascent.value)
        run.search.advance(best, iterations, {"noise": (-np.inf, np.log(_MOST_NOISE))})
    settings = {"method": "recover_sources", "restarts": restarts, "iterations": iterations}
    begun = ("restart", "row", "latent"), np.stack(starts)
    finished = "restart", [climb is best for climb in climbs]
    fit = run.fit(climbs, settings, start=begun, finished=finished)
    kept = mcc(starts[finished[1].index(True)], embedding(fit))
    if kept < _LEAST_KEPT:
        fit.idata.attrs[FAULT] = f"latents that moved far from their start (MCC {kept:.2f})"
        note(
            f"{fit.idata.attrs[FAULT]} may have collapsed: see latentzoo.diagnose(fit)",
            ConvergenceWarning,
        )
    return fit


def _candidates(y: np.ndarray, count: int, seed: int) -> Iterator[np.ndarray]:
    """Guesses at the sources, on the unit cube.

    The penalty cannot tell a conformal map from a rotated one, and the optimiser turns the latents
    only slowly. So each start is first turned to make its coordinates independent.
    """
    y, rng = (y - y.mean(0)) / y.std(0).max(), np.random.default_rng(seed)
    unbent = _unbend(y, count)
    for coordinates in (unbent, y):
        yield to_unit_cube(_independent(coordinates, count, rng), "empirical")
    while True:
        yield to_unit_cube(unbent @ ortho_group.rvs(count, random_state=rng), "empirical")


def _independent(coordinates: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    from sklearn.decomposition import FastICA
    from sklearn.exceptions import ConvergenceWarning

    # Kurtosis has no false optima for linear mixtures. An unfinished run is still a usable start.
    ica = FastICA(count, fun="cube", tol=1e-8, random_state=rng.integers(2**32))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return ica.fit_transform(coordinates)


def _unbend(y: np.ndarray, count: int) -> np.ndarray:
    """Coordinates whose distances match the paths between rows, in units of the local spacing.

    This is conformal Isomap with landmarks. If the sources are uniform, the spacing of the rows
    shows how much the map has stretched each place.
    """
    points, rows = np.unique(y, axis=0, return_inverse=True)
    size = len(points)
    gaps, nearest = (
        part[:, 1:] for part in KDTree(points).query(points, min(_NEIGHBOURS + 1, size))
    )
    spacing = gaps.mean(1)
    lengths = gaps / np.sqrt(spacing[:, None] * spacing[nearest])
    ends = np.repeat(np.arange(size), gaps.shape[1]), nearest.ravel()
    landmarks = np.unique(np.linspace(0, size - 1, _LANDMARKS).astype(int))
    paths = dijkstra(csr_array((lengths.ravel(), ends), (size, size)), False, landmarks)
    squared = np.minimum(paths, 2 * paths[np.isfinite(paths)].max()) ** 2  # between clusters
    squared -= squared.mean(0)
    squared -= squared.mean(1, keepdims=True)
    return np.linalg.svd(squared.T, full_matrices=False)[0][rows.ravel(), :count]
