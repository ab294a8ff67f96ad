"""Adopting a LightGBM model and listing the rows behind 100 predictions, against the time that it took to fit."""

import lightgbm

from benchmarks import workloads as data
from benchmarks.harness import OURS, THREADS, race
from treeweights_nb import from_model

N_TREES, N_QUERIES = 200, 100


def adoption_race(workload):
    X, y, queries = workload.X, workload.y, workload.X_test[:N_QUERIES]
    kind = lightgbm.LGBMClassifier if workload.classifies else lightgbm.LGBMRegressor

    def fit():
        return kind(n_estimators=N_TREES, n_jobs=THREADS, verbose=-1).fit(X, y)

    theirs = fit()
    calls = {OURS: lambda: from_model(theirs, X, y, n_jobs=THREADS).neighbors(queries), "LightGBM's fit": fit}
    return race("adopt, and explain 100 rows", f"{workload.name}, {N_TREES} trees", calls)


def run(quick):
    n = 20_000 if quick else 100_000
    for draw in data.friedman, data.categorical, data.classes:
        yield adoption_race(draw(n))
