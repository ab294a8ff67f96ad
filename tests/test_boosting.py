"""Boosting against plain NumPy, finite differences and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import softmax
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)

from treeweights_nb.boosting import GradientBoosting
from treeweights_nb.losses import HuberLoss, Loss

STEPS = ("newton", "constant", "line_search")


class PseudoHuber(Loss):
    def value(self, y, raw):
        return np.sqrt(1 + (raw - y) ** 2)

    def gradient(self, y, raw):
        return (raw - y) / self.value(y, raw)

    def hessian(self, y, raw):
        return self.value(y, raw) ** -3


def table(n, seed=0, messy=True):
    """Four numbers and two categories; messy tables have missing values."""
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=(n, 4)), rng.integers(5, size=n), rng.integers(max(n // 8, 2), size=n)]
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 4] % 2 + X[:, 5] % 3 / 2 + rng.normal(size=n) / 3
    if messy:
        X[rng.random(X.shape) < 0.1] = np.nan
    return X, y, rng.uniform(0.2, 3, n)


def raw_of(model, X):
    return (
        model.decision_function(X)
        if model.task == "Classification"
        else model.fit_.raw(model._encode(X), 1)[:, 0]
    )


def samples_of(model, n):
    bits = model.fit_.in_sample[0]
    return np.unpackbits(bits, axis=1, count=n) if len(bits) else np.ones((model.n_estimators_, n))


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"subsample": 0.6, "l2_regularization": 3.0, "max_features": 3},
        {"n_iter_no_change": 3},
        {"max_bins": None, "subsample": 0.7},
    ],
)
def test_a_prediction_is_its_weights_applied_to_the_responses(step, options):
    (X, y, w), (new, _, _) = table(500), table(21, seed=1)
    w[::9] = 0
    model = GradientBoosting(
        step=step, n_estimators=30, categorical_features=[4, 5], random_state=0, **options
    )
    W = model.fit(X, y, w).predict_weights(new)
    np.testing.assert_allclose(W @ y, model.predict(new), rtol=0, atol=1e-11)
    np.testing.assert_allclose(W.sum(axis=1), 1, rtol=0, atol=1e-11)
    assert W.min() < 0
    held_out = round(0.1 * np.count_nonzero(w)) if "n_iter_no_change" in options else 0
    assert np.count_nonzero(~W.any(axis=0)) == np.count_nonzero(w == 0) + held_out
    operator, v, u = (
        model.weight_operator(new),
        np.cos(np.arange(5000.0)).reshape(500, 10),
        np.sin(np.arange(21.0)),
    )
    np.testing.assert_allclose(operator @ v, W @ v, atol=1e-11)
    np.testing.assert_allclose(operator.T @ u, W.T @ u, atol=1e-11)
    np.testing.assert_array_equal(model.predict_weights(new, sparse=True).toarray(), W)
    np.testing.assert_array_equal(
        np.sort(abs(model.predict_weights(new, top_k=3)))[:, -3:], np.sort(abs(W))[:, -3:]
    )


DERIVATIVES = {
    "mse": lambda y, f: (f - y, 1 + 0 * f),
    "poisson": lambda y, f: (np.exp(f) - y, np.exp(f)),
    "huber": lambda y, f: (np.clip(f - y, -1, 1), np.minimum(1, 1 / abs(f - y))),
    "user": lambda y, f: ((f - y) / np.hypot(1, f - y), np.hypot(1, f - y) ** -3),
    "two": lambda y, f: (1 / (1 + np.exp(-f)) - y, np.exp(f) / (1 + np.exp(f)) ** 2),
    "three": lambda y, f: (softmax(f, 1) - y, 1.5 * softmax(f, 1) * (1 - softmax(f, 1))),
}


def node_values(tree, leaves, g, h, l2, rising):
    """The Newton step of every node, clipped from the root down as the constraints demand."""
    values = np.zeros(len(tree.nodes))

    def rows_under(node):
        left = tree.left[node]
        return leaves == node if left == node else rows_under(left) | rows_under(left + 1)

    def own(node, low, high):
        rows = rows_under(node)
        return np.clip(-g[rows].sum() / (h[rows].sum() + l2), low, high)

    def visit(node, low, high):
        values[node], left = own(node, low, high), tree.left[node]
        if left != node:
            middle = (own(left, low, high) + own(left + 1, low, high)) / 2
            binds = tree.column[node] in rising
            visit(left, low, middle if binds else high)
            visit(left + 1, middle if binds else low, high)

    visit(0, -np.inf, np.inf)
    return values


def plain_refit(model, name, X, y, w, new):
    """The raw predictions for `new` under the weights `w`, keeping the model's splits, samples and step sizes."""
    targets = np.eye(3)[y] if name == "three" else y[:, None] * 1.0
    if name == "three":
        start = np.log(w @ targets / w.sum())
    else:
        start = [brentq(lambda b: w @ DERIVATIVES[name](y, b + 0 * w)[0], -9, 9, xtol=1e-15)]
    raw, out = np.tile(start, (len(X), 1)), np.tile(start, (len(new), 1))
    leaves, reached, sizes = model.apply(X), model.apply(new), model.step_sizes_.ravel()
    for stage, sampled in enumerate(samples_of(model, len(X))):
        g, h = DERIVATIVES[name](targets, raw)
        for k in range(len(start)):
            m, c = stage * len(start) + k, w * sampled
            curvature = h[:, k] * c if model.step == "newton" else c
            tree, l2 = model.trees_.select(m, m + 1), model.settings_[0]["l2_regularization"]
            values = node_values(tree, leaves[:, m], g[:, k] * c, curvature, l2, model.monotonic_cst or {})
            raw[:, k] += model.settings_[0]["learning_rate"] * sizes[m] * values[leaves[:, m]]
            out[:, k] += model.settings_[0]["learning_rate"] * sizes[m] * values[reached[:, m]]
    return out.squeeze()


