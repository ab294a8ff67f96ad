"""Models that are saved without their training rows, and given them back."""

import copy
import inspect
import pickle
import warnings
from functools import cache
from pathlib import Path

import lightgbm
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import zoo
from numpy.testing import assert_array_equal
from sklearn.base import clone, is_classifier

from treeweights_nb import (
    CausalForest,
    DecisionTree,
    GradientBoosting,
    RandomForest,
    SurvivalForest,
    explain,
    load,
    plot,
)
from treeweights_nb.losses import HuberLoss

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(categories that|only once|out.of.bag|from the training rows)"
)
X, y = zoo.table(150)
X.index = X.index.map("home {}".format)
queries = zoo.table(10, seed=1)[0]
WEIGHTS, GROUPS = np.arange(150) % 7 / 3, np.arange(150) // 3
FORMAT_1 = Path(__file__).with_name("fixtures") / "format_1"
WAYS_BACK = r"load\(path, X=X, y=y\).*save\(path, training_data=True\)"
OF_SPLITS = {"leaves", "similarity", "importances"}
OF_LEAVES = {"predict", "probabilities", "errors", "intervals", "sets", "stages", "shapley values"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def arguments_for(model, **more):
    data = {"X": X, "y": zoo.thirds(y) if is_classifier(model) else y} | more
    if isinstance(model, SurvivalForest):
        return data | {"y": np.exp(y), "event": np.arange(150) % 3 > 0}
    return data | ({"treatment": np.arange(150) % 2} if isinstance(model, CausalForest) else {})


@cache
def fitted(name, is_weighted=True):
    model = zoo.make(name)
    data = arguments_for(model, **{"sample_weight": WEIGHTS} if is_weighted else {})
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X, data["y"], **{key: data[key] for key in data.keys() - {"X", "y"}}), data


def shipped(model, path, **data):
    model.save(path)
    return load(path, **data)


def assert_restores(model, path, **data):
    whole = shipped(model, path, **data)
    zoo.assert_same_answers(zoo.answers(whole, queries), zoo.answers(model, queries))
    first, stop = model.trees_.start[[0, -1]]
    assert_array_equal(whole.trees_.members, model.trees_.members[first:stop])
    return whole


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("name", zoo.MODELS)
def test_each_question_has_the_same_answer_or_names_the_ways_back(name, is_weighted, path):
    model, _ = fitted(name, is_weighted)
    bare = shipped(model, path)
    needs_rows = model.task in ("Quantile", "Gradient") or name == "survival"
    answerable = OF_SPLITS | (set() if needs_rows else OF_LEAVES)
    for twin in bare, pickle.loads(pickle.dumps(bare)), copy.deepcopy(bare):
        for question in zoo.asked_of(model):
            if question in answerable:
                ours, theirs = (zoo.answers(each, queries, [question])[question] for each in (twin, model))
                assert_array_equal(ours, theirs, err_msg=question)
            else:
                with pytest.raises(ValueError, match=WAYS_BACK):
                    zoo.answers(twin, queries, [question])


@pytest.mark.parametrize("name", zoo.MODELS)
def test_the_same_data_give_back_the_whole_model(name, path):
    model, data = fitted(name)
    whole = assert_restores(model, path, **data)
    assert whole.fit_.training.schema == model.fit_.training.schema
    pd.testing.assert_frame_equal(whole.neighbors(queries), model.neighbors(queries))


@pytest.mark.parametrize(
    "name, settings",
    [
        *(
            ("forest", {"sampling": scheme})
            for scheme in ("bootstrap", "subsample", "honest_tree", "honest_forest", None)
        ),
        ("forest", {"leaf_rows": "all", "max_samples": 0.3, "ccp_alpha": 0.01, "random_state": None}),
        ("forest", {"max_features_per_tree": 2, "random_state": np.random.default_rng(0)}),
        ("causal", {"sampling": "honest_forest"}),
        ("boosted", {"n_iter_no_change": 2, "random_state": None}),
    ],
)
def test_draws_of_groups_are_repeated(name, settings, path):
    model = zoo.make(name, **settings)
    data = arguments_for(model, groups=GROUPS, sample_weight=WEIGHTS)
    assert_restores(model.fit(**data), path, **data)


