"""Every public call, at some number of rows and at ten times as many. These have no peer to race.

Each call asks about as many rows as the model was fitted on, so a linear one takes ten times as long, and a
quadratic one a hundred. A call whose answer has an entry for each training row asks about a fixed few instead.
"""

import inspect
import pickle
import tempfile
import time
from functools import cached_property
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import RandomForestRegressor

import treeweights_nb
from benchmarks import workloads
from benchmarks.harness import OURS, THREADS, Result
from treeweights_nb import (
    CausalForest,
    DecisionTree,
    GradientBoosting,
    RandomForest,
    SurvivalForest,
    explain,
    from_model,
    load,
    plot,
)
from treeweights_nb.warmup import warm_up

TABLES = "continuous", "discrete", "mostly zero"
FEW = 32
STEEP = 30  # times the time, for ten times the rows


class Case:
    """A table with `n` training rows and as many new ones, and models that are fitted when first asked for."""

    def __init__(self, table, n, n_trees=40):
        rng = np.random.default_rng(workloads.SEED)
        X = rng.normal(size=(2 * n, 5))
        if table == "discrete":
            X = np.column_stack([np.digitize(X[:, :2], [-0.5, 0.5]), X[:, 2:] > 0]) * 1.0
        y = X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=2 * n)
        if table == "mostly zero":  # and so one class is rare, and most rows are censored
            y = np.where(X[:, 0] + X[:, 1] / 2 > 1.3, np.exp(y / 3), 0)
        frame = pd.DataFrame(X).add_prefix("x")
        self.X, self.y, self.new, self.new_y = frame[:n], y[:n], frame[n:], y[n:]
        self.few, self.one, self.labels = self.new[:FEW], self.new[:1], np.arange(n) % 5
        self.is_high, self.treated = self.y > 0.5, rng.integers(2, size=n)
        self.took_it = np.where(rng.random(n) < 0.8, self.treated, 0)
        self.time, self.event = np.ceil(100 * np.exp(-self.y.clip(0) / 2)), self.y > 0
        self.gapped = self.X.mask(rng.random((n, 5)) < [0.1, 0.1, 0, 0, 0])
        self.settings = {"n_estimators": n_trees, "n_jobs": THREADS, "random_state": 0}
        self.folder = tempfile.TemporaryDirectory()

    def path(self, name):
        return Path(self.folder.name, name)

    @cached_property
    def tree(self):
        return DecisionTree(min_samples_leaf=5, n_jobs=THREADS, random_state=0).fit(self.X, self.y)

    @cached_property
    def forest(self):
        return RandomForest(**self.settings).fit(self.X, self.y)

    @cached_property
    def classifier(self):
        return RandomForest("Classification", **self.settings).fit(self.X, self.is_high)

    @cached_property
    def honest(self):
        return RandomForest(sampling="honest_tree", min_samples_leaf=5, **self.settings).fit(self.X, self.y)

    @cached_property
    def gradient(self):
        return RandomForest("Gradient", min_samples_leaf=20, **self.settings).fit(self.X, self.y)

    @cached_property
    def booster(self):
        return GradientBoosting(**self.settings).fit(self.X, self.y)

    @cached_property
    def boosted_classifier(self):
        return GradientBoosting("Classification", **self.settings).fit(self.X, self.is_high)

    @cached_property
    def default_booster(self):
        return GradientBoosting(learning_rate=0.3, n_jobs=THREADS, random_state=0).fit(self.X, self.y)

    @cached_property
    def causal(self):
        return CausalForest(**self.settings).fit(self.X, self.y * (1 + self.treated), self.treated)

    @cached_property
    def instrumented(self):
        y = self.y * (1 + self.took_it)
        return CausalForest(**self.settings).fit(self.X, y, self.took_it, instrument=self.treated)

    @cached_property
    def survival(self):
        return SurvivalForest(**self.settings).fit(self.X, self.time, self.event)

    @cached_property
    def imputer(self):
        return explain.ProximityImputer(n_estimators=10, random_state=0).fit(self.gapped)

    @cached_property
    def foreign(self):
        return RandomForestRegressor(5, min_samples_leaf=5, random_state=0).fit(self.X, self.y)

    @cached_property
    def saved(self):
        self.forest.save(self.path("whole.npz"), training_data=True)
        self.forest.save(self.path("shipped.npz"))
        return self.forest


