"""No table, setting or file makes a kernel index out of bounds. Here that would raise IndexError."""

import contextlib
import copy
import json
import zipfile
from functools import cache

import numpy as np
import pandas as pd
import pytest
import zoo
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from treeweights_nb import CausalForest, DecisionTree, GradientBoosting, RandomForest, load
from treeweights_nb.targets.mean import Mean
from treeweights_nb.trees.traversal import find_leaves

pytestmark = pytest.mark.filterwarnings("ignore")
pick = st.sampled_from
COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "tied": lambda rng, n: rng.integers(3, size=n) * 1.0,
    "constant": lambda rng, n: np.ones(n),
    "extreme": lambda rng, n: rng.choice([-1.7e308, -1, 0, 5e-324, 1, np.nextafter(1, 2), 1.7e308], n),
    "skewed": lambda rng, n: np.exp(20 * rng.normal(size=n)),
    "few levels": lambda rng, n: rng.choice(list("abc"), n),
    "33 levels": lambda rng, n: np.char.add("level ", rng.integers(33, size=n).astype(str)),
    "identifiers": lambda rng, n: np.char.add("row ", rng.integers(4 * n, size=n).astype(str)),
}


@st.composite
def problems(draw):
    """A table, queries, responses and weights. The sizes straddle those at which kernels change method."""
    n, rng = (
        draw(pick([40, 1, 2, 3, 8, 9, 17, 49, 130, 257, 700])),
        np.random.default_rng(draw(st.integers(0, 999))),
    )
    kinds = draw(st.lists(st.tuples(pick(list(COLUMNS)), pick([0, 0, 0.2, 0.9, 1])), min_size=1, max_size=10))
    columns = (pd.Series(COLUMNS[kind](rng, n + 5)).mask(rng.random(n + 5) < gaps) for kind, gaps in kinds)
    rows = pd.concat(columns, axis=1)
    y = COLUMNS[draw(pick(["normal", "normal", "tied", "constant"]))](rng, n)
    weight = draw(pick([None, np.r_[1, rng.integers(3, size=n - 1)], 10 ** rng.uniform(-6, 6, n)]))
    return rows[:n], rows[n:], y, weight


SIZES = {
    "max_depth": pick([0, 1, 4, None]),
    "max_leaf_nodes": pick([2, 7, None]),
    "min_samples_leaf": pick([1, 2, 5, 0.5]),
    "max_features": pick([1, "sqrt", None]),
    "n_jobs": pick([1, 2]),
}
CRITERIA = [("Regression", name) for name in ("mse", "absolute_error", "poisson", "mmd", "partial_linear")]
CRITERIA += [
    ("Classification", "gini"),
    ("Classification", "entropy"),
    ("Quantile", "quantile"),
    ("Gradient", None),
]
SAMPLES = [{"sampling": name} for name in ("bootstrap", "subsample", "honest_tree", "honest_forest", None)]
SAMPLES += [{"leaf_rows": "all"}, {"max_samples": 1}, {"max_samples": 1000}, {"max_features_per_tree": 1}]
LOSSES = [("Regression", name) for name in ("mse", "absolute_error", "huber", "quantile", "poisson")]
LOSSES += [("Classification", None)] * 3
FAIR_REFUSALS = (
    "is categorical|nothing to compare|positive somewhere|leaves no rows|have no order|not to a softmax|diverged"
)
TOO_LITTLE_DATA = {
    "intervals": "out-of-bag rows",
    "sets": "out-of-bag rows",
    "planes": "one numeric column",
    "errors": "at least 4 trees",
}


def exercise(model, problem, n_classes):
    """Fit, ask everything, and require the law of the weights. The loader must accept whatever `fit` makes."""
    X, queries, y, weight = problem
    if "poisson" in (getattr(model, "criterion", None), getattr(model, "loss", None)):
        y = abs(y) + (np.arange(len(y)) == 0)
    if model.task == "Classification":
        y = (np.unique(y, return_inverse=True)[1] * 7919) % n_classes
    try:
        zoo.fit(model, X, y, weight) if isinstance(model, CausalForest) else model.fit(X, y, weight)
    except ValueError as error:
        assert any(reason in str(error) for reason in FAIR_REFUSALS.split("|")), error
        return
    model = copy.copy(model)
    answers = {}
    for name in zoo.asked_of(model):
        try:
            answers |= zoo.answers(model, queries, [name])
        except ValueError as error:
            assert name in TOO_LITTLE_DATA and TOO_LITTLE_DATA[name] in str(error), error
    if "weights" in answers:
        assert_allclose(answers["weights"].sum(axis=1), 1, rtol=1e-6)
        if isinstance(getattr(model.fit_, "target", Mean()), Mean):
            predicted = answers.get("probabilities", answers["predict"][:, None])
            assert_allclose(
                answers["weights"] @ model.fit_.training.responses(), predicted, rtol=1e-6, atol=1e-6
            )


def test_bounds_are_being_checked():
    trees = DecisionTree().fit([[0, 0], [0, 1]], [0, 1]).trees_
    with pytest.raises(IndexError):
        find_leaves(trees, np.zeros((1, 1)))


sizes, classes = st.fixed_dictionaries({}, optional=SIZES), pick([2, 3, 9, 40])


