"""The auditor's calls. Where the obvious way is affordable, it runs beside them."""

import numpy as np
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import workloads as data
from benchmarks.harness import OURS, THREADS, race
from benchmarks.numeric import numeric_tables
from treeweights_nb import GradientBoosting, RandomForest, explain

SETTINGS = {"n_jobs": THREADS, "random_state": 0}


def values(model, workload):
    X, y = workload.X_test[:1000], workload.y_test[:1000]
    calls = {
        OURS: lambda: explain.row_values(model, X, y),
        "dense influence": lambda: (y - model.predict(X)) @ model.influence(X) / len(y),
    }
    return race("row_values, 1,000 rows", f"{workload.name}, {type(model).__name__}", calls)


def novelty(model, workload):
    """Both start from nothing. The error is the share of rows, moved by their range in one column, that pass."""
    X = workload.X_test[:1000].copy()
    X[:, 0] += np.ptp(workload.X[:, 0])

    def ours():
        model.fit_.memo.clear()
        return explain.novelty(model, X) > 0.95

    def peer():
        detector = LocalOutlierFactor(novelty=True, contamination=0.05, n_jobs=THREADS)
        return make_pipeline(StandardScaler(), detector).fit(workload.X).predict(X) < 0

    name, calls = f"{workload.name}, {type(model).__name__}", {OURS: ours, "scikit-learn": peer}
    return race("novelty, 1,000 rows", name, calls, lambda _, is_flagged: 1 - is_flagged.mean())


def neighbours(forest, workload):
    X, labels = workload.X_test[:1000], np.arange(len(workload.X)) % 50
    calls = {
        OURS: lambda: forest.neighbors(X, by=labels),
        "dense weights": lambda: forest.predict_weights(X) @ np.eye(50)[labels],
    }
    yield race("neighbors by label, 1,000 rows", workload.name, calls)
    yield race(
        "neighbors with errors, 1,000 rows",
        workload.name,
        {OURS: lambda: forest.neighbors(X, return_std=True)},
    )
    yield race(
        "trees_needed, 1,000 rows", workload.name, {OURS: lambda: explain.trees_needed(forest, X, share=0.5)}
    )


def run(quick):
    for workload in data.friedman(5000 if quick else 20_000), *numeric_tables(1 if quick else 2, 20_000):
        forest = RandomForest(**SETTINGS).fit(workload.X, workload.y)
        yield from neighbours(forest, workload)
        for model in (forest, GradientBoosting(n_estimators=100, **SETTINGS).fit(workload.X, workload.y)):
            yield values(model, workload)
            yield novelty(model, workload)
