"""SHAP values against their definition."""

from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from treeweights_nb import CausalForest, DecisionTree, GradientBoosting, RandomForest
from treeweights_nb.explain import shap_values
from treeweights_nb.trees.layout import goes_right


def table(seed, n=120):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(n, 2)), rng.integers(3, size=n), rng.integers(6, size=n)])
    y = X[:, 0] * X[:, 1] + X[:, 2] * (X[:, 3] % 2) + rng.normal(size=n) / 5
    X[rng.random(X.shape) < 0.15] = np.nan
    return X, y, rng.uniform(0.1, 3, n)


def worth(trees, node, x, known):
    threshold, jump, question = trees.nodes[node].item()
    left, column = node + jump, question >> 2
    if not jump:
        return trees.value[node]
    if column in known:
        return worth(trees, left + goes_right(x[column], threshold, question, trees.sets), x, known)
    return sum(trees.weight[c] * worth(trees, c, x, known) for c in (left, left + 1)) / trees.weight[node]


def brute_force(trees, roots, x):
    d, subsets = len(x), [frozenset(s) for k in range(len(x) + 1) for s in combinations(range(len(x)), k)]
    v = {known: sum(worth(trees, root, x, known) for root in roots) for known in subsets}
    values = [
        sum((v[s | {i}] - v[s]) / d / comb(d - 1, len(s)) for s in subsets if i not in s) for i in range(d)
    ]
    return np.array(values), v[frozenset()]


@settings(max_examples=25)
@given(
    st.integers(0, 10**6),
    st.sampled_from(["bootstrap", "honest_tree", None]),
    st.sampled_from([1, 2, 3, 7]),
    st.booleans(),
)
def test_forests_equal_brute_force(seed, sampling, depth, classify):
    X, y, weight = table(seed)
    model = RandomForest(
        "Classification" if classify else "Regression",
        n_estimators=2,
        sampling=sampling,
        max_depth=depth,
        categorical_features=[3],
        random_state=seed,
    ).fit(X, np.digitize(y, [0, 1]) if classify else np.c_[y, y**2], weight)
    values, base = shap_values(model, X[:3])
    trees, roots = model.trees_, model.trees_.roots[:-1]
    counts = np.diff(trees.start).astype(float)
    for node in np.flatnonzero(~trees.is_leaf)[::-1]:
        counts[node] = counts[trees.left[node]] + counts[trees.left[node] + 1]
    mass = (trees.weight / counts)[
        :, None
    ]  # the prediction is the ratio of the trees' mass * value to their mass
    game = trees._replace(weight=counts, value=np.hstack([mass * trees.value, mass]))
    for x, found, leaves in zip(X, values, model.apply(X[:3])):
        parts, averages = brute_force(game, roots, x)
        assert_allclose(base, averages[:-1] / averages[-1], atol=1e-11)
        assert_allclose(
            found, (parts[:, :-1] - parts[:, -1:] * base) / mass[roots + leaves].sum(), atol=1e-11
        )


def test_boosted_classes_equal_brute_force():
    X, y, weight = table(0)
    model = GradientBoosting("Classification", n_estimators=3, min_samples_leaf=5, categorical_features=[3])
    values, base = shap_values(model.fit(X, np.digitize(y, [0, 1]), weight), X[:1])
    for k in range(3):
        expected, expected_base = brute_force(model.trees_, model.trees_.roots[k:-1:3], X[0])
        assert_allclose(values[0, :, k], expected[:, 0], atol=1e-12)
        assert_allclose(base[k], model.baseline_[k] + expected_base[0], atol=1e-12)


