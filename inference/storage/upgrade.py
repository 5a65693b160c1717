"""Gives a loaded run whatever its release did not store. Only here is a run's English read."""

import json
from dataclasses import replace

import numpy as np

from latentzoo.gp.priors.defaults import defaults_of_run
from latentzoo.gp.support.advice import Advice
from latentzoo.gp.support.data import FORMAT_1
from latentzoo.gp.support.declaration import Declaration, declaration_of
from latentzoo.gp.tracing.embedding import Embedding

from ..results.declared import DECLARATION, as_constant
from ..results.fit import Fit
from ..results.groups import (
    ADVICE,
    FLAWS,
    ROUTE,
    UNSUPPORTED,
    Grounds,
    group,
    is_optimised,
    with_role,
)

_GROUNDS = {
    "not the tuned route": Grounds.UNTUNED,
    "the inputs are latent": Grounds.TUNED,
    "not the block sampler": Grounds.NOT_BLOCK,
    "few rows inform a latent scale": Grounds.LOOSE_SCALE,
    "one latent location and one scale": Grounds.LOCATION_SCALE,
    "as requested": Grounds.REQUESTED,
    "NUTS runs it": Grounds.REQUESTED,
}


def upgrade(fit: Fit, version: int) -> None:
    attrs, latents = fit.idata.attrs, with_role(fit, "latent")
    fit.constants |= defaults_of_run(latents, fit.constants)
    if version == 1:
        fit.constants[FORMAT_1] = True
    if ROUTE not in attrs and not is_optimised(fit):
        found = (grounds for words, grounds in _GROUNDS.items() if words in attrs.get("reason", ""))
        attrs[ROUTE] = str(next(found, Grounds.BLOCK))
    if (fault := attrs.get("fault")) and ADVICE not in attrs:  # of `recover_sources`
        attrs[UNSUPPORTED] = f"The fit has {fault}. Do not rely on it unless other seeds agree."
    if ADVICE not in attrs and (kinds := FLAWS.keys() & attrs.keys()):
        attrs[ADVICE] = json.dumps({k: [*map(Advice, attrs[k].splitlines())] for k in kinds})
    if DECLARATION not in fit.constants:
        sites = with_role(fit, "embedding")
        declared = declaration_of(fit.model).embedding is not None
        embedding = Embedding(sites[0], latents, "lengthscale", declared) if sites else None
        fit.constants[DECLARATION] = as_constant(_declaration(fit), embedding)


def _declaration(fit: Fit) -> Declaration:
    """The zoo's models, also inside others, left constants by which they can be told."""
    known = declaration_of(fit.model)
    if pattern := fit.constants.get("pattern"):
        cells = zip(pattern["names"] or "xyz", pattern["limits"], pattern["sides"], strict=False)
        edges = {name: np.linspace(a, b, side + 1) for name, (a, b), side in cells}
        return replace(
            known, inputs="locations", response="points", picture="intensity", edges=edges
        )
    if "returns" in fit.constants and "volatility" in group(fit, "posterior"):
        return replace(known, picture="volatility")
    return known
