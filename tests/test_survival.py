"""The survival forest, against plain NumPy: its splits, curves, summaries, inputs and files."""

import pickle
import tracemalloc
from dataclasses import replace
from datetime import timedelta

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from treeweights_nb import RandomForest, SurvivalForest, explain, load, plot
from treeweights_nb.plot import plot_survival
from treeweights_nb.targets.concordance import concordance

pytestmark = pytest.mark.filterwarnings("error")


def cohort(n=300, seed=0, digits=1, rate=1.0):
    """Features, of which the first raises the hazard; times, which rounding ties; and events."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n, 3))
    lifetime, follow_up = rng.exponential(np.exp(1.5 - 3 * X[:, 0]) / rate), rng.uniform(0, 4, n)
    return X, np.minimum(lifetime, follow_up).round(digits), lifetime <= follow_up


def small(**settings):
    return SurvivalForest(**{"n_estimators": 40, "min_samples_leaf": 8, "random_state": 0} | settings)


def packed(time, event):
    return np.rec.fromarrays([event, time], names=["dead", "years"])


def uneven(n):
    return np.random.default_rng(1).choice([0, 0.3, 1, 4], n)


def plain_curves(w, time, event, times):
    survival, hazard = np.ones(len(times)), np.zeros(len(times))
    for step in np.unique(time[event & (w > 0)]):
        jump = w[event & (time == step)].sum() / w[time >= step].sum()
        survival[times >= step] *= 1 - jump
        hazard[times >= step] += jump
    return survival, hazard


def plain_concordance(time, event, predicted, w):
    comparable = event[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~event))
    return np.average((1 + np.sign(predicted - predicted[:, None])) / 2, weights=comparable * np.outer(w, w))


def excess_events(time, event, w, left):
    """The log-rank numerator, risk set by risk set."""
    total = 0.0
    for step in np.unique(time[event]):
        dying, at_risk = event & (time == step), time >= step
        total += w[dying & left].sum() - w[dying].sum() * w[at_risk & left].sum() / w[at_risk].sum()
    return total


# Splits


@pytest.mark.parametrize(
    "n, digits, weighted", [(30, 0, True), (150, 1, True), (150, 1, False), (100, 9, False)]
)
def test_every_split_has_the_largest_log_rank_statistic_of_its_node(n, digits, weighted):
    X, time, event = cohort(n, n, digits)
    w = np.random.default_rng(0).uniform(0.2, 3, n) if weighted else np.ones(n)
    model = small(n_estimators=1, sampling=None, max_features=None, min_samples_leaf=4, max_depth=3)
    tree, nodes = model.fit(X, time, event, w).trees_, [(0, np.arange(n))]

    def statistic(rows, left):
        weight = w[rows]
        spread = weight[left].sum() * weight[~left].sum() / weight.sum()
        return excess_events(time[rows], event[rows], weight, left) ** 2 / spread

    for node, rows in nodes:
        if not tree.is_leaf[node]:
            cuts = [column <= value for column in X[rows].T for value in np.sort(column)[3:-4]]
            left = X[rows, tree.column[node]] <= tree.nodes["threshold"][node]
            assert_allclose(
                [statistic(rows, left), tree.gain[node]], max(statistic(rows, cut) for cut in cuts)
            )
            child = node + tree.nodes["jump"][node]
            nodes += [(child, rows[left]), (child + 1, rows[~left])]
    assert len(nodes) >= 5


def test_a_column_that_only_shortens_follow_up_is_not_taken_for_a_risk():
    X, time, event = cohort(2000, digits=3)
    follow_up = np.where(X[:, 1] < 0.5, 0.3, 9)
    model = small(max_depth=2, max_features=None).fit(
        X, time.clip(max=follow_up), event & (time <= follow_up)
    )
    assert model.feature_importances_[0] > 0.85


def test_splits_depend_only_on_the_order_of_the_times():
    X, time, event = cohort()
    first, second = (small(min_samples_leaf="auto").fit(X, each, event) for each in (time, 1e6 * time**3))
    assert_array_equal(first.apply(X), second.apply(X))


# Curves and their summaries


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "settings", [{}, {"sampling": "honest_tree", "min_samples_leaf": 3}, {"leaf_rows": "all"}], ids=str
)
def test_curves_are_kaplan_meier_and_nelson_aalen_under_the_weights(settings, weighted):
    X, time, event = cohort(150)
    model = small(**settings).fit(X, time, event, uneven(150) if weighted else None)
    times, queries = (
        np.random.default_rng(0).permutation(np.r_[np.unique(time)[:-3], 0.05, 1.234]),
        cohort(9, 1)[0],
    )
    for asked, W in (queries, model.predict_weights(queries)), (None, model.predict_weights(oob=True)):
        plain = np.array([plain_curves(w, time, event, times) for w in W])
        assert_allclose(model.predict_survival(asked, times), plain[:, 0], atol=1e-12)
        assert_allclose(model.predict_cumulative_hazard(asked, times), plain[:, 1], atol=1e-12)


@pytest.mark.parametrize("weighted", [False, True])
def test_pooled_leaves_and_repeated_queries_give_the_same_curves(weighted):
    X, time, event = cohort(1500, rate=0.2)
    X, times = X.round(), np.arange(0, 3.9, 0.05)
    model = small(sampling="honest_tree").fit(X, time, event, uneven(1500) if weighted else None)
    assert model.fit_.weights(None, True, 1).is_worth_pooling(16) and (time[event] == 0).any()
    for asked, W in (X, model.predict_weights(X)), (None, model.predict_weights(oob=True)):
        plain = np.array([plain_curves(w, time, event, times) for w in W[::100]])
        assert_allclose(model.predict_survival(asked, times)[::100], plain[:, 0], atol=1e-12)
        assert_allclose(model.predict_cumulative_hazard(asked, times)[::100], plain[:, 1], atol=1e-12)
    assert_allclose(
        np.array(model.predict(X, return_std=True))[:, -1:], model.predict(X[-1:], return_std=True)
    )


def test_the_root_alone_gives_the_published_curve_of_the_leukaemia_trial():
    """The 6-MP arm of Freireich's trial, as every textbook works it."""
    time = [6, 6, 6, 7, 10, 13, 16, 22, 23, 6, 9, 10, 11, 17, 19, 20, 25, 32, 32, 34, 35]
    model = small(sampling=None, max_depth=0).fit(np.zeros(21), time, np.arange(21) < 9)
    assert_array_equal(model.event_times_, [6, 7, 10, 13, 16, 22, 23])
    assert_allclose(
        model.predict_survival([0])[0], [0.857, 0.807, 0.753, 0.690, 0.627, 0.538, 0.448], atol=6e-4
    )
    assert_array_equal(model.predict([0], quantile=[0, 0.25, 0.5, 0.75])[0], [6, 13, 23, np.nan])


