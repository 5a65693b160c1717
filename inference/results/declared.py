"""A model's declaration as its fit keeps it, so that a loaded run needs no model function."""

from typing import Any

from latentzoo.gp.sums.term import Description, Kind
from latentzoo.gp.support.declaration import Declaration
from latentzoo.gp.tracing.embedding import Embedding

from .groups import Run, group, with_role

DECLARATION = "latentzoo_declaration"  # a constant, since those can hold any labels
_KEPT = (
    "arguments",
    "sites",
    "coords",
    "inputs",
    "response",
    "picture",
    "edges",
    "outline",
    "paths",
    "priors",
    "terms",
)


def as_constant(declared: Declaration, embedding: Embedding | None) -> dict[str, Any]:
    kept = {name: vars(declared)[name] for name in _KEPT}
    kept["coords"] = {name: list(labels) for name, labels in declared.coords.items()}
    return kept | {"embedding": embedding and embedding._asdict()}


def declaration(fit: Run) -> Declaration:
    """Where the model is silent, its inputs are x, its response is y, and any classes its own."""
    stored = fit.constants.get(DECLARATION, {})
    found = Declaration(**{name: stored[name] for name in _KEPT if name in stored})
    if found.arguments is None or found.by_row("x"):
        found.inputs, found.response = found.inputs or "x", found.response or "y"
    if "classes" in fit.constants:
        found.coords = {"class": fit.constants["classes"], **found.coords}
    return found


def terms_of(fit: Run) -> dict[str, Description]:
    stored = declaration(fit).terms or {name: {} for name in with_role(fit, "term")}
    return {name: Description(**each) for name, each in stored.items()}


def terms_of_kind(fit: Run, *kinds: Kind) -> list[str]:
    return [name for name, term in terms_of(fit).items() if term.kind in kinds]


def embedding_of(fit: Run) -> Embedding | None:
    group(fit, "posterior")
    stored = fit.constants.get(DECLARATION, {}).get("embedding")
    return stored and Embedding(**stored)


def require_embedding(fit: Run) -> Embedding:
    if (found := embedding_of(fit)) is None:
        raise ValueError(
            f"{fit.idata.attrs['model']} has no embedding: no latent_gp takes a sampled site as "
            "its inputs, and none is declared"
        )
    return found


def decoders_of(fit: Run, purpose: str) -> list[str]:
    """The latents that read the embedding, or else the model's only one."""
    if found := embedding_of(fit):
        return found.decoders
    if len(names := with_role(fit, "latent")) != 1:
        raise ValueError(f"{purpose} a model with one latent_gp, not {len(names)}")
    return names
