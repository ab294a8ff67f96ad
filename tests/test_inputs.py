import datetime as dt
import enum
import io
import json
import pickle
import subprocess
import sys
from contextlib import nullcontext
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.class_weight import compute_sample_weight

from treeweights_nb.data.responses import (
    check_same_rows,
    class_weights,
    read_groups,
    read_labels,
    read_response,
    read_weights,
)
from treeweights_nb.data.schema import Schema, read_table, row_labels

pytestmark = pytest.mark.filterwarnings("error")
NAN = np.nan
FRAMES = {
    "pandas": pd.DataFrame,
    "pandas objects": lambda data: pd.DataFrame(data, dtype=object),
    "pandas nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "pandas categories": lambda data: pd.DataFrame(data).astype({"text": "category"}),
    "pandas on arrow": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars categories": lambda data: pl.DataFrame(data, schema_overrides={"text": pl.Categorical}),
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "arrow chunks": lambda data: pa.concat_tables([pa.table(data)[:1], pa.table(data)[1:]]),
    "arrow categories": lambda data: pl.DataFrame(data, schema_overrides={"text": pl.Categorical}).to_arrow(),
    "lists": lambda data: [list(row) for row in zip(*data.values())],
    "objects": lambda data: np.array(list(zip(*data.values())), dtype=object),
}
DATA = {
    "float": [0.5, None, -2.0],
    "int": [3, 1, None],
    "text": ["é", None, "b"],
    "bool": [True, None, False],
    "decimal": [Decimal("0.10"), Decimal("7.00"), None],
    "date": [None, dt.date(1970, 1, 2), dt.date(1969, 12, 31)],
    "moment": [dt.datetime(1970, 1, 1, 0, 1, 0, 250000), None, dt.datetime(1970, 1, 1)],
    "zoned": [dt.datetime(1970, 1, 1, 1, tzinfo=dt.UTC), None, dt.datetime(1970, 1, 1, tzinfo=dt.UTC)],
    "time": [dt.time(1, 0, 1), None, dt.time(0, 0, 0, 500000)],
    "duration": [dt.timedelta(minutes=-1), dt.timedelta(days=1), None],
    "nothing": [None, None, None],
}
EXPECTED = np.array(
    [
        [0.5, 3, 1, 1, 0.1, NAN, 60.25, 3600, 3601, -60, NAN],
        [NAN, 1, NAN, NAN, 7, 86400, NAN, NAN, NAN, 86400, NAN],
        [-2, NAN, 0, 0, NAN, -86400, 0, 0, 0.5, NAN, NAN],
    ]
)


def warns_of_new_levels():
    return pytest.warns(UserWarning, match="was not fitted on")


def assert_kernel_ready(matrix):
    assert type(matrix) is np.ndarray and matrix.dtype == np.float64 and matrix.flags.carray


@pytest.mark.parametrize("repeats", [1, 400])
@pytest.mark.parametrize("container", FRAMES)
def test_every_container_gives_the_same_matrix(container, repeats):
    data = {name: values * repeats for name, values in DATA.items()}
    schema, matrix = read_table(FRAMES[container](data))
    assert_kernel_ready(matrix)
    assert_array_equal(matrix, np.tile(EXPECTED, (repeats, 1)))
    assert schema.n_levels.tolist() == [0, 0, 2] + [0] * 8
    assert Schema.from_json(json.loads(json.dumps(schema.to_json(), allow_nan=False))) == schema
    assert_array_equal(pickle.loads(pickle.dumps(schema)).encode(schema.decode(matrix)), matrix)
    for make in FRAMES.values():
        assert_array_equal(schema.encode(make(DATA)), EXPECTED)


@pytest.mark.parametrize("container", FRAMES)
def test_a_row_alone_equals_the_row_in_a_batch(container):
    schema, _ = read_table(pd.DataFrame(DATA))
    for row in range(3):
        alone = FRAMES[container]({name: [values[row]] for name, values in DATA.items()})
        assert_array_equal(schema.encode(alone), EXPECTED[[row]])
        assert_array_equal(schema.encode(pd.DataFrame(DATA).iloc[row, ::-1]), EXPECTED[[row]])