def test_restricted_means_and_quantiles_are_read_off_the_curves():
    X, time, event = cohort()
    model, levels = small().fit(X, time, event), [0.1, 0.5, 0.9]
    steps, curves = model.event_times_, model.predict_survival(X)
    for horizon in 0, 0.55, 2, None:
        widths = np.diff(np.r_[0, steps, np.inf].clip(max=time.max() if horizon is None else horizon))
        assert_allclose(model.predict(X, horizon=horizon), widths[0] + curves @ widths[1:], atol=1e-12)
    reached = 1 - curves[:, :, None] >= np.array(levels) - 1e-12
    expected = np.where(reached.any(axis=1), steps[reached.argmax(axis=1)], np.nan)
    assert 0.05 < np.isnan(expected).mean() < 0.5
    assert_array_equal(model.predict(X, quantile=levels), expected)


def test_without_censoring_a_prediction_is_its_weights_applied_to_the_times():
    X, time, _ = cohort()
    model = small().fit(X, time, np.ones(300), uneven(300))
    W = model.predict_weights(X)
    assert_allclose(model.predict(X), W @ time)
    assert_allclose(model.predict_survival(X, [0.5, 99]), W @ (time[:, None] > [0.5, 99]), atol=1e-12)
    assert_allclose(model.influence(X), W * (time - model.predict(X)[:, None]), atol=1e-12)