@pytest.mark.parametrize("name", DERIVATIVES)
@pytest.mark.parametrize(
    "options",
    [{}, {"step": "line_search", "subsample": 0.7}, {"monotonic_cst": {0: 1, 2: 1}, "subsample": 0.8}],
)
def test_influence_is_the_derivative_of_a_plain_refit(name, options):
    (X, y, w), (new, _, _) = table(200), table(5, seed=1)
    y = {"poisson": np.exp(y / 2).round(), "two": (y > 1) * 1, "three": np.digitize(y, [0.5, 1.5])}.get(
        name, y
    )
    options = {"max_bins": None} if name == "three" and "monotonic_cst" in options else options
    loss = {"huber": HuberLoss(1.0), "user": PseudoHuber(), "two": None, "three": None}.get(name, name)
    model = GradientBoosting(
        "Regression" if loss else "Classification", loss=loss, n_estimators=5, learning_rate=0.4, max_leaf_nodes=6,
        min_samples_leaf=8, l2_regularization=15.0 if name == "user" else 0.5, random_state=0, **options,
    ).fit(X, y, w)  # fmt: skip
    np.testing.assert_allclose(raw_of(model, new), plain_refit(model, name, X, y, w, new), atol=1e-10)
    influence = model.influence(new)
    for direction in (np.eye(200)[7], np.cos(np.arange(200.0))):
        up, down = (plain_refit(model, name, X, y, w * (1 + e * direction), new) for e in (1e-6, -1e-6))
        np.testing.assert_allclose(np.tensordot(influence, direction, (1, 0)), (up - down) / 2e-6, atol=1e-7)
    if "monotonic_cst" in options:
        assert (model.fit_.anchors >= 0).any()
    if name != "mse" or "monotonic_cst" in options:
        with pytest.raises(ValueError, match="not linear in y.*influence"):
            model.predict_weights(new)