def copy_of(model):
    """A twin that can be changed. It shares the fit, which is frozen."""
    twin = clone(model)
    vars(twin).update(vars(model))
    return twin


# For each model of a case, its calls. A call's name starts with that of the method or function.
CALLS = {
    "tree": {
        "fit": lambda m, c: clone(m).fit(c.X, c.y),
        "predict, quantiles": lambda m, c: m.predict(c.new, quantile=[0.1, 0.9]),
        "neighbors": lambda m, c: m.neighbors(c.new),
        "refit_leaves": lambda m, c: copy_of(m).refit_leaves(c.new, c.new_y),
        "apply": lambda m, c: m.apply(c.new),
        "get_depth": lambda m, c: m.get_depth(),
        "get_n_leaves": lambda m, c: m.get_n_leaves(),
        "export_text": lambda m, c: plot.export_text(m),
        "plot_tree": lambda m, c: plot.plot_tree(m),
    },
    "forest": {
        "fit": lambda m, c: clone(m).fit(c.X, c.y),
        "apply": lambda m, c: m.apply(c.new),
        "predict": lambda m, c: m.predict(c.new),
        "score": lambda m, c: m.score(c.new, c.new_y),
        "oob_prediction_": lambda m, c: m.oob_prediction_,
        "oob_score_": lambda m, c: m.oob_score_,
        "feature_importances_": lambda m, c: m.feature_importances_,
        "estimators_": lambda m, c: list(m.estimators_),
        "estimators_samples_": lambda m, c: m.estimators_samples_,
        "predict, quantiles": lambda m, c: m.predict(c.new, quantile=[0.1, 0.9]),
        "predict, quantiles out of bag": lambda m, c: m.predict(quantile=[0.1, 0.9]),
        "predict_cdf": lambda m, c: m.predict_cdf(c.new, [0, 1]),
        "predict_cdf, out of bag": lambda m, c: m.predict_cdf(None, [0, 1]),
        "sample": lambda m, c: m.sample(c.new, 3, random_state=0),
        "sample, out of bag": lambda m, c: m.sample(None, 3, random_state=0),
        "predict_interval": lambda m, c: m.predict_interval(c.new),
        "calibrate": lambda m, c: copy_of(m).calibrate(c.new, c.new_y),
        "predict_local_linear": lambda m, c: m.predict_local_linear(c.new),
        "predict_local_linear, out of bag": lambda m, c: m.predict_local_linear(ridge=0.1),
        "predict_weights, a few rows": lambda m, c: m.predict_weights(c.few),
        "predict_weights, top 10": lambda m, c: m.predict_weights(c.new, sparse=True, top_k=10),
        "weight_operator": lambda m, c: m.weight_operator(c.new) @ c.y,
        "influence, a few rows": lambda m, c: m.influence(c.few),
        "effective_sample_size": lambda m, c: m.effective_sample_size(c.new),
        "similarity, a few rows": lambda m, c: m.similarity(c.few, c.X),
        "similarity, top 10": lambda m, c: m.similarity(c.new, sparse=True, top_k=10),
        "similarity_operator": lambda m, c: m.similarity_operator(c.new) @ c.y,
        "neighbors": lambda m, c: m.neighbors(c.new),
        "neighbors, out of bag": lambda m, c: m.neighbors(oob=True),
        "neighbors, by label": lambda m, c: m.neighbors(oob=True, by=c.labels),
        "neighbors, with errors": lambda m, c: m.neighbors(c.new, return_std=True),
        "label_issues": lambda m, c: explain.label_issues(m),
        "embed": lambda m, c: explain.embed(m),
        "permutation_importance": lambda m, c: explain.permutation_importance(m),
        "shap_values, a few rows": lambda m, c: explain.shap_values(m, c.few),
        "row_values": lambda m, c: explain.row_values(m, c.new, c.new_y),
        "novelty": lambda m, c: explain.novelty(m, c.new),
        "trees_needed, a few rows": lambda m, c: explain.trees_needed(m, c.few, share=0.5),
        "save": lambda m, c: m.save(c.path("model.npz")),
        "to_onnx": lambda m, c: m.to_onnx(c.path("model.onnx")),
        "pickle": lambda m, c: pickle.loads(pickle.dumps(m)),
        "plot_prediction": lambda m, c: plot.plot_prediction(m, c.one),
        "plot_weights": lambda m, c: plot.plot_weights(m, c.one),
        "plot_neighbors": lambda m, c: plot.plot_neighbors(m, c.one),
        "plot_similarity": lambda m, c: plot.plot_similarity(m),
        "plot_intervals": lambda m, c: plot.plot_intervals(m, c.new, c.new_y),
        "plot_embedding": lambda m, c: plot.plot_embedding(m),
        "plot_importance": lambda m, c: plot.plot_importance(m),
    },
    "saved": {
        "load": lambda m, c: load(c.path("whole.npz")),
        "load, given the rows": lambda m, c: load(c.path("shipped.npz"), X=c.X, y=c.y),
    },
    "classifier": {
        "predict_proba": lambda m, c: m.predict_proba(c.new),
        "predict_set": lambda m, c: m.predict_set(c.new),
        "neighbors": lambda m, c: m.neighbors(c.new),
        "effective_sample_size": lambda m, c: m.effective_sample_size(c.new),
        "label_issues": lambda m, c: explain.label_issues(m),
        "outlier_scores": lambda m, c: explain.outlier_scores(m),
        "prototypes": lambda m, c: explain.prototypes(m),
    },
    "honest": {
        "predict, with errors": lambda m, c: m.predict(c.new, return_std=True),
        "predict, a quantile with errors": lambda m, c: m.predict(c.new, quantile=0.5, return_std=True),
        "predict_local_linear, a few rows with errors": lambda m, c: m.predict_local_linear(
            c.few, ridge=0.1, return_std=True
        ),
    },
    "gradient": {
        "predict, slopes": lambda m, c: m.predict(c.new, order=1),
        "predict, out of bag": lambda m, c: m.predict(),
    },
    "booster": {
        "fit": lambda m, c: clone(m).fit(c.X, c.y),
        "predict": lambda m, c: m.predict(c.new),
        "score": lambda m, c: m.score(c.new, c.new_y),
        "staged_predict": lambda m, c: list(m.staged_predict(c.new)),
        "train_loss_": lambda m, c: m.train_loss_,
        "feature_importances_": lambda m, c: m.feature_importances_,
        "estimators_": lambda m, c: list(m.estimators_),
        "calibrate": lambda m, c: copy_of(m).calibrate(c.new, c.new_y),
        "predict_weights, a few rows": lambda m, c: m.predict_weights(c.few),
        "weight_operator": lambda m, c: m.weight_operator(c.new) @ c.y,
        "neighbors, a few rows": lambda m, c: m.neighbors(c.few),
        "similarity, top 10": lambda m, c: m.similarity(c.new, sparse=True, top_k=10),
        "shap_values": lambda m, c: explain.shap_values(m, c.new),
        "row_values": lambda m, c: explain.row_values(m, c.new, c.new_y),
        "save": lambda m, c: m.save(c.path("model.npz")),
        "plot_training": lambda m, c: plot.plot_training(m),
    },
    "boosted_classifier": {
        "predict_proba": lambda m, c: m.predict_proba(c.new),
        "decision_function": lambda m, c: m.decision_function(c.new),
        "staged_predict_proba": lambda m, c: list(m.staged_predict_proba(c.new)),
        "staged_decision_function": lambda m, c: list(m.staged_decision_function(c.new)),
        "influence, a few rows": lambda m, c: m.influence(c.few),
        "predict_set": lambda m, c: copy_of(m).calibrate(c.new, c.new_y > 0.5).predict_set(c.new),
    },
    "default_booster": {
        "fit": lambda m, c: clone(m).fit(c.X, c.y),
        "oob_score_": lambda m, c: m.oob_score_,
        "predict_interval": lambda m, c: m.predict_interval(c.new),
    },
    "causal": {
        "fit": lambda m, c: clone(m).fit(c.X, c.y * (1 + c.treated), c.treated),
        "predict": lambda m, c: m.predict(c.new, return_std=True),
        "average_effect": lambda m, c: m.average_effect(),
        "effect_scores": lambda m, c: m.effect_scores(),
        "best_linear_projection": lambda m, c: m.best_linear_projection(),
        "calibration_test": lambda m, c: m.calibration_test(),
        "group_effects": lambda m, c: m.group_effects(),
        "rank_effects": lambda m, c: m.rank_effects(),
        "balance": lambda m, c: m.balance(),
        "overlap": lambda m, c: m.overlap(),
        "effective_arm_sizes": lambda m, c: m.effective_arm_sizes(),
        "effect_drivers": lambda m, c: m.effect_drivers(),
        "summary": lambda m, c: m.summary(),
        "plot_effects": lambda m, c: plot.plot_effects(m),
        "feature_importances_": lambda m, c: m.feature_importances_,
        "neighbors": lambda m, c: m.neighbors(c.new),
    },
    "instrumented": {"instrument_strength": lambda m, c: m.instrument_strength()},
    "survival": {
        "fit": lambda m, c: clone(m).fit(c.X, c.time, c.event),
        "predict": lambda m, c: m.predict(c.new),
        "predict_survival": lambda m, c: m.predict_survival(c.new, [50, 90]),
        "predict_cumulative_hazard": lambda m, c: m.predict_cumulative_hazard(c.new, [50, 90]),
        "score": lambda m, c: m.score(c.X, c.time, c.event),
        "oob_prediction_": lambda m, c: m.oob_prediction_,
        "oob_score_": lambda m, c: m.oob_score_,
        "feature_importances_": lambda m, c: m.feature_importances_,
        "plot_survival": lambda m, c: plot.plot_survival(m),
    },
    "imputer": {
        "fit": lambda m, c: clone(m).fit(c.gapped),
        "fit_transform": lambda m, c: clone(m).fit_transform(c.gapped),
        "transform": lambda m, c: m.transform(c.gapped),
    },
    "foreign": {"from_model": lambda m, c: from_model(m, c.X, c.y)},
}
# These hand back something that is stored, raise an error, or are hooks for a subclass.
NO_WORK = set(
    """arms_ baseline_ choose_target classes_ event_times_ expected_y_ feature_names_in_ fit_ get_feature_names_out
    max_features_ min_samples_leaf_ n_estimators_ n_features_in_ propensity_ set_output settings_ step_sizes_ trees_
    validation_loss_ CausalForest.score""".split()
)


