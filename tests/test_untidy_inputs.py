"""Tables as people type and save them give the clean result, or a message that names the cause."""

import io
import json

import dask.dataframe as dd
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from treeweights_nb.data.responses import class_weights, read_labels, read_response
from treeweights_nb.data.schema import Schema, read_table, row_labels

pytestmark = pytest.mark.filterwarnings("error")
NAN, INF = np.nan, np.inf
either_reader = pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
CLEAN = """\
town,floor_area,rooms,sold,kids,buyer,price
New York,50.5,1,2021-03-01,1,yes,10
Lyon,,2,2022-11-15,2,no,20
New York,72,3,,3+,no,30
,61,4,2020-06-30,1,yes,45
New York,80,5,2020-07-30,2,no,50
"""
FEATURES = [[1, 50.5, 1, 18687, 0], [0, NAN, 2, 19311, 1], [1, 72, 3, NAN, 2], [NAN, 61, 4, 18443, 0]]
FEATURES = np.array([*FEATURES, [1, 80, 5, 18473, 1]]) * [1, 1, 1, 86400, 1]


def with_gaps_as(marker):
    return CLEAN.replace(",,", f",{marker},").replace("\n,", f"\n{marker},")


FILES = {
    "clean": CLEAN,
    "letter case": CLEAN.replace("New York,72", "NEW YORK,72").replace("no,20", "No,20"),
    "full stop": CLEAN.replace("New York,72", "New York.,72"),
    "spaces": CLEAN.replace(",", ", "),
    "odd spaces": CLEAN.replace("New York,72", "New\xa0York\u200b ,72 ").replace("no,20", "no ,20 "),
    "full width": CLEAN.replace("New York,72", "Ｎｅｗ　Ｙｏｒｋ,７２．０").replace("no,20", "ｎｏ,20"),
    "header": CLEAN.replace("town,floor_area", "TOWN ,Floor Area"),
    **{marker: with_gaps_as(marker) for marker in ["NA", "n/a", "?", "NULL", "#N/A", "#DIV/0!", "NaN", " "]},
}


def saved(schema):
    return Schema.from_json(json.loads(json.dumps(schema.to_json(), allow_nan=False)))


@either_reader
@pytest.mark.parametrize("file", FILES)
def test_a_typed_file_gives_the_clean_result_at_fit_and_at_predict(read_csv, file):
    frame, clean = read_csv(io.BytesIO(FILES[file].encode())), pd.read_csv(io.StringIO(CLEAN)).iloc[:, :5]
    *features, buyer, price = frame.columns
    schema, matrix = read_table(frame[features])
    assert schema.n_levels.tolist() == [2, 0, 0, 0, 3]
    for encoded in matrix, schema.encode(frame), schema.encode(clean), read_table(clean)[0].encode(frame):
        assert_array_equal(encoded, FEATURES)
    assert read_labels(frame[buyer], 5)[1].tolist() == [1, 0, 0, 1, 0]
    assert read_response(frame[price], 5).tolist() == [10, 20, 30, 45, 50]


