"""What a new process pays: with an empty compile cache, and with a full one.

Run as a script, it lists the seconds that each kernel and helper takes to compile.
"""

import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import treeweights_nb
from benchmarks import workloads
from benchmarks.harness import OURS, Result

MODELS = "RandomForest", "GradientBoosting"
TIMED = """
import pickle, sys, time
import numpy as np, numba, sklearn.base
with open(sys.argv[1] + "/rows.pkl", "rb") as file:
    X, y = pickle.load(file)
started = time.perf_counter()
import treeweights_nb
{work}
print(time.perf_counter() - started)
"""
FIT = "model = treeweights_nb.{model}(n_estimators=10).fit(X, y); model.predict(X), model.predict_weights(X)"
LOAD = "treeweights_nb.load(sys.argv[1] + '/{model}.npz').predict(X)"
# A function's own time leaves out that of the helpers which are compiled while it waits.
PROFILE = """
from collections import Counter
from numba.core import event
with event.install_recorder("numba:compile") as recorder:
    {work}
own, waiting = Counter(), []
for (before, _), (now, happened) in zip(recorder.buffer[:1] + recorder.buffer, recorder.buffer):
    if waiting:
        own[waiting[-1]] += now - before
    function = happened.data["dispatcher"].py_func
    waiting.append(function.__module__ + "." + function.__name__) if happened.is_start else waiting.pop()
for name, seconds in own.most_common(25):
    print("%6.2f  %s" % (seconds, name))
"""


def prepare(folder, workload):
    """Write the rows, and a fitted model of each kind, for the programs to read."""
    X, y = workload.X[:500], 1.0 * workload.y[:500]
    Path(folder, "rows.pkl").write_bytes(pickle.dumps((X, y)))
    for model in MODELS:
        fitted = getattr(treeweights_nb, model)(n_estimators=10).fit(X, y)
        fitted.save(Path(folder, f"{model}.npz"))


def outputs(work, folder, n_runs):
    """What `work` prints in some new processes, the first of which finds the cache empty."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-c", TIMED.format(work=work), folder]
        return [subprocess.check_output(command, env=environment, text=True) for _ in range(n_runs)]


def run(quick):
    for workload in [workloads.friedman(500, 5), next(workloads.real_tables())][: 1 if quick else 2]:
        with tempfile.TemporaryDirectory() as folder:
            prepare(folder, workload)
            for model in MODELS:
                for what, work in ("fit, predict, weights", FIT), ("load, predict", LOAD):
                    cold, *warm = map(float, outputs(work.format(model=model), folder, 2 if quick else 3))
                    name = f"{model}: import, {what}; {workload.name.split()[0]}"
                    yield Result("first call, empty cache", name, {OURS: cold}, {OURS: 0})
                    yield Result("first call, full cache", name, {OURS: statistics.median(warm)}, {OURS: 0})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        prepare(folder, workloads.friedman(500, 5))
        for model in MODELS:
            print(
                f"{model}, and last its total",
                *outputs(PROFILE.format(work=FIT.format(model=model)), folder, 1),
                sep="\n",
            )
