"""`optimize`: from a model and its data to a point or variational `Fit`."""

import itertools
import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array
from threadpoolctl import threadpool_limits

from latentzoo.gp.conditioning.structure import Structure, analyse, unstacked
from latentzoo.gp.conditioning.variants import VARIANTS, unwrap
from latentzoo.gp.conditioning.verification import curvature_agrees
from latentzoo.gp.priors.approximation import FULL_RANK, basis_constant, inducing_constant
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.messages import Model
from latentzoo.gp.support.notes import ConvergenceWarning, note
from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.gp.support.validation import (
    MOST_REPEATS,
    check_choice,
    check_count,
    check_mapping,
    check_positive,
)
from latentzoo.gp.tracing.ima import deferring_ima
from latentzoo.gp.tracing.joint import Joint

from ..checks.refinement import Refinement
from ..core import runtime
from ..core.arviz_compat import assemble, groups_of
from ..core.draws import Draws, record
from ..core.problem import Problem, refusing_shared_keywords
from ..core.starts import Starts
from ..mcmc.resume import argument_digests
from ..mcmc.route import (
    landscape_for,
    why_derivatives_mislead,
    why_not_apart,
    why_not_gaussian,
    why_not_pointwise,
)
from ..modes.landscape import Landscape
from ..results.build import build_fit
from ..results.fit import Fit
from ..results.groups import THINNING, record_seconds
from .adam import AdamSearch
from .kinds import plan_for
from .objectives import LaplaceMarginal, Marginal, Objective, Parameters
from .restarts import Restart, Search
from .stochastic import Stochastic
from .variational import Variational

METHODS = ("map", "variational")
_TOLERANCE_PER_VALUE = 1e-4
_STAGE_ITERATIONS = 100
_AVERAGED = 64  # random starts, to find their middle


