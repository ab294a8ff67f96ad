"""Sample weights, class weights and very many classes, under default settings."""

import pickle
import tracemalloc

import numpy as np
import pytest
import zoo
from numpy.testing import assert_allclose, assert_array_equal

from treeweights_nb import DecisionTree, RandomForest
from treeweights_nb.explain import shap_values
from treeweights_nb.plot import export_text
from treeweights_nb.trees import leaves

SCHEMES = ["bootstrap", "subsample", "honest_tree", "honest_forest"]


@pytest.mark.parametrize("sampling", SCHEMES)
def test_weights_never_change_the_draws(sampling):
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    plain, weighted = (
        RandomForest(n_estimators=5, sampling=sampling, random_state=0).fit(x, y, weight)
        for weight in (None, np.exp(3 * y))
    )
    assert all(map(np.array_equal, plain.estimators_samples_, weighted.estimators_samples_))


def test_a_rare_class_is_out_of_bag_as_often_as_any_other():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 3)), rng.random(2000) < 0.02
    forest = RandomForest("Classification", class_weight="balanced", random_state=0).fit(X, y)
    left_out = np.mean([~np.isin(np.flatnonzero(y), sample) for sample in forest.estimators_samples_])
    assert left_out == pytest.approx(1 / np.e, abs=0.03) and not np.isnan(forest.oob_prediction_).any()
    assert forest.oob_score_ == np.mean(forest.predict() == y)


@pytest.mark.parametrize("sampling", SCHEMES[:3])
def test_one_heavy_row_leaves_distant_predictions_alone(sampling):
    x, weight = np.linspace(-1, 1, 1000), np.r_[1e6, np.ones(999)]
    forest = RandomForest(sampling=sampling, random_state=0).fit(x, np.sign(x), weight)
    assert forest.predict_weights([0.5])[0, 0] == 0
    assert forest.predict([0.5]) == pytest.approx(1, abs=0.01 * ("honest" in sampling))


def test_weights_do_not_cancel_in_small_leaves():
    gaps = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        (X, queries), y = rng.normal(size=(2, 2000, 5)), 1.0 * (rng.random(2000) < 0.05)
        forest = RandomForest(sampling="honest_tree", min_samples_leaf=5, random_state=seed).fit(
            X, y, 1 + 18 * y
        )
        gaps.append(forest.predict(queries).mean() - np.average(y, weights=1 + 18 * y))
    assert abs(np.mean(gaps)) < 0.05


def test_the_out_of_bag_score_is_weighted_as_score_is():
    rng = np.random.default_rng(0)
    (x, noise), weight = rng.normal(size=(2, 300)), rng.lognormal(size=300)
    forest = RandomForest(random_state=0).fit(x, y := x + noise, weight)
    errors, spread = (y - forest.oob_prediction_) ** 2, (y - np.average(y, weights=weight)) ** 2
    assert forest.oob_score_ == pytest.approx(1 - errors @ weight / (spread @ weight))


def test_weighted_standard_errors_match_the_spread_over_data_sets():
    grid, means, errors = np.linspace(0.1, 0.9, 9), [], []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x, y, weight = rng.random(600), rng.normal(size=600), rng.lognormal(0, 0.8, 600)
        forest = RandomForest(
            n_estimators=300, sampling="honest_tree", min_samples_leaf=15, random_state=seed
        )
        mean, error = forest.fit(x, y, weight).predict(grid, return_std=True)
        means, errors = [*means, mean], [*errors, error]
    assert np.sqrt(np.mean(np.square(errors)) / np.var(means)) == pytest.approx(1, abs=0.15)


def test_hard_votes_count_by_the_mean_weight_in_the_leaf():
    rng = np.random.default_rng(0)
    (x, queries), y = rng.normal(size=(2, 300)), rng.random(300) < 0.2
    forest = RandomForest("Classification", class_weight="balanced", random_state=0).fit(x, y)
    soft = forest.predict(queries)
    assert_array_equal(forest.set_params(voting="hard").predict(queries), soft)  # the leaves are pure


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        DecisionTree("Classification", min_samples_leaf=3, random_state=0),
        RandomForest("Classification", n_estimators=12, min_samples_leaf=3, voting="hard", random_state=0),
        RandomForest("Classification", n_estimators=12, sampling="honest_tree", random_state=0),
        RandomForest("Classification", n_estimators=12, leaf_rows="all", random_state=0),
    ],
    ids=["tree", "hard", "honest", "all"],
)
def test_sparse_class_shares_give_the_answers_of_dense_ones(model, weighted, monkeypatch):
    X, _ = zoo.table(200)
    y, weight = np.arange(200) % 23, 1 + np.arange(200) % 7 if weighted else None
    sparse = pickle.loads(pickle.dumps(model.fit(X, y, weight)))
    monkeypatch.setattr(leaves, "MOST_DENSE_CLASSES", 23)
    dense = model.fit(X, y, weight)
    assert isinstance(dense.trees_.value, np.ndarray) and not isinstance(sparse.trees_.value, np.ndarray)
    zoo.assert_same_answers(zoo.answers(sparse, X[:5]), zoo.answers(dense, X[:5]), rtol=1e-12)
    assert export_text(sparse) == export_text(dense)
    values, base = shap_values(sparse, X[:5])
    assert_allclose(base + values.sum(axis=1), sparse.predict_proba(X[:5]), atol=1e-12)


def test_memory_follows_the_shares_that_are_not_zero():
    X, y = np.random.default_rng(0).normal(size=(2000, 3)), np.arange(2000) % 500
    forest = RandomForest("Classification", n_estimators=10, warm_start=True, random_state=0, n_jobs=1).fit(
        X, y
    )
    forest.predict(X[:2])
    tracemalloc.start()
    forest.set_params(n_estimators=40).fit(X, y).predict_proba(X[:10])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 500 * len(forest.trees_.nodes) / 5
    assert_array_equal(
        forest.predict(X),
        RandomForest("Classification", n_estimators=40, random_state=0).fit(X, y).predict(X),
    )


def test_refit_leaves_cannot_take_weights_for_indices():
    tree = DecisionTree().fit([0, 1, 2], [0, 1, 2])
    with pytest.raises(TypeError, match="positional"):
        tree.refit_leaves([0, 1, 2], [0, 1, 2], [1, 2, 1])


def test_warm_start_refuses_another_division_of_the_rows():
    forest = RandomForest(n_estimators=4, sampling="honest_forest", warm_start=True).fit(
        np.arange(40), np.arange(40)
    )
    with pytest.raises(ValueError, match="honest_fraction"):
        forest.set_params(n_estimators=8, honest_fraction=0.8).fit(np.arange(40), np.arange(40))


def test_a_regressor_on_labels_names_the_task():
    with pytest.raises(AttributeError, match="task='Classification'"):
        RandomForest(n_estimators=2).fit([0, 1], [0, 1]).predict_proba([0])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", zoo.ONE_OF_EACH)
def test_listing_and_displaying_a_model_computes_nothing(name):
    model = zoo.fit(zoo.make(name), *zoo.table(30))
    model.fit_.memo.clear()
    assert {"predict", "n_features_in_"} <= set(dir(model)) and "predict_proba" not in dir(model)
    assert type(model).__name__ in model._repr_html_()
    assert not model.fit_.memo
