"""One model of every kind, a table with every kind of column, and every answer that a model gives."""

import warnings

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier

from treeweights_nb import CausalForest, DecisionTree, GradientBoosting, RandomForest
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
    "causal": (CausalForest, FOREST),
}
ONE_OF_EACH = ["tree", "forest", "boosted", "causal"]


def make(name, **settings):
    kind, defaults = MODELS[name]
    return kind(**{"random_state": 0} | defaults | settings)


def fit(model, X, y, sample_weight=None):
    """Fit any model to the numbers `y`. Classes are its thirds, and every other row that counts is treated."""
    if isinstance(model, CausalForest):
        counts = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight) > 0
        return model.fit(X, y, np.cumsum(counts) % 2, sample_weight, propensity=0.5)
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


def answers(model, X):
    """Everything that `model` says about the rows `X` and its training rows."""
    n = len(model.fit_.training.X)
    questions = {
        "predict": lambda: model.predict(X),
        "probabilities": lambda: model.predict_proba(X),
        "leaves": lambda: model.apply(X),
        "weights": lambda: model.predict_weights(X),
        "top weights": lambda: model.predict_weights(X, sparse=True, top_k=3).toarray(),
        "product": lambda: model.weight_operator(X) @ np.arange(n),
        "transposed product": lambda: model.weight_operator().T @ np.arange(n),
        "sample size": lambda: model.effective_sample_size(X),
        "similarity": lambda: model.similarity(X, X),
        "influence": lambda: model.influence(X),
        "neighbours": lambda: _columns(model.neighbors(X, 3)),
        "importances": lambda: model.feature_importances_,
        "out-of-bag weights": lambda: model.predict_weights(oob=True),
        "out-of-bag similarity": lambda: model.similarity(oob=True),
        "out-of-bag predictions": lambda: model.oob_prediction_,
        "quantiles": lambda: model.predict(X, quantile=[0.1, 0.9]),
        "derivatives": lambda: model.predict(X, order=[1, 2]),
        "errors": lambda: np.array(model.predict(X, return_std=True)),
        "intervals": lambda: model.predict_interval(X, 0.5),
        "distribution": lambda: model.predict_cdf(X, [0, 1]),
        "draws": lambda: model.sample(X, 2, random_state=0),
        "planes": lambda: model.predict_local_linear(X),
        "stages": lambda: np.array(list(model.staged_predict(X))),
        "training loss": lambda: model.train_loss_,
        "average effect": lambda: np.array(model.average_effect()),
        "shapley values": lambda: shap_values(model, X)[0],
    }
    found = {}
    with warnings.catch_warnings(action="ignore"):  # so few trees leave some rows never out of bag
        for name, question in questions.items():
            try:
                found[name] = np.asarray(question())
            except (ValueError, AttributeError, TypeError) as error:
                if not any(reason in str(error) for reason in _REFUSALS):
                    raise
    return found


_REFUSALS = (
    "has no attribute",
    "unexpected keyword argument",
    "Only forests",
    "order needs",
    "Standard errors",
    "Classes have no",
    "for models that predict a mean",
    "not linear in y",
    "no influence",
    "no weights of its own",
    "a sum of leaf values",
    "out of bag",
    "out-of-bag rows",
    "at least one numeric column",
)


def _columns(frame):
    names = frame.dtype.names if isinstance(frame, np.ndarray) else getattr(frame, "column_names", None)
    return np.array([np.asarray(frame[name]).astype(str) for name in list(names or frame.columns)[:2]])


def assert_same_answers(ours, theirs, rtol=0):
    assert ours.keys() == theirs.keys() >= {"predict", "leaves", "similarity", "neighbours"}
    for name, answer in ours.items():
        if rtol and answer.dtype.kind == "f":
            assert_allclose(answer, theirs[name], rtol=rtol, atol=rtol, err_msg=name)
        else:
            assert_array_equal(answer, theirs[name], err_msg=name)
