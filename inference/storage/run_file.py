"""Run files: netCDF that ArviZ opens directly. docs/run-files.md gives the format."""

import inspect
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from latentzoo.gp.conditioning.variants import unwrap
from latentzoo.gp.support.messages import Model
from latentzoo.gp.support.notes import note

from ..core.arviz_compat import assemble, groups_of
from ..core.files import PathLike, PatientFile, atomically
from ..core.problem import name_of, source_digest
from ..core.runtime import enable_float64
from ..results.fit import Fit
from ..results.groups import draw_count
from .encoding import FORMAT_VERSION, as_json, decode, is_complete
from .upgrade import upgrade

_VERSION_ATTRIBUTE = "latentzoo_format"
_OWN_GROUP = "latentzoo"


def _zoo_name(model: Model | None) -> str | None:
    name = getattr(model, "__name__", "")
    return (
        name
        if model and getattr(sys.modules.get("latentzoo.models"), name, None) is model
        else None
    )


def save(fit: Fit, path: PathLike) -> None:
    """Write a run file, replacing any file at `path` only once the new one is complete.

    Functions and distributions among the model's arguments are not stored: give them to `load`.

    Args:
        fit: from `sample`, `optimize` or `load`.
        path: of the netCDF file.
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"save takes a Fit and then a path, not a {type(fit).__name__}")
    call = {"zoo": _zoo_name(fit.model), "args": fit.args, "kwargs": fit.kwargs}
    text = as_json(call | {"constants": fit.constants})
    own = xr.Dataset({"call": ("call_byte", np.frombuffer(text.encode(), np.uint8))})
    if fit._sampler_state is not None:
        own["sampler_state"] = "state_byte", fit._sampler_state
    groups = {name: _with_plain_labels(data) for name, data in groups_of(fit.idata).items()}
    groups[_OWN_GROUP] = own
    checksums = {
        f"/{name}": {site: {"fletcher32": True} for site in data if _holds_numbers(data[site])}
        for name, data in groups.items()
    }
    root = xr.Dataset(attrs={**fit.idata.attrs, _VERSION_ATTRIBUTE: FORMAT_VERSION})
    tree = xr.DataTree.from_dict({"/": root, **groups})
    with atomically(path) as partial, PatientFile(partial) as file:
        tree.to_netcdf(file, engine="h5netcdf", encoding=checksums)


def _with_plain_labels(data: xr.Dataset) -> xr.Dataset:
    """netCDF has no type for labels such as intervals. The call keeps them as they were."""
    loose = {name: index for name, index in data.indexes.items() if index.dtype.kind == "O"}
    loose |= {name: index for name, index in data.indexes.items() if getattr(index, "tz", None)}
    texts = {name: list(map(str, index)) for name, index in loose.items()}
    return data.assign_coords({name: t for name, t in texts.items() if t != list(loose[name])})


def _holds_numbers(values: xr.DataArray) -> bool:
    return values.ndim > 0 and values.size > 0 and values.dtype.kind in "biuf"


def read(path: Path, zoo: Mapping[str, Model] | None = None) -> Fit:
    """The file's contents as they are, even if it has no draws yet."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no run file at {path}")
    try:
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            attrs = {str(name): value for name, value in tree.attrs.items()}
            stored = int(attrs.pop(_VERSION_ATTRIBUTE, 0))
            nodes = tree.children.items() if 0 < stored <= FORMAT_VERSION else []
            groups = {name: node.to_dataset().load().drop_encoding() for name, node in nodes}
    except (OSError, ValueError, KeyError, RuntimeError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged, or is not a run file ({error})") from error
    if stored > FORMAT_VERSION:
        raise ValueError(
            f"{path} has run format {stored}, and this latentzoo reads up to {FORMAT_VERSION}: "
            "upgrade latentzoo"
        )
    if not {"posterior", _OWN_GROUP} <= groups.keys():
        raise ValueError(f"{path} is a netCDF file, but not a latentzoo run")
    enable_float64()
    own = groups.pop(_OWN_GROUP)
    call = decode(json.loads(own["call"].values.tobytes()))
    model = (zoo or {}).get(call["zoo"])
    fit = Fit(model, call["args"], call["kwargs"], assemble(groups, attrs), call["constants"])
    upgrade(fit, stored)
    fit._sampler_state = own["sampler_state"].values if "sampler_state" in own else None
    return fit


def load(
    path: PathLike, model: Model | None, zoo: Mapping[str, Model], unsaved: Mapping[str, Any]
) -> Fit:
    fit = read(Path(path), zoo)
    made = draw_count(fit)
    if not made:
        raise ValueError(f"{path} was stopped in warm-up, so it has no draws yet: resume it")
    if made < (planned := fit.idata.attrs.get("draws_planned", made)):
        note(f"{path} is unfinished, with {made} of {planned} draws: it can be resumed")
    if model is not None and (model := unwrap(model)[0]) is not fit.model:
        fit.model, digests = model, {source_digest(model), fit.idata.attrs["model_digest"]}
        if len(digests - {""}) > 1:
            note(
                f"the code of {name_of(model)} is not that of the {fit.idata.attrs['model']} which "
                "was fitted: predictions are wrong unless it is the same model"
            )

    lacking, held = missing_arguments(fit), named_arguments(fit)
    # Programs written for format 1 give again some data that a file now holds.
    again = [
        name for name in unsaved if name in held and as_json(held[name]) == as_json(unsaved[name])
    ]
    if unknown := [name for name in unsaved if name not in (*lacking, *again)]:
        raise TypeError(f"{path} does not need {unknown[0]!r}; it lacks {lacking or 'nothing'}")
    names = _positional_names(fit)
    fit.args = tuple(unsaved.get(name, arg) for name, arg in zip(names, fit.args, strict=True))
    fit.kwargs = {name: unsaved.get(name, value) for name, value in fit.kwargs.items()}
    return fit


def _positional_names(fit: Fit) -> list[str]:
    parameters = inspect.signature(fit.model).parameters.values() if fit.model else []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[i] if i < len(names) else f"argument_{i}" for i in range(len(fit.args))]


def named_arguments(fit: Fit) -> dict[str, Any]:
    return dict(zip(_positional_names(fit), fit.args, strict=True)) | fit.kwargs


def missing_arguments(fit: Fit) -> list[str]:
    """The arguments of a loaded fit that its file could not hold."""
    return [name for name, value in named_arguments(fit).items() if not is_complete(value)]