@pytest.mark.parametrize("name", zoo.ONE_OF_EACH)
def test_a_model_without_rows_is_an_ordinary_object(name, path):
    model, data = fitted(name)
    bare = shipped(model, path)
    first = path.read_bytes()
    bare.save(path)
    assert path.read_bytes() == first and repr(bare) == repr(model) and bare._repr_html_()
    assert {"predict", "n_features_in_"} <= dict(inspect.getmembers(bare)).keys()
    assert_array_equal(clone(bare).fit(**data).predict(queries), model.predict(queries))
    with pytest.raises(ValueError, match=WAYS_BACK):
        bare.save(path, training_data=True)


@pytest.mark.parametrize(
    "name", ["forest", "forest classes", "forest quantile", "boosted", "boosted classes"]
)
def test_no_tool_fails_in_another_way_for_want_of_rows(name, path):
    model, data = fitted(name)
    bare, n_refused = shipped(model, path), 0
    known = {"X": queries, "x": queries[:1], "y": data["y"][:10], "feature": "size", "features": "size"}
    for module in explain, plot:
        for tool in filter(inspect.isfunction, map(vars(module).get, module.__all__)):
            parameters = list(inspect.signature(tool).parameters.values())[1:]
            needed = [one.name for one in parameters if one.default is one.empty]
            if set(needed) <= known.keys():
                try:
                    tool(bare, *map(known.get, needed))
                except (ValueError, TypeError) as error:
                    if "training_data=True" in str(error):
                        n_refused += 1
                    else:  # it does not apply to this model at all
                        with pytest.raises(type(error)):
                            tool(model, *map(known.get, needed))
    plt.close("all")
    assert n_refused > 2


def changed(values, at, value):
    values = values.copy()
    (values.iloc if hasattr(values, "iloc") else values)[at] = value
    return values


