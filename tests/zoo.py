"""One model of every kind, a table with every kind of column, and every answer that a model gives."""

import warnings

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier

from treeweights_nb import CausalForest, DecisionTree, GradientBoosting, RandomForest, SurvivalForest
from treeweights_nb.explain import shap_values

FOREST, BOOSTED = {"n_estimators": 12}, {"n_estimators": 6, "min_samples_leaf": 3, "max_leaf_nodes": 6}
MODELS = {
    "tree": (DecisionTree, {}),
    "tree classes": (DecisionTree, {"task": "Classification", "ccp_alpha": 0.002}),
    "tree quantile": (DecisionTree, {"task": "Quantile"}),
    "tree gradient": (DecisionTree, {"task": "Gradient"}),
    "forest": (RandomForest, FOREST),
    "forest classes": (RandomForest, FOREST | {"task": "Classification", "class_weight": "balanced"}),
    "forest quantile": (RandomForest, FOREST | {"task": "Quantile", "leaf_rows": "all"}),
    "forest gradient": (RandomForest, FOREST | {"task": "Gradient", "sampling": "subsample"}),
    "forest honest": (RandomForest, FOREST | {"sampling": "honest_tree"}),
    "boosted": (GradientBoosting, BOOSTED | {"subsample": 0.7}),
    "boosted classes": (GradientBoosting, BOOSTED | {"task": "Classification", "n_iter_no_change": 3}),
    "boosted huber": (GradientBoosting, BOOSTED | {"loss": "huber", "monotonic_cst": {0: -1}}),
    "boosted exact": (GradientBoosting, BOOSTED | {"loss": "quantile", "quantile": 0.8, "max_bins": None}),
    "boosted average": (GradientBoosting, {"max_leaf_nodes": 4, "learning_rate": 0.5}),
    "causal": (CausalForest, FOREST),
    "survival": (SurvivalForest, FOREST),
}
ONE_OF_EACH = ["tree", "forest", "boosted", "causal"]


def make(name, **settings):
    kind, defaults = MODELS[name]
    return kind(**{"random_state": 0} | defaults | settings)


def fit(model, X, y, sample_weight=None):
    """Fit any model to the numbers `y`.

    Classes are its thirds. Of the rows that count, every other is treated, and every third is censored.
    """
    place = np.cumsum(np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight) > 0)
    if isinstance(model, CausalForest):
        return model.fit(X, y, place % 2, sample_weight, propensity=0.5)
    if isinstance(model, SurvivalForest):
        return model.fit(X, np.exp(np.asarray(y, float)), place % 3 != 1, sample_weight)
    return model.fit(X, thirds(y) if is_classifier(model) else y, sample_weight)


def thirds(y):
    return np.array(["low", "middle", "high"])[np.digitize(y, [-0.7, 0.7])]


def table(n=120, seed=0):
    """A raw frame, with gaps in most of its columns, and a response."""
    rng = np.random.default_rng(seed)
    size, town, rooms = rng.normal(size=n), rng.integers(40, size=n), rng.integers(1, 6, size=n)
    X = pd.DataFrame(
        {
            "size": size,
            "town": [f"town {k}" for k in town],
            "grade": pd.Categorical.from_codes(rng.integers(3, size=n), ["poor", "fair", "good"]),
            "rooms": pd.array(rooms, "Int64"),
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
            "garden": rng.random(n) < 0.5,
        }
    )
    for name in ["size", "town", "grade", "rooms", "sold"]:
        X.loc[rng.random(n) < 0.1, name] = None
    return X, size + np.sin(town) + (rooms - 3) / 3 + rng.normal(size=n) / 5


def _ramp(model):
    return np.arange(len(model.fit_.training.X))


