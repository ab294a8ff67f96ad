"""Frames against arrays, growth with the number of rows, and saving and loading."""

import os
import pickle
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from benchmarks import workloads as data
from benchmarks.harness import OURS, THREADS, race
from treeweights_nb import GradientBoosting, RandomForest, load
from treeweights_nb.data.schema import read_table

SKLEARN = "scikit-learn"


def models(task, n_trees, **settings):
    settings |= {"random_state": 0, "n_jobs": THREADS}
    return {
        "forest": RandomForest(task, n_estimators=n_trees, **settings),
        "boosting": GradientBoosting(task, n_estimators=100, **settings),
    }


def fit_afresh(model, X, y):
    """A fit whose memory is not hidden by that of the one before."""
    return type(model)(**model.get_params()).fit(X, y)


def frames(quick):
    """The peer is ourselves, on the encoded array with its categorical columns declared. Level is 1."""
    numbers = data.friedman(10_000 if quick else 100_000)
    numbers = numbers._replace(X=pd.DataFrame(numbers.X).add_prefix("x"))
    for workload in [numbers, data.credit(), *([] if quick else [data.ames(), data.diamonds()])]:
        raw = workload.X.astype({name: str for name in workload.X.select_dtypes("category")})
        schema, array = read_table(raw)
        tables = {"pandas": raw} | (
            {} if quick else {"polars": pl.from_pandas(raw), "Arrow": pa.table(raw.to_dict("series"))}
        )
        n_trees = 10 if len(raw) > 5000 else 100
        declared = models(workload.task, n_trees, categorical_features=schema.n_levels > 0)
        for name, model in models(workload.task, n_trees).items():
            for library, table in tables.items():
                calls = {
                    OURS: partial(fit_afresh, model, table, workload.y),
                    "as an array": partial(fit_afresh, declared[name], array, workload.y),
                }
                yield race(f"{name} fit from a frame", f"{workload.name}, {library}", calls)


def growth(quick):
    """The peer is ourselves, on ten times the rows. Linear growth is 10."""
    small, large = (data.friedman(n // (10 if quick else 1)) for n in (100_000, 1_000_000))
    for name, model in models("Regression", 4).items():
        calls = {
            OURS: partial(fit_afresh, model, small.X, small.y),
            "ten times the rows": partial(fit_afresh, model, large.X, large.y),
        }
        yield race(f"{name} fit, growth with rows", small.name, calls)


def storage(quick):
    """Fully grown forests. Both sides flush to the disk, and the error is the file's size in MB."""
    n, n_trees = (5000, 20) if quick else (50_000, 40)
    for workload in data.friedman(n, 10), data.classes(n, 20), data.digits():
        peer = RandomForestClassifier if workload.classifies else RandomForestRegressor
        ours = models(workload.task, n_trees)["forest"].fit(workload.X, workload.y)
        theirs = peer(n_trees, random_state=0, n_jobs=THREADS).fit(workload.X, workload.y)
        with tempfile.TemporaryDirectory() as folder:
            paths = {name: Path(folder, name) for name in (OURS, SKLEARN)}
            saves = {OURS: partial(ours.save, paths[OURS]), SKLEARN: partial(dump, theirs, paths[SKLEARN])}
            yield race("forest save", workload.name, saves, partial(megabytes, paths))
            loads = {OURS: partial(load, paths[OURS]), SKLEARN: partial(undump, paths[SKLEARN])}
            yield race("forest load", workload.name, loads)


def megabytes(paths, name, _):
    return paths[name].stat().st_size / 1e6


def dump(model, path):
    with open(path, "wb") as file:
        pickle.dump(model, file, protocol=5)
        file.flush()
        os.fsync(file.fileno())


def undump(path):
    with open(path, "rb") as file:
        return pickle.load(file)


def run(quick):
    for races in frames, growth, storage:
        yield from races(quick)