@pytest.mark.parametrize("training_data", [False, True])
@pytest.mark.parametrize(
    "change, cause",
    [
        ({"X": changed(X, (3, 0), 0.123)}, "X differs"),
        ({"X": changed(X, (3, 1), "elsewhere")}, "X differs"),
        ({"X": X[::-1], "y": y[::-1]}, "X differs"),
        ({"X": X[1:], "y": y[1:], "sample_weight": WEIGHTS[1:], "groups": GROUPS[1:]}, "X differs"),
        ({"y": changed(y, 5, np.nextafter(y[5], 9))}, "y differs"),
        ({"y": None}, "both X= and y="),
        ({"sample_weight": None}, "sample_weight="),
        ({"groups": None}, "groups="),
        ({"groups": GROUPS // 2}, "groups="),
    ],
)
def test_other_data_are_refused_with_the_cause(change, cause, training_data, path):
    data = {"X": X, "y": y, "sample_weight": WEIGHTS, "groups": GROUPS}
    zoo.make("forest", max_depth=1).fit(**data).save(path, training_data)
    load(path, **data)
    with pytest.raises(ValueError, match=cause):
        load(path, **data | change)


def test_other_labels_treatments_and_arguments_are_refused(path):
    model, data = fitted("tree classes")
    with pytest.raises(ValueError, match="y differs"):
        shipped(model, path, **data | {"y": np.char.add(data["y"], "er")})
    with pytest.raises(TypeError, match="treatment"):
        load(path, **data, treatment=y)
    model, data = fitted("causal")
    model.save(path)
    for change in {"treatment": None}, {"treatment": 1 - data["treatment"]}, {"propensity": 0.5}:
        with pytest.raises(ValueError, match="treatment"):
            load(path, **data | change)


def test_the_rows_may_come_from_another_library(path):
    rows = X[["size", "town"]]
    model = zoo.make("forest", max_depth=2).fit(rows, y)
    whole = shipped(model, path, X=pl.from_pandas(rows), y=list(y))
    assert_array_equal(whole.predict_weights(oob=True), model.predict_weights(oob=True))


def test_chosen_rows_refilled_leaves_and_one_tree_of_a_forest(path):
    chosen = np.arange(200) % 70
    tree = zoo.make("tree").fit(X, y, sample_indices=chosen)
    assert_restores(tree, path, X=X, y=y, sample_indices=chosen)
    with pytest.raises(ValueError, match="sample_indices="):
        load(path, X=X, y=y)
    rows = X.assign(size=changed(X["size"], [0, 100], np.inf))
    tree = zoo.make("tree", max_depth=3).fit(rows[:70], y[:70]).refit_leaves(rows[70:], y[70:])
    assert_restores(tree, path, X=rows[70:], y=y[70:])
    with pytest.raises(ValueError, match="X differs"):
        load(path, X=rows[:80], y=y[70:])
    forest, _ = fitted("forest", False)
    assert_restores(forest.estimators_[3], path, X=X, y=y, sample_indices=forest.estimators_samples_[3])
    alone = shipped(shipped(forest, path).estimators_[3], path)
    assert_array_equal(alone.predict(queries), forest.estimators_[3].predict(queries))


def test_a_warm_start_needs_the_rows_and_then_goes_on(path):
    bare = shipped(zoo.make("forest", n_estimators=4, warm_start=True).fit(X, y), path)
    with pytest.raises(ValueError, match=WAYS_BACK):
        bare.set_params(n_estimators=12).fit(X, y)
    whole = load(path, X=X, y=y).set_params(n_estimators=12).fit(X, y)
    zoo.assert_same_answers(zoo.answers(whole, queries), zoo.answers(fitted("forest", False)[0], queries))


def test_many_classes_and_hard_votes(path):
    labels = np.arange(150) % 30
    model = zoo.make("forest classes", voting="hard", min_samples_leaf=3).fit(X, labels, WEIGHTS)
    asked = ["predict", "probabilities", "sets", "shapley values", *OF_SPLITS]
    for name, answer in zoo.answers(shipped(model, path), queries, asked).items():
        assert_array_equal(answer, zoo.answers(model, queries, [name])[name])
    assert_restores(model, path, X=X, y=labels, sample_weight=WEIGHTS)


def test_a_model_without_rows_can_be_calibrated_and_drawn(path):
    model, new = zoo.make("tree", max_depth=3).fit(X, y), zoo.table(200, seed=2)
    bare = shipped(shipped(model, path).calibrate(*new), path)
    assert_array_equal(bare.predict_interval(queries), model.calibrate(*new).predict_interval(queries))
    assert_array_equal(load(path, X=X, y=y).predict_interval(queries), bare.predict_interval(queries))
    assert "other or missing" in plot.export_text(bare)


class OwnHuber(HuberLoss):
    pass


def test_a_loss_of_ones_own_with_and_without_the_rows(path):
    model = zoo.make("boosted", loss=OwnHuber()).fit(X, y)
    assert_array_equal(shipped(model, path, loss=OwnHuber()).predict(queries), model.predict(queries))
    assert_restores(model, path, X=X, y=y, loss=OwnHuber())


def test_a_model_that_predicts_from_its_rows_says_so_and_stores_no_response(path):
    with pytest.warns(UserWarning, match="predict only after load.*training_data=True") as caught:
        DecisionTree("Quantile", min_samples_leaf=1).fit(X, y).save(path)
    assert caught[0].filename == __file__
    assert not [value for value in y if value.tobytes() in path.read_bytes()]


@pytest.mark.parametrize("name, has_drawn", [("forest", True), ("causal", True), ("tree", False)])
def test_models_of_the_first_release(name, has_drawn, path):
    model = load(FORMAT_1 / f"{name}.model.npz")
    rows, response = zoo.table(40)
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert_array_equal(shipped(model, path).predict(rows), model.predict(rows))
    assert any("cannot be repeated" in str(warning.message) for warning in caught) == has_drawn
    if has_drawn:
        with pytest.raises(ValueError, match="cannot be repeated"):
            load(path, X=rows, y=response)
    else:
        assert_array_equal(load(path, X=rows, y=response).predict_weights(), model.predict_weights())


def spellings(value):
    """The ways in which a file might hold a text or a number."""
    if isinstance(value, str):
        return [value.encode(), value.encode("utf-32-le")]
    return [np.float64(value).tobytes(), repr(float(value)).encode()[:12]]


@pytest.mark.parametrize(
    "model",
    [
        DecisionTree(min_samples_leaf=30),
        RandomForest(n_estimators=20, min_samples_leaf=30),
        RandomForest("Quantile", n_estimators=5, min_samples_leaf=30),
        GradientBoosting(n_estimators=20, subsample=0.5),
        GradientBoosting(),
        CausalForest(n_estimators=10, min_samples_leaf=30),
    ],
    ids=lambda model: " ".join(repr(model).split()),
)
def test_planted_labels_and_values_are_not_in_the_bytes(model, path):
    rng, n = np.random.default_rng(0), 600
    x, far, weight = rng.normal(size=n), rng.normal(size=n), rng.uniform(1, 2, n)
    n_named = n if isinstance(model, GradientBoosting) else 10  # too rare for a bin, or too few for a leaf
    rows = pd.DataFrame(
        {
            "x": x,
            "far": np.r_[np.inf, far[1:]],
            "plan": rng.choice(["basic", "premium"], n),
            "client": [f"CLIENT-{k}" if k < n_named else None for k in range(n)],
            "account": pd.Categorical([987_654_321_000 + k if k < n_named else None for k in range(n)]),
        },
        index=[f"ROW-{k}" for k in range(n)],
    )
    response = x + 3 * (rows.plan == "premium").to_numpy() + rng.normal(size=n)
    data = {"X": rows, "y": response, "sample_weight": weight}
    if not isinstance(model, DecisionTree):
        data["groups"] = [f"GROUP-{k // 2}" for k in range(n)]
    if isinstance(model, CausalForest):
        data["treatment"] = rng.normal(size=n)
    model.set_params(random_state=0).fit(**data)
    stand_ins = model.fit_.training.schema.stand_ins[0][1:]
    numbers = [*x, *far[1:], *response, *weight, *stand_ins, *data.get("treatment", []), 987_654_321_003]
    planted = ["ROW-", "CLIENT-", *numbers]

    def found():
        contents = path.read_bytes()
        return [value for value in planted if any(form in contents for form in spellings(value))]

    model.save(path, training_data=True)
    assert found() == planted
    model.save(path)
    assert found() == [] and b"GROUP-" not in path.read_bytes()
    with np.load(path) as members:
        assert not {"leaves.members", "bags", "in_sample", "is_fitted"} & set(members)
    assert_array_equal(load(path, **data).predict(rows), model.predict(rows))


def test_forgotten_levels_predict_as_before_and_do_not_warn(path):
    rows = pd.DataFrame({"code": pd.Categorical(["AB", "ab", "cd", "7", "zz"] * 8), "other": list("pq") * 20})
    model = DecisionTree(max_depth=1).fit(rows, rows.code == "AB")
    bare = shipped(model, path)
    assert bare.fit_.training.schema.levels == (("AB", "ab"), ("",))
    with warnings.catch_warnings(action="error"):
        for batch in rows, pd.DataFrame({"code": [7], "other": ["p"]}):
            assert_array_equal(bare.predict(batch), model.predict(batch))


def test_the_calibration_names_no_level_that_the_model_does_not_use(path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=1000), "clinic": [f"CLINIC-{k % 20}" for k in range(1000)]})
    forest = RandomForest(n_estimators=10, max_depth=1, random_state=0)
    bare = shipped(forest.fit(rows, 9 * rows.x + rng.normal(size=1000)), path)
    assert b"CLINIC" not in path.read_bytes()
    assert_array_equal(bare.predict_interval(rows), forest.predict_interval(rows))