def test_a_number_gives_one_column_and_a_list_gives_an_axis():
    X, time, event = cohort()
    model = small().fit(X, time, event)
    assert model.predict_survival(X[:4], 1).shape == model.predict(X[:4], quantile=0.5).shape == (4,)
    assert model.predict_survival(X[:4], [1]).shape == model.predict(X[:4], horizon=[1]).shape == (4, 1)
    assert model.predict_cumulative_hazard().shape == (300, len(np.unique(time[event])))
    assert_array_equal(model.predict(), model.predict(horizon=time.max()))


def test_beyond_the_follow_up_curves_stay_level_with_a_warning():
    X, time, event = cohort()
    model = small().fit(X, time, event)
    with pytest.warns(UserWarning, match="no training row was followed beyond"):
        assert_array_equal(model.predict_survival(X, 99), model.predict_survival(X)[:, -1])


def test_influence_is_the_derivative_by_a_sample_weight():
    X, time, event = cohort(120)
    model = small().fit(X, time, event, uneven(120))
    steps = np.r_[0, np.unique(time[uneven(120) > 0])]

    def mean(w):
        return plain_curves(w, time, event, steps[:-1])[0] @ np.diff(steps)

    w = model.predict_weights(X[0])[0]
    slopes = [(mean(w * (1 + nudge)) - mean(w * (1 - nudge))) / 2e-5 for nudge in 1e-5 * np.eye(120)]
    assert_allclose(model.influence(X[:3])[0], slopes, atol=1e-8)


def test_standard_errors_match_the_spread_over_samples():
    queries, found = np.array([[0.4, 0.5, 0.5], [0.6, 0.3, 0.7]]), []
    for seed in range(60):
        model = small(n_estimators=300, sampling="honest_tree", max_features=2, random_state=seed).fit(
            *cohort(400, seed, 3)
        )
        curve = model.predict_survival(queries, 1, return_std=True)
        found.append(np.hstack([curve, model.predict(queries, horizon=2, return_std=True)]))
    estimates, errors = np.swapaxes(found, 0, 1)
    assert_allclose(np.sqrt(np.mean(errors**2, axis=0)) / estimates.std(axis=0), 1.1, atol=0.3)


def test_memory_does_not_grow_with_the_number_of_times():
    X, time, event = cohort(3000, digits=9)
    small().fit(X[:50], time[:50], event[:50]).predict(X[:1])
    tracemalloc.start()
    model = small(min_samples_leaf=2, n_jobs=1).fit(X, time, event)
    model.predict(X[:200])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(model.trees_.nodes) * len(model.event_times_) / 20


def test_threads_and_batches_change_nothing():
    X, time, event = cohort(1500, digits=9)
    one, two = (small(min_samples_leaf="auto", n_jobs=n_jobs).fit(X, time, event) for n_jobs in (1, 2))
    curves = one.predict_survival(X, np.unique(time))
    assert_array_equal(curves, two.predict_survival(X, np.unique(time)))
    # A large batch pools its leaves, which adds the same weights in another order.
    assert_allclose(curves[-3:], one.predict_survival(X[-3:], np.unique(time)), atol=1e-14, rtol=0)


# Concordance


@pytest.mark.parametrize("seed", range(5))
def test_concordance_counts_every_comparable_pair(seed):
    rng = np.random.default_rng(seed)
    time, predicted = rng.integers(3 + 10 * seed, size=(2, 200)) * 1.0
    event, w = rng.random(200) < 0.5, uneven(200)
    assert_allclose(concordance(time, event, predicted, w), plain_concordance(time, event, predicted, w))