@pytest.mark.parametrize(
    "loss", ["mse", "absolute_error", "quantile", "huber", "poisson", "log_loss", PseudoHuber()]
)
def test_a_line_search_step_is_a_minimum(loss):
    X, y, w = table(400)
    y, task = ((y > 1) * 1.0, "Classification") if loss == "log_loss" else (np.exp(y / 2), "Regression")
    model = GradientBoosting(
        task, loss=loss, step="line_search", n_estimators=1, learning_rate=1, quantile=0.8
    )
    move, start = raw_of(model.fit(X, y, w), X) - model.baseline_, model.baseline_
    losses = [w @ model.fit_.loss.value(y, start + size * move) for size in (1, 0, 0.999, 1.001)]
    assert losses[0] < min(losses[1:])
    flat = [w @ model.fit_.loss.value(y, start + shift + 0 * y) for shift in (0, -1e-3, 1e-3)]
    assert flat[0] < min(flat[1:])


@pytest.mark.parametrize(
    "limits", [{"max_depth": 3, "max_leaf_nodes": None}, {"max_depth": None, "max_leaf_nodes": 9}]
)
def test_exact_splits_equal_scikit_learn(limits):
    X, y, w = table(600, messy=False)
    X, shared = X.astype(np.float32), {"n_estimators": 40, "min_samples_leaf": 5, **limits}
    expected = GradientBoostingRegressor(random_state=0, **shared).fit(X, y, w)
    model = GradientBoosting(max_bins=None, **shared).fit(X, y, w)
    np.testing.assert_allclose(model.predict(X), expected.predict(X), rtol=0, atol=1e-10)
    np.testing.assert_allclose(model.feature_importances_, expected.feature_importances_, atol=0.01)


@pytest.mark.parametrize("options", [{}, {"l2_regularization": 5.0}])
def test_histogram_trees_equal_scikit_learn_where_bins_are_exact(options):
    X, y, _ = table(1500)
    X = (X * 4).round() % 50
    for task, kind, target in (
        ("Regression", HistGradientBoostingRegressor, y),
        ("Classification", HistGradientBoostingClassifier, y > 1),
    ):
        shared = {"max_leaf_nodes": 8, "min_samples_leaf": 60, **options}
        peer = kind(max_iter=8, **shared).fit(X, target)
        model = GradientBoosting(task, n_estimators=8, **shared).fit(X, target)
        expected = peer.predict(X) if task == "Regression" else peer.decision_function(X)
        np.testing.assert_allclose(raw_of(model, X), expected, atol=1e-5)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 900), st.integers(1, 20), st.integers(0, 99), st.sampled_from([2, 7, 40, 90, None]))
def test_histograms_with_a_bin_for_each_value_find_the_exact_tree(n, d, seed, max_leaves):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, d)) * 10 ** rng.uniform(0, 3, d)).round()
    X[rng.random(X.shape) < 0.2 * rng.integers(2, size=d)] = np.nan
    y, w = rng.normal(size=n), rng.uniform(0.5, 2, n)
    shared = {
        "n_estimators": 2,
        "max_leaf_nodes": max_leaves,
        "min_samples_leaf": 6,
        "l2_regularization": seed % 2,
    }
    binned, exact = (GradientBoosting(max_bins=bins, **shared).fit(X, y, w) for bins in (1000, None))
    np.testing.assert_allclose(binned.predict(X), exact.predict(X), atol=1e-10)
    assert binned.trees_.weight[0] == pytest.approx(w.sum())


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.integers(2, 3000),
    st.integers(0, 4),
    st.sampled_from([2, 32, 33, 64, 65]),
    st.sampled_from([1, 17, 33]),
)
def test_every_way_to_predict_gives_the_same_bits(n, n_classes, max_leaves, n_stages):
    (X, y, _), (new, _, _) = table(n, n), table(150, n + 1)
    task, y = ("Classification", np.argsort(y) % n_classes) if n_classes else ("Regression", y)
    model = GradientBoosting(task, n_estimators=n_stages, max_leaf_nodes=max_leaves, min_samples_leaf=2)
    trees = model.set_params(categorical_features=[4, 5]).fit(X, y).trees_
    new[:50, :4] = np.resize(trees.nodes["threshold"].clip(-9, 9), (50, 4))
    values = trees.value[trees.roots[:-1] + model.apply(new), 0].reshape(150, n_stages, -1)
    expected = (values.cumsum(axis=1)[:, -1] + model.baseline_).reshape(raw_of(model, new).shape)
    np.testing.assert_array_equal(raw_of(model, new), expected)
    np.testing.assert_array_equal(raw_of(model, new[3:4]), expected[3:4])
    np.testing.assert_array_equal(list(model.staged_predict(new))[-1], model.predict(new))
    if n_classes:
        scores = np.c_[np.zeros(150), expected] if expected.ndim == 1 else expected
        np.testing.assert_allclose(
            model.predict_proba(new), softmax(scores[:, : len(model.classes_)], 1), rtol=1e-13
        )