@pytest.mark.parametrize(
    "settings, response",
    [
        ({}, y),
        ({"task": "Classification", "class_weight": "balanced"}, zoo.thirds(y)),
        ({"loss": "poisson"}, np.floor(np.exp(y))),
        ({"loss": "quantile", "quantile": [0.1, 0.9]}, y),
    ],
    ids=["squared", "classes", "poisson", "quantiles"],
)
def test_the_default_booster_with_groups_weights_and_offsets(settings, response, path):
    data = {
        "X": X,
        "y": response,
        "sample_weight": WEIGHTS,
        "groups": GROUPS,
        "offset": np.linspace(0, 1, 150),
    }
    model = GradientBoosting(random_state=0, **settings).fit(**data)
    bare, whole = shipped(model, path), load(path, **data)
    calls = {"Classification": ["predict_proba", "predict_set"], "Regression": ["predict_interval"]}[
        model.task
    ]
    for call in ["predict", *calls * ("quantile" not in settings)]:
        assert_array_equal(
            getattr(bare, call)(queries, offset=0.5), getattr(model, call)(queries, offset=0.5)
        )
    for name in "is_fitted", "in_sample", "offset":
        assert_array_equal(getattr(whole.fit_, name), getattr(model.fit_, name))
    asked = ["out-of-bag predictions", "training loss", "neighbours", *OF_SPLITS]
    for name, answer in zoo.answers(whole, queries, asked).items():
        assert_array_equal(answer, zoo.answers(model, queries, [name])[name])
    for offset in None, 0:
        with pytest.raises(ValueError, match="offset"):
            load(path, **data | {"offset": offset})