def test_scores_are_the_concordance_of_the_restricted_means():
    (X, time, event), (X_new, *new), w = cohort(), cohort(seed=1), uneven(300)
    model = small(oob_score=True).fit(X, time, event, w)
    assert_allclose(model.score(X_new, *new), plain_concordance(*new, model.predict(X_new), np.ones(300)))
    assert_allclose(model.score(X_new, *new, w), plain_concordance(*new, model.predict(X_new), w))
    assert_allclose(model.oob_score_, plain_concordance(time, event, model.oob_prediction_, w))
    assert model.score(X_new, packed(*new)) == model.score(X_new, *new) > 0.65
    with pytest.raises(ValueError, match="Concordance needs a row whose event"):
        model.score(X, time, np.zeros(300))


def test_rows_that_are_never_out_of_bag_have_no_curve():
    X, time, event = cohort()
    model = small(n_estimators=2).fit(X, time, event)
    with pytest.warns(UserWarning):
        curves, means = model.predict_survival(None, [1, 2]), model.predict()
    assert_array_equal(np.isnan(curves), np.isnan(means)[:, None].repeat(2, axis=1))
    assert 0.2 < np.isnan(means).mean() < 0.6 and 0.5 < model.oob_score_ < 1


# Weights, groups and the choice of leaves


def test_rows_of_zero_weight_are_dropped_and_the_scale_of_weights_is_nothing():
    (X, time, event), w = cohort(), uneven(300)
    time[np.flatnonzero(w == 0)[0]], kept = 99, w > 0
    whole = small(min_samples_leaf="auto").fit(X, time, event, w)
    part = small(min_samples_leaf="auto").fit(X[kept], time[kept], event[kept], 2.0**-70 * w[kept])
    assert_allclose(whole.predict(X), part.predict(X))
    assert_allclose(whole.predict_survival(X), part.predict_survival(X))


def test_weights_undo_the_oversampling_of_events():
    X, time, event = cohort(6000, digits=3, rate=0.1)
    kept = event | (np.arange(6000) % 5 == 0)
    model = small(min_samples_leaf="auto").fit(X[kept], time[kept], event[kept], np.where(event, 1, 5)[kept])
    truth = np.exp(-0.2 * np.exp(3 * X[:, 0] - 1.5))
    assert abs(model.predict_survival(X, 2).mean() - truth.mean()) < 0.02


def test_groups_keep_a_patients_visits_from_vouching_for_each_other():
    X, time, event = (array.repeat(4, axis=0) for array in cohort(150, digits=3))
    X, patient = X[:, 1:] + np.random.default_rng(0).normal(size=(600, 2)) / 1e4, np.arange(600) // 4
    leaky = small(min_samples_leaf="auto").fit(X, time, event)
    grouped = small(min_samples_leaf="auto").fit(X, time, event, groups=patient)
    assert leaky.oob_score_ > 0.75 and grouped.oob_score_ < 0.58
    assert leaky.min_samples_leaf_ <= 4 and grouped.min_samples_leaf_ >= 16
    assert not grouped.predict_weights(oob=True)[patient[:, None] == patient].any()


def test_leaves_are_small_for_a_sharp_signal_and_large_for_rare_events():
    X, time, event = cohort(5000, rate=0.003)
    assert event.sum() < 60
    rare = small(min_samples_leaf="auto").fit(X, time, event)
    fixed, truth = small(min_samples_leaf=5).fit(X, time, event), np.exp(-0.006 * np.exp(3 * X[:, 0] - 1.5))
    errors = [np.mean((model.predict_survival(X[:500], 2) - truth[:500]) ** 2) for model in (rare, fixed)]
    assert rare.min_samples_leaf_ >= 128 and errors[0] < errors[1] / 10
    sharp = small(min_samples_leaf="auto").fit(X[:1000], 1 + np.sin(9 * X[:1000, 0]), X[:1000, 1] < 0.7)
    assert sharp.min_samples_leaf_ <= 8


def test_splits_are_offered_every_column_only_where_that_helps():
    X = np.random.default_rng(0).uniform(size=(500, 30))
    _, time, event = cohort(500, 1)
    assert small().fit(X, 1 + np.sin(9 * X[:, 0]), event).max_features_ == 30
    assert small().fit(X, time, event).max_features_ == 6
    assert small(max_features=0.1).fit(X, 1 + np.sin(9 * X[:, 0]), event).max_features_ == 3


