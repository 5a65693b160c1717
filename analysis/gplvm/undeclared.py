"""For a model that declares no embedding, tells a GPLVM from one with errors in its inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jax import Array
from numpyro import handlers

from latentzoo.gp.jaxpr.dependence import dependence
from latentzoo.gp.support.compiling import jit_lightly
from latentzoo.gp.support.data import shape_of, take_rows
from latentzoo.gp.support.notes import PredictionWarning, note
from latentzoo.gp.tracing.ima import defer_ima
from latentzoo.gp.tracing.joint import Fields, Site, is_response, site_log_density
from latentzoo.gp.tracing.mark import realise
from latentzoo.inference.core.layout import Layout
from latentzoo.inference.results.declared import require_embedding
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import complete_draws, with_role

from ..replay.arguments import NewArguments


class LatentInputs:
    """What ties the site that a `latent_gp` takes as its inputs to the model's other data."""

    def __init__(self, fitted: NewArguments) -> None:
        """`fitted` holds no new arguments."""
        self.fitted, self.site = fitted, require_embedding(fitted.fit).site
        posterior = complete_draws(fitted.fit)
        names = [self.site, *with_role(fitted.fit, "parameter")]
        self.draw = {name: posterior[name].values[0, 0] for name in names}
        self.latents = {n: posterior[n].values[0, 0] for n in with_role(fitted.fit, "latent")}
        self._holders: dict[str, set[str]] = {}

    def _trace(
        self, arguments: Mapping[str, Any], draw: Fields, latents: Fields
    ) -> dict[str, Site]:
        with (
            handlers.block(),
            handlers.trace() as trace,
            handlers.substitute(data=draw),
            defer_ima({}),
            realise(lambda mark: latents[mark.name]),
        ):
            self.fitted.bound(arguments)()
        return trace

    def _prior_changes(self, arguments: dict[str, Any], change: dict[str, Any]) -> bool:
        def both(draw: Fields, changed: Fields) -> list[Array]:
            runs = (self.fitted.stored, draw), (self.fitted.stored | arguments, changed)
            return [site_log_density(self._trace(*r, self.latents)[self.site]).sum() for r in runs]

        before, now = jit_lightly(both)(self.draw, self.draw | change)
        return not np.isclose(before, now, rtol=1e-9)

    def _reversing(self, argument: str) -> dict[str, Any]:
        data = self.fitted.stored[argument]
        return {argument: take_rows(data, np.arange(shape_of(data)[0])[::-1])}

    def _responses_holding(self, argument: str) -> set[str]:
        """The observed sites whose data comes from an argument's rows."""
        if argument in self.fitted.row_wise and argument not in self._holders:
            model = self.fitted.bound(self.fitted.stored | self._reversing(argument))
            before, now = self.fitted.training.observed_data(), Layout(model).observed_data()
            self._holders[argument] = {
                str(name) for name in before if not np.array_equal(before[name], now[name], True)
            }
        return self._holders.get(argument, set())

    def follow(self, argument: str) -> bool:
        """Whether their prior reads the rows of an argument, other than a response."""
        return (
            argument in self.fitted.row_wise
            and not self._responses_holding(argument)
            and self._prior_changes(self._reversing(argument), {})
        )

    def _measurements(self) -> list[str]:
        """The observed sites that read the inputs directly, and no Gaussian process."""

        def responses(draw: Fields, latents: Fields) -> Fields:
            trace = self._trace(self.fitted.stored, draw, latents)
            return {n: site_log_density(site) for n, site in trace.items() if is_response(site)}

        if len(self.fitted.training.observed) < 2:
            return []
        own = {self.site: self.draw[self.site]}
        by_latents = dependence(responses, self.draw, self.latents)
        by_inputs = dependence(lambda rest, z: responses(self.draw | z, rest), self.latents, own)
        return [n for n, use in by_inputs.items() if use.degree and not by_latents[n].degree]

    def require_embedding(self) -> None:
        """Refuse or warn, where the inputs have units of their own that points might be in."""
        first = next(iter(self.fitted.stored))
        measured, holding = self._measurements(), self._responses_holding(first)
        if measured and not holding - set(measured):
            raise ValueError(
                f"site {measured[0]!r} measures the inputs {self.site!r}, and predict cannot infer "
                f"them from new measurements: make {self.site!r} follow the data instead, as in "
                f"sample({self.site!r}, Normal(x, error))"
            )
        shuffled = {self.site: np.roll(self.draw[self.site], 1, 0)}
        if measured or not holding or self._prior_changes({}, shuffled):
            note(
                "the model is taken for a GPLVM, so the points are read in the frame of "
                f"latentzoo.embedding(fit), and not as values of {self.site!r} or of {first}: to "
                "settle it, pass embedding= to latentzoo.declare",
                PredictionWarning,
            )


def takes_points(fit: Fit, count: int, options: Mapping[str, Any]) -> bool:
    """Whether `count` new arguments are points of an embedding, and not data that it follows."""
    inputs = LatentInputs(fitted := NewArguments(fit))
    if any(map(inputs.follow, list(fitted.stored)[:count] or options or fitted.stored)):
        return False
    if count == 1:
        inputs.require_embedding()
    return True