@pytest.mark.parametrize("repeats", [1, 1500])
@pytest.mark.parametrize("make", [list, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize(
    "levels, new",
    [
        (["lyon", "paris"], ["Lyon", "ＰＡＲＩＳ"]),
        (["A1", "G1"], ["a1", "g1"]),
        (["1", "2"], ["1.0", "2.0"]),
        (["1", "2", "5+"], [1, 2]),
        (["0.1", "1.1", "more"], np.float32([0.1, 1.1]).tolist()),
        (["01", "02"], [1, 2]),
        (["false", "true"], [False, True]),
        ([0.1, 1.1], np.float32([0.1, 1.1]).tolist()),
        (np.float32([0.1, 1.1]).tolist(), [0.1, 1.1]),
        ([1, 2], ["1", " 2.0"]),
        (["AA", "Aa", "aa"], [" AA", "Ａａ"]),
    ],
)
def test_a_value_is_the_only_level_that_it_can_mean(levels, new, make, repeats):
    schema, _ = read_table(levels, [0])
    assert schema.encode(make(new * repeats)).ravel().tolist() == [0, 1] * repeats


@pytest.mark.parametrize(
    "levels, new",
    [(["a", "b"], "c"), (["AA", "Aa"], "aa"), (["01", "1"], 1), ([1, 2], "5+"), ([0.1, 0.2], 0.1001)],
)
def test_a_new_or_ambiguous_level_is_missing_with_a_warning(levels, new):
    schema, _ = read_table({"code": levels}, ["code"])
    with pytest.warns(UserWarning, match=r"Column 'code' .* not fitted on, such as .* in 2 of 3 row"):
        assert np.isnan(schema.encode({"code": [new, None, new]})).all()


def test_gaps_and_unused_categories_are_not_new_levels():
    schema, _ = read_table(["a", "b"])
    new = pd.Categorical(["b", "-", "N/A", None] * 300, ["unused", "b", "-", "N/A"])
    assert_array_equal(schema.encode(new)[:4, 0], [1, NAN, NAN, NAN])


@pytest.mark.parametrize(
    "labels", [["AA", "Aa", "aa"], ["1.1", "1.10", "beta"], ["AaBb", "aabb"], ["M", "m"]]
)
def test_spellings_that_may_differ_on_purpose_stay_apart(labels):
    with pytest.warns(UserWarning, match="Column 'code' holds .* differ only in spelling"):
        schema, matrix = read_table({"code": labels})
    assert schema.levels == (tuple(labels),)
    assert_array_equal(schema.encode(labels), matrix)
    assert read_table(pd.Categorical(labels))[0].levels == schema.levels


@pytest.mark.parametrize(
    "labels", [["EU", "NA"], ["+", "-"], ["Attached", "None"], ["K", "Na"], ["1", "Unknown"]]
)
def test_labels_that_resemble_markers_are_levels(labels):
    assert read_table(labels)[0].levels == (tuple(labels),)
    assert read_labels(labels, 2)[0].tolist() == labels


@pytest.mark.parametrize("marker", ["?", "-", ".", "n/a", "#DIV/0!", "missing", ""])
def test_markers_among_numbers_are_gaps(marker):
    for cells in ["1.5", marker, "-2"], [1.5, marker, -2]:
        assert_array_equal(read_table(cells)[1][:, 0], [1.5, NAN, -2])
        assert_array_equal(read_table([0.0])[0].encode(cells)[:, 0], [1.5, NAN, -2])
        with pytest.raises(ValueError, match="y contains a missing value.*first in row 1"):
            read_response(cells, 3)


def test_an_error_quotes_the_cell_that_is_no_number():
    cells = ["1.5", "n/a", "about 3"]
    for read in read_table([0.0])[0].encode, lambda cells: read_response(cells, 3):
        with pytest.raises(ValueError, match="One of its values is 'about 3'"):
            read(cells)


@pytest.mark.parametrize(
    "cells, content",
    [
        ([f"patient {number}x" for number in range(30)], "mostly occurs only once"),
        ([f"{year} Q{quarter}" for year in range(2000, 2010) for quarter in range(1, 5)], "occurs only once"),
        ([f"{number / 8} kg" for number in range(30)] * 5, "numbers with a unit"),
        (["01/31/20", "02/04/21"] * 20, "dates as text"),
        (["6-Aug-09", "7-Aug-09"] * 20, "dates as text"),
        (["5%", "10%", "15%"] * 20, "numbers as text"),
    ],
)
def test_text_that_makes_poor_levels_is_pointed_out(cells, content):
    with pytest.warns(UserWarning, match=f"Column 'note' holds .*{content}"):
        assert read_table({"note": cells})[0].n_levels.tolist() == [len(set(cells))]
    read_table({"note": cells}, ["note"])


def test_ordinary_labels_raise_no_alarm():
    for cells in ["36 months", "60 months"] * 20, [f"town {k}" for k in range(50)] * 2, list("abcdefghij"):
        assert read_table(cells)[0].n_levels.tolist() == [len(set(cells))]


@pytest.mark.parametrize("make", [list, pd.Series, pd.Categorical])
def test_numbers_among_codes_are_levels(make):
    schema, matrix = read_table(make([2, "5+", 1.0, "2"]))
    assert schema.levels == (("1", "2", "5+"),) and matrix.ravel().tolist() == [1, 2, 0, 1]


SIZES = ["small", "medium", "large", "huge"]


@pytest.mark.parametrize(
    "series",
    [
        pd.Categorical(["large", None, "small"], SIZES, ordered=True),
        pl.Series(["large", None, "small"], dtype=pl.Enum(SIZES)),
        pa.DictionaryArray.from_arrays([2, None, 0], SIZES, ordered=True),
        pd.arrays.ArrowExtensionArray(pa.DictionaryArray.from_arrays([2, None, 0], SIZES, ordered=True)),
    ],
)
def test_an_ordered_category_is_its_rank(series):
    schema, matrix = read_table(series)
    assert_array_equal(matrix[:, 0], [2, NAN, 0])
    assert schema.n_levels.tolist() == [0] and saved(schema) == schema
    assert schema.encode(pd.Categorical(["huge", "Medium"])).ravel().tolist() == [3, 1]
    assert [schema.describe(0, value) for value in (0, 1.5, 3)] == ["small", "medium", "huge"]
    assert np.asarray(schema.decode(matrix[[0, 2]])).ravel().tolist() == ["large", "small"]
    assert read_table(series, [0])[0].n_levels.tolist() == [2]


def test_ordered_numbers_intervals_and_mixed_codes():
    for categories in [3, 2, 1], [1, 2, "3+"], pd.interval_range(5, 20, 3):
        series = pd.Categorical.from_codes([2, 0, 1], categories, ordered=True)
        schema, matrix = read_table(series)
        assert matrix.ravel().tolist() == saved(schema).encode(series).ravel().tolist() == [2, 0, 1]


def test_a_schema_without_orders_or_infinities_needs_neither_field():
    schema = Schema.from_json(
        {"names": None, "kinds": ["text"], "levels": [["?", "A", "a"]], "frame_library": None}
    )
    assert schema.n_levels.tolist() == [3] and schema.encode(["a", "?", "A "]).ravel().tolist() == [2, 0, 1]


def test_a_model_of_an_array_takes_a_frame_by_position():
    frame = pd.DataFrame(np.arange(8.0).reshape(2, 4))
    schema, matrix = read_table(frame[[2, 0, 1]].to_numpy())
    assert_array_equal(schema.encode(frame[[2, 0, 1]]), matrix)
    assert_array_equal(schema.encode(frame[[2, 0, 1]].iloc[0]), matrix[:1])
    with pytest.raises(ValueError, match="X has 4 features"):
        schema.encode(frame[[1, 2, 3, 0]])


def test_one_column_does_not_stand_for_two_that_are_spelt_alike():
    with pytest.raises(ValueError, match=r"lacks 1 .*\['X'\]"):
        read_table({"x": [1], "X": [2]})[0].encode({"x": 1, "y": 2})


def test_an_integer_is_a_label_or_a_position_but_not_both():
    frame = pd.DataFrame({1: [5, 6], 2020: [7, 8], 2: [9, 9]})
    for listed, n_levels in ([2020], [0, 2, 0]), (["1"], [2, 0, 0]), ([0], [2, 0, 0]), ([2], [0, 0, 1]):
        assert read_table(frame, listed)[0].n_levels.tolist() == n_levels
    with pytest.raises(
        ValueError, match="categorical_features holds 1, .* name of one column and the position"
    ):
        read_table(frame, [1])
    with pytest.raises(ValueError, match="Write '1' for the first, or '2020' for the second"):
        read_table(frame)[0].position(1, "monotonic_cst")


@pytest.mark.parametrize(
    "wrap",
    [
        nw.from_native,
        lambda frame: nw.from_native(pl.from_pandas(frame)),
        lambda frame: dd.from_pandas(frame, npartitions=2),
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_dict("records"),
    ],
)
def test_other_frames_and_dicts_are_aligned_by_name(wrap):
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3, 4], "c": ["y", "x"]}, index=[5, 7])
    for schema, matrix in read_table(frame), read_table(wrap(frame)):
        assert (
            matrix.tolist() == schema.encode(wrap(frame[["b", "c", "a"]])).tolist() == [[1, 3, 1], [2, 4, 0]]
        )
    assert row_labels(nw.from_native(frame)).tolist() == [5, 7]