WORDS = st.lists(st.none() | st.text("abÉ-", max_size=3).map("w".__add__), min_size=1, max_size=12)
CONTAINERS = st.sampled_from(list(FRAMES))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(WORDS, WORDS, CONTAINERS, CONTAINERS, st.sampled_from([1, 1001]))
def test_codes_are_ranks_among_training_levels(old, new, first, second, repeats):
    levels = sorted(set(old) - {None})
    schema, _ = read_table(FRAMES[first]({"text": old * repeats}))
    expected = [levels.index(word) if word in levels else NAN for word in new]
    with warns_of_new_levels() if levels and set(new) - {None, *levels} else nullcontext():
        assert_array_equal(schema.encode(FRAMES[second]({"text": new * repeats}))[:, 0], expected * repeats)


@pytest.mark.parametrize("repeats", [1, 600])
def test_unused_categories_and_their_order_do_not_count(repeats):
    words, categories = ["c", "a"] * repeats, ["c", "b", "a"]
    for series in (
        pd.Categorical(words, categories),
        pl.Series([*words, "b"], dtype=pl.Categorical)[:-1],
        pa.DictionaryArray.from_arrays([0, 2] * repeats, categories),
        pa.chunked_array([pa.array([word]).dictionary_encode() for word in words]),
    ):
        schema, matrix = read_table(series)
        assert schema.levels == (("a", "c"),)
        assert matrix[:, 0].tolist() == [1, 0] * repeats


def test_intervals_enums_and_periods():
    Size = enum.Enum("Size", "SMALL LARGE")
    months = pd.period_range("1970-01", periods=2, freq="M")
    frame = pd.DataFrame({"bin": pd.cut([1, 3], [0, 2, 4]), "size": list(Size), "month": months})
    schema, matrix = read_table(frame)
    assert schema.levels == (("(0, 2]", "(2, 4]"), ("LARGE", "SMALL"), None)
    assert matrix.tolist() == [[0, 1, 0], [1, 0, 31 * 86400]]


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f4", "f8", ">f8", "g", "O"])
def test_numeric_arrays_in_any_layout(dtype):
    X = (np.arange(24).reshape(6, 4) % 5).astype(dtype)
    read_only = np.broadcast_to(X, X.shape)
    for view in X, np.asfortranarray(X), X[::-2, ::2], read_only, np.ma.masked_array(X):
        schema, matrix = read_table(view)
        assert not np.shares_memory(matrix, view)
        for result in matrix, schema.encode(view):
            assert_kernel_ready(result)
            assert result.tolist() == view.tolist()


def test_mapped_masked_and_structured_arrays(tmp_path):
    np.save(tmp_path / "X.npy", np.eye(2))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_kernel_ready(read_table(mapped)[0].encode(mapped))
    masked = np.ma.masked_equal([[1, -9], [3, 4]], -9)
    assert_array_equal(read_table(masked)[1], [[1, NAN], [3, 4]])
    assert_array_equal(read_table(masked, [1])[1], [[1, NAN], [3, 0]])
    assert_array_equal(read_table(masked)[0].encode(masked[0]), [[1, NAN]])
    schema, matrix = read_table(np.array([(1.5, "b"), (2.0, "a")], dtype=[("size", "f4"), ("name", "U1")]))
    assert schema.names == ("size", "name") and matrix.tolist() == [[1.5, 1], [2, 0]]


def test_text_arrays_get_their_numbers_back():
    rows = [[1.5, "b", 7], [NAN, "a", 10]]
    schema, matrix = read_table(np.array(rows))
    assert_array_equal(matrix, [[1.5, 1, 7], [NAN, 0, 10]])
    assert_array_equal(schema.encode(np.array(rows)), matrix)
    assert_array_equal(read_table(rows, [2])[0].encode(np.array(rows)), [[1.5, 1, 0], [NAN, 0, 1]])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_columns_are_found_by_name(make):
    values = np.array([1.0, 2.0])
    schema, matrix = read_table(make({"a": values, "b": [3, 4], "c": ["x", "y"]}))
    assert not np.shares_memory(read_table(make({"a": values}))[1], values)
    shuffled = make({"c": ["x", "y"], "extra": [[1], [2]], "b": [3, 4], "a": values})
    assert_array_equal(schema.encode(shuffled), matrix)
    with pytest.raises(ValueError, match=r"lacks 1 .* Forest .*\['b'\]"):
        schema.encode(make({"a": values, "c": ["x", "y"]}), "Forest")
    for change in {"a": ["1", "2 kg"]}, {"c": [1, 2]}, {"b": [dt.date(2020, 1, 1)] * 2}:
        with pytest.raises(ValueError, match=f"Column '{next(iter(change))}' holds .* but held"):
            schema.encode(make({"a": values, "b": [3, 4], "c": ["x", "y"]} | change))


