"""Interruptions, threads, processes, clusters, deep trees and limits."""

import contextlib
import copy
import logging
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
import zoo
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import treeweights_nb
from treeweights_nb import DecisionTree, GradientBoosting, RandomForest, load
from treeweights_nb.criteria import SquaredError
from treeweights_nb.data.frames import MAX_COLUMNS, MAX_ROWS
from treeweights_nb.losses import SquaredLoss
from treeweights_nb.plot import export_text

X, y = zoo.table()
rng = np.random.default_rng(0)
many_rows, many_responses = rng.normal(size=(30_000, 8)), rng.normal(size=30_000)
each_kind = pytest.mark.parametrize("name", zoo.ONE_OF_EACH)


def interrupt(call):
    """Press Ctrl-C once `call` has used some processor time, and require that it is what ends the call."""
    # SIGINT itself is ignored in a background job, so the timer calls the handler that Ctrl-C would.
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.parametrize("n_jobs", [1, 2])
@each_kind
@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
def test_an_interrupted_fit_leaves_the_previous_one_whole(name, n_jobs):
    model = zoo.fit(zoo.make(name, n_jobs=n_jobs), X, y)
    before, settings = zoo.answers(model, X), model.get_params()
    zoo.fit(
        zoo.make(name, n_jobs=n_jobs, max_depth=2), many_rows, many_responses
    )  # nothing is left to compile
    if name == "tree":
        rows, responses = rng.normal(size=(300_000, 8)), rng.normal(size=300_000)
    else:
        rows, responses = many_rows, many_responses
        model.set_params(n_estimators=100_000 if name == "boosted" else 2000)
    interrupt(lambda: zoo.fit(model, rows, responses))
    zoo.assert_same_answers(zoo.answers(model, X), before)
    zoo.assert_same_answers(zoo.answers(zoo.fit(model.set_params(**settings), X, y), X), before)


@pytest.mark.parametrize("name", ["forest", "boosted"])
@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
def test_an_interrupted_question_leaves_the_model_whole(name):
    model = zoo.make(name, max_depth=1, n_jobs=2).fit(many_rows, many_responses)
    before = model.effective_sample_size(many_rows[:50])
    interrupt(lambda: [model.effective_sample_size() for _ in range(10_000)])
    assert_array_equal(model.effective_sample_size(many_rows[:50]), before)


class Fragile(SquaredLoss):
    calls = 0

    def gradient(self, y, raw):
        self.calls += 1
        if self.calls > 8:
            raise RuntimeError("a fault in the user's code")
        return raw - y


@each_kind
def test_a_failed_fit_leaves_the_previous_one_whole(name):
    model = zoo.fit(zoo.make(name), X, y)
    before = zoo.answers(model, X)
    with pytest.raises(ValueError, match="NaN"):
        zoo.fit(model, many_rows[:3], np.array([1, np.nan, 2]))
    with pytest.raises(ValueError, match="max_features"):
        zoo.fit(model.set_params(max_features=99), many_rows[:50], many_responses[:50])
    if name == "boosted":
        with pytest.raises(RuntimeError, match="user's code"):
            model.set_params(max_features=None, loss=Fragile(), n_estimators=50).fit(
                many_rows, many_responses
            )
    zoo.assert_same_answers(zoo.answers(model, X, before), before)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*zoo.ONE_OF_EACH, "forest quantile", "boosted classes"])
def test_one_model_serves_several_threads(name):
    model, barrier = zoo.fit(zoo.make(name, n_jobs=2), X, y), threading.Barrier(4)
    parts = [X[k::4] for k in range(4)]
    expected = [zoo.answers(copy.deepcopy(model), part) for part in parts]

    def ask(part):
        barrier.wait()  # all meet the model before it has remembered anything
        return zoo.answers(model, part)

    with ThreadPoolExecutor(4) as pool:
        for found, wanted in zip(pool.map(ask, parts), expected):
            zoo.assert_same_answers(found, wanted)


def fit_and_predict(name):
    model = zoo.make(name, max_depth=4, n_jobs=2)
    return zoo.fit(model, many_rows, many_responses).predict(many_rows)


def test_several_threads_fit_at_once():
    with ThreadPoolExecutor(4) as pool:
        for name, found in zip(zoo.ONE_OF_EACH * 2, pool.map(fit_and_predict, zoo.ONE_OF_EACH * 2)):
            assert_array_equal(found, fit_and_predict(name))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_a_child_process_fits_and_predicts(method):
    expected = [fit_and_predict(name) for name in zoo.ONE_OF_EACH]  # the parent's threads are running now
    model = zoo.make("forest").fit(X, y)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert_array_equal(pool.map_async(fit_and_predict, zoo.ONE_OF_EACH).get(300), expected)
        assert_array_equal(pool.apply_async(model.predict_weights, [X]).get(300), model.predict_weights(X))


def test_an_install_with_nowhere_to_cache_works(tmp_path):
    package, blocked = tmp_path / "treeweights_nb", tmp_path / "a file"
    shutil.copytree(
        Path(treeweights_nb.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    # Permissions do not stop root. A file in the place of each folder stops everybody.
    for place in [blocked, *(module.with_name("__pycache__") for module in package.rglob("__init__.py"))]:
        place.touch()
    DecisionTree().fit([1, 2], [10, 20]).save(tmp_path / "tree")
    files = set(tmp_path.rglob("*"))
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked / "cache"))
    code = "import treeweights_nb as t; print(t.__file__, t.load('tree').predict([2]))"
    run = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | places, capture_output=True
    )
    assert run.stdout.decode() == f"{package / '__init__.py'} [20.]\n", run.stderr
    assert set(tmp_path.rglob("*")) == files


