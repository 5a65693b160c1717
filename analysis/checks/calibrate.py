"""Simulation-based calibration (Talts et al. 2018): whether a sampler finds a model's posterior.

A draw from the prior is also an exact draw from the posterior given data simulated from it. So
its rank among a correct sampler's draws is uniform, for any quantity.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from numpyro.handlers import Messenger

from latentzoo.gp.support.messages import Model
from latentzoo.gp.support.replaceable import Replaceable
from latentzoo.gp.support.threads import taking_turn
from latentzoo.gp.support.validation import MOST_REPEATS, check_count, check_mapping
from latentzoo.gp.tracing.joint import Joint, Site, is_response
from latentzoo.inference.core import arviz_compat, runtime
from latentzoo.inference.core.draws import Draws, record
from latentzoo.inference.core.executors import check_scheduler, spread
from latentzoo.inference.core.problem import Problem, name_of, refusing_shared_keywords
from latentzoo.inference.core.run_size import check_run_size
from latentzoo.inference.core.starts import NO_START, NoStartError
from latentzoo.inference.mcmc import route
from latentzoo.inference.mcmc.runner import Runner
from latentzoo.inference.results.build import build_fit
from latentzoo.inference.results.kinds import results_of
from latentzoo.inference.results.measures import entries

from ..predictive.simulate import require_data, require_proper_prior, simulate
from .ranks import RANKS, Calibration
from .refits import problem_again

_ENTRIES_PER_SITE = 3
_MOST_LEFT_OUT = 0.05  # of the replicates
_AT_ONCE = 10  # replicates in a worker's task, which traces the sampler once


class _Replicate(NamedTuple):
    truth: dict[str, np.ndarray]  # every site, with the simulated data
    log_likelihood: float
    seed: int


class _Observing(Messenger):
    """Reads the data from replaceable arrays, so that one traced sampler serves all replicates."""

    def __init__(self, model: Model, data: Mapping[str, Any]) -> None:
        super().__init__(model)
        self.data = {name: Replaceable(value) for name, value in data.items()}

    def process_message(self, site: Site) -> None:
        if is_response(site):
            site["value"] = self.data[site["name"]].read()


@refusing_shared_keywords
def calibrate(
    model: Model,
    *args: Any,
    replicates: int = 200,
    sampler: str = "auto",
    variant: str = "auto",
    warmup: int | None = None,
    draws: int = 300,
    seed: int = 0,
    progress: bool = True,
    sampler_options: Mapping[str, Any] | None = None,
    scheduler: str | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    **model_options: Any,
) -> Calibration:
    """Test a sampler on a model, by fitting it to many data sets simulated from the prior.

    The model must read its response nowhere else than in `obs=`.

    Args:
        model: a NumPyro model function, called as `model(*args, **model_options)`.
        args: ten or twenty rows of data. They give only the shapes and the `from_data` constants.
        replicates: how many data sets to fit, with one chain each.
        sampler: as for `sample`.
        variant: as for `sample`.
        warmup: as for `sample`.
        draws: in each chain. The truth is ranked among 19 evenly spaced ones.
        seed: one seed gives one result.
        progress: whether to show a progress bar.
        sampler_options: as for `sample`.
        scheduler: the address of a Dask cluster to fit them on. The result is the same.
        model_kwargs: model options whose names are also keywords of this function.
        model_options: the model's own keywords.

    Returns:
        A result with `.ok`, `.table`, `.ranks` and `.plot()`.
    """
    variant = route.requested_variant(model, sampler, variant)
    check_count("replicates", replicates, 20, MOST_REPEATS)
    check_count("draws", draws, RANKS)
    check_count("seed", seed, 0)
    check_run_size(1, warmup, draws)
    check_mapping("sampler_options", sampler_options)
    check_scheduler(scheduler)
    options = sampler_options or {}
    with taking_turn():  # which a cluster's workers may need afterwards
        problem = Problem(model, args, model_options, model_kwargs, route.constants_for(variant))
        require_data(problem.layout)
        require_proper_prior(problem.layout)
        chosen = route.choose(problem.joint, problem.structure, sampler, variant, options)
        truths, fits = jax.device_get(
            simulate(problem.layout, jax.random.PRNGKey(seed), replicates)
        )
    warmup = chosen.default_warmup(problem.joint.size) if warmup is None else warmup
    simulated = [
        _Replicate(jax.tree.map(itemgetter(number), truths), fits[number], int(own))
        for number, own in enumerate(np.random.default_rng(seed).integers(2**62, size=replicates))
    ]
    call = problem.model, problem.args, problem.kwargs, None, problem.constants
    work = partial(_fit_each, call, chosen, warmup, draws, options)
    activity = "calibrating" if progress else None
    fitted = [each for each in spread(work, simulated, _AT_ONCE, scheduler, activity) if each]
    if (left_out := replicates - len(fitted)) > _MOST_LEFT_OUT * replicates:
        raise NoStartError(f"for {left_out} of {replicates} simulated data sets, {NO_START}")
    ranks, effective = (pd.DataFrame(list(each)) for each in zip(*fitted, strict=True))
    subject = f"{chosen.sampler} ({chosen.variant}) on {name_of(problem.model)}"
    return Calibration.of(subject, ranks, effective, left_out)


def _fit_each(
    call: tuple[Any, ...],
    chosen: route.Route,
    warmup: int,
    draws: int,
    options: Mapping[str, Any],
    replicates: Sequence[_Replicate],
) -> Iterator[tuple[pd.Series, pd.Series] | None]:
    """The truth's rank in each quantity, and that quantity's ESS. `call` makes the `Problem`."""
    problem = problem_again(call)
    layout = problem.layout
    observing = _Observing(layout.model, {n: replicates[0].truth[n] for n in layout.observed})
    with runtime.workers() as pool:
        joint, structure = Joint(observing), problem.structure
        transition, density = route.build(chosen, joint, structure, warmup, None, options)
        runner = Runner(transition, partial(record, density), 1, 0, warmup, pool)
        for truth, log_likelihood, seed in replicates:
            for name, data in observing.data.items():
                data.replace(truth[name])
            try:
                drawn = runner.run_afresh(seed, draws)
            except NoStartError:
                yield None  # that depends on the data and not the truth, so ranks stay uniform
                continue
            values = _quantities(problem, truth, log_likelihood, drawn)
            ess = pd.Series(arviz_compat.bulk_ess(values.to_numpy()[None, 1:]), values.columns)
            moved = values[1:].nunique() > 1  # ArviZ rewards a stuck chain
            yield _ranks(values, np.random.default_rng(seed)), ess.where(moved, 0)


def _quantities(problem: Problem, truth: dict[str, Any], fit: float, drawn: Draws) -> pd.DataFrame:
    """A row for the truth and then for each draw."""
    sites = {
        name: np.concatenate([truth[name][None, None], values], 1)
        for name, values in drawn.posterior.items()
        if name in truth
    }
    columns = {}
    stacked = build_fit(problem, Draws(sites, {}, {}), {})
    for name, site in results_of(stacked).comparable().items():
        values = entries(site)[0]
        for entry in np.unique(np.linspace(0, values.shape[1] - 1, _ENTRIES_PER_SITE).astype(int)):
            columns[f"{name}[{entry}]" if site.ndim > 2 else str(name)] = values[:, entry]
    terms = (each.reshape(each.shape[1], -1).sum(1) for each in drawn.log_likelihood.values())
    return pd.DataFrame(columns | {"log_likelihood": np.append(fit, sum(terms))})


def _ranks(values: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
    """Ties are broken at random. A constant has no rank."""
    truth = values.iloc[0]
    spaced = values.iloc[np.linspace(1, len(values) - 1, RANKS - 1).astype(int)]
    ranks = (spaced < truth).sum() + rng.integers((spaced == truth).sum() + 1)
    return ranks.where(values.nunique() > 1)
