"""The compiler, its cache and the threads, on machines and in programs that are less than ideal."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import pytest
import zoo
from numpy.testing import assert_array_equal

import treeweights_nb
from treeweights_nb.runtime.threads import count_threads

PACKAGE = Path(treeweights_nb.__file__).parent


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def test_only_the_runtime_imports_the_compiler():
    importers = {
        path.relative_to(PACKAGE).parts[0]
        for path in PACKAGE.rglob("*.py")
        if any(name.partition(".")[0] in ("numba", "llvmlite") for name in imports_of(path))
    }
    assert importers == {"runtime"}


def run(code, folder=PACKAGE.parent, **variables):
    """What a new Python prints when it runs `code` with the package in `folder`."""
    environment = os.environ | {"PYTHONPATH": str(folder)} | variables
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout.strip()


# A package of our name with our runtime and one kernel, which starts and compiles in about a second.
KERNEL = """
from .runtime.jit import kernel
from .factor import scale

@kernel
def apply(x):
    return scale(x)
"""
HELPER = "from .runtime.jit import helper\n\n@helper\ndef scale(x):\n    return {} * x\n"
ASK = "from treeweights_nb.kernel import apply; print(apply(7), 'compiled' if apply.stats.cache_misses else 'loaded')"


@pytest.fixture
def toy(tmp_path):
    package = tmp_path / "treeweights_nb"
    shutil.copytree(PACKAGE / "runtime", package / "runtime", ignore=shutil.ignore_patterns("__pycache__"))
    for name, source in {"__init__": "", "kernel": KERNEL, "factor": HELPER.format(2)}.items():
        (package / f"{name}.py").write_text(source)
    return lambda before="": run(before + ASK, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))


def test_an_edited_helper_replaces_the_cached_kernel(toy, tmp_path):
    assert [toy(), toy()] == ["14 compiled", "14 loaded"]
    (old,) = tmp_path.glob("cache/*/*")
    (tmp_path / "treeweights_nb" / "factor.py").write_text(HELPER.format(30))
    assert toy() == "210 compiled"
    (new,) = tmp_path.glob("cache/*/*")
    assert new != old


def test_a_damaged_cache_file_is_compiled_again(toy, tmp_path):
    toy()
    (path,) = tmp_path.glob("cache/*/*")
    whole = path.read_bytes()
    middle = len(whole) // 2
    for damaged in (b"", whole[:middle], whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]):
        path.write_bytes(damaged)
        assert toy() == "14 compiled"
    assert toy() == "14 loaded"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_only_costs_the_cache(toy):
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); "
    assert [toy(no_room), toy(), toy()] == ["14 compiled", "14 compiled", "14 loaded"]


# Permissions would not stop root, who often runs the tests in a container.
READ_ONLY = """
import errno, os, sys

def refuse(event, arguments):
    if event == "open" and "__pycache__" in str(arguments[0]) and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        raise OSError(errno.EROFS, "Read-only file system")

sys.addaudithook(refuse)
"""


def test_a_read_only_image_is_read_and_another_processor_compiles_beside_it(toy, tmp_path):
    def ask(before="", **variables):
        home = dict.fromkeys(["XDG_CACHE_HOME", "HOME"], str(tmp_path / "home"))
        return run(before + ASK, tmp_path, NUMBA_CACHE_DIR="", **home, **variables)

    assert [ask(), ask(READ_ONLY)] == ["14 compiled", "14 loaded"]
    assert [ask(READ_ONLY, NUMBA_CPU_NAME="generic") for _ in range(2)] == ["14 compiled", "14 loaded"]
    assert len(list(tmp_path.glob("treeweights_nb/__pycache__/*.nbc"))) == 1


def test_cache_files_have_short_names_and_serve_the_next_process(tmp_path):
    code = """
from numba.core import event
from treeweights_nb.criteria.compiled import compile_criterion
from treeweights_nb.criteria.distribution import MaximumMeanDiscrepancy, QuantileBands

with event.install_recorder("numba:compile") as compiles:
    for criterion in (MaximumMeanDiscrepancy(), QuantileBands()):
        compile_criterion(criterion)
print(bool(compiles.buffer))
"""
    assert [run(code, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)] == ["True", "False"]
    assert max(len(path.name) for path in tmp_path.glob("*/*")) <= 60


def test_without_the_compiler_the_package_imports_and_says_why_it_cannot_fit():
    code = """
from treeweights_nb import DecisionTree, GradientBoosting, RandomForest, explain, plot

for model in (DecisionTree(), RandomForest(), GradientBoosting()):
    try:
        model.fit(range(50), range(50))
    except RuntimeError as error:
        print(error)
"""
    assert run(code, NUMBA_DISABLE_JIT="1").count("while NUMBA_DISABLE_JIT is set") == 3


def test_a_thread_that_outlives_the_main_one_fits_and_predicts():
    code = """
import threading
import numpy as np
from treeweights_nb import GradientBoosting, RandomForest

X = np.random.default_rng(0).normal(size=(20_000, 4))

def answers():
    models = (kind(n_estimators=4, n_jobs=2, random_state=0) for kind in (RandomForest, GradientBoosting))
    return [model.fit(X, X[:, 0]).predict(X) for model in models]

def late():
    threading.main_thread().join()
    print(np.array_equal(answers(), expected))

expected = answers()
threading.Thread(target=late).start()
"""
    assert run(code) == "True"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_multiprocessing_backend_grows_the_same_forest():
    X, y = zoo.table()
    forest = zoo.make("forest").set_params(n_jobs=2)
    expected = forest.fit(X, y).predict_weights(X)
    with joblib.parallel_config(backend="multiprocessing"):
        assert_array_equal(forest.fit(X, y).predict_weights(X), expected)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["loky", "multiprocessing", "threading"])
def test_a_joblib_worker_keeps_to_its_share_of_the_cores(backend, monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    cores = joblib.cpu_count()
    in_workers = joblib.Parallel(2, backend=backend)(joblib.delayed(count_threads)(n) for n in (-1, 5))
    assert in_workers == [max(cores // 2, 1) if backend == "loky" else 1, 5]
    assert count_threads(-1) == cores
