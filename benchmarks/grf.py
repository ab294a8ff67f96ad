"""R's grf, under its defaults. Its fits are slow, so their results are kept between runs."""

from pathlib import Path

from joblib import Memory

from benchmarks.rscript import run_r

remember = Memory(Path(__file__).with_name(".cache"), verbose=0).cache

FIT = """
library(grf)
shared <- list(sample.weights = get0("w"), clusters = get0("g"), num.threads = threads, seed = 1)
time <- system.time(forest <- if (exists("z")) {
    do.call(instrumental_forest, c(list(X, y, treatment, z), shared))
} else {
    do.call(causal_forest, c(list(X, y, treatment, W.hat = get0("e")), shared))
})
"""


def after_fit(code, X, y, treatment, threads=1, **optional):
    """The list that ends `code`, which sees grf's `forest` and the `time` that it took.

    Among the `optional` arrays, `w` is the weights, `g` the clusters, `z` an instrument and `e` a known propensity.
    """
    given = {name: values for name, values in optional.items() if values is not None}
    return run_r(FIT + code, X=X, y=y, treatment=treatment, threads=threads, **given)


@remember
def conditional_effects(X, y, treatment, sample_weight, groups, queries):
    code = """
    found <- predict(forest, queries, estimate.variance = TRUE, num.threads = 1)
    list(effect = found$predictions, error = sqrt(found$variance.estimates), seconds = time[["user.self"]])
    """
    return after_fit(code, X, y, treatment, w=sample_weight, g=groups, queries=queries)
