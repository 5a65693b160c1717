"""Imports follow the order on the architecture page, and public names explain themselves."""

import ast
import inspect
import re
from importlib.util import resolve_name
from pathlib import Path

import fresh
import pytest
from helpers import ROOT

import latentzoo as lz

(PAGE,) = fresh.blocks("docs/architecture.md", "text")
ORDER = {Path(folder): names.split() for folder, names in re.findall(r"(.*): (.*)", PAGE)}
MAY_IMPORT = {"gp": set(), "models": {"gp"}, "inference": {"gp"}, "analysis": {"gp", "inference"}}
LAYERS = [*MAY_IMPORT, "app"]


def imports(path):
    """Each thing that a file imports from the package, as a path below `latentzoo`."""
    package = ".".join(["latentzoo", *path.parent.parts]).replace("latentzoo.app", "latentzoo")
    for node in ast.walk(ast.parse((ROOT / path).read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            source = "." * getattr(node, "level", 0) + (getattr(node, "module", "") or "")
            for alias in node.names:
                name = f"{resolve_name(source, package)}.{alias.name}" if source else alias.name
                if name.startswith("latentzoo."):
                    yield name.split(".")[1:]


def files_in(*folders):
    return [path.relative_to(ROOT) for each in folders for path in (ROOT / each).rglob("*.py")]


def test_the_page_lists_every_module_and_each_folder_has_a_purpose():
    found = {}
    for path in files_in(*LAYERS):
        if path.stem == "__init__":
            assert ast.get_docstring(ast.parse((ROOT / path).read_text("utf-8"))), path
            path = path.parent
        if len(path.parts) > 1:
            found.setdefault(path.parent, set()).add(path.stem)
    assert found == {folder: set(names) for folder, names in ORDER.items()}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_module_imports_only_what_comes_before_it(layer):
    for path in files_in(layer):
        for target in imports(path):
            target = target if target[0] in MAY_IMPORT else ["app", *target]
            if target[0] != layer:
                assert target[0] in MAY_IMPORT.get(layer, MAY_IMPORT), (path, target)
                continue
            own = path.with_suffix("").parts
            depth = next(i for i, part in enumerate(own) if part != target[i])
            order = [*ORDER[Path(*own[:depth])], "__init__"]
            assert order.index(target[depth]) < order.index(own[depth]), (path, target)


def test_scripts_use_public_names_only():
    for path in files_in("examples", "benchmarks"):
        assert all(target[0] in lz.__all__ for target in imports(path)), path


@pytest.mark.parametrize("module", [lz, lz.models, lz.datasets])
def test_help_explains_each_argument_and_the_result(module):
    functions = filter(inspect.isfunction, (getattr(module, name) for name in module.__all__))
    for function in functions:
        signature, text = inspect.signature(function), inspect.getdoc(function)
        if signature.parameters and function not in (lz.datasets.polar, lz.datasets.sheared):
            assert set(re.findall(r"^    (\w+): ", text, re.MULTILINE)) >= {*signature.parameters}
            assert ("\nReturns:" in text) == (signature.return_annotation is not None), function
