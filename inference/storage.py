"""Run files: netCDF that ArviZ opens directly. docs/run-files.md gives the format."""

import inspect
import json
import os
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xarray as xr

from latentzoo.gp.messages import Model
from latentzoo.gp.variants import unwrap

from .arviz_compat import assemble, groups_of
from .encoding import decode, encode, is_complete
from .fit import Fit
from .machine import enable_float64

FORMAT_VERSION = 1
_VERSION_ATTRIBUTE = "latentzoo_format"
_OWN_GROUP = "latentzoo"
PathLike = str | os.PathLike[str]


@contextmanager
def atomically(path: PathLike) -> Iterator[Path]:
    """A temporary file that replaces `path` once it is complete, and otherwise vanishes."""
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"save takes a Fit and then a path, not a {type(fit).__name__}")
    call = {"zoo": _zoo_name(fit.model), "args": fit.args, "kwargs": fit.kwargs}
    own = xr.Dataset({"call": json.dumps(encode(call | {"constants": fit.constants}))})
    root = xr.Dataset(attrs={**fit.idata.attrs, _VERSION_ATTRIBUTE: FORMAT_VERSION})
    tree = xr.DataTree.from_dict({"/": root, **groups_of(fit.idata), _OWN_GROUP: own})
    with atomically(path) as partial:
        tree.to_netcdf(partial, engine="h5netcdf")


def _read(path: Path) -> tuple[dict[str, xr.Dataset], dict[str, Any]]:
    if not path.is_file():
        raise FileNotFoundError(f"there is no run file at {path}")
    try:
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            groups = {name: node.to_dataset().load() for name, node in tree.children.items()}
            attrs = dict(tree.attrs)
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged, or is not a run file ({error})") from error
    stored = attrs.pop(_VERSION_ATTRIBUTE, None)
    if stored is not None and stored > FORMAT_VERSION:
        raise ValueError(
            f"{path} has run format {stored}, and this latentzoo reads up to {FORMAT_VERSION}: "
            "upgrade latentzoo"
        )
    if stored is None or not {"posterior", _OWN_GROUP} <= groups.keys():
        raise ValueError(f"{path} is a netCDF file, but not a latentzoo run")
    return groups, attrs


def load(
    path: PathLike, model: Model | None, zoo: Mapping[str, Model], unsaved: Mapping[str, Any]
) -> Fit:
    groups, attrs = _read(Path(path))
    enable_float64()
    call = decode(json.loads(groups.pop(_OWN_GROUP)["call"].item()))
    model = zoo.get(call["zoo"]) if model is None else unwrap(model)[0]
    fit = Fit(model, call["args"], call["kwargs"], assemble(groups, attrs), call["constants"])

    lacking = missing_arguments(fit)
    if unknown := [name for name in unsaved if name not in lacking]:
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
