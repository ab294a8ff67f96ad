"""Quantiles, causal forests and criteria. Run as a script, it prints the coverage and error studies."""

import adaXT.random_forest
import econml.grf
import numpy as np
from quantile_forest import RandomForestQuantileRegressor
from sklearn.metrics import mean_pinball_loss
from sklearn.tree import DecisionTreeRegressor

from benchmarks import workloads as data
from benchmarks.harness import OURS, THREADS, race
from treeweights_nb import Criterion, DecisionTree, RandomForest
from treeweights_nb.causal import CausalForest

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


def trial(n, d, seed):
    """Wager and Athey's design: features, response, treatment, and 1,000 new points with their effects."""
    rng = np.random.default_rng(seed)
    X, treated = rng.uniform(size=(n + 1000, d)), rng.integers(2, size=n)
    effect = np.prod(1 + 1 / (1 + np.exp(-20 * (X[:, :2] - 1 / 3))), axis=1)
    return X[:n], (treated - 0.5) * effect[:n] + rng.normal(size=n), treated, X[n:], effect[n:]


def causal_races(n, d, n_trees):
    (X, y, treated, queries, effect), name = trial(n, d, data.SEED), f"trial {n:,} x {d}, {n_trees} trees"
    ours, peer = (
        kind(n_estimators=n_trees, n_jobs=THREADS, random_state=0)
        for kind in (CausalForest, econml.grf.CausalForest)
    )
    calls = {OURS: lambda: ours.fit(X, y, treated), "econml": lambda: peer.fit(X, treated, y)}
    yield race(
        "causal forest fit", name, calls, lambda _, f: np.mean((f.predict(queries).ravel() - effect) ** 2)
    )
    calls = {
        OURS: lambda: ours.predict(queries, return_std=True),
        "econml": lambda: peer.predict_and_var(queries),
    }
    yield race("effects with errors", name, calls)


def fit_race(work, workload, models):
    calls = {
        name: lambda model=model: model.fit(workload.X, workload.y) or model for name, model in models.items()
    }
    few = workload._replace(X_test=workload.X_test[:500], y_test=workload.y_test[:500])
    return race(
        work,
        workload.name,
        calls,
        lambda _, model: few.error(model.predict(few.X_test).reshape(500, -1)[:, 0]),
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
    yield from quantile_races(data.friedman(1000), 100)
    yield from causal_races(1000, 6, 400)
    yield from criterion_races(data.friedman(5000))
    yield gradient_race(data.friedman(1000, 5), 10)
    if quick:
        return
    yield from quantile_races(data.friedman(100_000), 100)
    yield from quantile_races(data.diamonds().as_codes(), 100)
    yield from causal_races(5000, 2, 2000)
    yield from causal_races(5000, 6, 2000)
    yield from causal_races(100_000, 20, 100)
    yield from criterion_races(data.friedman(100_000))
    yield from criterion_races(data.diamonds().as_codes())
    yield gradient_race(data.friedman(5000, 5), 10)


def causal_study(d, n_seeds=10):
    """Mean squared error, and the coverage of 95% intervals, beside econml's on the same data."""
    scores = []
    for seed in range(n_seeds):
        X, y, treated, queries, effect = trial(5000, d, 100 + seed)
        ours = CausalForest(random_state=seed).fit(X, y, treated).predict(queries, return_std=True)
        peer = econml.grf.CausalForest(2000, random_state=seed).fit(X, treated, y)
        mean, variance = (array.ravel() for array in peer.predict_and_var(queries))
        both = (ours, (mean, np.sqrt(variance)))
        scores.append([(np.mean((m - effect) ** 2), np.mean(abs(m - effect) < 1.96 * s)) for m, s in both])
    for name, (error, covered) in zip((OURS, "econml"), np.mean(scores, axis=0)):
        print(f"trial, d = {d}, {name}: mean squared error {error:.4f}, coverage {covered:.1%}", flush=True)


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
    causal_study(2)
    causal_study(6)
