"""The page for one prediction, the whiskers of `plot_neighbors`, and intervals of any model."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from treeweights_nb import CausalForest, DecisionTree, GradientBoosting, RandomForest
from treeweights_nb.explain import novelty, shap_values
from treeweights_nb.plot import plot_intervals, plot_neighbors, plot_prediction

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    RNG.normal(size=(600, 4)), [f"loan {i}" for i in range(600)], ["income", "debt", "age", "term"]
)
X["home"] = RNG.choice(["rent", "own"], 600)
Y = (10 + X.income - X.debt / 2 + (X.home == "own") + RNG.normal(size=600) / 3).rename("limit")
STATUS = pd.Series(np.where(Y > 10.5, "good", "bad"), X.index, name="status")
GRADE = pd.cut(Y, [0, 10, 11, 99], labels=["c", "b", "a"]).astype(str).rename("grade")
ROW = pd.DataFrame({"income": 0.5, "debt": -0.25, "age": 0, "term": 0.1, "home": "own"}, ["applicant"])


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def panels(figure):
    return {ax.get_label(): ax for ax in figure.axes}


def prose(figure):
    return " ".join(text.get_text() for text in figure.texts)


def waterfall(figure):
    """Where the bars start, and their lengths."""
    bars = panels(figure)["waterfall"].patches
    return bars[0].get_x(), np.array([bar.get_width() for bar in bars])


def assert_legible(figure):
    """All text lies on the page, and none on other text."""
    figure.canvas.draw()
    texts = list(figure.texts)
    for ax in figure.axes:
        low, high = ax.get_xlim()
        ticks = [label for label in ax.get_xticklabels() if low <= label.get_position()[0] <= high]
        texts += [*ax.texts, *ticks, *ax.get_yticklabels(), ax.xaxis.label]
    boxes = {text: text.get_window_extent().padded(-1) for text in texts if text.get_text()}
    assert [text for text, box in boxes.items() if box.count_overlaps(list(boxes.values())) > 1] == []
    assert [text for text, box in boxes.items() if figure.bbox.count_contains(box.corners()) < 4] == []


@pytest.mark.parametrize("model", [RandomForest(), GradientBoosting(learning_rate=0.3)])
def test_a_regression_page_shows_what_the_calls_return(model):
    model.set_params(random_state=0).fit(X, Y)
    figure, estimate = plot_prediction(model, ROW, level=0.8, k=3, max_features=2), model.predict(ROW)[0]
    (low, high), (values, base) = model.predict_interval(ROW, 0.8)[0], shap_values(model, ROW)
    values, text = values.iloc[0].sort_values(key=abs, ascending=False), prose(figure)
    assert f"Row applicant Estimated limit: {estimate:.4g} 80% interval: {low:.4g} to {high:.4g}" in text
    assert_allclose(panels(figure)["estimate"].lines[0].get_xdata(), [low, high])
    assert_allclose(np.append(*waterfall(figure)), [base, *values[:2], values[2:].sum()])
    names = [label.get_text() for label in panels(figure)["waterfall"].get_yticklabels()]
    assert names[1:4] == [*(f"{name} = {ROW[name].item()}" for name in values.index[:2]), "3 other columns"]
    for row in model.neighbors(ROW, 3, return_std=True).itertuples():
        assert f"{row.row} {row.weight:.1%} ± {row.std:.1%} {row.y:.4g}" in text
    assert_allclose(panels(figure)["novelty"].lines[0].get_xdata(), novelty(model, ROW))
    assert "Take care" not in text
    assert_legible(figure)


@pytest.mark.parametrize("output", [None, "bad", "Good"])
@pytest.mark.parametrize(("kind", "link"), [(RandomForest, float), (GradientBoosting, expit)])
def test_the_waterfall_ends_at_the_probability_of_the_chosen_class(kind, link, output):
    model = kind("Classification", n_estimators=40, random_state=0).fit(X[200:], STATUS[200:])
    model.calibrate(X[:200], STATUS[:200])
    figure, label = plot_prediction(model, ROW.iloc[0], output=output), (output or "good").lower()
    start, steps = waterfall(figure)
    assert_allclose(link(start + steps.sum()), model.predict_proba(ROW)[0, int(label == "good")], atol=1e-12)
    assert f"Probability that status is {label}" in prose(figure)
    assert f"Not ruled out at 90%: {', '.join(model.classes_[model.predict_set(ROW)[0]])} " in prose(figure)
    ax = panels(figure)["waterfall"]
    shares = [float(tick.get_text().rstrip("%")) / 100 for tick in ax.get_xticklabels()]
    assert len(shares) > 1
    assert_allclose(shares, [link(at) for at in ax.get_xticks()], atol=1e-9)
    assert_legible(figure)


def test_a_boosted_score_of_several_classes_is_called_a_score():
    model = GradientBoosting("Classification", n_estimators=20).fit(X, GRADE)
    figure = plot_prediction(model, ROW, output="b")
    assert_allclose(np.sum(np.append(*waterfall(figure))), model.decision_function(ROW)[0, 1])
    assert panels(figure)["waterfall"].get_xlabel() == "score behind the probability that grade is b"
    assert "There is no list of plausible classes" in prose(figure)
    assert_legible(figure)


def test_an_offset_is_a_bar_of_its_own():
    model = GradientBoosting(loss="poisson", learning_rate=0.3, random_state=0).fit(X, Y, offset=X.term / 10)
    figure = plot_prediction(model, ROW, offset=0.2)
    start, steps = waterfall(figure)
    assert_allclose([steps[0], np.exp(start + steps.sum())], [0.2, model.predict(ROW, offset=0.2)[0]])
    assert_legible(figure)
    assert plot_intervals(model, X[:5], offset=X.term[:5] / 10).get_ylabel() == "limit"


@pytest.mark.parametrize(
    ("fit", "phrase", "absent"),
    [
        (lambda: DecisionTree().fit(X, Y), "There is no interval", None),
        (lambda: DecisionTree().fit(X, 0 * Y), "Estimated limit: 0", None),
        (lambda: DecisionTree().fit(X[:2], Y[:2]), "There is no telling", "novelty"),
        (lambda: DecisionTree("Classification").fit(X, ["one"] * 600), "y is one: 100%", None),
        (lambda: GradientBoosting("Classification", n_estimators=2).fit(X, ["one"] * 600), "is one", None),
        (lambda: RandomForest("Quantile", n_estimators=30).fit(X, Y), "cannot be shared out", "waterfall"),
        (lambda: RandomForest(n_estimators=30).fit(X, np.c_[Y, -Y]), "Estimated y[0]", None),
        (lambda: RandomForest("Classification", n_estimators=30).fit(X, (4 * Y).round()), "Not ruled", None),
        (lambda: GradientBoosting(loss="absolute_error", n_estimators=9).fit(X, Y), "Similarity is", None),
        (
            lambda: GradientBoosting(loss="quantile", quantile=[0.1, 0.9], n_estimators=9).fit(X, Y),
            "limit[0]",
            None,
        ),
        (
            lambda: CausalForest(n_estimators=60).fit(X, Y, np.arange(600) % 2),
            "confidence interval",
            "waterfall",
        ),
    ],
)
def test_every_model_gets_a_page_that_says_what_it_lacks(fit, phrase, absent):
    figure = plot_prediction(fit(), ROW)
    assert phrase in prose(figure)
    assert set(panels(figure)) == {"estimate", "waterfall", "novelty"} - {absent}
    assert_legible(figure)


def test_an_unusual_row_is_announced_with_the_column_to_blame():
    text = prose(plot_prediction(RandomForest(random_state=0).fit(X, Y), ROW.assign(age=40)))
    assert "Take care" in text and "stands out most in age = 40." in text


@pytest.mark.parametrize("task", ["Regression", "Classification"])
def test_long_names_and_dollar_signs_stay_legible_text(task):
    def renamed(frame):
        levels = {"own": "$5-$10 " + "W" * 60, "rent": r"$\frac$"}
        frame = frame.assign(home=frame.home.map(levels)).add_prefix("$\\frac$\n" + "W" * 70)
        return frame.rename(index="the $\\frac$ file of {} in the county register".format)

    y = 1e7 * Y if task == "Regression" else r"$\frac$ " + STATUS * 20
    y = pd.Series(y.to_numpy(), renamed(X).index, name=r"$\frac$ " + "W" * 80)
    model = RandomForest(task, random_state=0).fit(renamed(X), y)
    figure = plot_prediction(model, renamed(ROW.assign(age=40)))
    assert_legible(figure)
    assert f"…{model.neighbors(renamed(ROW.assign(age=40))).row[0].split()[5]}…" in prose(figure)
    plot_neighbors(model, renamed(ROW)).figure.canvas.draw()
    if task == "Regression":
        plot_intervals(model, renamed(ROW)).figure.canvas.draw()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": X[:2]}, "one row"),
        ({"output": "fair"}, "one of the classes"),
        ({"level": 90}, "level"),
        ({"k": 0}, "k must"),
        ({"offset": 1}, "offset is for"),
    ],
)
def test_a_bad_request_is_named_and_leaves_no_figure(options, message):
    with pytest.raises(ValueError, match=message):
        plot_prediction(DecisionTree("Classification").fit(X, STATUS), **{"x": ROW} | options)
    assert plt.get_fignums() == []


def test_the_whiskers_of_the_neighbours_are_their_errors():
    forest = RandomForest(random_state=0).fit(X, Y)
    ax, table = plot_neighbors(forest, ROW), forest.neighbors(ROW, return_std=True)
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert_allclose(ends, np.c_[table.weight - table["std"], table.weight + table["std"]])
    assert ax.get_yticklabels()[0].get_text() == f"{table.row[0]}  (limit = {table.y[0]:.4g})"
    assert not plot_neighbors(DecisionTree().fit(X, Y), ROW).collections


def test_intervals_of_any_model_name_the_response_and_say_what_is_not_drawn():
    for model in (GradientBoosting(n_estimators=20), DecisionTree(max_depth=3)):
        model.fit(X[:300], Y[:300]).calibrate(X[300:], Y[300:])
        ax = plot_intervals(model, X, Y)
        assert ax.get_ylabel() == "limit"
        assert ax.get_title("left") == "500 of 600 rows are drawn; the coverage counts them all"
    assert plot_intervals(model, X[:9]).get_title("left") == ""
    gaps = X[:9].assign(age=[np.nan, *range(8)])
    assert plot_intervals(model, gaps, feature="age").get_title("left") == "8 of 9 rows are drawn"