@pytest.mark.parametrize(
    "settings",
    [{"min_samples_leaf": "big"}, {"max_features": [1]}, {"max_depth": [2]}, {"n_estimators": 0}],
    ids=str,
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        SurvivalForest(**settings).fit(*cohort(50))


def test_with_no_row_out_of_bag_the_trials_still_choose():
    X, time, event = cohort()
    assert (
        small(min_samples_leaf="auto").fit(X, time, event, groups=np.zeros(300)).score(X, time, event) > 0.6
    )


def test_sparse_features_give_the_model_of_their_dense_twin():
    X, time, event = cohort()
    X = X * (X > 0.5)
    dense, sparse = (small(min_samples_leaf="auto").fit(each, time, event) for each in (X, csr_array(X)))
    assert_allclose(sparse.predict_survival(csr_array(X)), dense.predict_survival(X))


@pytest.mark.parametrize("sampling", ["bootstrap", "subsample", "honest_tree", "honest_forest", None])
@pytest.mark.parametrize(
    "time, event", [([1, 2, 3, 4], [0, 0, 1, 0]), ([0] * 4, [1] * 4), ([2] * 4, [1, 0, 1, 0])]
)
def test_tiny_and_degenerate_tables_give_curves(time, event, sampling):
    model = small(min_samples_leaf="auto", sampling=sampling).fit([1, 2, 3, 4], time, event)
    curves = model.predict_survival([1, 4])
    assert ((curves >= 0) & (curves < 1 + 1e-12)).all() and (model.predict([1, 4]) <= max(time)).all()
    assert "event rate" in plot.export_text(model)


def test_warm_start_adds_the_trees_of_one_longer_fit():
    X, time, event = cohort()
    model = small(n_estimators=20, min_samples_leaf="auto", warm_start=True).fit(X, time, event)
    model.set_params(n_estimators=40).fit(X, time, event)
    assert_array_equal(model.predict(X), small(min_samples_leaf="auto").fit(X, time, event).predict(X))
    with pytest.raises(ValueError, match="events of the first fit"):
        model.set_params(n_estimators=50).fit(X, time, ~event)


# Inputs


def test_every_spelling_of_the_outcome_gives_one_model():
    X, time, event = cohort(80)
    spellings = [
        (time.tolist(), event.astype(int).tolist()),
        (pd.Series(time), pd.Series(event, dtype="boolean")),
        (pl.Series(time), pl.Series(event.astype(str))),
        (time[:, None], 1.0 * event[:, None]),
        (packed(time, event),),
        (pd.DataFrame({"years": time, "dead": event}),),
        (pl.DataFrame({"dead": 1 * event, "years": time}),),
        (np.column_stack([time, event]),),
    ]
    for outcome in spellings:
        assert_array_equal(small().fit(X, *outcome).predict(X), small().fit(X, time, event).predict(X))


def test_durations_are_counted_in_days():
    X, time, event = cohort(80, digits=0)
    plain, durations = small().fit(X, time, event), pd.Series(pd.to_timedelta(time, "D"))
    for given in (
        durations,
        pl.from_pandas(durations),
        durations.to_numpy().astype("m8[h]"),
        durations.tolist(),
    ):
        model = small().fit(X, given, event)
        assert_array_equal(model.predict(X, horizon=timedelta(hours=36)), plain.predict(X, horizon=1.5))
        assert_array_equal(model.predict_survival(X, durations[:3]), plain.predict_survival(X, time[:3]))
    with pytest.raises(ValueError, match="fitted on numbers"):
        plain.predict_survival(X, np.timedelta64(1, "D"))


@pytest.mark.parametrize(
    "outcome, message",
    [
        (([1, -2, 3], [1, 0, 1]), "time is negative in 1 row.*row 1"),
        (([1, np.nan, 3], [1, 0, 1]), "time contains a missing value"),
        (([1, np.inf, 3], [1, 0, 1]), "time contains infinity"),
        ((pd.to_timedelta(["1D", None, "3D"]), [1, 0, 1]), "time contains a missing value"),
        ((["1", "2+", "3"], [1, 0, 1]), "time must hold numbers"),
        ((pd.to_datetime(["2020", "2021", "2022"]), [1, 0, 1]), "end - start"),
        (([1, 2, 3], [2, 1, 2]), "holds 1, 2.*status == 2"),
        (([1, 2, 3], [0, 1, 2]), "holds 0, 1, 2"),
        (([1, 2, 3], ["dead", "alive", "dead"]), "holds alive, dead"),
        (([1, 2, 3], [1, None, 0]), "event contains a missing value"),
        (([1, 2, 3], [0, 0, 0]), "no events"),
        (([1, 2, 3], [1, 0, 0], [0, 1, 1]), "no events of positive weight"),
        (([1, 2, 3],), "two columns, and there are 1"),
        ((None,), "two columns"),
        ((packed([1, 2, 3], [True] * 3), [1, 1, 1]), "two columns, and there are 3"),
        (([[1, 2], [2, 1], [3, 2]],), "neither is the event"),
        (([1, 2, 3], [1, 0]), "X has 3 rows, but event has 2"),
        (([1, 2], [1, 0]), "X has 3 rows, but time has 2"),
    ],
)
def test_a_bad_outcome_is_named(outcome, message):
    with pytest.raises(ValueError, match=message):
        small().fit([1, 2, 3], *outcome)


def test_a_reordered_series_is_refused():
    X, time, event = cohort(20)
    with pytest.raises(ValueError, match="X and event have the same index labels in a different order"):
        small().fit(pd.DataFrame(X), pd.Series(time), pd.Series(event)[::-1])


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"horizon": -1}, "horizon must lie between"),
        ({"horizon": np.inf}, "horizon must lie between"),
        ({"horizon": "5y"}, "horizon must be a number"),
        ({"quantile": 50}, "quantile must lie between 0 and 1"),
        ({"quantile": 0.5, "horizon": 1}, "only one of"),
        ({"return_std": True}, "honest_tree"),
    ],
)
def test_a_bad_question_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        small().fit(*cohort(50)).predict(**arguments)


