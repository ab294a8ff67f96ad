"""The package is as its documentation says."""

import ast
import doctest
import importlib
import inspect
import json
import pkgutil
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import treeweights_nb
from site_tools.layers import LAYERS
from site_tools.reference import public_members
from treeweights_nb import explain, plot

NAMES = [found.name for found in pkgutil.walk_packages(treeweights_nb.__path__, "treeweights_nb.")]
MODULES = [importlib.import_module(name) for name in NAMES if not name.endswith("_modidx")]
PUBLIC = [getattr(module, name) for module in (treeweights_nb, explain, plot) for name in module.__all__]


def imports_of(module):
    """The package's modules that `module` imports anywhere, inside functions too."""
    for node in ast.walk(ast.parse(Path(module.__file__).read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.__package__)
            yield from {source, *(f"{source}.{alias.name}" for alias in node.names)} & {
                *NAMES,
                "treeweights_nb",
            }
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("treeweights_nb"))


def test_imports_form_no_circle_and_never_point_up():
    graph = {module.__name__: set(imports_of(module)) for module in MODULES}
    assert sum(map(len, graph.values())) > 300
    TopologicalSorter(graph).prepare()  # raises for a circle
    depth = {
        name: level
        for level, name in enumerate(name for _, names in LAYERS.values() for name in names.split())
    }
    edges = [(name, target) for name, targets in graph.items() for target in targets]
    assert [edge for edge in edges if depth[edge[1].split(".")[1]] < depth[edge[0].split(".")[1]]] == []


@pytest.mark.parametrize("thing", PUBLIC, ids=lambda thing: thing.__name__)
def test_public_names_have_docstrings_with_examples(thing):
    assert ">>>" in thing.__doc__
    if inspect.isclass(thing):
        assert [name for name, member in public_members(thing).items() if not inspect.getdoc(member)] == []


def test_docstring_examples_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = [doctest.testmod(module, optionflags=doctest.NORMALIZE_WHITESPACE) for module in MODULES]
    plt.close("all")
    assert sum(result.attempted for result in results) > 50
    assert sum(result.failed for result in results) == 0


def test_no_prose_hides_in_a_title_cell():
    """nbdev keeps the title and the summary of a notebook's first cell, and drops the rest."""
    notebooks = sorted((Path(__file__).parent.parent / "nbs").rglob("*.ipynb"))
    assert notebooks
    assert [
        path.name for path in notebooks if len(json.loads(path.read_bytes())["cells"][0]["source"]) != 3
    ] == []
