"""Every plot, on every kind of model, with awkward names."""

import io
from functools import cache
from itertools import combinations
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from treeweights_nb import CausalForest, DecisionTree, GradientBoosting, RandomForest, plot

N = 200
NAMES = [r"$\oops$", "<b>two\nlines", "day"]
LEVELS, CLASSES = np.array(["$1-$2", r"$\bad$", "_x"]), np.array([r"$\no$", "_mid", "<top>"])
rng = np.random.default_rng(0)
codes, x = rng.integers(3, size=N), rng.normal(size=N)
y = x + 2 * (codes == 1) + rng.normal(size=N) / 3
labels = CLASSES[np.digitize(y, [0, 1.5])]
X = pd.DataFrame(dict(zip(NAMES, [x, LEVELS[codes], pd.date_range("2020-01-01", periods=N)])))
X.iloc[::9, 0] = np.nan
X.index = [rf"$\row{i}$" for i in range(N)]
FEW = {"n_estimators": 30, "random_state": 0}
MAKERS = {
    "tree": lambda: DecisionTree("Classification", random_state=0).fit(X, labels),
    "stump": lambda: DecisionTree().fit(X, np.ones(N)),
    "classes": lambda: RandomForest("Classification", **FEW).fit(X, labels),
    "outputs": lambda: RandomForest(**FEW).fit(X, np.c_[y, -y]),
    "median": lambda: RandomForest("Quantile", **FEW).fit(X, y),
    "boosted": lambda: GradientBoosting("Classification", **FEW).fit(X, labels),
    "causal": lambda: CausalForest(**FEW).fit(X, y, np.arange(N) % 2, propensity=0.5),
}
PLOTS = {
    "tree": lambda model, ax: plot.plot_tree(model, max_depth=1, highlight=X[:1], ax=ax),
    "neighbors": lambda model, ax: plot.plot_neighbors(model, X.iloc[1], 3, ax=ax),
    "weights": lambda model, ax: plot.plot_weights(model, X[:1], ax=ax),
    "similarity": lambda model, ax: plot.plot_similarity(model, X[:5], ax=ax),
    "embedding": lambda model, ax: plot.plot_embedding(model, X[:50], ax=ax),
    "importance": lambda model, ax: plot.plot_importance(model, ax=ax),
}


@cache
def model(name):
    return MAKERS[name]()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def words(ax):
    """The strings of the picture, as an SVG reader sees them."""
    picture = io.BytesIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(picture, format="svg")
    return [
        element.text or "" for element in ElementTree.fromstring(picture.getvalue()).findall(".//{*}text")
    ]


@pytest.mark.parametrize("name", MAKERS)
def test_every_plot_draws_into_the_given_axes(name):
    before = dict(plt.rcParams)
    figure, axes = plt.subplots(2, 3)
    for draw, ax in zip(PLOTS.values(), axes.flat):
        assert draw(model(name), ax) is ax and (ax.has_data() or ax.texts)
    figure.canvas.draw()
    assert len(plt.get_fignums()) == 1 and dict(plt.rcParams) == before


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (lambda: plot.plot_tree(model("tree")), [r"$\oops$", r"<b>two\nlines", r"$\bad$", "<top>"]),
        (lambda: plot.plot_neighbors(model("classes"), X[:1]), [r"$\row0$", labels[0]]),
        (lambda: plot.plot_weights(model("classes"), X[:1], NAMES[1]), [*LEVELS, *CLASSES]),
        (lambda: plot.plot_weights(model("classes"), X[:1], ["day", 0]), ["2020-01-01", r"$\oops$", "gaps"]),
        (lambda: plot.plot_similarity(model("classes")), CLASSES),
        (lambda: plot.plot_embedding(model("classes")), CLASSES),
        (lambda: plot.plot_embedding(model("median"), y=X[NAMES[0]].fillna(0)), [r"$\oops$"]),
        (lambda: plot.plot_importance(model("classes")), [r"$\oops$", r"<b>two\nlines"]),
        (lambda: plot.plot_intervals(model("median"), X, y, feature=1), LEVELS),
    ],
)
def test_names_stay_text(draw, expected):
    found = words(draw())
    assert [name for name in expected if not any(name in text for text in found)] == []


@pytest.mark.parametrize(("size", "depth"), [(None, 6), ((4, 3), 3), ((12, 2), 3), ((3, 9), 4)])
def test_boxes_do_not_overlap_or_leave_the_figure(size, depth):
    ax = plot.plot_tree(model("outputs"), max_depth=depth, highlight=X[:1])
    if size:
        ax.figure.set_size_inches(size)
    ax.figure.canvas.draw()
    frames = [box.get_bbox_patch().get_window_extent() for box in ax.texts]
    assert len(frames) > 2**depth and not any(one.overlaps(other) for one, other in combinations(frames, 2))
    assert all(ax.figure.bbox.contains(*corner) for frame in frames for corner in frame.corners())


