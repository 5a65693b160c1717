"""The public interface as plain data, so that a release's can be stored and compared."""

import inspect

import typer

import latentzoo as lz
from latentzoo import cli


def parameters(function):
    """Each parameter's name, kind, and whether it may be left out."""
    return [
        [name, parameter.kind.name, parameter.default is not parameter.empty]
        for name, parameter in inspect.signature(function).parameters.items()
    ]


def names():
    """Every public name, and public member of a class, with its parameters if it has any."""
    found = {}
    for prefix in ("", "models.", "kernels.", "datasets."):
        module = getattr(lz, prefix[:-1]) if prefix else lz
        for name in module.__all__:
            thing = getattr(module, name)
            is_warning = isinstance(thing, type) and issubclass(thing, Warning)
            found[prefix + name] = parameters(thing) if callable(thing) and not is_warning else []
            for member, value in inspect.getmembers(thing) if isinstance(thing, type) else []:
                own = inspect.isfunction(value) and value.__module__.startswith("latentzoo")
                if not member.startswith("_") and (own or isinstance(value, property)):
                    found[f"{prefix}{name}.{member}"] = parameters(value) if own else []
    return found


def commands():
    """Each command's arguments and flags, and whether they may be left out."""
    return {
        name: {
            flag: not parameter.required
            for parameter in command.params
            for flag in (*parameter.opts, *parameter.secondary_opts)
        }
        for name, command in typer.main.get_command(cli.app).commands.items()
    }
