"""Weights and similarity, sparse and dense."""

import adaXT.random_forest
import numpy as np
from forestgeom import Proximity
from scipy.sparse import csr_array
from sklearn.ensemble import RandomForestRegressor

from benchmarks import workloads as data
from benchmarks.harness import OURS, THREADS, race
from benchmarks.numeric import numeric_tables
from treeweights_nb import RandomForest


class ApplyAndSciPy:
    """The do-it-yourself route. The training side is prepared once, outside the race, as forestgeom's is."""

    def __init__(self, forest, X):
        self.forest = forest
        self.roots = np.cumsum([0, *(tree.tree_.node_count for tree in forest.estimators_)])
        counts = np.column_stack([np.bincount(rows, minlength=len(X)) for rows in forest.estimators_samples_])
        filling = self.reached(X, counts.astype(float)).T.tocsr()
        filling.eliminate_zeros()
        filling.data /= filling.sum(axis=1).repeat(np.diff(filling.indptr)) * forest.n_estimators
        self.filling = filling

    def reached(self, X, values=1.0):
        nodes = self.forest.apply(X) + self.roots[:-1]
        indptr = np.arange(0, nodes.size + 1, nodes.shape[1], dtype=np.int32)
        entries = np.broadcast_to(values, nodes.shape).ravel(), nodes.ravel().astype(np.int32), indptr
        return csr_array(entries, shape=(len(X), self.roots[-1]))

    def weights(self, X):
        return self.reached(X) @ self.filling

    def similarity(self, X0, X1):
        return self.reached(X0, 1 / self.forest.n_estimators) @ self.reached(X1).T


def sparse_races(workload, n_trees, min_leaf):
    X, y, queries = workload.X, workload.y, workload.X_test
    name = f"{workload.name}, {n_trees} trees, leaf {min_leaf}"
    settings = {
        "n_estimators": n_trees,
        "min_samples_leaf": min_leaf,
        "max_features": 1 / 3,
        "n_jobs": THREADS,
    }
    ours = RandomForest(random_state=0, **settings).fit(X, y)
    geometry = Proximity(RandomForestRegressor(random_state=0, **settings), weight_scheme="gap").fit(X, y)
    by_hand = ApplyAndSciPy(geometry.forest_.estimator, X)
    calls = {
        OURS: lambda: ours.predict_weights(queries, sparse=True),
        "forestgeom": lambda: geometry.transform(queries),
        "apply + SciPy": lambda: by_hand.weights(queries),
    }
    yield race("sparse weights", name, calls, lambda _, W: workload.error(W @ y))
    calls = {
        OURS: lambda: ours.similarity(queries, X, sparse=True),
        "apply + SciPy": lambda: by_hand.similarity(queries, X),
    }
    yield race("sparse similarity", name, calls)
    calls = {
        OURS: lambda: ours.weight_operator(queries) @ y,
        "apply + SciPy": lambda: by_hand.reached(queries) @ (by_hand.filling @ y),
    }
    yield race("weight operator", name, calls)
    yield race(
        "apply",
        name,
        {OURS: lambda: ours.apply(queries), "scikit-learn": lambda: by_hand.forest.apply(queries)},
    )
    yield race("top 10 weights", name, {OURS: lambda: ours.predict_weights(queries, sparse=True, top_k=10)})
    yield race("influence, 100 rows", name, {OURS: lambda: ours.influence(queries[:100])})


def dense_races(workload, n_queries, n_trees, with_adaxt):
    X, y, queries = workload.X, workload.y, workload.X_test[:n_queries]
    name = f"{workload.name}, {len(queries):,} queries, {n_trees} trees"
    ours = RandomForest(n_estimators=n_trees, min_samples_leaf=5, n_jobs=THREADS, random_state=0).fit(X, y)
    calls = {
        "weights": lambda model: model.predict_weights(queries),
        "similarity": lambda model: model.similarity(queries, X),
    }
    if with_adaxt:
        peer = adaXT.random_forest.RandomForest(
            "Regression", n_estimators=n_trees, min_samples_leaf=5, n_jobs=THREADS
        )
        peer.fit(X, y)
    for what, call in calls.items():
        entrants = {OURS: lambda call=call: call(ours)}
        if with_adaxt:
            yield race("dense v adaXT", f"{what}, {name}", entrants | {"adaXT": lambda call=call: call(peer)})
        else:
            yield race(
                "dense v np.ones",
                f"{what}, {name}",
                entrants | {"np.ones": lambda: np.ones((len(queries), len(X)))},
            )


def run(quick):
    for workload in data.friedman(1000 if quick else 50_000), *numeric_tables(1 if quick else 3, 20_000):
        yield from sparse_races(workload, 100, 5)
    for workload in data.friedman(1000, 10), *numeric_tables(1, 1000):
        yield from dense_races(workload, 200, 20, with_adaxt=True)
    for workload in (
        data.friedman(10_000 if quick else 100_000, 10),
        *numeric_tables(1 if quick else 2, 50_000),
    ):
        yield from dense_races(workload, 1000, 100, with_adaxt=False)
