"""The rotation of a GPLVM's latents that makes its decoder most nearly orthogonal."""

import json
from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np
from jax import Array
from jax import numpy as jnp

from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.gp.tracing.ima import decoder_grams, gram_contrast
from latentzoo.inference.core.arviz_compat import assemble, groups_of
from latentzoo.inference.results.declared import require_embedding
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.gplvm_frame import ORIENTATION
from latentzoo.inference.results.groups import group

from ..replay.fitted_draws import Draw
from .decoders import replay_of_decoders
from .embedding import embedding, frame_of
from .modes import Mode, in_mode, with_orientation

_SWEEPS = 5
_ANGLES = np.linspace(-1, 1, 17)
_ZOOMS = 4
_POOLED_DRAWS = 25  # of each chain


@one_thread_at_a_time
def orient(fit: Fit, *, mode: Mode = None, progress: bool = True) -> Fit:
    """Turn the frame of a GPLVM's mode to make the mean of c_IMA there least.

    `embedding`, `project`, `predict` and the plots of the copy use that frame, and `save` keeps it.
    Its axes are ordered by their spread, and each is skewed to the right. z stays as it was.

    Args:
        fit: of a GPLVM, from `sample`, `optimize` or `load`.
        mode: a number from `modes`, or "all" to average them. By default, the leading one.
        progress: whether to show a progress bar.

    Returns:
        A copy of the fit, whose posterior gains `c_ima_min`: each draw's least c_IMA over all
        rotations of its latents in lengthscales.
    """
    chosen, activity = in_mode(fit, mode), "turning each draw" if progress else None
    turn = np.eye(embedding(chosen).shape[1])
    if ORIENTATION in chosen.idata.attrs:
        turn = np.array(json.loads(chosen.idata.attrs[ORIENTATION]))
    least = over_grams(fit, lambda grams: least_contrast(grams)[0], None, None, activity)
    pooled = over_grams(chosen, lambda grams: grams, None, _POOLED_DRAWS, None)
    best = np.asarray(jax.jit(least_contrast)(pooled.reshape(-1, *turn.shape))[1])
    points = embedding(chosen) @ best
    skew = np.mean((points - points.mean(0)) ** 3, 0)
    best = (best * np.where(skew < 0, -1, 1))[:, np.argsort(-points.std(0))]
    groups, sizes = groups_of(fit.idata), group(fit, "posterior").sizes
    least = np.broadcast_to(least, (sizes["chain"], sizes["draw"])).copy()
    site = ("chain", "draw"), least, {"role": "derived"}
    groups["posterior"] = groups["posterior"].assign(c_ima_min=site)
    oriented = replace(fit, idata=assemble(groups, with_orientation(fit, chosen, turn @ best)))
    oriented._sampler_state = fit._sampler_state
    return oriented


def over_grams(
    fit: Fit,
    summarise: Callable[[Array], Array],
    points: np.ndarray | None,
    most_draws: int | None,
    activity: str | None,
) -> np.ndarray:
    """By chain and draw, a summary of E[JᵀJ] at points of the frame (by default, at the rows).

    An optimised fit has one draw, which conditions on the data, as its `c_ima` does.
    """
    replay, names = replay_of_decoders(fit, most_draws), require_embedding(fit).decoders

    def one_draw(key: Array, draw: Draw) -> Draw:
        fitted, (origin, axes) = replay.fields(key, draw), frame_of(draw)
        where = None if points is None else origin + points @ axes
        given = [replay.sites.get(name, fitted[name][1]) for name in names]
        grams = decoder_grams([fitted[name][0] for name in names], given, where)
        return {"summary": summarise(axes @ grams @ axes.T)}

    return replay.over_draws(one_draw, 0, activity, large=True)["summary"]


def least_contrast(grams: Array) -> tuple[Array, Array]:
    """The least mean contrast of Qᵀ grams Q over rotations Q, and that Q.

    Each pair of axes is turned in turn, by a search over all angles. With two axes the minimum is
    global, and with more it is one that no pair's turn improves.
    """
    size = grams.shape[-1]
    pairs = np.tile(np.transpose(np.triu_indices(size, 1)), (_SWEEPS if size > 2 else 1, 1))

    def turn_pair(carried: tuple[Array, Array], pair: Array) -> tuple[tuple[Array, Array], None]:
        (grams, rotation), (p, q) = carried, pair
        total = grams[:, p, p] + grams[:, q, q]
        gap, cross = (grams[:, p, p] - grams[:, q, q]) / total, 2 * grams[:, p, q] / total

        def zoom(level: Array, best: Array) -> Array:
            double = best + _ANGLES * np.pi / 2 * 8.0**-level
            unequal = gap * jnp.cos(double)[:, None] + cross * jnp.sin(double)[:, None]
            return double[jnp.argmin(jnp.sum(jnp.log1p(-(unequal**2)), 1))]

        angle = jax.lax.fori_loop(0, _ZOOMS, zoom, 0.0) / 2
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        plane = jnp.eye(size).at[pair[:, None], pair].set(jnp.array([[cos, -sin], [sin, cos]]))
        return (plane.T @ grams @ plane, rotation @ plane), None

    turned, rotation = jax.lax.scan(turn_pair, (grams, jnp.eye(size)), jnp.asarray(pairs))[0]
    return jnp.mean(gram_contrast(turned)), rotation
