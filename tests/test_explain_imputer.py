"""The imputer, on tables as people have them."""

import pickle

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.impute import KNNImputer
from sklearn.utils.estimator_checks import check_estimator

from treeweights_nb.explain import ProximityImputer

GROUP = np.arange(120) % 2
FULL = pd.DataFrame(
    {
        "key": GROUP * 10.0,
        "single": np.float32([0.1, 2.7])[GROUP],
        "count": pd.array(GROUP + 3, "Int64"),
        "flag": pd.array(GROUP == 1, "boolean"),
        "text": np.array(["no", "yes"])[GROUP],
        "grade": pd.Categorical.from_codes(GROUP, ["low", "high", "unused"], ordered=True),
        "day": pd.to_datetime(["2020-01-01", "2024-06-30"])[GROUP],
        "moment": pd.to_datetime(["2020-01-01 09:30", "2024-06-30 18:00"]).tz_localize("Asia/Tokyo")[GROUP],
        "wait": pd.to_timedelta([1, 90], "min")[GROUP],
    },
    index=np.arange(120) // 2 + 500,
)
HIDDEN = (np.random.default_rng(0).random(FULL.shape) < 0.1) & (FULL.columns != "key")
GAPPY = FULL.mask(HIDDEN)


def imputer(**settings):
    return ProximityImputer(**{"n_estimators": 10, "random_state": 0} | settings)


@pytest.mark.parametrize("training", [FULL, GAPPY])
def test_every_dtype_is_restored_exactly(training):
    before = GAPPY.copy()
    assert_frame_equal(imputer().fit(training).transform(GAPPY), FULL)
    assert_frame_equal(GAPPY, before)


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, lambda frame: pa.Table.from_pandas(frame, preserve_index=False)]
)
def test_other_libraries_get_their_own_frames_back(convert):
    result, expected = imputer().fit_transform(convert(GAPPY)), convert(FULL)
    assert type(result) is type(expected) and result.schema == expected.schema
    assert pl.DataFrame(result).rows() == pl.DataFrame(expected).rows()


def test_polars_dates_and_enums():
    full = pl.from_pandas(FULL).select(
        "key", pl.col("day").dt.date(), pl.col("text").cast(pl.Enum(["yes", "no"]))
    )
    gappy = full.with_columns(pl.when(pl.int_range(120) > 5).then(pl.col("day", "text")))
    assert imputer().fit_transform(gappy).equals(full)


@pytest.mark.parametrize(
    "convert", [lambda frame: frame, pl.from_pandas, lambda frame: frame.to_numpy(object)]
)
def test_new_categories_stay_and_columns_of_nothing_but_gaps_are_filled(convert):
    model = imputer().fit(FULL[["key", "text", "single", "grade"]])
    new = pd.DataFrame(
        {"key": [10, 10], "text": ["maybe", " "], "single": [None, None], "grade": [np.nan] * 2}
    )
    with pytest.warns(UserWarning, match="'text' holds categories"):
        result = model.transform(convert(new))
    rows = result.rows() if isinstance(result, pl.DataFrame) else np.asarray(result, object).tolist()
    assert [list(row) for row in rows] == [[10, text, np.float32(2.7), "high"] for text in ("maybe", "yes")]


@pytest.mark.filterwarnings("ignore:.*was not fitted on")
def test_a_guess_is_not_cut_to_fit_a_dtype():
    model = imputer().fit(FULL[["key", "single", "text"]])
    new = pd.DataFrame(
        {"key": [0, 10], "single": pd.array([7, None], "Int64"), "text": pd.Categorical(["odd", None])}
    )
    assert model.transform(new).to_numpy().tolist() == [[0, 7, "odd"], [10, np.float32(2.7), "yes"]]
    assert model.transform(pl.from_pandas(new)).rows() == [(0, 7, "odd"), (10, np.float32(2.7), "yes")]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, np.asarray])
def test_infinities_stay_and_can_be_guessed(convert):
    kind = np.arange(120) % 3
    full = np.column_stack([kind, np.array([0.1, 0.2, np.inf])[kind]])
    gappy = full.copy()
    gappy[:6, 1] = np.nan
    assert_array_equal(imputer().fit_transform(convert(gappy)), full)


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, nw.from_native, np.asarray])
def test_markers_are_gaps_and_other_spellings_stay(convert):
    new = pd.DataFrame({"key": [0, 10, 10], "text": ["n/a", "?", "YES "]})
    result = imputer().fit(FULL[["key", "text"]]).transform(convert(new))
    assert np.asarray(result)[:, 1].tolist() == ["no", "yes", "YES "]


def test_new_codes_stay_in_a_batch_that_was_read_as_numbers():
    model = imputer().fit(pd.DataFrame({"key": GROUP, "rooms": np.array(["1", "5+"])[GROUP]}))
    with pytest.warns(UserWarning, match="such as 3"):
        result = model.transform(pd.DataFrame({"key": [0, 0, 1], "rooms": [1, 3, None]}))
    assert result["rooms"].tolist() == [1, 3, "5+"]


def test_columns_are_matched_by_name_and_returned_in_training_order():
    model = imputer().set_output(transform="pandas").fit(GAPPY)
    assert_frame_equal(model.transform(GAPPY.iloc[:, ::-1]), FULL)


def test_rare_levels_among_many_can_be_guessed():
    place = np.arange(2000) // 50
    full = pd.DataFrame({"place": place, "other": place * 2.0, "name": [f"town {p}" for p in place]})
    gappy = full.assign(name=full.name.mask(np.arange(2000) % 50 == 0))
    assert_frame_equal(imputer().fit_transform(gappy), full)


def test_rows_do_not_depend_on_each_other_on_threads_or_on_pickling():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1)) + rng.normal(size=(200, 4)) / 3
    new = np.where(rng.random((30, 4)) < 0.3, np.nan, X[:30])
    model = imputer(n_jobs=1).fit(X)
    one_by_one = np.vstack([model.transform(row[None]) for row in new])
    assert_array_equal(imputer(n_jobs=3).fit(X).transform(new), one_by_one)
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(new), one_by_one)


@pytest.mark.parametrize("unit", [1e-300, 1, 1e300])
def test_extreme_units_lone_values_and_empty_columns(unit):
    full = np.column_stack([GROUP, (GROUP + 1) * unit, np.full(120, 4.0), np.full(120, np.nan)])
    gappy = full.copy()
    gappy[:6, 1] = gappy[1:, 2] = np.nan
    assert_array_equal(imputer().fit_transform(gappy), full)


@pytest.mark.parametrize(
    "name", ["n_estimators", "min_samples_leaf", "max_features", "max_samples", "n_jobs"]
)
def test_bad_settings_are_refused_even_without_gaps(name):
    with pytest.raises(ValueError, match=name):
        imputer(**{name: 0}).fit(FULL)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks():
    check_estimator(imputer(n_estimators=3))


def test_columns_that_go_missing_together():
    rng = np.random.default_rng(0)
    full = rng.normal(size=(1000, 1)) + rng.normal(size=(1000, 4)) * [0.3, 0.05, 0.05, 0.05]
    gappy = full.copy()
    gappy[:250, 1:] = np.nan
    ours, by_distance = (model.fit_transform(gappy) for model in (imputer(n_estimators=50), KNNImputer()))
    assert np.mean((ours - full) ** 2) < 1.1 * np.mean((by_distance - full) ** 2)
