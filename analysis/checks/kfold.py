"""`kfold`: cross-validation by refitting, with rows or whole groups held out."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from latentzoo.gp.sums.reading import levels_and_codes
from latentzoo.gp.support.data import Data, as_table, shape_of
from latentzoo.gp.support.notes import ConvergenceWarning, note
from latentzoo.gp.support.validation import check_count, nearest
from latentzoo.inference.core.draws import Draws
from latentzoo.inference.core.executors import check_scheduler, spread
from latentzoo.inference.core.run_size import check_run_size
from latentzoo.inference.results.convergence import LEAST_ESS, MOST_RHAT
from latentzoo.inference.results.declared import embedding_of
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import group
from latentzoo.inference.results.measures import worst_measures
from latentzoo.inference.storage.run_file import named_arguments

from ..replay.arguments import require_model
from .ranking import named_fits, ranking, require_same_data
from .refits import CHAINS, refits

_FOLDS = 10
_LEAST_WEIGHT = 10  # the effective number of draws behind a row's score


def kfold(
    fits: Fit | Mapping[str, Fit],
    *,
    folds: int | Data | None = None,
    groups: str | Data | None = None,
    draws: int = 1000,
    seed: int = 0,
    progress: bool = True,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Cross-validation that samples the model again without each fold, on the default route.

    `elpd` sums each row's log density given the other folds, and `se` is its standard error.
    `difference` is from the best fit, with its own error in `difference_se`. `unreliable` counts
    the rows whose density rests on under ten effective draws, and `unconverged` the folds whose
    chains fail R-hat or ESS, or diverge. Each gives a warning. The priors stay those of the fit.

    Args:
        fits: one fit, or a dict of named ones, which all get the same folds.
        folds: how many to make at random, or a label for each row. By default there are ten, or one
            for each group if those are fewer.
        groups: a column of the fit's table, or a label for each row. A group is held out whole, so
            the score is for groups that the fit has not seen.
        draws: in each of four chains, for each fold.
        seed: one seed gives one result.
        progress: whether to show a progress bar.
        scheduler: the address of a Dask cluster to fit the folds on. The result is the same.

    Returns:
        A DataFrame with a row for each fit, best first.
    """
    named = named_fits("kfold", fits)
    check_count("seed", seed, 0)
    check_run_size(CHAINS, None, draws)
    check_scheduler(scheduler)
    responses = [_response(name, fit) for name, fit in named.items()]
    require_same_data(named)
    seen = responses[0].notnull().values.reshape(len(responses[0]), -1).any(1)
    assigned = _assign(next(iter(named.values())), seen, folds, groups, np.random.default_rng(seed))
    seeds = np.random.default_rng(seed).integers(2**62, size=assigned.max() + 1)
    tasks = [(assigned == fold, int(own)) for fold, own in enumerate(seeds)]
    scores, checks = {}, {}
    for name, fit in named.items():
        score, weight, unconverged = np.zeros(len(seen)), np.zeros(len(seen)), 0
        work = partial(_score_each, (fit.model, fit.args, fit.kwargs, None, fit.constants), draws)
        found = spread(work, tasks, 1, scheduler, f"{name}: refitting" if progress else None)
        for (held, _), own in zip(tasks, found, strict=True):
            score[held], weight[held], converged = own
            unconverged += not converged
        scores[name], unreliable = score[seen], int(np.sum(~(weight[seen] >= _LEAST_WEIGHT)))
        checks[name] = {"unreliable": unreliable, "unconverged": unconverged}
        if unconverged:
            note(
                f"{name}: {unconverged} fold(s) did not converge: try more draws",
                ConvergenceWarning,
            )
        if unreliable:
            note(
                f"{name}: the scores of {unreliable} of {seen.sum()} rows rest on few draws, so "
                "its elpd is probably too low: try more draws"
            )
    return ranking(scores, checks)


def _score_each(
    call: tuple[Any, ...], draws: int, folds: Sequence[tuple[np.ndarray, int]]
) -> Iterator[tuple[np.ndarray, np.ndarray, bool]]:
    """The held rows' log densities, the effective draws behind each, and whether it converged."""
    for held, drawn in refits(call, draws, folds):
        terms = drawn.log_likelihood["rows"][..., held]
        totals = logsumexp(terms, (0, 1))
        weights = np.exp(2 * totals - logsumexp(2 * terms, (0, 1)))
        yield totals - np.log(CHAINS * draws), weights, _converged(drawn, held)


def _response(name: str, fit: Fit) -> Any:
    require_model(fit)
    sites = list(group(fit, "observed_data").values())
    if len(sites) != 1 or not sites[0].ndim or embedding_of(fit):
        raise ValueError(
            f"kfold needs inputs that are data, and one response by row, unlike {name}"
        )
    return sites[0]


def _codes(what: str, labels: Data, rows: int) -> np.ndarray:
    if len(codes := levels_and_codes(what, labels)[1]) != rows:
        raise ValueError(f"{what} has {len(codes)} labels, but the fit has {rows} rows")
    return codes


def _column(fit: Fit, name: str, rows: int) -> pd.Series:
    by_row = {n: each for n, each in named_arguments(fit).items() if shape_of(each)[:-1] == (rows,)}
    columns = {n: column for each in by_row.items() for n, column in as_table(*each).items()}
    if name not in columns:
        raise ValueError(f"the fit's data has no column {name!r}. {nearest(name, columns)}")
    return columns[name]


def _assign(
    fit: Fit, seen: np.ndarray, folds: Any, groups: Any, rng: np.random.Generator
) -> np.ndarray:
    """Each row's fold, or -1 if it has no response. Rows of one unit stay together."""
    rows, labelled = len(seen), bool(shape_of(folds))
    if labelled and groups is not None:
        raise ValueError("folds already names each row's fold, so leave out groups")
    if labelled:
        units = _codes("folds", folds, rows)
    elif groups is not None:
        units = _codes(
            "groups", _column(fit, groups, rows) if isinstance(groups, str) else groups, rows
        )
    else:
        units = np.arange(rows)
    present, places = np.unique(units[seen], return_inverse=True)
    if len(present) < 2:
        raise ValueError("all rows are in one group, so none can be held out")
    count = len(present) if labelled else min(_FOLDS, len(present)) if folds is None else folds
    check_count("folds", count, 2, len(present))
    assigned = np.full(rows, -1)
    assigned[seen] = (rng.permutation(len(present)) % count)[places]
    return assigned


def _converged(drawn: Draws, held: np.ndarray) -> bool:
    """Judged on θ, and on the log likelihoods of the fitted rows and of the held ones."""
    terms = drawn.log_likelihood["rows"]
    values = np.dstack(
        [drawn.posterior["theta"], terms[..., held].sum(2), terms[..., ~held].sum(2)]
    )
    r_hat, *sizes = worst_measures(values) or [np.nan] * 3
    return (
        r_hat <= MOST_RHAT
        and min(sizes) >= LEAST_ESS
        and not np.any(drawn.sample_stats.get("diverging", False))
    )