@pytest.mark.parametrize("task", ["Regression", "Quantile"])
def test_the_highlighted_path_ends_at_the_prediction(task):
    tree = DecisionTree(task, min_samples_leaf=6, random_state=0).fit(X, y)
    for row in (0, 1, 2):
        ax = plot.plot_tree(tree, max_depth=0, highlight=X.iloc[row])
        bold = [box.get_text() for box in ax.texts if box.get_bbox_patch().get_linewidth() > 1]
        assert f" {tree.predict(X.iloc[row])[0]:.4g}, n = " in bold[-1]


def test_the_rules_in_the_text_select_the_rows_that_they_count():
    frame = pd.DataFrame({"x": X.iloc[:, 0].round(2).to_numpy(), "kind": np.array(list("abc"))[codes]})
    frame.loc[::11, "kind"] = None
    selected = {-1: np.ones(N, bool)}
    lines = plot.export_text(DecisionTree(random_state=0).fit(frame, y), max_depth=5).splitlines()[1:]
    for line in lines:
        depth, rule = (line.index("─") - 1) // 3, line[line.index("─") + 2 : line.index(":")]
        name, sign, rest = rule.removesuffix(" (or missing)").split(" ", 2)
        column = frame[name]
        if sign != "is":
            holds = column <= float(rest) if sign == "≤" else column > float(rest)
        else:
            holds = {"missing": column.isna(), "not missing": column.notna()}.get(
                rest, column.isin(rest.split())
            )
        selected[depth] = selected[depth - 1] & (holds | column.isna() & ("or missing" in rule))
        assert line.removesuffix(" …").endswith(f"n = {selected[depth].sum()}")
    assert len(lines) > 30


def test_a_very_deep_tree_can_be_listed_and_is_refused_as_a_picture():
    tree = DecisionTree().fit(np.arange(1500), np.arange(1500) % 2)
    assert len(plot.export_text(tree, max_depth=None).splitlines()) == 2999
    with pytest.raises(ValueError, match="511 boxes"):
        plot.plot_tree(tree, max_depth=None)


def test_the_neighbors_plot_says_what_it_leaves_out():
    weights = np.sort(model("median").predict_weights(X[:1])[0])[::-1]
    title = plot.plot_neighbors(model("median"), X[:1], 4).get_title("left")
    assert f"{weights[:4].sum():.0%} of the weight; {np.count_nonzero(weights) - 4} more" in title


@pytest.mark.parametrize("response", ["mean", "median", "few classes", "many classes"])
@pytest.mark.parametrize("settings", [{}, {"leaf_rows": "all"}, {"sampling": "honest_tree"}])
@pytest.mark.parametrize("groups", [None, np.arange(N) // 4])
@pytest.mark.filterwarnings("ignore:.*every tree's sample")
def test_the_training_curve_is_that_of_smaller_forests(response, settings, groups):
    task = {"mean": "Regression", "median": "Quantile"}.get(response, "Classification")
    truth = {"few classes": labels, "many classes": y.argsort().argsort() // 10}.get(response, y)
    weight = np.random.default_rng(1).lognormal(size=N)

    def grow(n_trees):
        forest = RandomForest(task, n_estimators=n_trees, random_state=0, **settings)
        return forest.fit(X, truth, weight, groups=groups)

    counts, curve = plot.plot_training(grow(20)).lines[0].get_data()
    assert (counts[0], counts[-1]) == (1, 20)
    for count in (4, 20):
        smaller = grow(count)
        if task == "Classification":
            expected = 1 - smaller.oob_score_
        else:
            errors = np.ma.masked_invalid(abs(smaller.oob_prediction_ - y))
            expected = np.ma.average(errors ** (2 if response == "mean" else 1), weights=weight)
        assert curve[counts == count] == pytest.approx([expected])


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("classes", "Brier score"),
        ("outputs", "squared error"),
        ("median", "absolute error"),
        ("causal", "gain"),
    ],
)
def test_the_importance_plot_names_its_measure(name, label):
    assert label in plot.plot_importance(model(name)).get_xlabel()


@pytest.mark.parametrize(
    ("draw", "error", "cause"),
    [
        (lambda: plot.plot_tree(model("tree"), 1), ValueError, "tree must"),
        (lambda: plot.plot_tree(DecisionTree()), ValueError, "not fitted"),
        (lambda: plot.plot_neighbors(model("tree"), X), ValueError, "one row"),
        (lambda: plot.plot_weights(model("tree"), X[:1], "nothing"), ValueError, "not a column"),
        (lambda: plot.plot_intervals(model("classes"), X), TypeError, "numeric response"),
        (lambda: plot.plot_intervals(model("outputs"), X), ValueError, "several"),
        (lambda: plot.plot_intervals(model("median"), X, y[:5]), ValueError, "inconsistent"),
        (lambda: plot.plot_importance(model("tree"), "permutation"), ValueError, "out of bag"),
        (lambda: plot.plot_training(model("tree")), TypeError, "GradientBoosting"),
    ],
)
def test_refusals_name_the_cause_and_leave_no_figure(draw, error, cause):
    with pytest.raises(error, match=cause):
        draw()
    assert not plt.get_fignums()


def test_a_boosted_tree_names_the_class_that_it_scores():
    roots = [plot.export_text(model("boosted"), m, max_depth=0).partition(":")[0] for m in range(3, 6)]
    assert roots == [f"all rows, score of {label}" for label in model("boosted").classes_]
