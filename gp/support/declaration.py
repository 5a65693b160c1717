"""`declare`: what a model says about itself, so that nothing need be guessed."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from typing import Any, TypeVar, cast

from .messages import Listener, Model, send
from .validation import check_choice, check_mapping

M = TypeVar("M", bound=Model)
ROW = "row"  # the axis that prediction replaces


class Picture(StrEnum):
    RESPONSE = "response"
    CLASSES = "classes"
    INTENSITY = "intensity"
    VOLATILITY = "volatility"
    LATENT = "latent"
    TERMS = "terms"


@dataclass(eq=False)
class Declaration:
    """The keywords of `declare`. Calling it decorates a model."""

    arguments: Mapping[str, str] | None = None
    sites: Mapping[str, Sequence[str]] = field(default_factory=dict)
    coords: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    inputs: str | None = None
    response: str | None = None
    embedding: str | bool | None = None
    picture: str | None = None
    edges: Mapping[str, Any] | None = None
    takes_tables: bool = False
    takes_formula: bool = False  # it picks its own columns from one table, by a formula
    priors: Mapping[str, str] | None = None  # in words, for the printed fit
    terms: Mapping[str, Mapping[str, Any]] | None = None  # each one's kind and places, from its sum
    outline: Sequence[Any] | None = None  # the rings of a point pattern's polygon
    pooled_lengthscale: str | None = None  # the site that is an embedding's unit, among its views
    paths: Sequence[Any] | None = None  # for each sequence of an embedding, its rows in time
    decorates: bool = False  # so it is not about any model that happened to be running
    inner: bool = False  # it reaches the trace from a function that may lie inside another model

    def __call__(self, model: M) -> M:
        self.decorates = True
        self.require_arguments_of(model)
        # An outer model has arguments of its own, which may share these names.
        inner = replace(
            self,
            arguments=None,
            takes_tables=False,
            takes_formula=False,
            decorates=False,
            inner=True,
        )

        @functools.wraps(model)
        def declared(*args: Any, **kwargs: Any) -> Any:
            inner.announce()
            return model(*args, **kwargs)

        # With its owner, since `functools.wraps` copies attributes to other functions.
        vars(declared)["_declared"] = declared, replace(self, decorates=False)
        return cast(M, declared)

    def announce(self) -> None:
        send("declaration", lambda _: (), self)

    def require_arguments_of(self, model: Model) -> None:
        takes = inspect.signature(model).parameters
        for name in (*(self.arguments or ()), self.inputs, self.response):
            if name is not None and name not in takes:
                raise ValueError(f"declare names {name!r}, but the model takes {', '.join(takes)}")

    def by_row(self, argument: str | None) -> bool:
        return (self.arguments or {}).get(argument or "") == ROW

    @property
    def is_series(self) -> bool:
        """Of returns in equal steps, which its keyword `horizon` forecasts."""
        return self.picture == Picture.VOLATILITY and self.inputs is None

    @property
    def is_pattern(self) -> bool:
        """Its response is the coordinates of points, and its second argument is their window."""
        return self.picture == Picture.INTENSITY and not self.by_row(self.response)


def declare(
    *,
    arguments: Mapping[str, str] | None = None,
    sites: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Sequence[Any]] | None = None,
    inputs: str | None = None,
    response: str | None = None,
    embedding: str | bool | None = None,
    picture: str | None = None,
    edges: Mapping[str, Any] | None = None,
    takes_tables: bool = False,
) -> Declaration:
    """Say what a model is: as its decorator, or inside it for whatever depends on the data.

    Four arguments are found by convention. `exposure` is the keyword that --exposure fills, and
    that the picture "response" sets to 1 and divides the data by. `horizon` is the keyword through
    which the commands forecast a "volatility" that has no inputs. An "intensity" whose response is
    points, and not rows, gets --window as its second argument. With `metric="great_circle"`, the
    picture "response" is a map of the first two inputs.

    Args:
        arguments: the axis that each argument runs over. Prediction replaces the axis "row".
        sites: the dimensions of sites. One that is sampled over "row" is redrawn for new rows.
        coords: the labels along dimensions. Those of "class" are a classifier's classes.
        inputs: the argument that holds the inputs.
        response: the argument that holds the observed data.
        embedding: the site whose value is a `latent_gp`'s inputs, which makes the model a GPLVM.
            It may be sampled, deterministic or a `latent_gp`. False says that there is none.
        picture: what `plot_fit` draws: "response", "classes", "latent", "terms", or for a first
            latent that is a log intensity or a log variance, "intensity" or "volatility".
        edges: for "intensity", the edges of the cells along each named coordinate.
        takes_tables: whether the commands pass named pandas columns, and not float arrays.

    Returns:
        A decorator. The commands read only what a decorator declares.
    """
    for name, value in {"arguments": arguments, "sites": sites, "coords": coords}.items():
        check_mapping(name, value)
    if arguments and ROW not in arguments.values():
        raise ValueError(f'no argument runs over "row", which prediction replaces: {arguments}')
    if any(isinstance(dims, str) for dims in (sites or {}).values()):
        raise TypeError(f'sites must give a list for each site, as in {{"u": ["group"]}}: {sites}')
    if not (embedding is None or embedding is False or isinstance(embedding, str)):
        raise TypeError(f"embedding must be a site's name, or False, not {embedding!r}")
    picture = picture and str(check_choice("picture", picture, [*map(str, Picture)]))
    roles = inputs, response, embedding, picture, edges, takes_tables
    declaration = Declaration(arguments, sites or {}, coords or {}, *roles)
    declaration.announce()
    return declaration


def declaration_of(model: Model | None) -> Declaration:
    """What its decorator says, without running it."""
    owner, found = getattr(model, "_declared", (None, Declaration()))
    if owner is model:
        return found
    # A wrapper keeps the arguments' names, though it may change or rename the sites.
    inner = model.func if isinstance(model, partial) else getattr(model, "__wrapped__", None)
    if model is None or inner is None or (axes := declaration_of(inner).arguments) is None:
        return Declaration()
    takes = inspect.signature(model).parameters
    return Declaration({name: axis for name, axis in axes.items() if name in takes})


def hearing_declarations() -> Listener:
    return Listener("declaration", lambda message: message["args"][0])


def merged(heard: Sequence[Declaration]) -> Declaration:
    """Later ones win, and those of inner functions only fill gaps."""
    whole = Declaration()
    for each in sorted((d for d in heard if not d.decorates), key=lambda d: not d.inner):
        given = {n: v for n, v in vars(each).items() if v is not None and n != "inner"}
        given |= {name: {**vars(whole)[name], **given[name]} for name in ("sites", "coords")}
        whole = replace(whole, **given)
    return whole
