"""What a new process pays: with an empty compile cache, and with a full one."""

import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks.harness import OURS, Result

TIMED = """
import time
import numpy as np, numba, sklearn.base
rng = np.random.default_rng(0)
X, y = rng.normal(size=(500, 5)), rng.normal(size=500)
started = time.perf_counter()
import treeweights_nb
model = treeweights_nb.{model}(n_estimators=10).fit(X, y)
model.predict(X), model.predict_weights(X)
print(time.perf_counter() - started)
"""
DEMO = """
import subprocess, sys, time
started = time.perf_counter()
subprocess.check_output([sys.executable, "-m", "treeweights_nb.demo", sys.argv[1] + "/demo.png"])
print(time.perf_counter() - started)
"""


def run(quick):
    programs = {
        f"{model}: import, fit, predict, weights": TIMED.format(model=model)
        for model in ("RandomForest", "GradientBoosting")
    }
    for name, program in (programs | ({} if quick else {"the demo, whole process": DEMO})).items():
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
            command = [sys.executable, "-c", program, cache]
            cold, *warm = (
                float(subprocess.check_output(command, env=environment)) for _ in range(2 if quick else 4)
            )
        yield Result("first call, empty cache", name, {OURS: cold}, {OURS: 0})
        yield Result("first call, full cache", name, {OURS: statistics.median(warm)}, {OURS: 0})