@pytest.mark.parametrize("max_bins", [255, None])
@pytest.mark.parametrize(
    "options", [{}, {"loss": "absolute_error"}, {"step": "line_search", "subsample": 0.5}]
)
def test_monotonic_constraints_hold(max_bins, options):
    X, y, w = table(800)
    y = y + np.nan_to_num(X[:, 0] - X[:, 2])
    model = GradientBoosting(max_bins=max_bins, monotonic_cst={0: 1, 2: -1}, n_estimators=30, **options)
    model.set_params(categorical_features=[4], random_state=0).fit(X, y, w)
    for column, sign in model.monotonic_cst.items():
        grid = X[:40].repeat(60, axis=0)
        grid[:, column] = np.tile(np.linspace(-3, 3, 60), 40)
        rises = sign * np.diff(model.predict(grid).reshape(40, 60))
        assert rises.min() >= -1e-12 and rises.sum(axis=1).mean() > 1


@pytest.mark.parametrize("d", [6, 90])
@pytest.mark.parametrize("task", ["Regression", "Classification"])
def test_the_team_size_never_changes_a_bit(task, d, monkeypatch):
    X, y, w = table(9000)
    X, y = (
        np.c_[X, np.random.default_rng(1).normal(size=(9000, d - 6))],
        y if task == "Regression" else np.digitize(y, [0, 1]),
    )
    monkeypatch.setattr("treeweights_nb.boost.training.count_threads", lambda _: 8)
    model, results = (
        GradientBoosting(task, n_estimators=4, subsample=0.8, max_features=0.7, random_state=0),
        [],
    )
    for n_jobs in (1, 2, 5):
        model.set_params(n_jobs=n_jobs, categorical_features=[4, 5]).fit(X, y, w)
        results.append(
            [array.tobytes() for array in (*model.trees_, raw_of(model, X), model.influence(X[:9]))]
        )
    assert results[0] == results[1] == results[2]


def test_early_stopping_keeps_the_best_stage():
    (X, y, _), (X_val, y_val, w) = table(300), table(200, seed=1)
    model = GradientBoosting(n_estimators=500, learning_rate=0.5, n_iter_no_change=6)
    losses = model.fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=w).validation_loss_
    assert losses.argmin() == model.n_estimators_ == len(losses) - 7 == len(model.step_sizes_)
    staged = [np.average((p - y_val) ** 2, weights=w) / 2 for p in model.staged_predict(X_val)]
    np.testing.assert_allclose(losses[1 : len(staged) + 1], staged)
    np.testing.assert_allclose(
        model.train_loss_[[0, -1]], [y.var() / 2, np.mean((model.predict(X) - y) ** 2) / 2]
    )


def test_estimators_add_up_to_the_raw_prediction():
    X, y, _ = table(300)
    model = GradientBoosting("Classification", n_estimators=4).fit(X, np.digitize(y, [0, 1]))
    summed = sum(np.column_stack([tree.predict(X) for tree in stage]) for stage in model.estimators_)
    np.testing.assert_allclose(summed + model.baseline_, model.decision_function(X))
    with pytest.raises(ValueError, match="whole model"):
        model.estimators_[0, 0].predict_weights(X)