@one_thread_at_a_time
@refusing_shared_keywords
def optimize(
    model: Model,
    *args: Any,
    method: str = "map",
    restarts: int = 1,
    iterations: int = 3000,
    tolerance: float | None = None,
    seed: int = 0,
    progress: bool = True,
    init: Mapping[str, Any] | None = None,
    minibatch_rows: int | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    **model_options: Any,
) -> Fit:
    """Optimise a model, keep the best restart, and warn if it has not converged.

    This switches JAX to float64 for the whole process. `fit.reason` says what was maximised, and
    `fit.idata.optimisation` holds each restart's objective and c_IMA as they changed.

    Args:
        model: a NumPyro model function, called as `model(*args, **model_options)`.
        args: the model's data.
        method: "map" finds the mode of the parameters, in the model's own units, with each
            `latent_gp` integrated out where it can be. Its fit is one draw. "variational" needs a
            GPLVM, whose latents get a distribution, or a Gaussian likelihood. Its fit is 100 draws.
        restarts: how many starts to climb from. The first is the highest peak that a search finds
            (for a GPLVM, the principal components), and the rest are random ones.
        iterations: the most for each restart. With minibatches, each is a pass over the rows.
        tolerance: a restart has converged once 100 iterations gain less log density than this, and
            the gradient predicts no more. By default, 1e-4 for each observed value.
        seed: one seed gives one result.
        progress: whether to show a progress bar.
        init: starting values for any sampled sites, in the model's units.
        minibatch_rows: the rows in each step of a variational GPLVM. By default, 256, or under a
            Gaussian likelihood all of them.
        model_kwargs: model options whose names are also keywords of this function.
        model_options: the model's own keywords.

    Returns:
        The `Fit` of the best restart.
    """
    check_choice("method", method, METHODS)
    check_count("restarts", restarts, 1, MOST_REPEATS)
    check_count("iterations", iterations, 1)
    check_mapping("init", init)
    if minibatch_rows is not None:
        check_count("minibatch_rows", minibatch_rows, 1)
    how = method, tolerance, seed, minibatch_rows
    run = Optimisation(model, args, model_options, model_kwargs, *how)
    climbs: list[Restart] = []
    with run.working(restarts, progress) as next_restart:
        for theta in itertools.islice(run.first_thetas(init), restarts):
            next_restart()
            stages = [] if init else run.plan.stages(run.objective, theta)  # keeps a chosen start
            climbs.append(climb := run.search.start(run.objective.begin(theta), *stages[:1]))
            for limits in stages:
                run.search.advance(climb, min(_STAGE_ITERATIONS, iterations // 4), limits)
            run.search.advance(climb, iterations - climb.ascent.iterations)
    given = {name: np.asarray(value).tolist() for name, value in (init or {}).items()}
    settings = {"restarts": restarts, "iterations": iterations, "tolerance": run.search.tolerance}
    settings |= {} if minibatch_rows is None else {"minibatch_rows": minibatch_rows}
    return run.fit(climbs, settings | {"init": given})


def _why_not_integrated(joint: Joint, structure: Structure) -> str | None:
    """Laplace's method reads the likelihood's derivatives, and nothing corrects a wrong one."""
    if structure.quadratic:
        return None
    if joint.restricted_sites:
        return why_not_gaussian(joint, structure)
    if not structure.pointwise:
        return why_not_pointwise(structure)
    if misleading := why_derivatives_mislead(structure):
        return misleading
    if not curvature_agrees(joint):
        return "the likelihood's derivatives do not match its differences (see check_model)"
    return None


def _choose(
    problem: Problem, method: str, wrapper: str | None, batch: int | None
) -> tuple[Objective, str, str]:
    """The objective, the name of its coordinates, and a sentence on what it is."""
    joint, weights = deferring_ima(problem.joint.model)
    structure = analyse(joint) if any(weights.values()) else problem.structure
    joint, structure = unstacked(joint, structure)
    barrier = why_not_apart(joint, structure)
    penalty = ", less the IMA penalty given the data" if any(weights.values()) else ""
    embedding = joint.embedding.site if joint.embedding and joint.latent_inputs else None
    if batch is not None and not (method == "variational" and embedding):
        raise ValueError('minibatch_rows is for a GPLVM with method="variational"')
    if method == "variational":
        in_batches = embedding and structure.pointwise and structure.parameters_first
        if not barrier and in_batches and (batch is not None or not structure.gaussian):
            sums = Stochastic(joint, weights, batch)
            over = f"{sums.inducing} inducing values and {embedding}"
            rows = "all rows" if sums.batch == sums.rows else f"minibatches of {sums.batch} rows"
            return sums, "inducing", f"a variational bound over {over}, from {rows}{penalty}"
        if barrier or not structure.gaussian:
            cause = barrier or why_not_gaussian(joint, structure)
            raise ValueError(f'the variational method does not apply, because {cause}: use "map"')
        if any(problem.constants.get(basis_constant(n)) for n in joint.field_shapes):
            raise ValueError(
                "the variational bound is through inducing points, not basis functions: pass "
                'inducing=50, or use "map"'
            )
        bound = Variational(joint, weights)
        over = f" and {embedding}" if embedding else ""
        how = "in closed form" if bound.closed_form else "with approximate expectations"
        reason = f"a variational bound over {bound.inducing} inducing values{over}, {how}"
        return bound, "marginal", reason + penalty
    if obstacle := barrier or _why_not_integrated(joint, structure):
        variant = wrapper or joint.usual_variant
        whole = Joint(VARIANTS[variant](problem.joint.model), fields_apart=False)
        return Objective(whole, {}), variant, f"the joint density of all sites, because {obstacle}"
    if not structure.quadratic:
        reason = "the density with the latent integrated out by Laplace's method"
        return LaplaceMarginal(joint, weights), "laplace", reason + penalty
    marginal = Marginal(joint, weights)
    reason = "the density with the latent integrated out"
    if joint.inexact:
        reason += ", by an incomplete factor"
    if marginal.inducing:
        reason = f"a lower bound, through {marginal.inducing} inducing points, on {reason}"
    return marginal, "marginal", reason + penalty


class Optimisation:
    """A model made ready to climb, which then turns its climbs into a `Fit`."""

    def __init__(
        self,
        model: Model,
        args: tuple[Any, ...],
        model_options: Mapping[str, Any],
        model_kwargs: Mapping[str, Any] | None,
        method: str,
        tolerance: float | None,
        seed: int,
        batch: int | None = None,
    ) -> None:
        self.began, self.compiling = time.perf_counter(), runtime.seconds_compiling()
        check_count("seed", seed, 0)
        if tolerance is not None:
            check_positive("tolerance", tolerance)
        constants = {FULL_RANK: False} if method == "variational" else {}  # it bounds by a low rank
        self.problem = Problem(model, args, model_options, model_kwargs, constants)
        self.key: Any = np.random.SeedSequence(seed).generate_state(2)
        self.landscape = self._searched()
        self.objective, variant, reason = _choose(self.problem, method, unwrap(model)[1], batch)
        self.plan = plan_for(self.problem)
        self.plan.check_method(method)
        if tolerance is None:
            layout = self.problem.layout
            values = sum(int(np.prod(layout.shapes[name])) for name in layout.observed)
            tolerance = _TOLERANCE_PER_VALUE * max(values, 1)
        if isinstance(self.objective, Stochastic):
            climber, self.search = "Adam", cast(Search, AdamSearch(self.objective, seed, tolerance))
        else:
            climber, self.search = "L-BFGS", Search(self.objective, seed, tolerance)
        self.attrs: dict[str, Any] = {"sampler": method, "variant": variant, "seed": seed}
        self.attrs |= {"reason": f"{climber} on {reason}", "tolerance": tolerance}

    def _searched(self) -> Landscape | None:
        problem, refinement = self.problem, Refinement(self.problem)
        while landscape := landscape_for("lbfgs", problem.joint, problem.structure):
            with threadpool_limits(1, "blas"):
                refinement.guide(landscape, self.key)
                landscape.search(self.key)
            if not refinement.after_search(landscape):
                break
        return landscape

    @contextmanager
    def working(self, restarts: int, progress: bool) -> Iterator[Callable[[], None]]:
        """Shows progress. Call the function that it yields as each restart begins."""
        with threadpool_limits(1, "blas"), runtime.progress_bar(progress) as bar:
            method = self.attrs["sampler"]
            task = bar.add_task(f"{method}: compiling", total=restarts, completed=-1)
            self.search.on_iteration = lambda iteration, value: bar.update(
                task, description=f"{method}: iteration {iteration}, objective {value:,.2f}"
            )
            yield lambda: bar.advance(task)

    def first_thetas(self, init: Mapping[str, Any] | None) -> Iterator[np.ndarray]:
        """The search's highest peak or else the middle of the starting points, then random ones."""
        joint = self.objective.joint
        starts = Starts(joint, init)
        drawn = np.stack([starts.first_usable(self.key, n, np.asarray) for n in range(_AVERAGED)])
        self.search.theta_spread = drawn.std(0)
        shift = self.plan.shift(joint, drawn)

        def tried(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            position = self.search.position(self.objective.begin(theta + shift))
            return theta + shift, np.append(*self.search.value_and_grad(position))

        first = drawn.mean(0)
        if self.landscape and self.landscape.peaks and joint.fields_apart and not init:
            first = max(self.landscape.peaks, key=lambda peak: peak.place.log_density).place.theta
        middle, outcome = tried(first)
        if np.isfinite(outcome).all():
            yield middle
        for restart in itertools.count(1):
            yield starts.first_usable(self.key, restart, tried)[0]

    def fit(self, climbs: list[Restart], settings: Mapping[str, Any], **details: Any) -> Fit:
        """`settings` are kept for repeating the run, and `details` join the restarts' record."""
        number = int(np.argmax([climb.ascent.value for climb in climbs]))
        best, joint = climbs[number], self.objective.joint
        point, step = self.search.point(best.ascent.position), self.objective.thinning

        def draws(point: Parameters, prepared: Any, key: Array) -> Draws:
            thetas, fields = self.objective.draws(point, prepared, key)
            whole = jax.lax.map(lambda draw: record(joint, key, *draw), (thetas[::step], fields))
            if step == 1:
                return whole
            assert joint.embedding
            short = {*joint.shapes, joint.embedding.site, joint.embedding.lengthscale, "c_ima"}

            def short_sites(theta: Array) -> dict[str, Array]:
                sites = record(joint, key, theta, joint.zero_fields()).posterior
                return {name: value for name, value in sites.items() if name in short}

            long = {name: value for name, value in whole.posterior.items() if name not in short}
            return whole._replace(posterior=jax.lax.map(short_sites, thetas), latents=long)

        kept = jit_lightly(draws)(point, self.search.prepared(best.ascent.position), self.key)
        kept = jax.tree.map(lambda values: np.asarray(values)[None], kept)
        if self.objective.ima_weights:
            shape = jax.tree.leaves(kept.posterior)[0].shape[:2]
            kept.posterior["c_ima"] = np.full(shape, best.history[-1][2])
        for name, locations in point.locations.items():
            self.problem.constants[inducing_constant(name)] = locations

        compiling = runtime.seconds_compiling() - self.compiling
        attrs = self.attrs | {
            "objective": best.ascent.value,
            "converged": int(best.converged),
            "best_restart": number,
            "settings": json.dumps({"method": self.attrs["sampler"], **settings}, default=int),
            "argument_digests": json.dumps(argument_digests(self.problem)),
            "compile_seconds": compiling,
            "warmup_seconds": 0.0,
            "sampling_seconds": time.perf_counter() - self.began - compiling,
        }
        fit = build_fit(self.problem, kept, attrs | ({THINNING: step} if step > 1 else {}), joint)
        groups = groups_of(fit.idata) | {"optimisation": _histories(climbs).assign(details)}
        fit.idata = assemble(groups, fit.idata.attrs)
        self.plan.check_fit(fit, self.landscape)
        rest = time.perf_counter() - self.began - sum(fit.seconds.values())
        record_seconds(fit, {"diagnostics_seconds": rest})
        if not best.converged:
            note(
                f"this run has not converged (after {best.ascent.iterations} iterations, the "
                "objective could still rise): see latentzoo.diagnose(fit)",
                ConvergenceWarning,
            )
        return fit


def _histories(climbs: list[Restart]) -> xr.Dataset:
    """By restart. The objective and c_IMA are NaN at iterations where they were not recorded."""
    rows = [(restart, *row) for restart, climb in enumerate(climbs) for row in climb.history]
    table = pd.DataFrame(rows, columns=["restart", "iteration", "objective", "c_ima"])
    return xr.Dataset.from_dataframe(table.set_index(["restart", "iteration"])).assign(
        final_objective=("restart", [climb.ascent.value for climb in climbs]),
        iterations=("restart", [climb.ascent.iterations for climb in climbs]),
        converged=("restart", [climb.converged for climb in climbs]),
        last_gain=("restart", [climb.ascent.gain for climb in climbs]),
    )