class Witness(SquaredError):
    """A criterion that rides with the data, notes each arrival, and can end the worker that grows with it."""

    def __init__(self, folder, deaths=0):
        self._folder, self._deaths, self._home = folder, deaths, os.getpid()

    def __setstate__(self, state):
        vars(self).update(state)
        with open(self._folder / "arrivals", "a") as file:
            print(os.getpid(), file=file)

    def width(self, y):
        if os.getpid() != self._home:
            (self._folder / f"grew in {os.getpid()}").touch()
            for death in range(self._deaths):
                with contextlib.suppress(FileExistsError):  # only one worker can make each folder
                    (self._folder / f"death {death}").mkdir()
                    os._exit(1)
        return super().width(y)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def assert_same_forest(ours, theirs):
    for name, value in ours.fit_.write().items():
        assert_array_equal(value, theirs.fit_.write()[name], err_msg=name)


@pytest.mark.parametrize("name", ["forest", "forest classes", "forest honest", "causal"])
def test_a_cluster_grows_the_same_forest(name, client):
    local = zoo.fit(zoo.make(name), X, y)
    with joblib.parallel_config(backend="dask"):
        assert_same_forest(zoo.fit(zoo.make(name), X, y), local)


def grow_witnessed(folder, deaths):
    forest = RandomForest(n_estimators=60, criterion=Witness(folder, deaths), max_depth=8, random_state=0)
    local = RandomForest(n_estimators=60, max_depth=8, random_state=0).fit(many_rows, many_responses)
    with joblib.parallel_config(backend="dask"):
        assert_same_forest(forest.fit(many_rows, many_responses), local)
    return [int(file.name.split()[-1]) for file in folder.glob("grew in *")]


def test_each_worker_receives_the_data_once(client, tmp_path):
    growers = grow_witnessed(tmp_path, deaths=0)
    arrivals = list(map(int, (tmp_path / "arrivals").read_text().split()))
    assert sorted(arrivals) == sorted(growers) == sorted(client.run(os.getpid).values())


def test_a_forest_survives_workers_that_die(client, tmp_path):
    growers = grow_witnessed(tmp_path, deaths=2)
    assert len(set(growers) - set(client.run(os.getpid).values())) == 2


@pytest.mark.parametrize(
    "model",
    [
        DecisionTree(),
        RandomForest(n_estimators=2, sampling=None),
        GradientBoosting(
            n_estimators=1, learning_rate=1, max_leaf_nodes=None, min_samples_leaf=1, max_bins=None
        ),
    ],
    ids=["tree", "forest", "boosted"],
)
def test_a_tree_thousands_of_levels_deep(model, tmp_path):
    x = np.arange(3000.0)
    zigzag = x % 2  # the best cut always peels off one row
    model.fit(x, zigzag).save(tmp_path / "deep", training_data=True)
    assert model.trees_.depth() == len(x) - 1
    expected = zoo.answers(model, x[::500])
    for twin in load(tmp_path / "deep"), pickle.loads(pickle.dumps(model)):
        zoo.assert_same_answers(zoo.answers(twin, x[::500]), expected)
    assert_allclose(model.predict_weights(x, sparse=True) @ zigzag, zigzag, atol=1e-9)
    assert_allclose(model.predict(x), zigzag, atol=1e-9)
    assert len(export_text(model, max_depth=None).splitlines()) >= 2 * len(x) - 1


@each_kind
def test_input_past_a_limit_is_refused_before_it_is_read(name):
    model = zoo.fit(zoo.make(name), many_rows[:50, :1], many_responses[:50])
    extra = {"treatment": [0, 1]} if name == "causal" else {}
    tall, wide = np.broadcast_to(0.0, (MAX_ROWS + 1, 1)), np.broadcast_to(0.0, (2, MAX_COLUMNS + 1))
    tracemalloc.start()
    for rows in tall, wide:
        for call in model.predict, model.predict_weights, lambda rows: model.fit(rows, [0, 1], **extra):
            with pytest.raises(ValueError, match="the limit is"):
                call(rows)
    if name != "tree":
        with pytest.raises(ValueError, match="n_estimators must be at most"):
            model.set_params(n_estimators=2**20 + 1).fit([0, 1], [0, 1], **extra)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6
    with pytest.raises(ValueError, match="the limit is"):
        model.predict(csr_array((2, MAX_COLUMNS + 1)))


@each_kind
def test_results_past_a_limit_are_refused(name):
    x = np.zeros(1_000_000)
    model = zoo.fit(zoo.make(name, **{} if name == "tree" else {"n_estimators": 2}), x, x)
    for question in model.predict_weights, model.similarity:
        with pytest.raises(MemoryError, match="sparse=True"):
            question()
        with pytest.raises(MemoryError, match=r"limit of 2\*\*31 - 1"):
            question(sparse=True)
    with pytest.raises(MemoryError, match="fewer rows"):
        model.influence(x)
