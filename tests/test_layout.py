"""Which folders may import which."""

import ast

import pytest
from helpers import ROOT

import latentzoo as lz

MAY_IMPORT = {"gp": set(), "models": {"gp"}, "inference": {"gp"}, "analysis": {"gp", "inference"}}


def imported_parts(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            names = []
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                depth = len(path.relative_to(ROOT / folder).parts)
                assert node.level <= depth, f"{path} leaves its folder with a relative import"
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name.split(".")[1:2] for name in names if name.split(".")[0] == "latentzoo")


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_folders_import_only_what_lies_below_them(folder):
    assert all(part and part[0] in MAY_IMPORT[folder] for part in imported_parts(folder))


@pytest.mark.parametrize("folder", ["examples", "benchmarks"])
def test_scripts_use_public_names_only(folder):
    assert all(set(part) <= set(lz.__all__) for part in imported_parts(folder))
