"""Tweedie and gamma losses, offsets, interaction constraints and several quantiles."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.metrics import mean_tweedie_deviance
from sklearn.pipeline import make_pipeline
from test_boosting import table

from treeweights_nb import GradientBoosting, load
from treeweights_nb.losses import GammaLoss, PoissonLoss, TweedieLoss

(X, y, weight), new = table(300), table(8, seed=1)[0]
offset = np.sin(np.arange(300.0))


def policies(n, seed):
    """Features, the number and the cost of claims, and the years of cover."""
    draw = np.random.default_rng(seed)
    rows, years = draw.normal(size=(n, 4)), draw.uniform(0.1, 2, n)
    claims = draw.poisson(years * np.exp(-0.5 + 0.5 * rows[:, 0]))
    return rows, claims, draw.gamma(2 * claims, 500 * np.exp(0.4 * np.sin(2 * rows[:, 1]))), years


@pytest.mark.parametrize("loss", [PoissonLoss(), TweedieLoss(1.2), TweedieLoss(1.8), GammaLoss()], ids=repr)
def test_deviances_and_their_derivatives(loss):
    cost, raw = np.exp(y), np.linspace(-3, 3, 300)
    assert 2 * loss.value(cost, raw).mean() == pytest.approx(
        mean_tweedie_deviance(cost, np.exp(raw), power=loss.power)
    )
    chain = loss.value, loss.gradient, loss.hessian, lambda *at: loss.slopes(*at)[1]
    for function, derivative in zip(chain, chain[1:]):
        difference = (function(cost, raw + 1e-6) - function(cost, raw - 1e-6)) / 2e-6
        np.testing.assert_allclose(derivative(cost, raw), difference, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(("loss", "power"), [("tweedie", 1.5), ("gamma", 2)])
def test_deviances_with_offsets_match_lightgbm(loss, power):
    def rows(seed):
        features, claims, cost, years = policies(10_000, seed)
        kept = (claims > 0) | (loss == "tweedie")
        return features[kept], cost[kept], np.log((years if loss == "tweedie" else claims)[kept])

    (known, cost, exposure), (unknown, truth, later) = rows(0), rows(1)
    ours = GradientBoosting(loss=loss, n_estimators=60, max_leaf_nodes=6).fit(known, cost, offset=exposure)
    peer = lightgbm.LGBMRegressor(objective=loss, n_estimators=60, num_leaves=6, verbose=-1, n_jobs=1)
    peer.fit(known, cost, init_score=exposure + ours.baseline_)
    theirs = peer.predict(unknown) * np.exp(later + ours.baseline_)
    deviances = [
        mean_tweedie_deviance(truth, p, power=power) for p in (ours.predict(unknown, offset=later), theirs)
    ]
    assert deviances[0] < 1.003 * deviances[1]


@pytest.mark.parametrize("n_estimators", [10, "auto"])
def test_weights_apply_to_the_responses_less_their_offsets(n_estimators, tmp_path):
    model, plain = (GradientBoosting(n_estimators=n_estimators, random_state=0) for _ in range(2))
    model.fit(X, y + offset, weight, offset=offset).save(tmp_path / "model.npz", training_data=True)
    expected = plain.fit(X, y, weight).predict(new) + offset[:8]
    for copy in model, load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_allclose(copy.predict(new, offset=offset[:8]), expected, atol=1e-9)
        np.testing.assert_allclose(copy.predict_weights(new) @ y + offset[:8], expected, atol=1e-9)
        np.testing.assert_allclose(copy.influence(new), plain.influence(new), atol=1e-9)
        np.testing.assert_allclose(copy.train_loss_, plain.train_loss_)
    np.testing.assert_allclose(list(model.staged_predict(new, offset=offset[:8]))[-1], expected, atol=1e-9)
    if n_estimators == "auto":
        np.testing.assert_allclose(model.oob_prediction_, plain.oob_prediction_ + offset, atol=1e-9)


@pytest.mark.parametrize("kind", ["tweedie", "gamma", 2, 3])
def test_influence_with_offsets_is_the_derivative_of_a_refit(kind):
    classifies = isinstance(kind, int)
    target = np.digitize(y, [0.5, 1.5][: kind - 1]) if classifies else np.exp(y / 2)
    start = np.outer(offset, [1, 0, -2]) if kind == 3 else offset
    task, loss = ("Classification", None) if classifies else ("Regression", kind)
    model = GradientBoosting(task, loss=loss, n_estimators=3, learning_rate=0.5, max_leaf_nodes=4)

    def raw(w):
        model.fit(X, target, w, offset=start)
        return model.decision_function(new, offset=0) if classifies else np.log(model.predict(new, offset=0))

    direction = np.cos(np.arange(300.0))
    up, down, _ = (raw(weight * (1 + e * direction)) for e in (1e-5, -1e-5, 0))
    np.testing.assert_allclose(
        np.tensordot(model.influence(new), direction, (1, 0)), (up - down) / 2e-5, atol=1e-6
    )
    if kind == 3:
        best = minimize(
            lambda b: -weight @ np.log(softmax(start + b, axis=1)[np.arange(300), target]), np.zeros(3)
        )
        np.testing.assert_allclose(softmax(model.baseline_), softmax(best.x), atol=1e-5)


def test_intervals_and_scores_take_the_offset():
    (known, _, cost, years), (rows, _, truth, later) = policies(4000, 0), policies(4000, 1)
    model = GradientBoosting(loss="tweedie", random_state=0).fit(known, cost, offset=np.log(years))
    for calibrated in False, True:
        if calibrated:
            recent, _, paid, cover = policies(4000, 2)
            model.calibrate(recent, paid, offset=np.log(cover))
        low, high = model.predict_interval(rows, offset=np.log(later)).T
        assert low.min() == 0 and 0.93 < np.mean(truth <= high) < 0.97
        assert high[later > 1.5].mean() > 1.5 * high[later < 0.5].mean()
    assert model.score(rows, truth, offset=np.log(later)) > model.score(rows, truth, offset=0) + 0.05


def test_metadata_routing_passes_groups_and_offsets():
    groups = np.arange(300) // 3
    with sklearn.config_context(enable_metadata_routing=True):
        model = GradientBoosting(random_state=0).set_fit_request(groups=True, offset=True)
        piped = make_pipeline(model.set_predict_request(offset=True)).fit(X, y, groups=groups, offset=offset)
        predicted = piped.predict(new, offset=offset[:8])
    direct = GradientBoosting(random_state=0).fit(X, y, groups=groups, offset=offset)
    np.testing.assert_array_equal(predicted, direct.predict(new, offset=offset[:8]))


def test_validation_rows_have_their_own_offsets():
    model = GradientBoosting(n_estimators=5).fit(
        X[100:], y[100:], offset=offset[100:], X_val=X[:100], y_val=y[:100], offset_val=offset[:100]
    )
    errors = model.predict(X[:100], offset=offset[:100]) - y[:100]
    assert model.validation_loss_[-1] == pytest.approx(np.mean(errors**2) / 2)


def test_a_missing_or_unfit_offset_is_named():
    model, plain = GradientBoosting(n_estimators=2).fit(X, y, offset=offset), GradientBoosting(n_estimators=2)
    frame = pd.DataFrame(X)
    for call, message in [
        (lambda: model.predict(new), "needs offset="),
        (lambda: model.score(X, y), "needs offset="),
        (lambda: model.predict(new, offset=offset), "offset"),
        (lambda: model.predict(new, offset=np.ones((8, 2))), "2 columns"),
        (lambda: plain.fit(X, y).predict(new, offset=0), "takes no offset"),
        (lambda: plain.fit(X, y, offset=np.where(y > 0, 0, -np.inf)), "offset"),
        (lambda: plain.fit(X, y, offset=offset, X_val=X, y_val=y), "needs offset_val="),
        (lambda: plain.fit(frame, y, offset=pd.Series(offset)[::-1]), "offset"),
        (lambda: GradientBoosting(loss="gamma").fit(X, y.clip(0)), "always positive"),
        (lambda: GradientBoosting(loss="tweedie", power=3).fit(X, y.clip(0)), "power must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def paths(trees):
    """The set of columns on the way to each leaf."""
    asked = {root: frozenset() for root in trees.roots[:-1]}
    column, left = trees.column, trees.left
    for node in np.flatnonzero(~trees.is_leaf):
        asked[left[node]] = asked[left[node] + 1] = asked[node] | {column[node]}
    return {asked[leaf] for leaf in np.flatnonzero(trees.is_leaf)}


@pytest.mark.parametrize(
    "options", [{"n_estimators": 30}, {"n_estimators": 30, "max_bins": None}, {}], ids=str
)
def test_paths_keep_to_the_interaction_constraints(options):
    frame = pd.DataFrame(X, columns=list("abcdef"))

    def found(constraints):
        model = GradientBoosting(interaction_cst=constraints, categorical_features=["e"], random_state=0)
        return paths(model.set_params(**options).fit(frame, y).trees_)

    assert max(map(len, found("no_interactions"))) == 1
    assert max(map(len, found("pairwise"))) == 2
    named = found([["a", "b"], ["b", "e"]])
    assert all(path <= {0, 1} or path <= {1, 4} or path <= {2, 3, 5} for path in named)
    assert {0, 1} in named and {1, 4} in named and any(len(path & {2, 3, 5}) > 1 for path in named)


def test_a_constraint_that_allows_everything_changes_nothing():
    free, allowed = (
        GradientBoosting(n_estimators=9, interaction_cst=c).fit(X, y) for c in (None, [range(6)])
    )
    np.testing.assert_array_equal(free.predict(new), allowed.predict(new))


@pytest.mark.parametrize("n_estimators", [60, "auto"])
def test_several_quantiles_never_cross(n_estimators, tmp_path):
    draw, levels = np.random.default_rng(0), [0.1, 0.5, 0.52, 0.9]
    x = draw.uniform(size=6000)
    target = 3 * x + (0.1 + x) * draw.normal(size=6000)
    model = GradientBoosting(loss="quantile", quantile=levels, n_estimators=n_estimators, max_leaf_nodes=4)
    model = pickle.loads(pickle.dumps(model.set_params(random_state=0).fit(x[:2000], target[:2000])))
    predicted = model.predict(x[2000:])
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(load(tmp_path / "model.npz").predict(x[2000:]), predicted)
    assert (np.diff(predicted) >= 0).all() and (np.diff(model.fit_.raw(x[:, None], 1)) < 0).any()
    np.testing.assert_allclose(np.mean(target[2000:, None] <= predicted, axis=0), levels, atol=0.035)
    if n_estimators == "auto":
        np.testing.assert_allclose(
            np.mean(target[:2000, None] <= model.oob_prediction_, axis=0), levels, atol=0.02
        )
    else:
        alone = [
            model.set_params(quantile=level).fit(x[:2000], target[:2000]).predict(x[2000:])
            for level in levels
        ]
        np.testing.assert_allclose(predicted, np.sort(np.transpose(alone)), atol=1e-12)
    with pytest.raises(ValueError, match="rising order"):
        model.set_params(quantile=[0.9, 0.1]).fit(x, target)