@pytest.mark.parametrize("labels", [[0, 1], [2020, 2010], [1, 0], [("a", 1), ("a", 2)], ["a", 0], [NAN, 1.5]])
def test_names_need_not_be_strings(labels):
    frame = pd.DataFrame([[1.0, "x"], [2.0, "y"]], columns=pd.Index(labels))
    schema, matrix = read_table(frame)
    assert_array_equal(schema.encode(frame.iloc[:, ::-1]), matrix)
    assert_array_equal(schema.encode(frame.iloc[0, ::-1]), matrix[:1])


def test_mixed_widths_in_one_frame_keep_their_values():
    data = {"a": np.float32([0.1]), "b": np.int32([2**24 + 1]), "c": np.int64([2**40 + 1])}
    for make in pd.DataFrame, pl.DataFrame, pa.table:
        assert read_table(make(data))[1].tolist() == [[float(np.float32(0.1)), 2**24 + 1, 2**40 + 1]]


def test_one_dimensional_input():
    one, three = read_table([1.0, 2.0])[0], read_table(np.eye(3))[0]
    for make in list, np.array, pd.Series, pl.Series, pa.array:
        assert one.encode(make([1.0, 2.0, 3.0])).tolist() == [[1], [2], [3]]
        assert three.encode(make([1.0, 2.0, 3.0])).tolist() == [[1, 2, 3]]
        with pytest.raises(ValueError, match="Reshape your data"):
            three.encode(make([1.0, 2.0]))
    with pytest.raises(ValueError, match="X has 1 features, but Tree is expecting 3 features as input"):
        three.encode(np.ones((3, 1)), "Tree")
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    schema, _ = read_table(frame["b"])
    assert schema.encode(frame.iloc[0]).tolist() == [[3]] and schema.encode(frame["b"]).tolist() == [[3], [4]]


@pytest.mark.parametrize(
    "declared", [["zip"], [0], [-2], [True, False], np.array([True, False]), pd.Index(["zip"])]
)
def test_declared_categories_match_by_value(declared):
    schema, matrix = read_table(pd.DataFrame({"zip": [30, 4, 30], "x": [1, 2, 3]}), declared)
    assert matrix[:, 0].tolist() == [1, 0, 1] and schema.n_levels.tolist() == [2, 0]
    with warns_of_new_levels():
        assert_array_equal(schema.encode(np.array([[4.0, 1], [5.0, 1], [30.0, 1]]))[:, 0], [0, NAN, 1])


def test_none_ignores_a_categorical_dtype_of_numbers():
    frame = pd.DataFrame({"n": [30, 4], "s": ["a", "b"]}).astype("category")
    assert read_table(frame)[0].n_levels.tolist() == [2, 2]
    assert read_table(frame, None)[1].tolist() == [[30, 0], [4, 1]]


@pytest.mark.parametrize("declared", ["zip", ["nope"], [2], [True], [0.5], 0])
def test_bad_categorical_features(declared):
    with pytest.raises(ValueError, match="categorical_features"):
        read_table(pd.DataFrame({"zip": [1], "x": [2]}), declared)


