"""A fitted GPLVM's decoders, at some of its draws."""

from dataclasses import replace
from typing import Any, NamedTuple

from jax import Array
from jax import numpy as jnp

from latentzoo.gp.linalg.gaussian_sites import Sites
from latentzoo.gp.priors.base import Differentiable, Weights
from latentzoo.inference.core import runtime
from latentzoo.inference.core.arviz_compat import assemble
from latentzoo.inference.results.declared import require_embedding
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import THINNING, complete_draws, group, is_optimised

from ..replay.fitted_draws import Draw, Replay
from .embedding import frame_by_draw


def at_mean(fit: Fit) -> Fit:
    """An optimised fit as one draw, whose decoders are then conditioned on the data."""
    sites = complete_draws(fit).mean("draw", keep_attrs=True, keepdims=True)
    attrs = {name: value for name, value in fit.idata.attrs.items() if name != THINNING}
    return replace(fit, idata=assemble({"posterior": sites.assign_coords(draw=[0])}, attrs))


def replay_of_decoders(fit: Fit, most_draws: int | None) -> Replay:
    """With at most so many draws of each chain, or of an optimised fit, its mean alone."""
    require_embedding(fit)
    runtime.enable_float64()
    fit = at_mean(fit) if is_optimised(fit) else fit
    stored = group(fit, "posterior").sizes["draw"]
    return Replay(fit, min(stored, most_draws or stored), 1, frame_by_draw(fit))


class GivenData(NamedTuple):
    """One decoder at one draw. Its sites are the likelihood, to second order about that draw."""

    prior: Differentiable
    sites: Sites

    @classmethod
    def all_of(cls, fit: Fit, replay: Replay, key: Array, draw: Draw) -> dict[str, "GivenData"]:
        fitted, sites = replay.fields(key, draw), replay.sites_at(draw)
        return {
            name: cls(fitted[name][0].prior_as(Differentiable, "a decoder"), sites[name])
            for name in require_embedding(fit).decoders
        }

    def weights(self) -> Weights:
        return self.prior.weights_given(self.sites)


def side_by_side(moments: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Several decoders' means and variances by row, with a column of both for each output."""
    variances: Any = [jnp.broadcast_to(v[:, None], mean.shape) for mean, v in moments]
    return jnp.hstack([mean for mean, _ in moments]), jnp.hstack(variances)
