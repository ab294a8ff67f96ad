"""The package is as its documentation says."""

import ast
import doctest
import importlib
import inspect
import json
import pkgutil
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


def test_imports_never_point_up():
    depth = {name: level for level, (_, names) in enumerate(LAYERS.values()) for name in names.split()}
    upward = [
        (module.__name__, target)
        for module in MODULES
        if module.__file__ and module.__loader__.get_source(module.__name__)
        for statement in ast.parse(inspect.getsource(module)).body
        if isinstance(statement, ast.ImportFrom)
        and (target := resolve_name("." * statement.level + statement.module, module.__package__)).startswith(
            "treeweights_nb."
        )
        and depth[target.split(".")[1]] < depth[module.__name__.split(".")[1]]
    ]
    assert upward == []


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