def test_a_dict_is_one_row():
    schema, _ = read_table({"a": [1, 2], "c": ["y", "x"]})
    assert schema.encode({"c": "y", "tags": ["unused"] * 3, "a": 4}).tolist() == [[4, 1]]
    assert_array_equal(schema.encode([{"c": "x"}, {"a": 4, "c": None}]), [[NAN, 0], [4, NAN]])
    with pytest.raises(ValueError, match=r"lacks 1 .*\['a'\]"):
        schema.encode({"c": "y"})


@pytest.mark.parametrize("finite", [[], [0.0], [-3.0, 49.0], [1e-300, 2e-300], [-1.7e308, 1.7e308]])
def test_infinities_lie_beyond_every_other_value(finite):
    column = np.array([-INF, *finite, INF])[:, None]
    schema, matrix = read_table(column)
    assert np.isfinite(matrix).all() and (matrix[1:] > matrix[:-1]).all()
    for rows in column, column.tolist(), pl.DataFrame(column), column.astype(str):
        assert_array_equal(saved(schema).encode(rows), matrix)
    assert_array_equal(schema.decode(matrix), column)
    assert np.isinf(column[0, 0])
    training = [0.0, *finite]
    low, high = read_table(training)[0].encode([-INF, INF]).ravel()
    assert -INF < low < min(training) and max(training) < high < INF


