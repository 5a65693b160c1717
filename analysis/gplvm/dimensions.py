"""`dimensions`: which of a GPLVM's latent axes its decoders use."""

import numpy as np
import xarray as xr
from jax import Array
from jax import numpy as jnp

from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.gp.tracing.ima import decoder_grams, gram_contrast
from latentzoo.inference.results.declared import require_embedding
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import DRAW_DIMS, is_optimised

from ..replay.fitted_draws import Draw
from .decoders import GivenData, replay_of_decoders
from .modes import Mode, in_mode

_DRAWS = 50  # of each chain


@one_thread_at_a_time
def dimensions(fit: Fit, *, mode: Mode = None, progress: bool = True) -> xr.Dataset:
    """The axes of z that the data use, their number, and c_IMA over those alone.

    An axis's information is the Fisher information about a row's place along it, under the mean
    decoder, averaged over rows, and in units of the axis's variance. It is in use if that exceeds
    1 + √(columns / rows), which is more than the prior knows and more than noise would give.

    Args:
        fit: of a GPLVM, from `sample`, `optimize` or `load`.
        mode: a number from `modes`, or "all" to average them. By default, the leading one.
        progress: whether to show a progress bar.

    Returns:
        A Dataset over up to 50 draws of each chain, or over one draw for an optimised fit.
        `information` and `used` also run over each `decoder`, of which a view has one, and each
        `latent`. Sampled axes can swap between draws. `count` is of the axes that any decoder uses,
        `shared` is of those that several do, and `c_ima` leaves out the rest.
    """
    chosen, names = in_mode(fit, mode), require_embedding(fit).decoders
    replay = replay_of_decoders(chosen, _DRAWS)

    def one_draw(key: Array, draw: Draw) -> Draw:
        informations, floors = [], []
        for decoder in (decoders := GivenData.all_of(fit, replay, key, draw)).values():
            prior, precision = decoder.prior, decoder.sites.precision
            slopes = decoder.weights().jacobian_moments(prior.kernel, prior.x)[0]
            by_row = jnp.sum(precision[..., None] * slopes**2, 1)
            informations.append(by_row.mean(0) * prior.x.var(0))
            floors.append([1 + np.sqrt(precision.shape[1] / len(precision))])
        used = (information := jnp.stack(informations)) > np.array(floors)
        marks, fields = zip(*(replay.fields(key, draw)[name] for name in names), strict=True)
        given = [each.sites for each in decoders.values()] if is_optimised(fit) else fields
        kept = used.any(0)[:, None] & used.any(0)
        grams = jnp.where(kept, decoder_grams(marks, given), jnp.eye(len(kept)))
        return {"information": information, "used": used, "c_ima": gram_contrast(grams).mean()}

    found = replay.over_draws(one_draw, 0, "measuring axes" if progress else None, large=True)
    by_axis, users = [*DRAW_DIMS, "decoder", "latent"], found["used"].sum(2)
    variables = {
        "count": (DRAW_DIMS, np.sum(users > 0, 2)),
        "shared": (DRAW_DIMS, np.sum(users > 1, 2)),
        "c_ima": (DRAW_DIMS, found["c_ima"]),
        "information": (by_axis, found["information"]),
        "used": (by_axis, found["used"]),
    }
    axes = {"decoder": names, "latent": np.arange(users.shape[2])}
    return xr.Dataset(variables, replay.coords | axes)
