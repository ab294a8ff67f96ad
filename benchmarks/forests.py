"""Fitting and predicting with trees and forests."""

from functools import partial

import numpy as np
import sklearn.ensemble
import sklearn.tree
import sklearnex.ensemble
import ydf
from sklearn.base import clone

from benchmarks import workloads as data
from benchmarks.harness import OURS, THREADS, race
from treeweights_nb import DecisionTree, RandomForest

SKLEARN, INTELEX, YDF = "scikit-learn", "intelex", "YDF"


def cases(quick):
    """Each workload, with its number of trees and its settings. Large data gets few trees, for the peers' sake."""
    third = {"max_features": 1 / 3, "min_samples_leaf": 5}
    n = 10_000 if quick else 100_000
    yield data.friedman(1000), 100, {}
    yield data.friedman(n), 20, third
    yield data.classes(n), 20, {}
    yield data.wide(), 40, {}
    yield data.diamonds().as_codes(), 20, {}
    yield data.digits(), 100, {}
    if quick:
        return
    yield data.friedman(n), 10, {}
    yield data.classes(1000), 100, {"criterion": "entropy"}
    yield data.classes(n, 30, n_classes=10), 20, {}
    for draw in (
        data.noise,
        data.tied,
        data.missing,
        data.heavy_tailed,
        data.several_outputs,
        data.categorical,
    ):
        yield draw(n), 20, third
    yield data.ames(), 100, {}
    yield data.credit(), 100, {}
    yield data.flights().as_codes(), 20, third
    yield data.friedman(1_000_000), 8, third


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


def forest_races(workload, n_trees, settings, quick):
    coded = workload.as_codes()
    name = f"{workload.name}, {n_trees} trees, leaf {settings.get('min_samples_leaf', 1)}"
    common = settings | {"n_estimators": n_trees, "n_jobs": THREADS, "random_state": 0}
    entrants = {
        OURS: (RandomForest(workload.task, **common), workload),
        SKLEARN: (peer_class(sklearn.ensemble, "RandomForest", workload)(**common), coded),
    }
    # Elsewhere intelex hands the work back to scikit-learn.
    if workload.y.ndim == 1 and "criterion" not in settings and not np.isnan(coded.X).any():
        entrants[INTELEX] = peer_class(sklearnex.ensemble, "RandomForest", workload)(**common), coded
    models = {}

    def fit(who):
        model, rows = entrants[who]
        return clone(model).fit(rows.X, rows.y)

    def held_out_error(who, model):
        models[who] = model
        return workload.error(model.predict(entrants[who][1].X_test))

    fitted = race("forest fit", name, {who: partial(fit, who) for who in entrants}, held_out_error)
    yield fitted.against("forest fit v scikit-learn", SKLEARN)
    if INTELEX in entrants:
        yield fitted.against("forest fit v intelex", INTELEX)

    # YDF cannot predict with trees of more than 65,535 nodes, and is slow to train on large tables.
    small_trees = len(workload.y) / settings.get("min_samples_leaf", 1) < 50_000
    with_ydf = not quick and workload.y.ndim == 1 and workload.X.size <= 2_000_000 and small_trees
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
    if coded is workload:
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
    for workload, n_trees, settings in cases(quick):
        yield from forest_races(workload, n_trees, settings, quick)
        if len(workload.y) < 1_000_000:
            yield tree_race(workload, settings)