def test_infinity_can_be_a_level():
    schema, matrix = read_table(pd.Categorical([INF, 1]))
    assert matrix.tolist() == saved(schema).encode([INF, 1.0]).tolist() == [[1], [0]]


@pytest.mark.parametrize("make", [list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array])
def test_labels_are_read_as_text_in_x_is_but_keep_their_spelling(make):
    classes, codes = read_labels(make([" yes", "no", "no ", "NO", " yes"]), 5)
    assert classes.tolist() == [" yes", "NO"] and codes.tolist() == [0, 1, 1, 1, 0]
    with pytest.raises(ValueError, match="missing value.*written ''.*first in row 1"):
        read_labels(make(["yes", "", "no"]), 3)


def test_a_marker_is_no_class_unless_the_dtype_says_so():
    with pytest.raises(ValueError, match="written 'null'.*categorical dtype"):
        read_labels(["null", "alternative"], 2)
    assert read_labels(pd.Categorical(["null", "alternative"]), 2)[0].tolist() == ["alternative", "null"]


@pytest.mark.parametrize(
    "known, labels, spelt",
    [
        (["no", "yes"], ["YES", "maybe"], ["yes", "maybe"]),
        (["1", "2", "3+"], [2, 1], ["2", "1"]),
        ([0, 1], [" 1", "0"], [1, 0]),
    ],
)
def test_later_labels_are_spelt_as_the_fitted_classes(known, labels, spelt):
    classes, codes = read_labels(labels, 2, known=np.array(known))
    assert classes[codes].tolist() == spelt


def test_a_weight_for_an_absent_class_is_no_error_but_a_slip_is():
    def weigh(labels, class_weight):
        return class_weights(class_weight, *read_labels(labels, 2), np.ones(2)).tolist()

    assert weigh([0, 1], {0: 1, 1: 2, 2: 9}) == weigh([0, 1], {1: 2, 2: 9}) == [1, 2]
    assert weigh(["cat", "dog"], {"Dog": 2, "emu": 9}) == [1, 2]
    for slip in {"emu": 9}, {"cat": 1, "dgo": 2}, {0: 1, 1: 2}:
        with pytest.raises(ValueError, match="class_weight has the label"):
            weigh(["cat", "dog"], slip)


def test_a_row_of_totals_is_pointed_out():
    with pytest.warns(UserWarning, match="last value of y, 21, is the sum"):
        read_response([1, 2, 3, 4, 5, 6, 21], 7)
    for response in [0] * 7, [0, 0, 1, 0, 0, 0, 1], [1, 1, 2, 4, 8, 16, 32]:
        assert read_response(response, 7).tolist() == response
