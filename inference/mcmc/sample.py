"""`sample`: from a model and its data to a `Fit`."""

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any

from rich.progress import Progress

from latentzoo.gp.support.messages import Model
from latentzoo.gp.support.notes import ConvergenceWarning, note
from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.gp.support.validation import check_count, check_mapping

from ..checks.approximation import record_shortfalls, shortfalls_of
from ..checks.jitter import check_jitter
from ..checks.missed_modes import check_modes
from ..checks.refinement import Refinement
from ..core import runtime
from ..core.draws import record
from ..core.files import PathLike
from ..core.problem import Problem, refusing_shared_keywords
from ..core.run_size import check_run_size
from ..core.thinning import Thinning
from ..results.build import build_fit
from ..results.convergence import Convergence
from ..results.fit import Fit
from ..results.groups import ROUTE, THINNING, record_seconds
from ..results.kinds import results_of
from . import route
from .checkpoints import Checkpoints, reserving_checkpoint
from .resume import Continuation, defaults_as_before, thinning_as_before
from .runner import Runner, RunState, random_key
from .stopping import StoppingRule
from .stopwatch import Stopwatch


@reserving_checkpoint
@one_thread_at_a_time
@refusing_shared_keywords
def sample(
    model: Model,
    *args: Any,
    sampler: str = "auto",
    variant: str = "auto",
    chains: int = 4,
    warmup: int | None = None,
    draws: int = 1000,
    seed: int = 0,
    progress: bool = True,
    init: Mapping[str, Any] | None = None,
    sampler_options: Mapping[str, Any] | None = None,
    checkpoint: PathLike | None = None,
    resume: bool | PathLike | Fit = False,
    until_ess: int | None = None,
    time_limit: float | None = None,
    thin_latents: int | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    **model_options: Any,
) -> Fit:
    """Draw from a model's posterior, and warn if the run has not converged.

    This switches JAX to float64 for the whole process. Chains run in parallel on its cores.

    Args:
        model: a NumPyro model function, called as `model(*args, **model_options)`.
        args: the model's data.
        sampler: "block", "nuts", "hmc", "mala", "smmala", "mmala" or "rmhmc". "auto" takes the
            fastest exact route that provably applies, and records it in `fit.reason`.
        variant: "centered", "noncentered", "riemannian", or "marginal" to integrate out a latent
            with a Gaussian likelihood. "tuned" is a GPLVM's default route. "auto" respects a
            wrapper such as `centered(model)`.
        chains: how many chains to run.
        warmup: iterations of tuning in each chain. The default depends on the sampler.
        draws: iterations kept from each chain, counting any that are resumed.
        seed: one seed gives one result.
        progress: whether to show a progress bar.
        init: starting values for any sampled sites, in the model's units.
        sampler_options: keywords of the sampler's kernel, such as `target_accept_prob`.
        checkpoint: a run file to write as sampling goes, on Ctrl-C, and at the end.
        resume: True to continue from `checkpoint`, or a `Fit` or run file to continue or extend.
            The draws are those of an unbroken run. Other data or settings are refused. A GPLVM's
            tuned run in format 1 goes on exactly, but on one level and with other draws.
        until_ess: go on past `draws` until R-hat passes and every ESS is this, and at least 400.
        time_limit: seconds after which to return the draws so far. With `until_ess`, the default is
            an hour.
        thin_latents: keep the long latents, in `idata.latents`, and the log likelihood at only one
            draw in so many. By default all are kept, if they fit in memory.
        model_kwargs: model options whose names are also keywords of this function.
        model_options: the model's own keywords.

    Returns:
        The `Fit`, whose `idata` holds the draws.
    """
    stopwatch = Stopwatch()
    variant = route.requested_variant(model, sampler, variant)
    check_run_size(chains, warmup, draws)
    check_count("seed", seed, 0)
    check_mapping("init", init)
    check_mapping("sampler_options", sampler_options)
    rule = StoppingRule(draws, until_ess, time_limit)
    checkpoints = checkpoint if isinstance(checkpoint, Checkpoints) else Checkpoints(checkpoint)
    earlier = checkpoints.earlier_run(resume)

    constants = route.constants_for(variant) | defaults_as_before(earlier)
    problem = Problem(model, args, model_options, model_kwargs, constants)
    options, refinement = dict(sampler_options or {}), Refinement(problem)
    thinning = Thinning.chosen(problem, thinning_as_before(earlier, thin_latents), chains, draws)
    if earlier:
        sampler, variant = route.as_before(earlier, sampler, variant)
    rule.continue_from(earlier)
    stopwatch.continue_from(earlier)

    def attempt(pool: Executor, bar: Progress) -> tuple[Fit, Convergence] | None:
        """None if the search or the run changed the model, which must then be built again."""
        joint, structure = problem.joint, route.structure_as_before(earlier, problem.structure)
        chosen = route.choose(joint, structure, sampler, variant, [*options, *(init or {})])
        if earlier:
            chosen = chosen._replace(reason=earlier.reason, grounds=earlier.idata.attrs.get(ROUTE))
        tuning = chosen.default_warmup(joint.size) if warmup is None else warmup
        check_run_size(chains, tuning, draws, joint, thinning.step)

        settings = {**chosen._asdict(), "seed": seed, "warmup": tuning}
        settings[ROUTE] = str(settings.pop("grounds"))
        settings["log_likelihood"] = kind = route.log_likelihood_kind(joint, structure, earlier)
        settings |= {THINNING: thinning.step} if thinning.step > 1 else {}
        given = {"chains": chains, "init": dict(init or {}), "sampler_options": options}
        continuation = Continuation(problem, settings | given, earlier)

        for each in bar.task_ids:
            bar.remove_task(each)
        task = bar.add_task(f"{chosen.sampler}: preparing", total=tuning + rule.goal)
        landscape = route.landscape_for(chosen.sampler, joint, structure, init)
        if not earlier:
            refinement.guide(landscape, random_key(seed))
        transition, density = route.build(
            chosen, joint, structure, tuning, init, options, landscape
        )
        integrable = joint if kind == "leave_one_out" else None
        keep = functools.partial(record, density, integrable=integrable)
        runner = Runner(
            transition, keep, chains, seed, tuning, pool, thinning
        )  # compiles meanwhile
        run = continuation.unpack(runner) if earlier else runner.start()
        if landscape:
            landscape.search(random_key(seed))  # unless starting the chains already has
        if not earlier and refinement.after_search(landscape):
            return None
        stopwatch.chains_begin(run)

        def fit_of(run: RunState) -> Fit:
            seconds = stopwatch.attrs(run) | {"checkpoint_seconds": checkpoints.seconds}
            attrs = settings | seconds | {"draws_planned": rule.goal}
            fit = build_fit(problem, runner.draws(run), attrs | continuation.attrs, density)
            fit._sampler_state = continuation.pack(runner, run)
            return fit

        def show(run: RunState) -> None:
            label = f"{chosen.sampler}: {'warming up' if run.iteration < tuning else 'sampling'}"
            bar.update(task, completed=run.iteration, total=tuning + rule.goal, description=label)

        run, fit, found = _run_to_the_end(runner, run, rule, checkpoints, fit_of, show)
        if found is None:
            checkpoints.write(fit)
            raise TimeoutError(
                f"the time limit passed at iteration {run.iteration} of {tuning} in warm-up, so "
                "there are no draws"
                + ("" if checkpoint is None else ": resume the run to continue")
            )
        shortfalls = shortfalls_of(problem, fit)
        if not (earlier or rule.is_timed) and refinement.after_run(shortfalls):
            return None
        record_shortfalls(problem, fit, shortfalls)
        check_jitter(problem, fit, landscape)
        began_at_peaks = chosen.variant in ("block", "marginal") and not (init or earlier)
        check_modes(landscape, fit, began_at_peaks)
        results_of(fit).record_findings()
        record_seconds(fit, stopwatch.attrs(run))
        return fit, found

    with runtime.workers() as pool, runtime.progress_bar(progress) as bar:
        while (result := attempt(pool, bar)) is None:
            pass
    fit, found = result
    if checkpoints.result_too:
        checkpoints.write(fit)
    if found.faults:
        note(
            f"this run has not converged ({'; '.join(found.faults)}): see latentzoo.diagnose(fit)",
            ConvergenceWarning,
        )
    return fit


def _run_to_the_end(
    runner: Runner,
    run: RunState,
    rule: StoppingRule,
    checkpoints: Checkpoints,
    fit_of: Callable[[RunState], Fit],
    show: Callable[[RunState], None],
) -> tuple[RunState, Fit, Convergence | None]:
    """There is no `Convergence` if time ran out in warm-up."""
    while True:
        with checkpoints.keeping(fit_of) as reached:
            for run in runner.run(run, rule.goal):  # noqa: B020 (it yields the run's later states)
                reached(run)
                show(run)
                if rule.out_of_time():
                    break
            fit = fit_of(run)
            found = Convergence.of(fit) if run.iteration > runner.warmup else None
        if found is None or not rule.raise_goal(fit, found):
            return run, fit, found
