"""The analyst's calls, at 1,000 and 20,000 rows. Memory is what a call adds to the fitted model."""

import numpy as np
import shap
from sklearn import inspection
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import KNNImputer
from xgboost import DMatrix, XGBRegressor

from benchmarks import workloads as data
from benchmarks.harness import OURS, THREADS, race
from treeweights_nb import GradientBoosting, RandomForest, explain

SETTINGS = {"n_jobs": THREADS, "random_state": 0}


def afresh(call, forest):
    """Run `call` without the results that the forest remembers from the last time."""

    def run():
        forest.fit_.memo.clear()
        return call(forest)

    return run


def forest_calls(workload):
    forest = RandomForest(workload.task, **SETTINGS).fit(workload.X, workload.y)
    calls = {
        "neighbors, 1,000 rows": lambda forest: forest.neighbors(workload.X_test[:1000]),
        "label_issues": explain.label_issues,
        "outlier_scores": explain.outlier_scores,
        "prototypes": explain.prototypes,
        "embed": explain.embed,
        "permutation_importance": explain.permutation_importance,
        "novelty, 1,000 rows": lambda forest: explain.novelty(forest, workload.X_test[:1000]),
        "shap_values, 16 rows": lambda forest: explain.shap_values(forest, workload.X_test[:16]),
    }
    for work, call in calls.items():
        yield race(work, workload.name, {OURS: afresh(call, forest)})


def twin_forests(workload, n_trees, min_leaf):
    settings = {"n_estimators": n_trees, "min_samples_leaf": min_leaf, **SETTINGS}
    peer = (RandomForestClassifier if workload.classifies else RandomForestRegressor)(**settings)
    return (model.fit(workload.X, workload.y) for model in (RandomForest(workload.task, **settings), peer))


def forest_shap(workload, n_trees, min_leaf, n_rows):
    """The shap package runs on one thread, and builds its explainer outside the race."""
    ours, peer = twin_forests(workload, n_trees, min_leaf)
    explainer, rows = shap.TreeExplainer(peer), workload.X_test[:n_rows]
    calls = {
        OURS: lambda: explain.shap_values(ours, rows),
        "shap": lambda: explainer.shap_values(rows, check_additivity=False),
    }
    return race("SHAP of a forest", f"{workload.name}, {n_trees} trees, {n_rows} rows", calls)


def boosting_shap(workload, n_rows):
    ours = GradientBoosting(n_estimators=100, **SETTINGS).fit(workload.X, workload.y)
    shape = {"max_depth": 0, "max_leaves": 31, "grow_policy": "lossguide", "min_child_weight": 20}
    peer = XGBRegressor(learning_rate=0.1, **shape, **SETTINGS).fit(workload.X, workload.y).get_booster()
    rows = workload.X_test[:n_rows]
    calls = {
        OURS: lambda: explain.shap_values(ours, rows),
        "XGBoost": lambda: peer.predict(DMatrix(rows), pred_contribs=True),
    }
    return race("SHAP of boosting", f"{workload.name}, {n_rows:,} rows", calls)


def shuffling(workload):
    """scikit-learn shuffles held-out rows once. It gets as many as each of our trees has out of bag."""
    ours, peer = twin_forests(workload, 100, 5)
    held_out = (part[: int(len(workload.X) / np.e)] for part in (workload.X_test, workload.y_test))
    arguments = (peer, *held_out)
    calls = {
        OURS: lambda: explain.permutation_importance(ours),
        "scikit-learn": lambda: inspection.permutation_importance(*arguments, n_repeats=1),
    }
    return race("permutation importance", workload.name, calls)


def imputation(workload, n_rows):
    """A tenth of the standardised cells are hidden. The error is their mean squared error."""
    rows = workload.X[:n_rows]
    truth = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    hidden = np.random.default_rng(data.SEED).random(truth.shape) < 0.1
    X, name = np.where(hidden, np.nan, truth), f"{workload.name}, {n_rows:,} rows"
    calls = {
        OURS: lambda: explain.ProximityImputer(**SETTINGS).fit_transform(X),
        "KNNImputer": lambda: KNNImputer().fit_transform(X),
    }
    return race("imputation", name, calls, lambda _, filled: np.mean((filled - truth)[hidden] ** 2))


def run(quick):
    yield from forest_calls(data.friedman(1000))
    yield from forest_calls(data.classes(1000, 20))
    yield forest_shap(data.friedman(1000), 100, 1, 100)
    yield forest_shap(data.friedman(1000), 100, 1, 1)
    yield forest_shap(data.digits(), 100, 1, 50)
    yield boosting_shap(data.friedman(1000), 1000)
    yield shuffling(data.friedman(1000))
    yield imputation(data.classes(1000, 20), 1000)
    if quick:
        return
    yield from forest_calls(data.friedman(20_000))
    yield from forest_calls(data.credit())
    yield forest_shap(data.diamonds().as_codes(), 10, 1, 16)
    yield boosting_shap(data.diamonds().as_codes(), 3000)
    yield shuffling(data.credit().as_codes())
    yield imputation(data.diamonds().as_codes(), 1000)
    yield imputation(data.diamonds().as_codes(), 10_000)