def test_neighbours_show_their_time_and_event():
    X, time, event = cohort()
    table = small().fit(pd.DataFrame(X), time, event).neighbors(X[:2], 5)
    assert list(table) == ["query", "row", "weight", "y", "event"]
    assert_array_equal(table[["y", "event"]].astype(float), np.column_stack([time, event])[table["row"]])


# Files and scikit-learn


def answers(model, X):
    curves = model.predict_survival(X, timedelta(1)), model.predict_cumulative_hazard(None, 1)
    return np.hstack(
        [model.predict(X), *curves, model.oob_score_, model.min_samples_leaf_, model.max_features_]
    )


def test_files_and_pickles_give_the_same_answers(tmp_path):
    (X, time, event), path = cohort(), tmp_path / "model.npz"
    time, more = pd.to_timedelta(time, "D"), {"sample_weight": uneven(300), "groups": np.arange(300) // 2}
    model = small(min_samples_leaf="auto").fit(X, time, event, **more)
    model.save(path, training_data=True)
    copies = [pickle.loads(pickle.dumps(model)), load(path), load(path, X=X, y=time, event=event, **more)]
    with pytest.raises(ValueError, match="event differs"):
        load(path, X=X, y=time, event=~event, **more)
    with pytest.warns(UserWarning, match="only after load"):
        model.save(path)
    copies += [load(path, X=X, y=time, event=event, **more), load(path, X=X, y=packed(time, event), **more)]
    for copy in copies:
        assert_array_equal(answers(copy, X), answers(model, X))
    assert not [name for name in np.load(path) if "event" in name]
    assert_array_equal(load(path).similarity(X, X), model.similarity(X, X))
    for ask in SurvivalForest.predict, SurvivalForest.predict_survival:
        with pytest.raises(ValueError, match="needs the training rows"):
            ask(load(path), X)
    with pytest.raises(ValueError, match="event differs"):
        load(path, X=X, y=time, event=~event, **more)


def test_a_state_with_too_few_events_is_refused():
    model = small().fit(*cohort())
    model._fit = replace(model.fit_, target=replace(model.fit_.target, event=np.ones(5, bool)))
    with pytest.raises(ValueError, match="target.event has the wrong number of rows"):
        pickle.loads(pickle.dumps(model))


def test_scikit_learns_tools_take_the_packed_outcome():
    X, time, event = cohort()
    y, folds = packed(time, event), KFold(3)
    by_hand = [small().fit(X[fit], y[fit]).score(X[new], y[new]) for fit, new in folds.split(X)]
    assert_allclose(cross_val_score(clone(small()), X, y, cv=folds), by_hand)
    steps = make_pipeline(StandardScaler(), small())
    search = GridSearchCV(steps, {"survivalforest__max_depth": [0, 3]}, cv=3).fit(X, y)
    assert search.best_params_ == {"survivalforest__max_depth": 3}
    assert permutation_importance(small().fit(X, y), X, y, random_state=0).importances_mean.argmax() == 0


# Explaining and drawing


@pytest.fixture
def named():
    X, time, event = cohort()
    X = pd.DataFrame(
        {"dose": X[:, 0], "arm": np.where(X[:, 1] < 0.5, "$a$", "b")}, index=np.arange(300) + 1000
    )
    yield (
        small(sampling="honest_tree").fit(X, pd.Series(time, X.index, name="$years$"), event, uneven(300)),
        X,
    )
    plt.close("all")


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_plot_of_rows_draws_their_curves_and_that_of_everybody(named):
    (model, X), (_, time, event) = named, cohort()
    ax = plot_survival(model, X[:2], horizon=3, level=0.9)
    times, curves = ax.lines[0].get_xdata(), [line.get_ydata() for line in ax.lines]
    assert_allclose(curves[:2], model.predict_survival(X[:2], times))
    assert_allclose(curves[2], plain_curves(uneven(300), time, event, times)[0])
    assert legend_of(ax) == ["row 1000", "row 1001", "90% pointwise band", "all training rows"]
    assert (times[-1], ax.get_xlabel(), len(ax.collections)) == (3, "$years$", 2)
    assert legend_of(plot_survival(model, X))[0] == "200 of 300 rows"


def test_the_plot_of_groups_draws_predicted_and_observed_curves(named):
    (model, X), (_, time, event) = named, cohort()
    ax, w = plot_survival(model, by="arm", horizon=3), uneven(300) * (X["arm"] == "b").to_numpy()
    times = ax.lines[0].get_xdata()
    assert_allclose(ax.lines[2].get_ydata(), w @ model.predict_survival(None, times) / w.sum())
    assert_allclose(ax.lines[3].get_ydata(), plain_curves(w, time, event, times)[0])
    assert legend_of(ax)[1] == f"arm = b ({np.count_nonzero(w)} rows)"
    ax = plot_survival(model, horizon=1)
    assert (
        legend_of(ax)[0].startswith("lowest risk")
        and ax.lines[1].get_ydata()[-1] > ax.lines[5].get_ydata()[-1]
    )


def test_the_plot_refuses_what_it_cannot_draw(named):
    model, X = named
    for arguments, message in [
        ({"by": "dose"}, "at most 7"),
        ({"X": X, "by": 2}, "leave out X"),
        ({"level": 0.9}, "pass X"),
        ({"X": X, "level": 0.9}, "7 rows at most"),
        ({"horizon": [1, 2]}, "one time"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot_survival(model, **arguments)
    with pytest.raises(TypeError, match="needs a SurvivalForest"):
        plot_survival(RandomForest(n_estimators=2).fit([1, 2], [1, 2]))


def test_questions_that_take_a_censored_time_for_the_truth_are_refused(named):
    model, X = named
    for ask in (
        explain.label_issues,
        explain.permutation_importance,
        lambda model: explain.shap_values(model, X),
    ):
        with pytest.raises((TypeError, ValueError), match="survival curve"):
            ask(model)
    with pytest.raises(TypeError, match="plot_survival"):
        plot.plot_prediction(model, X[:1])
