"""Fitting, predicting and weights with gradient boosting."""

from functools import partial
from typing import NamedTuple

import catboost
import lightgbm
import numpy as np
import sklearn.ensemble
import xgboost
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import log_loss, mean_pinball_loss
from threadpoolctl import threadpool_limits

from benchmarks import workloads as data
from benchmarks.harness import OURS, THREADS, race
from treeweights_nb.boosting import GradientBoosting

LIGHTGBM, XGBOOST, SKLEARN, CATBOOST = PEERS = "LightGBM", "XGBoost", "scikit-learn", "CatBoost"
LEAVES, MIN_LEAF, BINS, RATE = 31, 20, 255, 0.1


class Case(NamedTuple):
    workload: data.Workload
    n_stages: int = 100
    quantile: float | None = None  # 0.5 stands for the absolute error
    peers: tuple[str, ...] = PEERS

    @property
    def name(self):
        loss = {None: "", 0.5: ", absolute error"}.get(self.quantile, f", quantile {self.quantile}")
        return f"{self.workload.name}, {self.n_stages} stages{loss}"


def _from_matrix(name, X, signal, dense, n_test=2000):
    """Two classes whose log odds follow `signal`. The first rows are held out."""
    odds = 3 * (signal - np.median(signal)) / signal.std()
    y = 1 * (np.random.default_rng(data.SEED).random(len(signal)) < expit(odds))
    X = X.toarray() if dense else sparse.csr_matrix(X)  # the form that every peer takes
    name = f"{name} {len(y) - n_test:,} x {X.shape[1]:,}"
    return data.Workload(name, "Classification", X[n_test:], y[n_test:], X[:n_test], y[:n_test])


def indicators(n):
    """Twenty-five categories of twenty unequal levels, one-hot encoded into a dense table."""
    rng, shares = np.random.default_rng(data.SEED), 1 / np.arange(1, 21)
    columns = 20 * np.arange(25) + rng.choice(20, (n + 2000, 25), p=shares / shares.sum())
    X = sparse.csr_array((np.ones(columns.size), columns.ravel(), np.arange(0, columns.size + 1, 25)))
    return _from_matrix("indicators", X, X @ rng.laplace(size=500), dense=True)


