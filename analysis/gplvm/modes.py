"""A GPLVM's modes: their table, and a fit that holds one of them alone."""

import inspect
import json
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from latentzoo.gp.support.data import FORMAT_1
from latentzoo.gp.support.notes import PredictionWarning, note
from latentzoo.inference.core.arviz_compat import assemble, groups_of
from latentzoo.inference.results.declared import require_embedding
from latentzoo.inference.results.fit import Fit
from latentzoo.inference.results.gplvm_frame import MODE_ORIENTATIONS, ORIENTATION
from latentzoo.inference.results.gplvm_modes import Modes, Weighting
from latentzoo.inference.results.groups import group

from ..replay.arguments import require_model

Mode = int | str | None
ALL = "all"
_UNMIXED = "all draws together, though they have not mixed"
_CHOSEN = "chosen_mode"  # the attribute of a fit from `in_mode`, which is never stored


def modes(fit: Fit) -> pd.DataFrame:
    """The arrangements of the rows that a GPLVM's run found, from most weight to least.

    Draws are split in two, again and again, wherever a clear gap parts their distances between
    rows. Chains that have not mixed are parted by a smaller one. There are at most eight modes,
    and each has at least 3% of the draws.

    Args:
        fit: of a GPLVM, from `sample`, `optimize` or `load`.

    Returns:
        A DataFrame with a row for each mode, whose number is what `mode=` takes. It has the
        `weight`, the `weighting` that gave it, the numbers of `draws` and of `chains` there, and
        their mean `log_density` and `c_ima`. If the arrangement has mixed, the weight is the "share
        of the draws", which is a posterior probability. Otherwise it is from "stacking" on
        left-out cells, and says only how well the mode predicts. With one mode or no
        `log_likelihood` there is nothing to stack, and it is the "share of unmixed draws (not a
        probability)", which shows only where the chains happened to stay.
    """
    require_embedding(fit)
    labels, weights, weighting = Modes.of(fit)
    inside = [labels == mode for mode in range(len(weights))]
    table = pd.DataFrame({"weight": weights, "weighting": str(weighting)}).rename_axis("mode")
    table["draws"] = [each.sum() for each in inside]
    table["chains"] = [each.any(1).sum() for each in inside]
    for column, name, site in (
        ("log_density", "sample_stats", "lp"),
        ("c_ima", "posterior", "c_ima"),
    ):
        values = group(fit, name).get(site)
        table[column] = [np.nan if values is None else values.values[e].mean() for e in inside]
    return table


def in_mode(fit: Fit, mode: Mode, warn: bool = True) -> Fit:
    """The fit with one mode's draws, evenly repeated so that they fill its chains.

    By default that is the leading mode. A run stored in format 1 keeps its default of "all".
    """
    require_embedding(fit)
    if _CHOSEN in fit.idata.attrs:
        return fit
    labels, weights, weighting = Modes.of(fit)
    chosen = (ALL if fit.constants.get(FORMAT_1) else 0) if mode is None else mode
    if not (chosen == ALL or (isinstance(chosen, Integral) and 0 <= chosen < len(weights))):
        raise ValueError(f'mode must be "all", or from 0 to {len(weights) - 1}, not {mode!r}')
    if len(weights) == 1:
        chosen, words, warn = ALL, _UNMIXED if weighting == Weighting.UNMIXED else "", False
    elif chosen == ALL:
        words = f"all {len(weights)} modes together"
    else:
        weight = weights[int(chosen)]
        words = f"mode {chosen} of {len(weights)}, with weight {weight:.2f} by {weighting}"
    if warn and mode is None:
        note(f"this uses {words}: see latentzoo.modes, and pass mode= to choose", PredictionWarning)
    groups, attrs = groups_of(fit.idata), {**fit.idata.attrs, _CHOSEN: (str(chosen), words)}
    if chosen != ALL:
        members = np.flatnonzero(labels == chosen)
        picks = members[np.arange(labels.size) * len(members) // labels.size].reshape(labels.shape)
        places = np.divmod(picks, labels.shape[1])
        sites = {name: site.values[places] for name, site in groups["posterior"].items()}
        groups["posterior"] = groups["posterior"].copy(data=sites)
        attrs.pop(ORIENTATION, None)
        if turn := json.loads(attrs.get(MODE_ORIENTATIONS, "{}")).get(str(chosen)):
            attrs[ORIENTATION] = json.dumps(turn)
    return replace(fit, idata=assemble(groups, attrs))


def split_frame(fit: Fit, mode: Mode, options: dict[str, Any]) -> tuple[Mode, Any, dict[str, Any]]:
    """The mode, any units, and the model's options. Either goes to a model that has its own."""
    own, options = {*inspect.signature(require_model(fit)).parameters, *fit.kwargs}, dict(options)
    units = None if "units" in own else options.pop("units", None)
    if mode is not None and "mode" in own:
        return None, units, options | {"mode": mode}
    return mode, units, options


def shown_mode(chosen: Fit) -> str:
    """Words on what a fit from `in_mode` holds. There are none for a lone mode that mixed."""
    return chosen.idata.attrs[_CHOSEN][1]


def with_orientation(fit: Fit, chosen: Fit, turn: np.ndarray) -> dict[str, str]:
    """The fit's attributes, with this rotation of the frame of the mode that `chosen` holds."""
    attrs, mode = fit.idata.attrs, chosen.idata.attrs[_CHOSEN][0]
    if mode == ALL:
        return {**attrs, ORIENTATION: json.dumps(turn.tolist())}
    turns = json.loads(attrs.get(MODE_ORIENTATIONS, "{}")) | {mode: turn.tolist()}
    return {**attrs, MODE_ORIENTATIONS: json.dumps(turns)}
