"""The picture of what a fit found, as its model declares it."""

import numpy as np
from matplotlib.figure import Figure

from latentzoo.gp.support.data import as_array, shape_of
from latentzoo.gp.support.declaration import Picture
from latentzoo.gp.support.threads import one_thread_at_a_time
from latentzoo.inference.results.declared import declaration, embedding_of
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.groups import DRAW_DIMS, group, with_role
from latentzoo.inference.storage.run_file import missing_arguments, named_arguments

from ..kinds import Mode
from .embedding import plot_gplvm
from .processes import plot_intensity, plot_volatility
from .response import plot_response
from .style import NotebookFigure, plain_text


@one_thread_at_a_time
def plot_fit(fit: Fit) -> Figure:
    """What a fit found, beside its data: a curve, a map, the volatility or an embedding.

    Args:
        fit: from `sample`, `optimize` or `load`.

    Returns:
        A Matplotlib figure of the picture that the model declares.
    """
    if not with_role(fit, "latent"):
        raise ValueError("plot_fit draws a latent_gp, and this model has none: use ArviZ's plots")
    return plot_model(fit)[0]


@plain_text
def plot_model(fit: Fit, mode: Mode = None) -> tuple[Figure, str]:
    """A figure and its caption, for a model with a Gaussian latent. `mode` is for an embedding."""
    declared = declaration(fit)
    if embedding_of(fit) and declared.picture is None:
        caption = "Each row's mean place in the latent space, within one standard deviation."
        return plot_gplvm(fit, mode=mode), caption
    if declared.picture == Picture.INTENSITY:
        return plot_intensity(fit), "The posterior mean intensity, under the points."
    if declared.picture == Picture.VOLATILITY:
        return plot_volatility(fit), "The returns, and their sd with its 90% interval."
    predicts = fit.model and not missing_arguments(fit) and declared.inputs in named_arguments(fit)
    if predicts and declared.picture != Picture.LATENT:
        return plot_response(fit)
    return _latent_at_rows(fit), "The latent at the fitted rows, with 90% intervals."


def _latent_at_rows(fit: Fit) -> Figure:
    name = with_role(fit, "latent")[0]
    draws = group(fit, "posterior")[name]
    low, middle, high = draws.quantile([0.05, 0.5, 0.95], DRAW_DIMS).values.reshape(
        3, draws.shape[2], -1
    )
    first = as_array(fit.args[0] if fit.args and shape_of(fit.args[0]) else ())
    one_input = first.size == len(middle) and first.dtype.kind in "iuf"
    place = first.ravel() if one_input else np.arange(len(middle))
    figure = NotebookFigure((6.4, 4), layout="constrained")
    axes = figure.subplots()
    axes.vlines(place, low[:, 0], high[:, 0], alpha=0.35)
    axes.plot(place, middle[:, 0], ".")
    axes.set(
        xlabel="input" if one_input else "row",
        ylabel=f"{name}, first output" if draws.ndim > 3 else name,
    )
    return figure