@pytest.mark.parametrize("container", [name for name in FRAMES if "categories" not in name])
def test_large_integers_are_never_merged(container):
    make, ids = FRAMES[container], [2**60 + 1, 2**60]
    with pytest.raises(ValueError, match="cannot tell apart"):
        read_table(make({"id": ids, "x": [0.5, 1.5]}))
    schema, matrix = read_table(make({"id": ids, "x": [0.5, 1.5]}), [0])
    assert matrix[:, 0].tolist() == [1, 0]
    with warns_of_new_levels():
        assert_array_equal(schema.encode(make({"id": [2**60 + 2, 2**60], "x": [0.5, 1.5]}))[:, 0], [NAN, 0])
    assert read_table(make({"id": [2**60, 2**61]}))[1].tolist() == [[2**60], [2**61]]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_units_and_zones_share_one_scale(unit):
    naive = pd.Series(pd.to_datetime(["2024-03-01 12:00:01"])).dt.as_unit(unit)
    schema, matrix = read_table(naive.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    assert (
        matrix.item()
        == read_table(naive)[1].item()
        == dt.datetime(2024, 3, 1, 12, 0, 1, tzinfo=dt.UTC).timestamp()
    )
    with pytest.raises(ValueError, match="without a time zone"):
        schema.encode(naive)


@pytest.mark.parametrize(
    "X, error, message",
    [
        (np.empty((0, 3)), ValueError, r"0 sample\(s\)"),
        (
            np.empty((12, 0)),
            ValueError,
            r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required.",
        ),
        (pd.DataFrame({"a": []}), ValueError, r"0 sample\(s\)"),
        (np.ones((2, 2, 2)), ValueError, "dimensions"),
        (np.broadcast_to(0.0, (2**30, 2**10)), ValueError, "limit"),
        (np.broadcast_to(0.0, (2**10, 2**29 + 1)), ValueError, "limit"),
        (range(2**50), ValueError, "limit"),
        (np.ones((2, 2), complex), ValueError, "Complex data not supported"),
        ([[1, 2], [3]], ValueError, "same length"),
        ([[1.5], [dt.date(2020, 1, 1)]], ValueError, "mixes"),
        ({"a": [1, 2], "b": [1]}, ValueError, "same number of values"),
        ({}, ValueError, "at least one key"),
        ([{"a": 1}, [1]], ValueError, "every row of X must be a dict"),
        (np.array([[{"a": 1}]]), TypeError, "argument must be a string.* number"),
        (pd.DataFrame({"a": [[1]] * 200}), TypeError, "'a' holds a list"),
        (pl.DataFrame({"a": [[1]]}), TypeError, "'a' holds a list"),
        (pa.table({"a": [{"b": 1}]}), TypeError, "'a' holds a dict"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), ValueError, "duplicate"),
        (sparse.csr_matrix(np.eye(2) * 1j), ValueError, "Complex data"),
        (sparse.dok_array((0, 2)), ValueError, "0 sample"),
        ("houses.csv", TypeError, "not str"),
        (None, TypeError, "not NoneType"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_bad_tables_are_refused_with_the_cause(X, error, message):
    with pytest.raises(error, match=message):
        read_table(X)


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize("cell", ['"1,5"', '"1,200.50"', "$3", "12%"])
def test_measurements_left_as_text_are_refused(read_csv, cell):
    frame = read_csv(io.BytesIO(f"size,n\n2,1\n{cell},2\n".encode()))
    with pytest.raises(ValueError, match="'size' holds numbers as text"):
        read_table(frame)
    assert read_table(frame, ["size"])[0].n_levels.tolist() == [2, 0]


def test_labels_that_look_like_numbers_or_dates():
    for labels in ["02139", "10001"], ["1", "2", "3+"], ["1.2.3", "1.10.0"], ["10.0.0.1", "10.0.0.2"]:
        assert read_table(labels)[0].n_levels.tolist() == [len(labels)]
    with pytest.warns(UserWarning, match="dates as text"):
        assert read_table(["02/01/2024", "01/01/2024"])[1].tolist() == [[1], [0]]
    with pytest.warns(UserWarning, match="dates as text"):
        read_table(["31 Jan 2024", "March 1, 2024"])


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize("time", ["", " 05:00", "T05:00:01.25", "T05:00:00Z", " 05:00:00+05:30"])
def test_iso_dates_left_as_text_are_dates(read_csv, time):
    file = f"day,n\n2024-02-29{time},1\n,2\n1969-12-31{time},3\n".encode()
    text, typed = read_csv(io.BytesIO(file)), pd.read_csv(io.BytesIO(file), parse_dates=["day"])
    (schema, matrix), (typed_schema, expected) = read_table(text), read_table(typed)
    assert schema.kinds == typed_schema.kinds
    for encoded in matrix, schema.encode(typed), typed_schema.encode(text):
        assert_array_equal(encoded, expected)
    assert read_table(text, ["day"])[0].n_levels.tolist() == [2, 0]
    with pytest.raises(ValueError, match="holds text, but held dates"):
        schema.encode(typed.assign(day="soon"))


@pytest.mark.parametrize("cells", [["2023-02-29", "2023-02-28"], ["2024-01-01 05:00Z", "2024-01-01 05:00"]])
def test_iso_dates_that_need_a_guess_stay_text(cells):
    with pytest.warns(UserWarning, match="dates as text"):
        assert read_table(cells)[0].kinds == ("text",)


@pytest.mark.parametrize("cells", [["1.5", "2.5", "3", "<1"], [str(number) for number in range(30)]])
def test_text_that_is_mostly_numbers_warns(cells):
    with pytest.warns(UserWarning, match="mostly numbers"):
        assert read_table(cells)[0].n_levels.tolist() == [len(cells)]


def test_text_that_reads_the_same_is_one_category():
    schema, matrix = read_table(["Élm St", " E\u0301lm\xa0St ", "", "Elm St"])
    assert_array_equal(matrix[:, 0], [1, 1, NAN, 0])
    assert_array_equal(schema.encode(["Élm  St\t", " "])[:, 0], [1, NAN])


def test_describe():
    schema, _ = read_table(pd.DataFrame(DATA))
    assert [schema.describe(j, value) for j, value in enumerate(EXPECTED[0])] == [
        *["0.5", "3", "é", "1", "0.1", "missing", "1970-01-01 00:01:00.250000"],
        *["1970-01-01 01:00:00 UTC", "01:00:01", "-0:01:00", "missing"],
    ]
    assert schema.describe(0, 1700000000.5) == "1700000000.5"
    assert schema.describe(0, 1e300) == "1e+300"
    assert schema.describe(5, 86400) == "1970-01-02"


def test_decode_keeps_the_index_and_row_labels_are_copies():
    frame = pd.DataFrame({"x": [1.0, 2.0], "s": ["b", "a"]}, index=[7, 3])
    schema, matrix = read_table(frame)
    pd.testing.assert_frame_equal(schema.decode(matrix, like=frame), frame)
    labels = row_labels(frame)
    assert labels.tolist() == [7, 3] and not np.shares_memory(labels, frame.index.to_numpy())
    assert row_labels(frame.reset_index()) is None and row_labels(matrix) is None
    assert row_labels(frame.reset_index()[1:]).tolist() == [1]


@pytest.mark.parametrize(
    "damage",
    [
        {"names": ["a", "a"]},
        {"names": ["a"]},
        {"kinds": [[], "text"]},
        {"kinds": []},
        {"levels": [None, None]},
        {"levels": [None, []]},
        {"levels": [None, ["y", "x"]]},
        {"levels": [None, ["x", 1]]},
        {"levels": [[NAN], ["x"]]},
        {"frame_library": "os"},
        {"extra": 1},
        {"ordered": [0]},
        {"ordered": [2]},
        {"ordered": [1], "levels": [None, ["x", "x"]]},
        {"stand_ins": [[2, 0.0, 1.0]]},
        {"stand_ins": [[0, 0.0, np.inf]]},
        {"stand_ins": [[0, 1.0]]},
    ],
)
def test_damaged_schemas_are_refused(damage):
    saved = read_table(pd.DataFrame({"a": [1], "b": ["x"]}))[0].to_json()
    with pytest.raises(ValueError, match="damaged"):
        Schema.from_json(saved | damage)


def test_no_frame_library_is_needed():
    code = (
        "import sys; sys.modules.update(pandas=None, polars=None, pyarrow=None);"
        "from treeweights_nb.data import responses, schema;"
        "print(schema.read_table([[1, 'a']])[1].tolist(), responses.read_labels(['a'], 1)[1])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[[1.0, 0.0]] [0]"


SERIES = [list, np.array, pd.Series, pd.array, pd.Categorical, pl.Series, pa.array]


@pytest.mark.parametrize("make", SERIES)
def test_responses_and_weights(make):
    for read in read_response, read_weights:
        values = make([2.0, 0.0, 1.5])
        result = read(values, 3)
        assert_kernel_ready(result)
        assert result.tolist() == [2, 0, 1.5] and not np.shares_memory(result, np.asarray(values))
        for bad, message in (
            ([1.0, None], "missing.*row 1"),
            ([np.inf, 1.0], "infinity.*row 0"),
            ([1.0], "has 1"),
        ):
            with pytest.raises(ValueError, match=message):
                read(make(bad), 2)


@pytest.mark.parametrize("repeats", [1, 400])
@pytest.mark.parametrize("make", SERIES)
@pytest.mark.parametrize(
    "low, high",
    [("a", "b"), (False, True), (-1, 2**60 + 1), (1.0, 3.0), (dt.date(2020, 1, 1), dt.date(2021, 1, 1))],
)
def test_labels_keep_their_type(make, low, high, repeats):
    classes, codes = read_labels(make([high, low, high] * repeats), 3 * repeats)
    assert classes.tolist() == [low, high] and type(classes.tolist()[0]) is type(low)
    assert codes.tolist() == [1, 0, 1] * repeats and codes.dtype == np.int64
    with pytest.raises(ValueError, match="missing.*first in row 1"):
        read_labels(make([high, None, low] * repeats), 3 * repeats)


@pytest.mark.parametrize(
    "read, values, message",
    [
        (read_response, None, "requires y to be passed, but the target y is None"),
        (read_response, ["a", "b"], "Classification"),
        (read_response, [0, -1e141], "1e140"),
        (read_response, [0, 1e-141], "1e-140"),
        (read_labels, [0, 0.5], "Unknown label type: continuous.*Regression"),
        (read_labels, [0, np.inf], "infinity"),
        (read_labels, [1, dt.date(2020, 1, 1)], "cannot be sorted"),
        (read_labels, [[0, 1], [1, 0]], "1d array"),
        (read_weights, [0, 0], "sample_weight is zero"),
        (read_weights, [1, -1], "negative.*row 1"),
        (read_weights, [1e308, 1e308], "sum"),
        (read_weights, np.ones((2, 2)), "one value per row"),
    ],
)
def test_bad_targets(read, values, message):
    with pytest.raises(ValueError, match=message):
        read(values, 2)


def test_target_shapes():
    assert read_response(pl.DataFrame({"a": [1, 2]}), 2).shape == (2, 1)
    assert read_response(np.arange(4).reshape(2, 2).T, 2).tolist() == [[0, 2], [1, 3]]
    with pytest.warns(DataConversionWarning, match="column-vector"):
        assert read_labels(pd.DataFrame({"y": ["b", "a"]}), 2)[1].tolist() == [1, 0]


@pytest.mark.parametrize("repeats", [1, 400])
@pytest.mark.parametrize("make", SERIES)
@pytest.mark.parametrize(
    "first, second", [("b", "a"), (2**60 + 1, 2**60), (1.5, 0.5), (dt.date(2021, 1, 1), dt.date(2020, 1, 1))]
)
def test_groups_are_numbered_by_first_appearance(make, first, second, repeats):
    codes = read_groups(make([first, second, first] * repeats), 3 * repeats)
    assert codes.tolist() == [0, 1, 0] * repeats and codes.dtype == np.int64
    with pytest.raises(ValueError, match="groups contains a missing label.*first in row 1"):
        read_groups(make([first, None, second] * repeats), 3 * repeats)


def test_groups_of_mixed_types_and_of_several_columns():
    assert read_groups([7, "a", " a", 7.0], 4).tolist() == [0, 1, 1, 0]
    assert read_groups(pd.Series([(1, "a"), (0, "a"), (1, "a")]), 3).tolist() == [0, 1, 0]
    pupils = {"school": ["y", "x", "y", "y"], "class": [2, 2, 1, 2]}
    for table in pd.DataFrame(pupils), pl.DataFrame(pupils), list(zip(*pupils.values())):
        assert read_groups(table, 4).tolist() == [0, 1, 2, 0]
    with pytest.raises(ValueError, match="X has 3 rows, but groups has 2"):
        read_groups([1, 2], 3)


def test_class_weights():
    y = np.array(["a", "a", "a", "b", "c"])
    classes, codes = read_labels(y, 5)
    for option in None, "balanced", {"a": 2, "c": 0.5}:
        assert_allclose(class_weights(option, classes, codes, np.ones(5)), compute_sample_weight(option, y))
    without_c = class_weights("balanced", classes, codes, np.array([1.0, 1, 1, 1, 0]))
    assert_allclose(without_c, [*compute_sample_weight("balanced", y[:4]), 0])
    for option in "even", {"z": 1}, {"a": -1}, {"a": NAN}, dict.fromkeys("abc", 0):
        with pytest.raises(ValueError, match="class_weight"):
            class_weights(option, classes, codes, np.ones(5))


@pytest.mark.parametrize("labels", [[0, 1, 2], ["a", "a", "b"], [(0, "a"), (0, "b"), (1, "a")]])
def test_shuffled_indexes_are_refused(labels):
    X = pd.DataFrame({"x": [1, 2, 3]}, index=pd.Index(labels))
    check_same_rows(X, y=X["x"], sample_weight=None, other=pd.Series([1, 2, 3], index=[5, 6, 7]))
    with pytest.raises(ValueError, match="sample_weight have the same index labels in a different order"):
        check_same_rows(X, y=X["x"], sample_weight=X["x"].iloc[::-1])
