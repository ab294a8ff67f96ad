"""Fitting and predicting with trees and forests."""

from functools import partial

import numpy as np
import sklearn.ensemble
import sklearn.tree
import sklearnex.ensemble
import ydf
from sklearn.base import clone

from benchmarks import memory
from benchmarks import workloads as data
from benchmarks.harness import OURS, THREADS, race
from treeweights_nb import DecisionTree, RandomForest

SKLEARN, INTELEX, YDF = "scikit-learn", "intelex", "YDF"


THIRD = {"max_features": 1 / 3, "min_samples_leaf": 5}


def real_cases(quick):
    """Real tables, with each library's defaults. Large ones get fewer trees, for the peers' sake."""
    tables = list(data.real_tables())
    for table in tables[1:6:2] if quick else [*tables, data.digits(), data.credit(), data.ames()]:
        yield table, int(np.clip(1_000_000 // len(table.y), 20, 100))


def shapes(quick):
    """Synthetic tables: the name under which each is summed up, the workload, its number of trees and its settings."""
    n = 5000 if quick else 20_000
    yield "continuous", data.friedman(5 * n), 10, THIRD
    yield "indicators", data.indicators(n), 40, {}
    yield "many classes", data.many_classes(n), 20, {}
    yield "many outputs", data.many_outputs(n // 2), 10, {}
    yield "sparse", data.sparse_matrix(n, n // 4), 4, {}
    if quick:
        return
    yield "continuous", data.friedman(1000), 100, {}
    yield "continuous", data.classes(5 * n), 10, {}
    yield "continuous", data.wide(), 40, {}
    yield "indicators", data.indicators(n // 2, "Regression"), 10, {}
    yield "genotypes", data.genotypes(), 100, {}


def peer_class(module, prefix, workload):
    return getattr(module, prefix + ("Classifier" if workload.classifies else "Regressor"))


def train_ydf(workload, n_trees, settings):
    """YDF's forest with the same settings, and a function that puts rows into the form it reads."""

    def columns(X):
        return {f"x{j}": np.ascontiguousarray(column, np.float32) for j, column in enumerate(X.T)}

    d = workload.X.shape[1]
    learner = ydf.RandomForestLearner(
        label="y",
        task=ydf.Task.CLASSIFICATION if workload.classifies else ydf.Task.REGRESSION,
        num_trees=n_trees,
        max_depth=-1,
        min_examples=settings.get("min_samples_leaf", 1),
        num_candidate_attributes=int(d**0.5 if workload.classifies else d * settings.get("max_features", 1)),
        winner_take_all=False,
        compute_oob_performances=False,
        num_threads=THREADS,
    )
    return learner.train(columns(workload.X) | {"y": workload.y}, verbose=0), columns


def forest_races(kind, workload, n_trees, settings, quick):
    coded = workload.as_codes()
    is_dense = isinstance(coded.X, np.ndarray)
    name = f"{workload.name}, {n_trees} trees, leaf {settings.get('min_samples_leaf', 1)}"
    common = settings | {"n_estimators": n_trees, "n_jobs": THREADS, "random_state": 0}
    entrants = {
        OURS: (RandomForest(workload.task, **common), workload),
        SKLEARN: (peer_class(sklearn.ensemble, "RandomForest", workload)(**common), coded),
    }
    # Elsewhere intelex hands the work back to scikit-learn.
    if workload.y.ndim == 1 and is_dense and not np.isnan(coded.X).any():
        entrants[INTELEX] = peer_class(sklearnex.ensemble, "RandomForest", workload)(**common), coded
    models = {}

    def fit(who):
        model, rows = entrants[who]
        return clone(model).fit(rows.X, rows.y)

    def held_out_error(who, model):
        models[who] = model
        return workload.error(model.predict(entrants[who][1].X_test))

    fitted = race("forest fit", name, {who: partial(fit, who) for who in entrants}, held_out_error)
    yield fitted.against("forest fit v scikit-learn" if kind == "real" else f"forest fit, {kind}", SKLEARN)
    if INTELEX in entrants:
        yield fitted.against("forest fit v intelex", INTELEX)

    # YDF cannot predict with trees of more than 65,535 nodes, and is slow to train on large tables.
    small_trees = len(workload.y) / settings.get("min_samples_leaf", 1) < 50_000
    with_ydf = not quick and workload.y.ndim == 1 and is_dense and coded.X.size <= 500_000 and small_trees
    with_ydf = with_ydf and kind in ("real", "continuous")
    engine, columns = train_ydf(coded, n_trees, settings) if with_ydf else (None, None)

    def predictions(some):
        calls = {who: partial(model.predict, entrants[who][1].X_test[some]) for who, model in models.items()}
        if engine:
            calls[YDF] = partial(engine.predict, columns(coded.X_test[some]), num_threads=THREADS)
        return calls

    predicted = race("forest predict", name, predictions(slice(None)))
    yield predicted.against("forest predict v scikit-learn", SKLEARN)
    if len(predicted.seconds) > 2:
        yield predicted.against("forest predict v intelex, YDF", INTELEX, YDF)
    if coded is workload and is_dense:
        yield race("forest predict, one row", name, predictions(slice(1)))


def tree_race(workload, settings):
    coded, settings = workload.as_codes(), settings | {"max_features": None, "random_state": 0}
    ours = DecisionTree(workload.task, n_jobs=THREADS, **settings)
    peer = peer_class(sklearn.tree, "DecisionTree", workload)(**settings)
    return race(
        "tree fit",
        f"{workload.name}, leaf {settings.get('min_samples_leaf', 1)}",
        {
            OURS: lambda: clone(ours).fit(workload.X, workload.y),
            SKLEARN: lambda: clone(peer).fit(coded.X, coded.y),
        },
        lambda who, model: workload.error(model.predict((workload if who == OURS else coded).X_test)),
    )


def run(quick):
    for table, n_trees in real_cases(quick):
        yield from forest_races("real", table, n_trees, {}, quick)
        yield tree_race(table, {})
    for kind, workload, n_trees, settings in shapes(quick):
        yield from forest_races(kind, workload, n_trees, settings, quick)
        if kind == "continuous" and workload.X.size <= 2_000_000:
            yield tree_race(workload, settings)
    yield from memory.run(quick)
