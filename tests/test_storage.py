"""Saved files, pickles and copies."""

import copy
import datetime as dt
import enum
import io
import json
import os
import pickle
import subprocess
import sys
import tracemalloc
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import zoo
from fixtures.make_fixtures import arguments_of
from numba.core import event
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.exceptions import NotFittedError

from treeweights_nb import Criterion, DecisionTree, GradientBoosting, RandomForest, load
from treeweights_nb.criteria.distribution import MaximumMeanDiscrepancy, QuantileBands
from treeweights_nb.fitted.base import Fit
from treeweights_nb.losses import HuberLoss
from treeweights_nb.storage.migrations import FORMAT
from treeweights_nb.storage.record import built_in

X, y = zoo.table()
X.index = X.index.map("home {}".format)
queries = zoo.table(10, seed=1)[0]
FIXTURES = Path(__file__).with_name("fixtures")


@cache
def fitted(name):
    return zoo.fit(zoo.make(name), X, y, np.arange(len(y)) % 7 / 3)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def reloaded(model, path, **code):
    model.save(path, training_data=True)
    return load(path, **code)


def mapped(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


def rewrite(path, change):
    """Apply `change(header, arrays)` to a saved file, and give it honest checksums."""
    with np.load(path) as members:
        arrays = dict(members)
    header = json.loads(arrays.pop("model.json"))
    change(header, arrays)
    np.savez(path, **arrays)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("model.json", json.dumps(header))


@pytest.mark.parametrize("name", zoo.MODELS)
def test_every_route_gives_identical_answers_and_compiles_nothing(name, path):
    model = fitted(name)
    expected = zoo.answers(model, queries)
    copy.copy(model)  # compiles the checks
    with event.install_recorder("numba:compile") as compilations:
        twins = [reloaded(model, path), mapped(model, path.with_suffix(".joblib")), copy.deepcopy(model)]
        for twin in [*twins, *(pickle.loads(pickle.dumps(model, protocol)) for protocol in (2, 5))]:
            assert type(twin) is type(model) and twin.get_params() == model.get_params()
            assert all(map(np.array_equal, twin.trees_, model.trees_))
            zoo.assert_same_answers(zoo.answers(twin, queries), expected)
    assert not compilations.buffer
    with pytest.raises(NotFittedError):
        clone(twins[0]).predict(queries)


@pytest.mark.filterwarnings("ignore:.*out.of.bag")
@pytest.mark.parametrize("training_data", [True, False])
@pytest.mark.parametrize("name", zoo.ONE_OF_EACH)
def test_no_field_can_be_missing_of_another_type_or_of_another_rank(name, training_data, path):
    fitted(name).save(path, training_data)
    whole = load(path).__getstate__()
    state = whole["_fit"]
    for field, value in state.items():
        wrong = [{}, b"?" if field == "training.y_name" else "?", np.zeros((1,) * 4)]
        if isinstance(value, np.ndarray) and not field.startswith("labels."):
            wrong += [None, np.zeros(value.shape, complex)]
        rest = {key: state[key] for key in state if key != field}
        for damaged in [rest, *(rest | {field: other} for other in wrong)]:
            with pytest.raises(ValueError):
                zoo.make(name).__setstate__(whole | {"_fit": damaged})


@pytest.mark.parametrize(
    "file", sorted(FIXTURES.glob("format_*/*.model.*")), ids=lambda file: f"{file.parent.name}/{file.name}"
)
def test_files_and_pickles_of_every_format_keep_their_answers(file, path):
    model = load(file) if file.suffix == ".npz" else pickle.loads(file.read_bytes())
    with np.load(file.with_name(f"{file.name.partition('.')[0]}.answers.npz")) as expected:
        answers = zoo.answers(model, pd.read_parquet(file.with_name("queries.parquet")), list(expected))
        model.save(path, model.fit_.training.has_rows)
        again = zoo.answers(load(path), pd.read_parquet(file.with_name("queries.parquet")), list(expected))
        for name, answer in expected.items():
            assert_array_equal(again[name], answers[name], err_msg=name)
            if answer.dtype.kind == "f":
                assert_allclose(answers[name], answer, rtol=1e-9, atol=1e-12, err_msg=name)
            else:
                assert_array_equal(answers[name], answer, err_msg=name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "file",
    sorted(set(FIXTURES.glob("format_*/*_shipped.model.npz")) - set(FIXTURES.glob("*/stage_*"))),
    ids=lambda file: f"{file.parent.name}/{file.name}",
)
def test_files_without_rows_of_every_format_take_their_rows_back(file):
    """So no release may change how a table is encoded or how rows are drawn, unless it migrates these files."""
    table, model = pd.read_parquet(file.with_name("training.parquet")), load(file)
    name = file.name.removesuffix("_shipped.model.npz")
    whole = load(file, **arguments_of(name, model, table))
    expected = load(file.with_name(f"{name}.model.npz"))
    assert_array_equal(whole.neighbors(k=3).row, expected.neighbors(k=3).row)
    assert_allclose(
        whole.neighbors(k=3).iloc[:, 2], expected.neighbors(k=3).iloc[:, 2], rtol=1e-9, atol=1e-12
    )


def test_released_pickles_open_in_a_process_that_has_imported_nothing():
    script = """if True:
        import pickle, sys, pandas as pd
        from pathlib import Path
        folder = Path(sys.argv[1])
        imputer = pickle.loads((folder / "imputer.pkl").read_bytes())
        filled = imputer.transform(pd.read_parquet(folder / "imputer.queries.parquet"))
        pd.testing.assert_frame_equal(filled, pd.read_parquet(folder / "imputer.answers.parquet"), check_dtype=False)
        print(*(type(thing).__name__ for thing in pickle.loads((folder / "unfitted.pkl").read_bytes())))
    """
    printed = subprocess.check_output([sys.executable, "-c", script, FIXTURES / "format_1"], text=True)
    assert printed.split() == [
        "Entropy", "MaximumMeanDiscrepancy", "PartialLinear", "PartialQuadratic", "Poisson", "GradientBoosting",
        "CausalForest",
    ]  # fmt: skip


def test_the_current_format_has_a_fixture_of_each_kind():
    files = FIXTURES.glob(f"format_{FORMAT}/*.model.npz")
    stored = {kind for kind in built_in(Fit) if "stored_as" in vars(kind)}
    kinds = {(type(fit), fit.training.has_rows) for fit in (load(file).fit_ for file in files)}
    assert kinds == {(kind, has_rows) for kind in stored for has_rows in (True, False)}


def test_saving_is_repeatable_and_leaves_out_what_is_remembered(path):
    model = zoo.fit(zoo.make("forest"), X, y)
    model.save(path, training_data=True)
    first, size = path.read_bytes(), len(pickle.dumps(model))
    zoo.answers(model, queries)
    assert len(pickle.dumps(model)) == size
    reloaded(model, path).save(str(path), training_data=True)
    assert path.read_bytes() == first


def test_a_loaded_model_can_go_on_learning(path):
    forest = reloaded(zoo.make("forest", n_estimators=4, warm_start=True).fit(X, y), path)
    forest.set_params(n_estimators=12).fit(X, y)
    assert_array_equal(forest.predict_weights(), zoo.make("forest").fit(X, y).predict_weights())
    tree = zoo.make("tree").fit(X[:60], y[:60])
    honest = reloaded(reloaded(tree, path).refit_leaves(X[60:], y[60:]), path)
    assert_array_equal(honest.predict_weights(X), tree.refit_leaves(X[60:], y[60:]).predict_weights(X))


def test_a_tree_is_saved_without_its_forest(path):
    small, large = (zoo.make("forest", n_estimators=count).fit(X, y).estimators_ for count in (3, 200))
    small[2].save(path, training_data=True)
    expected = path.read_bytes()
    large[2].save(path, training_data=True)
    assert path.read_bytes() == expected and len(pickle.dumps(large[2])) == len(pickle.dumps(small[2]))
    for tree in large[0], large[-1]:
        zoo.assert_same_answers(zoo.answers(reloaded(tree, path), queries), zoo.answers(tree, queries))


def test_one_tree_of_a_boosted_model_is_saved_alone(path):
    tree = fitted("boosted classes").estimators_[-1, 1]
    for twin in reloaded(tree, path), copy.deepcopy(tree):
        assert_array_equal(twin.predict(X), tree.predict(X))
        assert len(twin.trees_.sets) < len(tree.trees_.sets)
        with pytest.raises(ValueError, match="no weights of its own"):
            twin.predict_weights(X)


days = pd.date_range("2024-10-26", periods=4, freq="12h")
LABELS = {
    "booleans": np.array([False, True, True, False]),
    "int8": np.array([-3, 5, 5, 7], np.int8),
    "uint64": np.array([2**64 - 1, 0, 1, 2], np.uint64),
    "huge": [10**30, 1, 2, 3],
    "text": ["a", "\ud800", "ø\n", "<b>"],
    "variable-width text": np.array(["a", "bb", "c", "d"], "T"),
    "bytes": np.array([b"a", b"\xff", b"c", b"d"]),
    "categories": pd.Categorical(list("abca")),
    "intervals": pd.cut([1, 2, 3, 4], 2),
    "datetimes": days,
    "zoned": days.tz_localize("Europe/Oslo"),
    "offset": days.tz_localize(dt.timezone(dt.timedelta(hours=-3))),
    "periods": days.to_period("D"),
    "durations": days - days[0],
    "dates": days.date,
    "times": days.time,
    "decimals": [Decimal(k) for k in range(4)],
    "uuids": [uuid.UUID(int=k) for k in range(4)],
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_class_labels_keep_their_type(labels, path):
    model = DecisionTree("Classification").fit([0, 1, 2, 3], labels)
    before, after = model.predict([0, 1, 2, 3]), reloaded(model, path).predict([0, 1, 2, 3])
    assert (after.dtype, repr(after.tolist())) == (before.dtype, repr(before.tolist()))


INDEXES = {name: labels for name, labels in LABELS.items() if name not in ("text", "bytes")} | {
    "levels": pd.MultiIndex.from_arrays([list("aabb"), days]),
    "mixed": pd.Index([None, np.nan, "a", 1.5], dtype=object),
    "gaps": pd.Index([pd.NA, pd.NaT, b"a", (1, 2)], dtype=object),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_row_labels_keep_their_type(index, path):
    model = DecisionTree().fit(pd.DataFrame({"x": range(4)}, index=index), range(4))
    pd.testing.assert_frame_equal(reloaded(model, path).neighbors(), model.neighbors())


@pytest.mark.parametrize(
    "name, settings",
    [
        ("tree classes", {"class_weight": {"low": 2, np.str_("high"): np.float32(0.5)}}),
        ("tree", {"categorical_features": X.columns[[3]], "max_depth": np.int64(4)}),
        ("tree", {"categorical_features": X.dtypes == "Int64"}),
        ("tree", {"categorical_features": range(3, 5)}),
        ("tree", {"criterion": QuantileBands([0.2, 0.7])}),
        ("tree", {"criterion": MaximumMeanDiscrepancy(3, 0.25)}),
        ("forest", {"random_state": np.random.RandomState(3)}),
        ("forest", {"random_state": np.random.default_rng(3)}),
        ("forest", {"random_state": np.random.Generator(np.random.Philox(3))}),
        ("forest", {"random_state": 2**64 - 1}),
        ("boosted", {"loss": HuberLoss(0.3), "monotonic_cst": np.array([1, 0, 0, 0, 0, 0])}),
        ("boosted", {"monotonic_cst": {"size": 1, 3: -1}}),
    ],
)
def test_loaded_parameters_fit_the_same_model(name, settings, path):
    model = zoo.fit(zoo.make(name, **settings), X, y)
    twin = reloaded(model, path)
    assert_array_equal(zoo.fit(twin, X, y).predict(queries), zoo.fit(model, X, y).predict(queries))


class Variance(Criterion):
    def score(self, total, weight):
        return total * total / weight


class OwnHuber(HuberLoss):
    pass


class OwnTree(DecisionTree):
    pass


def test_a_criterion_of_ones_own_is_saved_by_name(path):
    model = DecisionTree(criterion=Variance(), random_state=0).fit(X, y)
    bare = reloaded(reloaded(model, path), path)
    zoo.assert_same_answers(zoo.answers(bare, queries), zoo.answers(model, queries))
    assert "Variance" in repr(bare)
    with pytest.raises(ValueError, match=r"load\(path, criterion=Variance"):
        clone(bare).fit(X, y)
    for twin in load(path, criterion=Variance()), pickle.loads(pickle.dumps(model)):
        assert_array_equal(twin.fit(X, y).predict(queries), model.predict(queries))
    with pytest.raises(ValueError, match="Variance, not QuantileBands"):
        load(path, criterion=QuantileBands())
    with pytest.raises(TypeError, match="an instance of Variance"):
        load(path, criterion=Variance)
    with pytest.raises(ValueError, match="leave out loss="):
        load(path, loss=OwnHuber())


def test_a_loss_of_ones_own_is_saved_by_name(path):
    model = zoo.make("boosted", loss=OwnHuber(), n_iter_no_change=3).fit(X, y)
    bare = pickle.loads(pickle.dumps(reloaded(reloaded(model, path), path)))
    assert_array_equal(bare.predict(queries), model.predict(queries))
    for call in lambda: bare.influence(queries), lambda: bare.train_loss_, lambda: bare.fit(X, y):
        with pytest.raises(ValueError, match=r"load\(path, loss=OwnHuber"):
            call()
    for twin in load(path, loss=OwnHuber()), pickle.loads(pickle.dumps(model)):
        zoo.assert_same_answers(zoo.answers(twin, queries), zoo.answers(model, queries))


def test_what_cannot_be_saved_is_named_and_the_old_file_stays(path):
    path.write_bytes(b"old")
    colour = enum.StrEnum("Colour", "red green")
    for model, error, cause in [
        (DecisionTree(), NotFittedError, "not fitted"),
        (OwnTree().fit([0], [0]), TypeError, "subclass OwnTree"),
        (
            DecisionTree("Classification").fit([0, 1], pd.Series(list(colour), dtype=object)),
            TypeError,
            "classes.*Colour",
        ),
        (DecisionTree().fit([0], [0]).set_params(max_depth=print), TypeError, "max_depth"),
    ]:
        with pytest.raises(error, match=cause):
            model.save(path)
        assert path.read_bytes() == b"old" and os.listdir(path.parent) == [path.name]


def test_a_subclass_and_an_unfitted_model_can_be_pickled():
    model = OwnTree(max_depth=2).fit(X, y)
    model.note = "kept"
    twin = pickle.loads(pickle.dumps(model))
    assert (type(twin), twin.note, twin.get_depth()) == (OwnTree, "kept", 2)
    assert pickle.loads(pickle.dumps(GradientBoosting(max_depth=2))).max_depth == 2


@pytest.mark.parametrize("fault", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file(fault, path, monkeypatch):
    def fail(descriptor):
        raise fault

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(fault)):
        fitted("tree").save(path)
    assert path.read_bytes() == b"old" and os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and POSIX modes")
def test_saving_keeps_links_and_permissions_and_names_bad_paths(path):
    path.touch(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    fitted("tree").save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600 and isinstance(load(path), DecisionTree)
    with pytest.raises(OSError, match="it is a folder"):
        fitted("tree").save(path.parent)
    with pytest.raises(FileNotFoundError, match="absent does not exist"):
        fitted("tree").save(path.parent / "absent" / "model")
    with pytest.raises(FileNotFoundError):
        load(path.with_name("absent"))


def test_a_save_removes_what_a_killed_one_left(path):
    script = "import os, sys; from treeweights_nb import load; os.fsync = os._exit; load(sys.argv[1]).save(sys.argv[1])"
    fitted("tree").save(path)
    assert (
        subprocess.run([sys.executable, "-c", script, path]).returncode and len(os.listdir(path.parent)) == 2
    )
    fitted("tree").save(path)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be replaced")
def test_saves_that_overlap_all_succeed(path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fitted("tree").save, [path] * 24))
    assert os.listdir(path.parent) == [path.name] and isinstance(load(path), DecisionTree)


def test_truncation_and_flipped_bits_are_noticed_or_harmless(path):
    model = fitted("tree")
    model.save(path, training_data=True)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for length in [0, len(whole) - 1, *rng.integers(len(whole), size=30)]:
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="model.npz is damaged"):
            load(path)
    for at in rng.integers(8 * len(whole), size=300):
        damaged = bytearray(whole)
        damaged[at // 8] ^= 1 << at % 8
        path.write_bytes(damaged)
        try:
            twin = load(path)
        except ValueError as error:
            assert "model.npz is damaged" in str(error)
        else:  # zip files have fields that nothing reads, such as dates
            twin.save(path, training_data=True)
            assert path.read_bytes() == whole


def test_a_newer_format_says_so(path):
    model = fitted("forest")
    model.save(path)
    rewrite(path, lambda header, arrays: (header.clear(), arrays.clear(), header.update(format=FORMAT + 1)))
    with pytest.raises(ValueError, match="^This model was stored in format 3 .* Upgrade"):
        load(path)
    state = model.__getstate__()
    state["_fit"]["format"] += 1
    with pytest.raises(ValueError, match="Upgrade"):
        RandomForest().__setstate__(state)


def test_loading_never_unpickles(path, monkeypatch):
    unpickled = []
    for name in "load", "loads":
        monkeypatch.setattr(pickle, name, lambda *arguments, **options: unpickled.append(arguments))
    fitted("tree").save(path, training_data=True)
    rewrite(path, lambda header, arrays: None)
    load(path)
    rewrite(path, lambda header, arrays: arrays.update({"labels.rows": np.array(X.index, object)}))
    with pytest.raises(ValueError, match="not a plain array"):
        load(path)
    path.write_bytes(pickle.dumps(fitted("tree")))
    with pytest.raises(ValueError, match="not written by `save`"):
        load(path)
    assert not unpickled


def test_sizes_that_lie_allocate_nothing(path):
    def with_member(contents, compression=zipfile.ZIP_STORED):
        with zipfile.ZipFile(path, "a", compression) as archive:
            archive.writestr("extra.npy", contents)

    def with_field(plain):
        rewrite(path, lambda header, arrays: header["fields"].update({"labels.rows": plain}))

    boast = io.BytesIO()
    np.lib.format.write_array_header_1_0(boast, {"descr": "<f8", "fortran_order": False, "shape": (10**9,)})
    for damage in [
        lambda: with_member(boast.getvalue()),
        lambda: with_member(bytes(2 * 10**7), zipfile.ZIP_DEFLATED),
        lambda: with_field({"array": ["<f8", [10**9], {"bytes": [""]}]}),
        lambda: with_field({"array": ["<U99999999", [1], {"bytes": ["AAAA"]}]}),
        lambda: with_field({"array": ["O", [10**9], {"range": [0, 10**8, 1]}]}),
        lambda: rewrite(path, lambda header, arrays: header["shapes"].update({"trees.gain": [10**9]})),
    ]:
        fitted("forest").save(path, training_data=True)
        damage()
        tracemalloc.start()
        with pytest.raises(ValueError, match="damaged"):
            load(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 5e6


@pytest.mark.parametrize("training_data", [True, False])
@pytest.mark.parametrize("task", ["Regression", "Classification"])
def test_a_saved_forest_is_smaller_than_scikit_learns_pickle(task, training_data, path):
    rows = np.random.default_rng(0).normal(size=(2000, 10))
    response = rows[:, 0] + rows[:, 1] * rows[:, 2]
    peer = RandomForestRegressor if task == "Regression" else RandomForestClassifier
    response = response if task == "Regression" else response > 0
    RandomForest(task, n_estimators=30, random_state=0).fit(rows, response).save(path, training_data)
    assert path.stat().st_size < len(pickle.dumps(peer(30, random_state=0).fit(rows, response)))


def test_size_grows_with_rows_and_trees_and_not_with_the_largest_leaf(path):
    x = np.maximum(np.arange(7700) - 7000, 0)  # one leaf of each tree holds most rows, and the others one
    RandomForest("Quantile", n_estimators=60, min_samples_leaf=1, random_state=0).fit(x, x).save(path, True)
    assert path.stat().st_size < 6 * 7700 * 60
