"""Reruns a fitted model at each of its draws, to recover its Gaussian processes."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from numpyro import handlers

from latentzoo.gp.conditioning.dynamics import with_sampled_inputs
from latentzoo.gp.conditioning.marginal import sites_around
from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.validation import check_count, check_room
from latentzoo.gp.tracing.ima import defer_ima, deferring_ima
from latentzoo.gp.tracing.mark import Mark, collecting_marks, realise
from latentzoo.gp.tracing.zero_scales import completed_field, hidden_values
from latentzoo.inference.core import runtime
from latentzoo.inference.core.problem import bind
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import (
    SAMPLED,
    complete_draws,
    is_optimised,
    thinning_of,
    with_role,
)

from .arguments import require_model

_BATCH = 20
_HIDDEN_STREAM = 2**30  # apart from the streams that are numbered by latent
Draw = dict[str, Array]
Fitted = dict[str, tuple[Mark, Any]]  # each mark of the fitted model, and its field


class Replay:
    """A MAP fit holds only the mean of each latent, so it is replayed as many draws given y.

    `draws` is the number for each chain. They are spread evenly over the fit's own. Each also
    holds its part of the `extra` arrays, which run over the fit's chains and draws.
    """

    def __init__(
        self,
        fit: Fit,
        draws: int | None,
        draws_from_mode: int,
        extra: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.model = bind(require_model(fit), fit.args, fit.kwargs, dict(fit.constants))
        posterior = complete_draws(fit)
        stored = posterior.sizes["draw"]
        self.at_mode = is_optimised(fit) and stored == 1
        if draws is None:
            draws = draws_from_mode if self.at_mode else stored
        check_count("draws", draws, 1)
        self.shape = posterior.sizes["chain"], draws
        check_room(f"{draws:,} draws in each chain", (self.shape[0] + 2) * int(draws), on_host=True)
        labels = posterior["draw"] if draws == stored else np.arange(draws)
        self.coords = {"chain": posterior["chain"], "draw": labels}
        self._picks = np.arange(draws) * stored // draws
        self._values = {n: posterior[n].values for n in with_role(fit, *SAMPLED, "latent", "term")}
        self._values |= {n: each[:, :: thinning_of(fit)] for n, each in (extra or {}).items()}
        self._partly_hidden = self._find_hidden()
        self.sites: dict[str, Sites] = {}
        if self.at_mode and fit.variant in ("marginal", "laplace", "inducing"):
            self.sites = jax.jit(self.sites_at)(self.first_draw())

    def first_draw(self) -> Draw:
        return self._draws(0)

    def _draws(self, numbers: Any) -> dict[str, Any]:
        chains, draws = np.divmod(numbers, self.shape[1])
        return {name: values[chains, self._picks[draws]] for name, values in self._values.items()}

    def _marks(self, draw: Draw) -> list[Mark]:
        stored = realise(lambda mark: mark.value_in(draw))
        with handlers.block(), handlers.substitute(data=draw), collecting_marks() as marks, stored:
            self.model()
        return marks

    def _find_hidden(self) -> set[str]:
        """The latents that have a scale of zero in some row and draw."""

        def hides(draw: Draw) -> Draw:
            with defer_ima({}):
                return {mark.name: hidden_values(mark).any() for mark in self._marks(draw)}

        draws = {
            name: values.reshape(-1, *values.shape[2:]) for name, values in self._values.items()
        }
        found = jit_lightly(partial(jax.lax.map, hides))(draws)
        return {name for name, by_draw in jax.device_get(found).items() if by_draw.any()}

    def _stored_fields(self, key: Array, draw: Draw) -> Fitted:
        fields = {}
        for mark in self._marks(draw):
            if mark.name in self._partly_hidden:
                key, own = jax.random.split(key)
                fields[mark.name] = mark, completed_field(mark, draw[mark.name], own)
            else:
                fields[mark.name] = mark, mark.field_in(draw)
        return fields

    def sites_at(self, draw: Draw) -> dict[str, Sites]:
        """The likelihood to second order about a draw, for each latent but an embedding."""
        joint, key = with_sampled_inputs(deferring_ima(self.model)[0]), jax.random.PRNGKey(0)
        fields = {
            name: mark.field_of(mark.value_of(field)) if mark.terms else field
            for name, (mark, field) in self._stored_fields(key, draw).items()
            if name in joint.field_shapes
        }
        return sites_around(joint, joint.start(key, draw), fields)

    def fields(self, key: Array, draw: Draw) -> Fitted:
        fields = self._stored_fields(jax.random.fold_in(key, _HIDDEN_STREAM), draw)
        for number, (name, sites) in enumerate(self.sites.items()):
            mark = fields[name][0]
            fields[name] = mark, mark.draw_given(sites, jax.random.fold_in(key, number))
        return fields

    def over_draws(
        self,
        compute: Callable[[Array, Draw], Draw],
        seed: int,
        activity: str | None,
        large: bool = False,
    ) -> dict[str, np.ndarray]:
        """All the results of `in_batches`, over (chain, draw)."""
        total, first = self.shape[0] * self.shape[1], 0
        results: dict[str, np.ndarray] = {}
        for batch in self.in_batches(compute, seed, activity, large):
            results = results or {
                n: np.empty((total, *v.shape[1:]), v.dtype) for n, v in batch.items()
            }
            for name, values in batch.items():
                results[name][first : first + _BATCH] = values
            first += _BATCH
        return {name: v.reshape(*self.shape, *v.shape[1:]) for name, v in results.items()}

    def in_batches(
        self,
        compute: Callable[[Array, Draw], Draw],
        seed: int,
        activity: str | None,
        large: bool = False,
    ) -> Iterator[dict[str, np.ndarray]]:
        """Apply `compute(key, draw)` to every draw, in parallel, in order and in bounded memory.

        `large` computations are never vectorised over draws.
        """
        total = self.shape[0] * self.shape[1]

        def batch(first: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
            numbers = np.minimum(np.arange(first, first + min(_BATCH, total)), total - 1)
            return numbers, self._draws(0 if self.at_mode else numbers)

        def keyed(number: Array, draw: Draw) -> Draw:
            return compute(jax.random.fold_in(jax.random.PRNGKey(seed), number), draw)

        def each(rows: tuple[Array, Draw]) -> Draw:
            if self.at_mode and large:
                return jax.lax.map(lambda number: keyed(number, rows[1]), rows[0])
            if self.at_mode:
                return jax.vmap(keyed, (0, None))(*rows)  # one factorisation serves the batch
            return jax.lax.map(lambda row: keyed(*row), rows)

        lowered = jax.jit(each).lower(batch(0))
        with runtime.workers() as pool, runtime.progress_bar(activity is not None) as bar:
            task, compiled = bar.add_task(activity or "", total=total), lowered.compile()

            def run(first: int) -> dict[str, np.ndarray]:
                count = min(_BATCH, total - first)
                found = {n: np.asarray(each)[:count] for n, each in compiled(batch(first)).items()}
                bar.advance(task, count)
                return found

            pending: deque[Any] = deque()
            for first in range(0, total, _BATCH):
                pending.append(pool.submit(run, first))
                if len(pending) > runtime.cores():
                    yield pending.popleft().result()
            yield from (job.result() for job in pending)
