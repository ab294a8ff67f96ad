"""After the warm-up, no public call needs a kernel, or a version of one, that it did not compile.

The check runs in a new process, where earlier tests have loaded nothing. The cache on disk makes it cheap: a
version that is loaded counts just as one that is compiled.
"""

import ast
import gc
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import zoo
from scipy.sparse import csc_matrix

import treeweights_nb
from benchmarks import calls
from treeweights_nb.runtime.jit import is_ours
from treeweights_nb.warmup import warm_up

PACKAGE = Path(treeweights_nb.__file__).parent
# Only a forest that was saved in format 1 divides within each leaf.
FOR_OLD_FILES = {"_add_leaf_residuals"}


def versions():
    kernels = (
        each for each in gc.get_objects() if type(each).__name__ == "CPUDispatcher" and is_ours(each.py_func)
    )
    return {
        (each.py_func.__name__, f"{each.py_func.__qualname__}{types}")
        for each in kernels
        for types in each.signatures
    }


def kernels_that_python_calls():
    """The names of all kernels, less those that compiled code calls, which come along with their callers."""
    kernels, named = set(), set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            decorators = {ast.unparse(each) for each in getattr(node, "decorator_list", [])}
            kernels |= {node.name} if "kernel" in decorators else set()
            if decorators & {"kernel", "helper", "inline"}:
                named |= {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    return kernels - named


def use_everything():
    frame, y = zoo.table(200)
    rng = np.random.default_rng(1)
    numbers = rng.normal(size=(200, 9)) * (rng.random((200, 9)) < 0.3)
    frozen = np.asfortranarray(numbers)
    frozen.flags.writeable = False
    forms = [
        (frame, rng.integers(3, size=200)),
        (frozen, None),
        (csc_matrix(numbers, dtype=np.float32), None),
    ]
    for X, weight in [*forms, ((numbers[:, :1] > 0).astype(np.int8), None)]:
        for name in zoo.MODELS:
            zoo.answers(zoo.fit(zoo.make(name), X, y, weight), X[:1] if weight is None else X[:20])
    case = calls.Case("mostly zero", 1500, n_trees=20)
    for subject, its_calls in calls.CALLS.items():
        for name, call in its_calls.items():
            if not name.startswith("plot"):
                call(getattr(case, subject), case)


@pytest.fixture(scope="module")
def report():
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}
    done = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_warm_up_reaches_every_kernel(report):
    assert kernels_that_python_calls() - set(report["warmed"]) <= FOR_OLD_FILES


def test_nothing_is_compiled_after_the_warm_up(report):
    assert report["later"] == []


if __name__ == "__main__":
    warm_up()
    warmed = versions()
    with warnings.catch_warnings(action="ignore"):
        use_everything()
    print(json.dumps({"warmed": [name for name, _ in warmed], "later": sorted(versions() - warmed)}))