@settings(max_examples=80)
@given(problems(), pick(CRITERIA), sizes, pick([0, 0.01]), classes)
def test_trees(problem, choice, sizes, ccp_alpha, n_classes):
    task, criterion = choice
    exercise(
        DecisionTree(task, criterion=criterion, ccp_alpha=ccp_alpha, random_state=0, **sizes),
        problem,
        n_classes,
    )


@settings(max_examples=120)
@given(problems(), pick(CRITERIA), sizes, pick(SAMPLES), pick([1, 5]), classes)
def test_forests(problem, choice, sizes, sample, n_trees, n_classes):
    task, criterion = choice
    forest = RandomForest(task, criterion=criterion, n_estimators=n_trees, random_state=0, **sizes, **sample)
    exercise(forest, problem, n_classes)


BOOSTING = {
    "max_bins": pick([2, 255, 400, None]),
    "step": pick(["constant", "line_search", "newton"]),
    "subsample": pick([0.01, 0.6]),
    "n_iter_no_change": st.just(1),
    "monotonic_cst": st.just({0: 1}),
    "l2_regularization": st.just(1.0),
}


@settings(max_examples=150)
@given(problems(), pick(LOSSES), st.fixed_dictionaries({}, optional=SIZES | BOOSTING), pick([2, 3, 9]))
def test_boosting(problem, choice, options, n_classes):
    task, loss = choice
    options = {"min_samples_leaf": 1} | options
    exercise(GradientBoosting(task, loss=loss, n_estimators=3, random_state=0, **options), problem, n_classes)


@settings(max_examples=30)
@given(problems(), sizes, pick(["honest_tree", "honest_forest"]))
def test_causal_forests(problem, sizes, sampling):
    exercise(CausalForest(n_estimators=5, sampling=sampling, random_state=0, **sizes), problem, 0)


X, y = zoo.table(50)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@cache
def saved(name, folder, training_data=True):
    zoo.fit(zoo.make(name), X, y).save(folder / name, training_data)
    with np.load(folder / name) as members:
        return dict(members)


def load_or_refuse(header, arrays, folder):
    """Write a file with honest checksums. It must be refused, or answer every question within bounds."""
    np.savez(folder / "damaged.npz", **arrays)
    with zipfile.ZipFile(folder / "damaged.npz", "a") as archive:
        archive.writestr("model.json", json.dumps(header))
    try:
        model = load(folder / "damaged.npz")
    except ValueError:
        return False
    names = zoo.asked_of(model) - ({"out-of-bag predictions"} if model.fit_.bags is None else set())
    for name in names:
        with contextlib.suppress(ValueError):  # such as a column that is now of another kind
            zoo.answers(model, X[:10], [name])
    if not model.fit_.training.has_rows:
        more = (
            {"treatment": np.arange(1, 51) % 2, "propensity": 0.5} if isinstance(model, CausalForest) else {}
        )
        with contextlib.suppress(ValueError):
            load(folder / "damaged.npz", X=X, y=zoo.thirds(y) if model.fit_.training.n_classes else y, **more)
    return True


@settings(max_examples=1200)
@given(pick(list(zoo.MODELS)), st.booleans(), st.integers(0, 2**32))
def test_files_with_damaged_arrays(folder, name, training_data, seed):
    arrays, rng = dict(saved(name, folder, training_data)), np.random.default_rng(seed)
    header = json.loads(arrays.pop("model.json"))
    key = rng.choice([key for key, array in arrays.items() if array.dtype.kind in "iuf" and array.size])
    array = arrays[key]
    if rng.random() < 0.15:
        axis = rng.integers(array.ndim)
        arrays[key] = array.take(np.arange(array.shape[axis] + rng.choice([-1, 1])), axis, mode="wrap")
    else:
        rule = (
            key.endswith(("trees.jump", "trees.question"))
            and np.uint32
            or key.endswith(("bags", "in_sample", "is_fitted", ".mask"))
            and np.uint8
        )
        is_index = key.endswith(("trees.roots", "trees.sets", "leaves.sizes", "leaves.members", "anchors"))
        arrays[key] = array = array.astype(rule or (np.int32 if is_index else float))
        at = rng.integers(array.size)
        old = float(array.flat[at])
        choices = [
            old + 1,
            old - 1,
            old + 2,
            old + 4,
            0,
            -1,
            -2,
            50,
            2**31 - 1,
            -(2**31),
            0.5,
            np.nan,
            np.inf,
            1e300,
        ]
        array.flat[at] = np.array(rng.choice(choices)).astype(array.dtype)
    load_or_refuse(header, arrays, folder)


@pytest.mark.parametrize(
    "name, training_data",
    [*((name, True) for name in zoo.MODELS), *((name, False) for name in zoo.ONE_OF_EACH)],
)
def test_files_with_another_models_fields(folder, name, training_data):
    arrays = dict(saved(name, folder, training_data))
    header = json.loads(arrays.pop("model.json"))
    assert load_or_refuse(header, arrays, folder)
    tried = set()
    for donor in zoo.MODELS:
        other = json.loads(saved(donor, folder, training_data)["model.json"])
        if donor in zoo.ONE_OF_EACH:
            fields = header["fields"] | {"model": other["fields"]["model"]}
            load_or_refuse(header | {"fields": fields, "parameters": {}}, arrays, folder)
        for key, value in other["fields"].items():
            if header["fields"].get(key, value) != value and (key, str(value)) not in tried:
                tried.add((key, str(value)))
                load_or_refuse(header | {"fields": header["fields"] | {key: value}}, arrays, folder)