QUESTIONS = {
    "predict": lambda model, X: model.predict(X),
    "probabilities": lambda model, X: model.predict_proba(X),
    "leaves": lambda model, X: model.apply(X),
    "weights": lambda model, X: model.predict_weights(X),
    "top weights": lambda model, X: model.predict_weights(X, sparse=True, top_k=3).toarray(),
    "product": lambda model, X: model.weight_operator(X) @ _ramp(model),
    "transposed product": lambda model, X: model.weight_operator().T @ _ramp(model),
    "sample size": lambda model, X: model.effective_sample_size(X),
    "similarity": lambda model, X: model.similarity(X, X),
    "influence": lambda model, X: model.influence(X),
    "neighbours": lambda model, X: _columns(model.neighbors(X, 3)),
    "importances": lambda model, X: model.feature_importances_,
    "out-of-bag weights": lambda model, X: model.predict_weights(oob=True),
    "out-of-bag similarity": lambda model, X: model.similarity(oob=True),
    "out-of-bag predictions": lambda model, X: model.oob_prediction_,
    "out-of-bag effects": lambda model, X: model.predict(),
    "quantiles": lambda model, X: model.predict(X, quantile=[0.1, 0.9]),
    "derivatives": lambda model, X: model.predict(X, order=[1, 2]),
    "errors": lambda model, X: getattr(model, "predict_proba", model.predict)(X, return_std=True),
    "intervals": lambda model, X: model.predict_interval(X, 0.5),
    "sets": lambda model, X: model.predict_set(X, 0.5),
    "distribution": lambda model, X: model.predict_cdf(X, [0, 1]),
    "draws": lambda model, X: model.sample(X, 2, random_state=0),
    "planes": lambda model, X: model.predict_local_linear(X),
    "stages": lambda model, X: list(model.staged_predict(X)),
    "training loss": lambda model, X: model.train_loss_,
    "average effect": lambda model, X: model.average_effect(),
    "curves": lambda model, X: model.predict_survival(X, [0.5, 1]),
    "shapley values": lambda model, X: shap_values(model, X)[0],
}
OF_PARTITIONS = {"predict", "leaves", "similarity", "neighbours", "importances"}
OF_WEIGHTS = {"weights", "top weights", "product", "transposed product", "sample size"}
OUT_OF_BAG = {"out-of-bag weights", "out-of-bag similarity"}


def _asked_of_boosting(model):
    loss = getattr(model.loss, "is_smooth", model.loss)  # a name, or whether a loss object is smooth
    is_linear = not is_classifier(model) and loss in (None, "mse") and not model.monotonic_cst
    names = {"stages", "training loss", "shapley values"} | (OF_WEIGHTS if is_linear else set())
    if model.n_estimators == "auto":
        names |= {"out-of-bag predictions", "out-of-bag similarity"} | (OUT_OF_BAG if is_linear else set())
        names |= set() if is_classifier(model) else {"intervals"}
    return names | (set() if loss in ("absolute_error", "quantile", False) else {"influence"})


def _asked_of_averages(model):
    names, sampling = set(OF_WEIGHTS), getattr(model, "sampling", None)
    if model.task in ("Regression", "Classification") and model.criterion != "absolute_error":
        names |= {"influence", "shapley values"}
    if not is_classifier(model):
        names |= {"quantiles", "distribution", "draws", "planes"}
    if model.task == "Gradient":
        names |= {"derivatives"}
    if sampling:
        names |= OUT_OF_BAG | {"out-of-bag predictions", "sets" if is_classifier(model) else "intervals"}
    return names | ({"errors"} if sampling in ("honest_tree", "honest_forest") else set())


def asked_of(model):
    """The names of the questions that a model with these settings must answer."""
    if isinstance(model, CausalForest):
        own = OF_WEIGHTS | OUT_OF_BAG | {"influence", "errors", "out-of-bag effects", "average effect"}
    elif isinstance(model, SurvivalForest):
        own = OF_WEIGHTS | OUT_OF_BAG | {"influence", "quantiles", "out-of-bag predictions", "curves"}
    else:
        own = (_asked_of_boosting if isinstance(model, GradientBoosting) else _asked_of_averages)(model)
    return OF_PARTITIONS | own | ({"probabilities"} if is_classifier(model) else set())


def answers(model, X, names=None):
    """The answers of `model` about the rows `X` and its training rows: to all that it must answer, or to `names`."""
    with warnings.catch_warnings(action="ignore"):  # so few trees leave some rows never out of bag
        return {name: np.asarray(QUESTIONS[name](model, X)) for name in sorted(names or asked_of(model))}


def _columns(frame):
    names = frame.dtype.names if isinstance(frame, np.ndarray) else getattr(frame, "column_names", None)
    return np.array([np.asarray(frame[name]).astype(str) for name in list(names or frame.columns)[:2]])


def assert_same_answers(ours, theirs, rtol=0):
    assert ours.keys() == theirs.keys() >= OF_PARTITIONS
    for name, answer in ours.items():
        if rtol and answer.dtype.kind == "f":
            assert_allclose(answer, theirs[name], rtol=rtol, atol=rtol, err_msg=name)
        else:
            assert_array_equal(answer, theirs[name], err_msg=name)