@pytest.mark.parametrize(
    ("model", "target", "raw"),
    [
        (DecisionTree(), lambda y: y, "predict"),
        (DecisionTree(), lambda y: y[:, None], "predict"),
        (DecisionTree(), np.zeros_like, "predict"),
        (DecisionTree("Classification"), np.zeros_like, "predict_proba"),
        (RandomForest(leaf_rows="all", criterion="poisson"), np.exp, "predict"),
        (RandomForest("Classification", class_weight="balanced"), lambda y: y > 1, "predict_proba"),
        (GradientBoosting(), lambda y: y, "predict"),
        (GradientBoosting(n_estimators=100, subsample=0.5), lambda y: y, "predict"),
        (GradientBoosting(n_estimators=100, loss="absolute_error", max_bins=None), lambda y: y, "predict"),
        (GradientBoosting(n_estimators=100, loss="poisson"), np.exp, "log"),
        (GradientBoosting("Classification", n_estimators=100), lambda y: y > 1, "decision_function"),
        (
            GradientBoosting("Classification", n_estimators=100),
            lambda y: np.digitize(y, [0, 1]),
            "decision_function",
        ),
    ],
)
def test_values_and_base_sum_to_the_raw_prediction(model, target, raw):
    X, y, weight = table(1)
    model.set_params(categorical_features=[3], random_state=0).fit(X, target(y), weight)
    new = table(2, 70)[0]
    new[0, 3] = 99
    values, base = shap_values(model, new)
    expected = np.log(model.predict(new)) if raw == "log" else getattr(model, raw)(new)
    assert_allclose(base + values.sum(axis=1), expected, atol=1e-11, strict=True)


def test_a_tree_thousands_of_levels_deep():
    n = 3000
    X = np.column_stack([np.arange(n), np.arange(n) + np.arange(n) % 3 / 10, np.zeros(n)])
    tree = DecisionTree(random_state=0).fit(X, np.arange(n) % 2)
    values, base = shap_values(tree, X[::100])
    assert tree.get_depth() > 2000 and not values[:, 2].any()
    assert_allclose(base + values.sum(axis=1), tree.predict(X[::100]), atol=1e-11)


def test_a_path_through_hundreds_of_columns():
    """The tree pays 1 if no switch is on. Column j, asked at depth t, is on for 1 of the 301 - t rows there."""
    X = np.vstack([np.eye(300), np.zeros(300)])
    tree = DecisionTree(random_state=0).fit(X, np.arange(301) == 300)
    values, base = shap_values(tree, X[-1])
    shares = 1 - 1 / (301 - np.arange(300))
    t = (np.arange(20_000)[:, None] + 0.5) / 20_000
    factors = t + (1 - t) * shares
    expected = (1 - shares) * (factors.prod(axis=1, keepdims=True) / factors).mean(axis=0)
    assert tree.get_depth() == 300
    assert_allclose(np.sort(values[0]), expected, rtol=1e-7)
    assert_allclose(base + values.sum(), 1, atol=1e-12)


def test_a_large_offset_in_y_does_not_blur_the_values():
    X, y, _ = table(3)
    plain, shifted = (DecisionTree(max_depth=4, random_state=0).fit(X, y + offset) for offset in (0, 1e9))
    assert_allclose(shap_values(shifted, X)[0], shap_values(plain, X)[0], atol=5e-7)


def test_threads_and_other_rows_change_no_bit():
    X, y, _ = table(4, 300)
    model = RandomForest(n_estimators=10, n_jobs=1, random_state=0).fit(X, y)
    values = shap_values(model, X)[0]
    assert_array_equal(shap_values(model.set_params(n_jobs=3), X)[0], values)
    assert_array_equal(shap_values(model, X[77])[0][0], values[77])


def test_frames_keep_their_index_and_are_aligned_by_name():
    X, y, _ = table(5)
    frame = pd.DataFrame(X, np.arange(120)[::-1], list("abcd"))
    model = DecisionTree(random_state=0).fit(frame, y)
    values = shap_values(model, frame[list("dcba")])[0]
    assert values.equals(pd.DataFrame(shap_values(model, X)[0], frame.index, frame.columns))


def test_estimates_that_are_not_sums_raise():
    X, y, _ = table(6)
    models = {
        "median": DecisionTree(criterion="absolute_error").fit(X, y),
        "polynomial": RandomForest("Gradient", n_estimators=2).fit(np.arange(120), y),
        "effect": CausalForest(n_estimators=4).fit(X, y, np.arange(120) % 2, propensity=0.5),
    }
    for estimate, model in models.items():
        with pytest.raises(ValueError, match=estimate):
            shap_values(model, X[:, : model.n_features_in_])
