"""The models among scikit-learn's checks and tools."""

import joblib
import numpy as np
import pytest
import zoo
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingRegressor
from sklearn.feature_selection import SelectFromModel
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.estimator_checks import (
    check_class_weight_classifiers,
    check_dataframe_column_names_consistency,
    check_estimator,
)

from treeweights_nb import CausalForest, DecisionTree, GradientBoosting, RandomForest

CHECKED = [
    *(DecisionTree(task) for task in DecisionTree.tasks),
    *(RandomForest(task, n_estimators=10) for task in RandomForest.tasks),
    *(GradientBoosting(task, n_estimators=20, min_samples_leaf=5) for task in GradientBoosting.tasks),
]
X, y = zoo.table(200)
numbers = X[["size", "rooms", "garden"]].astype(float)
ONE_OF_EACH = ["tree", "forest", "boosted"]  # a causal forest needs a treatment, and has no score


def expected_failures(model):
    reasons = {
        "check_fit1d": "A 1-D X is one feature.",
        "check_fit2d_predict1d": "A 1-D X as long as a row is one row.",
        "check_sample_weight_equivalence_on_dense_data": (
            "Weights are not repeats: samples are drawn by row, min_samples_leaf counts distinct rows, and the "
            "check's 15 x 30 table is full of equal splits, among which a random draw decides."
        ),
    }
    reasons["check_sample_weight_equivalence_on_sparse_data"] = reasons[
        "check_sample_weight_equivalence_on_dense_data"
    ]
    if isinstance(model, DecisionTree | RandomForest) and is_classifier(model):
        reasons["check_class_weight_classifiers"] = (
            "Weights cannot help a class that has no row nearby; see the test below."
        )
    return reasons


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", CHECKED, ids=lambda model: f"{type(model).__name__}-{model.task}")
def test_scikit_learns_checks(model):
    results = check_estimator(model, expected_failed_checks=expected_failures(model), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


def test_class_weights_pass_the_check_once_leaves_are_mixed():
    for kind in DecisionTree, RandomForest:
        check_class_weight_classifiers(kind.__name__, kind("Classification", min_samples_leaf=10))


@pytest.mark.parametrize(
    "model",
    [
        DecisionTree(max_depth=3),
        RandomForest(max_depth=3, sampling=None, n_estimators=3),
        GradientBoosting(max_depth=2, min_samples_leaf=1, n_estimators=5, max_bins=None),
    ],
    ids=ONE_OF_EACH,
)
def test_whole_weights_are_repeats_without_sampling_or_equal_splits(model):
    rng = np.random.default_rng(0)
    rows, repeats = rng.normal(size=(600, 3)), rng.integers(4, size=600)
    response = rows.sum(axis=1)
    repeated = clone(model).fit(rows.repeat(repeats, axis=0), response.repeat(repeats))
    assert_allclose(clone(model).fit(rows, response, repeats).predict(rows), repeated.predict(rows))


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_the_column_name_check_fails_because_columns_are_aligned(name):
    with pytest.raises(AssertionError, match="predict did not raise"):
        check_dataframe_column_names_consistency(name, zoo.make(name))
    model = zoo.make(name).fit(X, y)
    assert_array_equal(model.feature_names_in_, X.columns)
    assert_array_equal(model.predict(X[X.columns[::-1]]), model.predict(X))


@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_search_and_cross_validation_on_a_raw_frame(name, n_jobs):
    model, folds = zoo.make(name), list(KFold(3).split(X))
    by_hand = [clone(model).fit(X.iloc[a], y[a]).score(X.iloc[b], y[b]) for a, b in folds]
    assert_array_equal(cross_val_score(model, X, y, cv=folds, n_jobs=n_jobs), by_hand)
    search = GridSearchCV(model, {"max_depth": [0, 3]}, n_jobs=n_jobs).fit(X, y)
    assert_array_equal(search.predict(X), zoo.make(name, max_depth=3).fit(X, y).predict(X))


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_pipelines_pass_on_frames_and_weights(name):
    scale = make_column_transformer((MinMaxScaler(), ["size"]), remainder="passthrough")
    weight, scale = 1 + np.arange(len(y)) % 3, scale.set_output(transform="pandas")
    expected = zoo.make(name).fit(scale.fit_transform(X), y, weight).predict(scale.transform(X))
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(scale, zoo.make(name).set_fit_request(sample_weight=True))
        assert_array_equal(pipeline.fit(X, y, sample_weight=weight).predict(X), expected)


def test_a_causal_forest_in_a_pipeline():
    treatment, forest = np.arange(len(y)) % 2, CausalForest(n_estimators=20, random_state=0)
    pipeline = make_pipeline(StandardScaler(), clone(forest)).fit(
        numbers, y, causalforest__treatment=treatment
    )
    scaled = pipeline[0].transform(numbers)
    assert_array_equal(pipeline.predict(numbers), forest.fit(scaled, y, treatment).predict(scaled))


@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.parametrize("name", ["tree classes", "forest classes", "boosted classes"])
def test_calibration(name, n_jobs):
    calibrated = CalibratedClassifierCV(zoo.make(name), cv=3, n_jobs=n_jobs).fit(X, zoo.thirds(y))
    new, truth = zoo.table(300, seed=1)
    assert_allclose(calibrated.predict_proba(new).sum(axis=1), 1)
    assert calibrated.score(new, zoo.thirds(truth)) > 0.45


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_partial_dependence_on_a_number_and_a_category(name):
    rows = X.assign(grade=X["grade"].fillna("fair").astype(str), size=X["size"].fillna(0))
    model = zoo.make(name).fit(rows, y)
    for column in "size", "grade":
        found = partial_dependence(model, rows, [column], categorical_features=["grade"], grid_resolution=4)
        by_hand = [model.predict(rows.assign(**{column: value})).mean() for value in found["grid_values"][0]]
        assert_allclose(found["average"][0], by_hand)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_permutation_importance_with_the_model_mapped_into_workers(name):
    model = zoo.make(name).fit(X, y)
    alone = permutation_importance(model, X, y, n_repeats=2, random_state=0)
    with joblib.parallel_config(max_nbytes=100):
        shared = permutation_importance(model, X, y, n_repeats=2, random_state=0, n_jobs=2)
    assert_array_equal(shared.importances, alone.importances)
    assert X.columns[alone.importances_mean.argmax()] == "size"


def test_selection_and_stacking():
    selector = SelectFromModel(zoo.make("forest"), threshold=-np.inf, max_features=1).fit(numbers, y)
    assert selector.get_feature_names_out().tolist() == ["size"]
    stack = StackingRegressor([(name, zoo.make(name)) for name in ONE_OF_EACH]).fit(X, y)
    assert stack.score(*zoo.table(300, seed=1)) > 0.5
