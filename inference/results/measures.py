"""R-hat and ESS of an array of draws."""

import numpy as np
import xarray as xr

from latentzoo.gp.support.remembering import remembered

from ..core import arviz_compat
from .screening import suspects

LEAST_DRAWS = 8  # ArviZ splits chains in two, and needs four draws in each half


def entries(site: xr.DataArray) -> np.ndarray:
    """A site's draws with shape (chain, draw, entry)."""
    return site.values.reshape(*site.shape[:2], -1)


@remembered(256)  # printing, diagnosing, comparing and plotting all ask for the same draws
def _worst(values: np.ndarray) -> tuple[float, ...]:
    least, most = values.min((0, 1)), values.max((0, 1))
    if not np.isfinite([least, most]).all():
        return (np.nan,) * 3
    if not (varying := np.flatnonzero(most > least)).size:
        return ()
    values, half = values[..., suspects(values, varying)], values.shape[1] // 2
    values = (values - values.mean((0, 1))) / values.std((0, 1))  # ArviZ rounds tiny ranges to 0
    halves = values if len(values) > 1 else np.concatenate([values[:, :half], values[:, -half:]])
    with np.errstate(all="ignore"):
        sizes = arviz_compat.bulk_ess(values).min(), arviz_compat.tail_ess(values).min()
        return np.fmax.reduce(arviz_compat.rhat(halves)), *sizes


def worst_measures(values: np.ndarray) -> list[float] | None:
    """The worst R-hat, bulk ESS and tail ESS among a site's entries, or None for a constant."""
    return [np.nan] * 3 if values.shape[1] < LEAST_DRAWS else list(_worst(values)) or None
