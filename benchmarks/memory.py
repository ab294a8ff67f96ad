"""The memory that a forest's fit adds at its peak.

Each fit has a process of its own. In a shared one it would reuse what earlier fits left in their threads' heaps.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import sklearn.ensemble

from benchmarks import workloads as data
from benchmarks.harness import OURS, THREADS, Result, _measure
from treeweights_nb import RandomForest

SKLEARN = "scikit-learn"


def fit_alone(who, workload, n_trees):
    """The seconds and the megabytes of one fit, after a small one has loaded the code."""
    settings = {"n_jobs": THREADS, "random_state": 0}
    if who == OURS:
        model = RandomForest(workload.task, **settings)
    else:
        kind = "Classifier" if workload.classifies else "Regressor"
        model, workload = getattr(sklearn.ensemble, f"RandomForest{kind}")(**settings), workload.as_codes()
    model.set_params(n_estimators=2).fit(workload.X[:1000], workload.y[:1000])
    return _measure(lambda: model.set_params(n_estimators=n_trees).fit(workload.X, workload.y))[:2]


def peaks(workload, n_trees, contestants=(OURS, SKLEARN)):
    seconds, megabytes = {}, {}
    for who in contestants:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds[who], megabytes[who] = process.submit(fit_alone, who, workload, n_trees).result()
    return Result("forest fit, peak memory", f"{workload.name}, {n_trees} trees", seconds, megabytes)


def run(quick):
    tables = list(data.real_tables())
    yield peaks(tables[-2], 100)
    if not quick:
        yield peaks(tables[-1], 100)
        yield peaks(data.classes(30_000, 20), 100)
        yield peaks(data.many_classes(10_000), 20)
        yield peaks(data.sparse_matrix(), 4, [OURS])
