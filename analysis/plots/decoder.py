"""Plots of a GPLVM's Jacobian."""

import numpy as np
from jax import Array
from jax import numpy as jnp
from matplotlib.figure import Figure

from latentzoo.gp.linalg.small_matrices import half_log_dets, lower_factors
from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.gp.tracing.ima import gram_contrast
from latentzoo.inference.results.convergence import Convergence
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import group, is_optimised

from ..gplvm.conclusions import NOT_SUPPORTED, conclusions
from ..gplvm.embedding import embedding
from ..gplvm.modes import Mode, in_mode, shown_mode
from ..gplvm.orient import over_grams
from ..ima.contrast import c_ima, c_ima_bound, expected_c_ima
from ..ima.jacobians import prior_and_posterior_jacobians
from .embedding import AXIS_NAMES
from .style import NotebookFigure, plain_text

_SIDE = 40
_DRAWS = 25  # of each chain


def _need_two_latents(fit: Fit) -> np.ndarray:
    if (points := embedding(fit)).shape[1] < 2:
        raise ValueError("this plot needs two latent dimensions or more: with one, c_IMA is 0")
    return points


@one_thread_at_a_time
@plain_text
def plot_decoder(fit: Fit, *, mode: Mode = None) -> Figure:
    """Maps of the magnification factor √det E[JᵀJ] and of the local c_IMA, averaged over draws.

    They cover the first two axes of the embedding, with any others at their means. J is taken along
    that frame's axes, so local c_IMA depends on how it is turned: see `orient`.

    Args:
        fit: of a GPLVM, from `sample`, `optimize` or `load`.
        mode: a number from `modes`, or "all" to average them. By default, the leading one.

    Returns:
        A Matplotlib figure.
    """
    fit = in_mode(fit, mode, warn=False)
    rows = _need_two_latents(fit)
    low, high = rows.min(0) - 0.1 * np.ptp(rows, axis=0), rows.max(0) + 0.1 * np.ptp(rows, axis=0)
    grids = np.meshgrid(*np.linspace(low[:2], high[:2], _SIDE).T)
    points = np.tile(rows.mean(0), (_SIDE**2, 1))
    points[:, :2] = np.reshape(grids, (2, -1)).T

    def measures(grams: Array) -> Array:
        return jnp.stack([jnp.exp(half_log_dets(lower_factors(grams))), gram_contrast(grams)])

    maps = over_grams(fit, measures, points, _DRAWS, None).mean((0, 1)).reshape(2, _SIDE, _SIDE)
    figure = NotebookFigure((10.5, 4.4), layout="constrained")
    figure.suptitle(shown_mode(fit), fontsize="medium")
    panels = zip(figure.subplots(1, 2), maps, ("magnification factor", "local c_IMA"), strict=True)
    for axes, values, title in panels:
        figure.colorbar(axes.contourf(*grids, values, 20, cmap="cividis"), shrink=0.85)
        axes.scatter(
            *rows[:, :2].T, np.clip(1200 / len(rows), 3, 14), "white", edgecolor="0.2", lw=0.3
        )
        axes.set(title=title, xlabel=AXIS_NAMES[0], ylabel=AXIS_NAMES[1], aspect="equal")
    return figure


def _against_prior(prior: np.ndarray, posterior: np.ndarray) -> str:
    """From contrasts with shape (chain, draw, row). Draws this far apart count as independent."""
    gaps = np.mean(posterior - prior, 2)
    clear = abs(gaps.mean()) > 3 * gaps.std() / np.sqrt(gaps.size)
    place = ("above" if gaps.mean() > 0 else "below") if clear else "close to"
    return f"The posterior's mean is {place} the prior's."


@one_thread_at_a_time
@plain_text
def plot_c_ima(fit: Fit, *, mode: Mode = None) -> Figure:
    """The posterior's c_IMA beside the prior's and the bound, and for a sampled fit, its sites.

    The theory is about the contrast of a drawn Jacobian, so the first panel shows that for both, at
    each row. The sites are the contrast of E[JᵀJ], which is smaller, and have a panel of their own.
    The title says on which side of the prior the posterior lies, if the run supports its c_IMA.

    Args:
        fit: of a GPLVM, from `sample`, `optimize` or `load`.
        mode: a number from `modes`, or "all" to average them. By default, the leading one.

    Returns:
        A Matplotlib figure.
    """
    verdicts = {} if is_optimised(fit) else conclusions(fit, Convergence.of(fit))["verdict"]
    fit = in_mode(fit, mode, warn=False)
    latent_dim = _need_two_latents(fit).shape[1]
    drawn = prior_and_posterior_jacobians(fit, _DRAWS)
    outputs, posterior = drawn["prior"].shape[-2], group(fit, "posterior")
    sites = [name for name in ("c_ima", "c_ima_min") if name in posterior and not is_optimised(fit)]
    figure = NotebookFigure((10 if sites else 6, 3.8), layout="constrained")
    figure.suptitle(shown_mode(fit), fontsize="medium")
    panels = figure.subplots(1, 1 + bool(sites), squeeze=False)[0]

    contrasts = {name: c_ima(jacobians) for name, jacobians in drawn.items()}
    unsupported = verdicts.get("c_ima") == NOT_SUPPORTED
    comment = "This run does not support its c_IMA." if unsupported else _against_prior(**contrasts)
    panels[0].set_title(f"{comment}\nThe bound is on the prior's mean alone.", fontsize="medium")
    bound = c_ima_bound(latent_dim, outputs)
    top = 1.1 * max(bound, *(np.quantile(each, 0.9) for each in contrasts.values()))
    for colour, (name, values) in zip(("0.5", "C0"), contrasts.items(), strict=True):
        shares = np.full(values.size, 1 / values.size)
        panels[0].hist(values.ravel(), 40, range=(0, top), weights=shares, color=colour, alpha=0.4)
        panels[0].axvline(values.mean(), color=colour, label=f"{name}, mean {values.mean():.3g}")
    exact = expected_c_ima(latent_dim, outputs)
    panels[0].axvline(exact, color="k", ls=":", label=f"exact mean under IMA, {exact:.3g}")
    panels[0].axvline(bound, color="k", ls="--", label=f"its bound, {bound:.3g}")
    panels[0].set(xlabel="c_IMA of a drawn Jacobian at one row", ylabel="share")
    for name in sites:
        panels[1].hist(posterior[name].values.ravel(), 30, alpha=0.6, label=name)
        panels[1].set(xlabel="c_IMA of E[JᵀJ], averaged over rows", ylabel="draws")
    for axes in panels:
        axes.legend()
    return figure
