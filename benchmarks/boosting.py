"""Fitting, predicting and weights with gradient boosting."""

from functools import partial

import lightgbm
import numpy as np
import sklearn.ensemble
import xgboost
from sklearn.base import clone
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from benchmarks import workloads as data
from benchmarks.harness import OURS, THREADS, race
from treeweights_nb.boosting import GradientBoosting

LIGHTGBM, XGBOOST, SKLEARN = "LightGBM", "XGBoost", "scikit-learn"
LEAVES, MIN_LEAF, BINS, RATE = 31, 20, 255, 0.1


def cases(quick):
    """Each workload, with its number of stages."""
    n = 20_000 if quick else 100_000
    yield data.friedman(1000), 100
    yield data.friedman(n), 100
    yield data.classes(n), 100
    yield data.categorical(n), 100
    yield data.diamonds(), 100
    yield data.ames(), 100
    yield data.credit(), 100
    if quick:
        return
    yield data.classes(1000), 100
    yield data.wide(), 20
    yield data.classes(n, 30, n_classes=10), 20
    yield data.digits(), 50
    for draw in (data.noise, data.tied, data.missing, data.heavy_tailed):
        yield draw(n), 100
    yield data.flights(), 100
    yield data.friedman(1_000_000), 100


def contestants(workload, n_stages):
    """Unfitted models with equal trees, leaves, bins and threads, and native categories."""
    kind = "Classifier" if workload.classifies else "Regressor"
    shared = {"n_estimators": n_stages, "learning_rate": RATE, "n_jobs": THREADS}
    limits = {"max_leaf_nodes": LEAVES, "min_samples_leaf": MIN_LEAF, "max_bins": BINS}
    models = {
        OURS: GradientBoosting(workload.task, **shared, **limits),
        LIGHTGBM: getattr(lightgbm, f"LGBM{kind}")(
            **shared, num_leaves=LEAVES, min_child_samples=MIN_LEAF, max_bin=BINS, verbose=-1
        ),
        # XGBoost limits a leaf's sum of Hessians, which is its number of rows only for squared error.
        XGBOOST: getattr(xgboost, f"XGB{kind}")(
            **shared, max_leaves=LEAVES, max_depth=0, grow_policy="lossguide", max_bin=BINS, reg_lambda=0,
            min_child_weight=1e-3 if workload.classifies else MIN_LEAF, enable_categorical=True,
        ),
        SKLEARN: getattr(sklearn.ensemble, f"HistGradientBoosting{kind}")(
            max_iter=n_stages, learning_rate=RATE, early_stopping=False, **limits
        ),
    }  # fmt: skip
    is_frame = not isinstance(workload.X, np.ndarray)
    if is_frame and (workload.X.select_dtypes("category").nunique() > BINS).any():
        del models[SKLEARN]  # it refuses more levels than bins
    return models


def held_out_loss(workload, model):
    """The log loss, or the mean squared error."""
    if workload.classifies:
        return log_loss(workload.y_test, model.predict_proba(workload.X_test).astype(float))
    return workload.error(model.predict(workload.X_test))


def quickest_predictors(workload, models):
    """Each model's most direct call that gives responses or probabilities."""
    method = "predict_proba" if workload.classifies else "predict"
    calls = {name: getattr(model, method) for name, model in models.items()}
    calls[LIGHTGBM] = partial(models[LIGHTGBM].booster_.predict, num_threads=THREADS)
    calls[XGBOOST] = models[XGBOOST].get_booster().inplace_predict
    return calls


def races(workload, n_stages):
    models, name = contestants(workload, n_stages), f"{workload.name}, {n_stages} stages"

    def fit(contestant):
        models[contestant] = clone(models[contestant]).fit(workload.X, workload.y)
        return models[contestant]

    fits = {contestant: partial(fit, contestant) for contestant in models}
    yield race("boosting fit", name, fits, lambda _, model: held_out_loss(workload, model))
    predictors, batch = quickest_predictors(workload, models), workload.X_test
    yield race("boosting predict", name, {who: partial(call, batch) for who, call in predictors.items()})
    if isinstance(batch, np.ndarray):
        row = batch[:1].copy()
        yield race("boosting, one row", name, {who: partial(call, row) for who, call in predictors.items()})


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
        for workload, n_stages in cases(quick):
            yield from races(workload, n_stages)
        yield weights_race(20_000 if quick else 100_000)