def missing(case):
    """The public functions, methods and fitted attributes that `CALLS` leaves out. An override counts as new."""
    timed, public = set(), {}
    for subject, calls in CALLS.items():
        for name in (call.partition(",")[0] for call in calls):
            timed |= {name, id(inspect.getattr_static(type(getattr(case, subject)), name, None))}
    for module in treeweights_nb, explain, plot:
        for name in module.__all__:
            if inspect.isfunction(thing := getattr(module, name)):
                public[name] = name
            elif issubclass(thing, BaseEstimator):
                public |= {f"{name}.{each}": id(member) for each, member in _members(thing)}
    return [
        name for name, key in public.items() if key not in timed and not {name, name.split(".")[-1]} & NO_WORK
    ]


def _members(kind):
    for name in dir(kind):
        member = inspect.getattr_static(kind, name)
        is_sklearns = hasattr(BaseEstimator, name) or name.endswith("_request")
        if hasattr(member, "__get__") and not name.startswith("_") and not is_sklearns:
            yield name, member


def forget(model):
    """Drop what a model has worked out since its fit, so that each call pays for all that it needs."""
    fit = getattr(model, "fit_", None)
    for part in fit, getattr(fit, "neighbourhoods", None):
        getattr(part, "memo", {}).clear()


def seconds(case, subject, call, clock=time.perf_counter):
    """The time of one call, or the least of up to three if they are short."""
    model, times = getattr(case, subject), []
    while len(times) < 3 and sum(times) < 0.03:
        forget(model)
        started = clock()
        call(model, case)
        times.append(clock() - started)
        plt.close("all")
    return min(times)


def run(quick, clock=time.perf_counter):
    plt.switch_backend("Agg")
    warm_up()
    n, steep = 1000 if quick else 2000, []
    if left_out := missing(Case("continuous", 300, 10)):
        raise LookupError(f"These public calls are not timed: {left_out}")
    for table in TABLES:
        small, large = Case(table, n), Case(table, 10 * n)
        for subject, calls in CALLS.items():
            for name, call in calls.items():
                before, after = (seconds(case, subject, call, clock) for case in (small, large))
                label = f"{subject.replace('_', ' ')}: {name}; {table}"
                times = {OURS: before, "ten times the rows": after}
                yield Result(
                    "every call, growth with rows", f"{label}, {n:,} rows", times, dict.fromkeys(times, 0)
                )
                steep += [f"{after / before:5.0f}x, to {after:.2f} s  {label}"] * (after > STEEP * before)
    print(
        f"\nCalls that take over {STEEP} times as long for ten times the rows:", *steep or ["none"], sep="\n"
    )