@pytest.mark.parametrize("labels", ["aab", "abbb", "aabbc", "abbccddd"])
def test_the_default_booster_on_too_few_rows_for_all_its_folds(labels, path):
    data = {"X": np.arange(len(labels)), "y": list(labels)}
    model = GradientBoosting("Classification", random_state=0).fit(**data)
    assert_array_equal(shipped(model, path, **data).influence([1]), model.influence([1]))


@pytest.mark.parametrize("task", ["Regression", "Classification"])
@pytest.mark.parametrize("n, n_estimators", [(500, "auto"), (10_000, "auto"), (10_000, 100)])
def test_a_calibrated_booster_is_no_larger_than_lightgbms_file_for_as_many_leaves(
    task, n, n_estimators, path
):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2 * n, 10))
    response = rows[:, 0] + np.sin(2 * rows[:, 1]) + rows[:, 2] * rows[:, 3] + rng.normal(size=2 * n)
    response = response if task == "Regression" else response > 0
    model = GradientBoosting(task, n_estimators=n_estimators, random_state=0).fit(rows[:n], response[:n])
    bare = shipped(model if n_estimators == "auto" else model.calibrate(rows[n:], response[n:]), path)
    assert bare.fit_.calibration is not None
    n_leaves, objective = model.trees_.is_leaf.sum(), "l2" if task == "Regression" else "binary"
    settings = {"objective": objective, "verbose": -1, "num_threads": 1, "min_data_in_leaf": 3, "eta": 0.01}
    peer = lightgbm.train(settings, lightgbm.Dataset(rows[:n], response[:n]), n_leaves // 31)
    assert 0.9 * n_leaves < sum(tree["num_leaves"] for tree in peer.dump_model()["tree_info"]) <= n_leaves
    assert path.stat().st_size <= len(peer.model_to_string())
