"""Quantiles, criteria and gradient forests. Run as a script, it prints the coverage of intervals."""

import adaXT.random_forest
import numpy as np
from quantile_forest import RandomForestQuantileRegressor
from sklearn.metrics import mean_pinball_loss
from sklearn.tree import DecisionTreeRegressor

from benchmarks import workloads as data
from benchmarks.harness import OURS, THREADS, race
from benchmarks.numeric import numeric_tables
from treeweights_nb import Criterion, DecisionTree, RandomForest

LEVELS = [0.05, 0.5, 0.95]


class OwnSquaredError(Criterion):
    convex = True

    def score(self, total, weight):
        return total * total / weight


def quantile_races(workload, n_trees):
    X, y, queries = workload.X, workload.y, workload.X_test
    name = f"{workload.name}, {n_trees} trees"
    settings = {"n_estimators": n_trees, "min_samples_leaf": 5, "max_features": 1 / 3, "n_jobs": THREADS}
    ours = RandomForest("Quantile", random_state=0, **settings)
    peer = RandomForestQuantileRegressor(max_samples_leaf=None, random_state=0, **settings)

    def first_quantiles():
        ours.fit_.memo.clear()  # so that ordering the leaves is timed too
        return ours.predict(queries, quantile=LEVELS)

    def pinball(_, predicted):
        return np.mean([mean_pinball_loss(workload.y_test, p, alpha=q) for p, q in zip(predicted.T, LEVELS)])

    calls = {OURS: lambda: ours.fit(X, y), "quantile-forest": lambda: peer.fit(X, y)}
    yield race("quantile forest fit", name, calls)
    calls = {OURS: first_quantiles, "quantile-forest": lambda: peer.predict(queries, quantiles=LEVELS)}
    yield race("quantiles", name, calls, pinball)


def fit_race(work, workload, models):
    calls = {
        name: lambda model=model: model.fit(workload.X, workload.y) or model for name, model in models.items()
    }
    few = workload._replace(X_test=workload.X_test[:500], y_test=workload.y_test[:500])
    return race(
        work,
        workload.name,
        calls,
        lambda _, model: few.error(model.predict(few.X_test).reshape(len(few.y_test), -1)[:, 0]),
    )


def criterion_races(workload):
    forests = {
        name: RandomForest(
            n_estimators=20, criterion=criterion, min_samples_leaf=5, n_jobs=THREADS, random_state=0
        )
        for name, criterion in ((OURS, OwnSquaredError()), ("built-in", None))
    }
    yield fit_race("own criterion v built-in", workload, forests)
    for criterion in ("absolute_error", "poisson"):
        trees = {
            OURS: DecisionTree(criterion=criterion, n_jobs=THREADS, random_state=0),
            "scikit-learn": DecisionTreeRegressor(criterion=criterion, random_state=0),
        }
        shift = min(workload.y.min(), 0)
        yield fit_race(
            f"{criterion} tree fit",
            workload._replace(y=workload.y - shift, y_test=workload.y_test - shift),
            trees,
        )


def gradient_race(workload, n_trees):
    settings = {"n_estimators": n_trees, "min_samples_leaf": 20, "n_jobs": THREADS}
    forests = {
        OURS: RandomForest("Gradient", random_state=0, **settings),
        "adaXT": adaXT.random_forest.RandomForest("Gradient", seed=0, **settings),
    }
    return fit_race("gradient forest fit", workload, forests)


def run(quick):
    for workload in data.friedman(1000 if quick else 30_000), *numeric_tables(1 if quick else 3, 20_000):
        yield from quantile_races(workload, 100)
    for workload in data.friedman(5000 if quick else 20_000), *numeric_tables(1 if quick else 2, 20_000):
        yield from criterion_races(workload)
    for workload in data.friedman(1000, 5), *numeric_tables(1, 1000):
        yield gradient_race(workload, 10)


def interval_study():
    """The held-out coverage of 90% intervals on real tables."""
    for source in (
        ("ggplot2", "diamonds", "price"),
        ("AER", "CPS1988", "wage"),
        ("AER", "CPSSW8", "earnings"),
    ):
        table = data._table(*source, "Regression")
        for task in ("Regression", "Quantile"):
            low, high = (
                RandomForest(task, random_state=0).fit(table.X, table.y).predict_interval(table.X_test).T
            )
            print(
                f"{table.name}, {task}: covers {np.mean((low <= table.y_test) & (table.y_test <= high)):.1%}"
            )


if __name__ == "__main__":
    interval_study()
