"""Every remaining public call, from arrays and frames, at three sizes. These have no peer to race."""

import pandas as pd

from benchmarks import workloads as data
from benchmarks.harness import OURS, THREADS, race
from treeweights_nb import GradientBoosting, RandomForest

N_QUERIES = 1000


def calls(forest, boosted, X, y):
    """Each call, on the queries `X`. The calibration and lookups that a model keeps are made anew each time."""

    def afresh(model, call):
        model.fit_.memo.clear()
        return call()

    return {
        "predict": lambda: forest.predict(X),
        "predict, with errors": lambda: forest.predict(X, return_std=True),
        "predict_interval": lambda: afresh(forest, lambda: forest.predict_interval(X)),
        "predict_cdf": lambda: forest.predict_cdf(X, [10, 15, 20]),
        "sample": lambda: forest.sample(X, 100, random_state=0),
        "predict_local_linear": lambda: forest.predict_local_linear(X),
        "predict_weights": lambda: forest.predict_weights(X, sparse=True),
        "similarity": lambda: forest.similarity(X),
        "similarity_operator": lambda: forest.similarity_operator(X) @ y,
        "effective_sample_size": lambda: forest.effective_sample_size(X),
        "neighbors": lambda: forest.neighbors(X),
        "boosting staged_predict": lambda: list(boosted.staged_predict(X)),
        "boosting similarity": lambda: boosted.similarity(X),
        "boosting influence, 8 rows": lambda: afresh(boosted, lambda: boosted.influence(X[:8])),
    }


def run(quick):
    for n in (1000,) if quick else (1000, 100_000, 1_000_000):
        workload = data.friedman(n, 10)
        for form, wrap in ("array", lambda X: X), ("frame", lambda X: pd.DataFrame(X).add_prefix("x")):
            X, name = wrap(workload.X), f"{workload.name}, {form}"
            settings = {"n_estimators": 20, "n_jobs": THREADS, "random_state": 0}
            forest = RandomForest(sampling="honest_tree", min_samples_leaf=5, **settings).fit(X, workload.y)
            boosted = GradientBoosting(**settings).fit(X, workload.y)
            queries = wrap(workload.X_test[:N_QUERIES]), workload.y_test[:N_QUERIES]
            for call_name, call in calls(forest, boosted, *queries).items():
                yield race("other calls: 20 trees, 1,000 queries", f"{call_name}; {name}", {OURS: call})