def tf_idf(n, d=5000):
    """Documents of eighty words that follow Zipf's law, made dense."""
    rng, shares = np.random.default_rng(data.SEED), 1 / np.arange(10, d + 10)
    words = rng.choice(d, (n + 2000) * 80, p=shares / shares.sum())
    counts = sparse.csr_array((np.ones(len(words)), (np.arange(len(words)) // 80, words)), (n + 2000, d))
    X = TfidfTransformer().fit_transform(counts)
    return _from_matrix("TF-IDF", X, X @ (rng.normal(size=d) * (rng.random(d) < 0.1)), dense=True)


def scattered(n=200_000, d=50_000):
    """A sparse matrix with one cell in two thousand filled, and no two values alike."""
    rng = np.random.default_rng(data.SEED)
    X = sparse.random_array((n + 2000, d), density=5e-4, format="csr", rng=rng)
    return _from_matrix("sparse", X, X @ rng.normal(size=d) ** 5, dense=False)


def real_case(workload):
    """Fewer stages if each has a tree for every class."""
    return Case(workload, 25 if workload.classifies and len(np.unique(workload.y)) > 2 else 100)


def cases(quick):
    """At least half are real tables. scikit-learn and CatBoost sit out where they would take minutes."""
    n, tables, quickest = 20_000 if quick else 100_000, list(data.real_tables()), (LIGHTGBM, XGBOOST)
    yield from map(real_case, tables[::2] if quick else tables)
    yield Case(data.friedman(n))
    yield Case(indicators(n // 2), 50, peers=quickest)
    yield Case(data.diamonds(), 50, quantile=0.5)
    if quick:
        return
    yield Case(data.ames())
    yield Case(data.credit())
    yield Case(data.ames(), quantile=0.9, peers=quickest)
    yield Case(data.flights(), 50, peers=quickest)
    yield Case(data.friedman(1000))
    yield Case(data.classes(n), 50)
    yield Case(data.categorical(n), 50, peers=quickest)
    yield Case(data.wide(), 10, peers=quickest)
    yield Case(tf_idf(10_000), 20, peers=quickest)
    yield Case(scattered(), 5, peers=())  # for its time and memory; LightGBM would outlast the suite


def losses(quantile):
    """Each library's words for the loss. By default they agree already."""
    if quantile is None:
        return {name: {} for name in (OURS, *PEERS)}
    if quantile == 0.5:
        return {
            OURS: {"loss": "absolute_error"},
            LIGHTGBM: {"objective": "l1"},
            XGBOOST: {"objective": "reg:absoluteerror"},
            SKLEARN: {"loss": "absolute_error"},
            CATBOOST: {"loss_function": "MAE"},
        }
    return {
        OURS: {"loss": "quantile", "quantile": quantile},
        LIGHTGBM: {"objective": "quantile", "alpha": quantile},
        XGBOOST: {"objective": "reg:quantileerror", "quantile_alpha": quantile},
        SKLEARN: {"loss": "quantile", "quantile": quantile},
        CATBOOST: {"loss_function": f"Quantile:alpha={quantile}"},
    }


def categories(workload):
    return list(workload.X.select_dtypes("category")) if hasattr(workload.X, "columns") else []


def new_catboost(workload, **settings):
    model = catboost.CatBoostClassifier if workload.classifies else catboost.CatBoostRegressor
    quiet = {"verbose": 0, "allow_writing_files": False}
    return model(cat_features=tuple(categories(workload)) or None, thread_count=THREADS, **quiet, **settings)


def contestants(case):
    """Unfitted models with equal trees, leaves, bins and threads, and native categories."""
    workload, loss = case.workload, losses(case.quantile)
    kind = "Classifier" if workload.classifies else "Regressor"
    shared = {"n_estimators": case.n_stages, "learning_rate": RATE, "n_jobs": THREADS}
    limits = {"max_leaf_nodes": LEAVES, "min_samples_leaf": MIN_LEAF, "max_bins": BINS}
    models = {
        OURS: GradientBoosting(workload.task, **shared, **limits, **loss[OURS]),
        LIGHTGBM: getattr(lightgbm, f"LGBM{kind}")(
            **shared, num_leaves=LEAVES, min_child_samples=MIN_LEAF, max_bin=BINS, verbose=-1, **loss[LIGHTGBM]
        ),
        # XGBoost limits a leaf's sum of Hessians, which is its number of rows only for regression.
        XGBOOST: getattr(xgboost, f"XGB{kind}")(
            **shared, max_leaves=LEAVES, max_depth=0, grow_policy="lossguide", max_bin=BINS, reg_lambda=0,
            min_child_weight=1e-3 if workload.classifies else MIN_LEAF, enable_categorical=True, **loss[XGBOOST],
        ),
        SKLEARN: getattr(sklearn.ensemble, f"HistGradientBoosting{kind}")(
            max_iter=case.n_stages, learning_rate=RATE, early_stopping=False, **limits, **loss[SKLEARN]
        ),
        # CatBoost grows one tree for all the classes, where the others grow one for each.
        CATBOOST: new_catboost(
            workload, iterations=case.n_stages, learning_rate=RATE, grow_policy="Lossguide", max_leaves=LEAVES,
            depth=16, min_data_in_leaf=MIN_LEAF, border_count=BINS - 1, bootstrap_type="No", random_strength=0,
            leaf_estimation_iterations=1, max_ctr_complexity=1, **loss[CATBOOST],
        ),
    }  # fmt: skip
    if any(workload.X[name].nunique() > BINS for name in categories(workload)):
        del models[SKLEARN]  # it refuses more levels than bins
    return {name: model for name, model in models.items() if name in (OURS, *case.peers)}


def form_for(contestant, workload):
    """The workload as a library takes it. CatBoost refuses a missing category, so it gets codes."""
    if contestant != CATBOOST or not categories(workload):
        return workload
    X, X_test = (
        frame.assign(**{name: frame[name].cat.codes for name in categories(workload)})
        for frame in (workload.X, workload.X_test)
    )
    return workload._replace(X=X, X_test=X_test)


def held_out_loss(workload, model, quantile=None):
    """The log loss, the pinball loss or the mean squared error."""
    if workload.classifies:
        shares = model.predict_proba(workload.X_test).astype(float)
        return log_loss(workload.y_test, shares / shares.sum(axis=1, keepdims=True), labels=model.classes_)
    predicted = model.predict(workload.X_test)
    return (
        mean_pinball_loss(workload.y_test, predicted, alpha=quantile)
        if quantile
        else workload.error(predicted)
    )


def quickest_predictor(contestant, model, workload):
    """A model's most direct call that gives responses or probabilities."""
    if contestant == LIGHTGBM:
        return partial(model.booster_.predict, num_threads=THREADS)
    if contestant == XGBOOST:
        return model.get_booster().inplace_predict
    call = model.predict_proba if workload.classifies else model.predict
    return partial(call, thread_count=THREADS) if contestant == CATBOOST else call


def races(models, workload, name, quantile=None, suffix=""):
    """The races to fit and to predict. `models` is left holding the fitted ones."""
    forms = {who: form_for(who, workload) for who in models}

    def fit(who):
        models[who] = clone(models[who]).fit(forms[who].X, forms[who].y)
        return models[who]

    fits = {who: partial(fit, who) for who in models}
    yield race(
        f"boosting fit{suffix}", name, fits, lambda who, model: held_out_loss(forms[who], model, quantile)
    )
    if quantile:
        return
    calls = {who: quickest_predictor(who, model, workload) for who, model in models.items()}
    yield race(
        f"boosting predict{suffix}", name, {who: partial(calls[who], forms[who].X_test) for who in calls}
    )
    if isinstance(workload.X_test, np.ndarray):
        row = workload.X_test[:1].copy()
        yield race(
            f"boosting, one row{suffix}", name, {who: partial(call, row) for who, call in calls.items()}
        )


def default_races(workload):
    """Our default against CatBoost's, which is the only other of about its accuracy."""
    models = {
        OURS: GradientBoosting(workload.task, random_state=0, n_jobs=THREADS),
        CATBOOST: new_catboost(workload),
    }
    return races(models, workload, workload.name, suffix=", defaults")


def weights_race(n):
    """No peer has these weights, so they race our own fit. Finding the training rows' leaves is included."""
    workload = data.friedman(n)
    model = GradientBoosting(n_estimators=200, n_jobs=THREADS).fit(workload.X, workload.y)

    def weights():
        model.fit_.memo.clear()
        return model.predict_weights(workload.X_test[:100])

    calls = {OURS: weights, "our fit": lambda: clone(model).fit(workload.X, workload.y)}
    return race("boosting weights, 100 queries", f"{workload.name}, 200 stages", calls)


def run(quick):
    with threadpool_limits(THREADS):
        for case in cases(quick):
            yield from races(contestants(case), case.workload, case.name, case.quantile)
        if not quick:
            yield from default_races(data.credit())
        yield weights_race(20_000)
