"""Simulated studies whose true effects are known."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit
from scipy.stats import beta

N_QUERIES = 1000


class Study(NamedTuple):
    """What `fit` is given, the rows' true effects, and new rows with theirs."""

    X: np.ndarray
    y: np.ndarray
    treatment: np.ndarray
    sample_weight: np.ndarray | None
    groups: np.ndarray | None
    effect: np.ndarray
    queries: np.ndarray
    query_effect: np.ndarray


def _study(X, y, treatment, effect, sample_weight=None, groups=None):
    """The last rows become the queries."""
    arrays = (X, y, treatment, sample_weight, groups, effect)
    kept = (None if array is None else array[:-N_QUERIES] for array in arrays)
    return Study(*kept, X[-N_QUERIES:], effect[-N_QUERIES:])


def _coin(rng, X, chance, baseline, effect, noise=1.0, **more):
    treated = (rng.random(len(X)) < chance).astype(float)
    y = baseline + (treated - 0.5) * effect + noise * rng.normal(size=len(X))
    return _study(X, y, treated, effect + np.zeros(len(X)), **more)


def _softplus(x):
    return np.logaddexp(0, x)


def nie_wager_a(rng, n):
    X = rng.uniform(size=(n, 6))
    wave = np.sin(np.pi * X[:, 0] * X[:, 1])
    baseline = wave + 2 * (X[:, 2] - 0.5) ** 2 + X[:, 3] + X[:, 4] / 2
    return _coin(rng, X, wave.clip(0.1, 0.9), baseline, (X[:, 0] + X[:, 1]) / 2)


def nie_wager_b(rng, n):
    X = rng.normal(size=(n, 6))
    baseline = np.maximum(X[:, 0] + X[:, 1], X[:, 2]).clip(0) + (X[:, 3] + X[:, 4]).clip(0)
    return _coin(rng, X, 0.5, baseline, X[:, 0] + _softplus(X[:, 1]))


def nie_wager_c(rng, n):
    X = rng.normal(size=(n, 6))
    return _coin(rng, X, expit(-X[:, 1] - X[:, 2]), 2 * _softplus(X[:, :3].sum(axis=1)), 1.0)


def nie_wager_d(rng, n):
    X = rng.normal(size=(n, 6))
    first, second = X[:, :3].sum(axis=1).clip(0), X[:, 3:5].sum(axis=1).clip(0)
    return _coin(rng, X, 1 / (1 + np.exp(-X[:, 0]) + np.exp(-X[:, 1])), (first + second) / 2, first - second)


def wager_athey_no_effect(rng, n):
    X = rng.uniform(size=(n, 10))
    return _coin(rng, X, (1 + beta.pdf(X[:, 0], 2, 4)) / 4, 2 * X[:, 0] - 1, 0.0)


def wager_athey_rise(rng, n):
    X = rng.uniform(size=(n, 6))
    return _coin(rng, X, 0.5, 0, (1 + expit(20 * (X[:, :2] - 1 / 3))).prod(axis=1))


def wager_athey_corner(rng, n):
    X = rng.uniform(size=(n, 4))
    return _coin(rng, X, 0.5, 0, (2 * expit(12 * (X[:, :2] - 1 / 2))).prod(axis=1))


def poor_overlap(rng, n):
    X = rng.normal(size=(n, 6))
    return _coin(rng, X, expit(2.5 * X[:, 0]), X[:, 0] + np.sin(2 * X[:, 2]), 1 + np.tanh(X[:, 0] + X[:, 1]))


def rare_treatment(rng, n):
    X = rng.normal(size=(n, 6))
    return _coin(rng, X, expit(X[:, 2] / 2 - 3.1), X[:, 1] + abs(X[:, 2]), 2 * (X[:, 0] > 0) + X[:, 1] / 2)


def continuous_dose(rng, n):
    X = rng.uniform(-1, 1, (n, 6))
    dose, effect = (
        X[:, 0] + X[:, 1] ** 2 + rng.normal(size=n) * (0.7 + X[:, 2] / 4),
        np.cos(2 * X[:, 0]) + X[:, 3],
    )
    return _study(X, 2 * X[:, 0] + X[:, 1] * X[:, 4] + effect * dose + rng.normal(size=n), dose, effect)


def clustered(rng, n, size=20):
    """Whole villages are randomised, and two columns describe the village."""
    village = np.arange(n) // size
    X = np.hstack([rng.normal(size=(n, 4)), rng.normal(size=(n, 2))[village]])
    treated, effect = rng.integers(2, size=n)[village], 1 + np.tanh(X[:, 0]) + X[:, 4] / 4
    y = X[:, 1] + X[:, 5] + treated * effect + rng.normal(size=n)[village] * 0.7 + rng.normal(size=n)
    return _study(X, y, treated.astype(float), effect, groups=village)


def noise_columns(rng, n):
    X = rng.normal(size=(n, 50))
    return _coin(rng, X, expit(X[:, 2] / 2), X[:, 2] + X[:, 3].clip(0), X[:, 0].clip(0) + (X[:, 1] > 0.5))


def weighted(rng, n):
    X = rng.normal(size=(n, 6))
    weight, effect = np.exp(X[:, 2] / 3 + rng.normal(size=n) / 2), np.sin(1.5 * X[:, 0]) + X[:, 1] / 3
    return _coin(rng, X, expit(X[:, 2] / 2), X[:, 2] + X[:, 3] ** 2 / 2, effect, sample_weight=weight)


def binary_outcome(rng, n):
    X = rng.normal(size=(n, 6))
    treated, odds = rng.random(n) < expit(X[:, 2] / 2), X[:, 0] + X[:, 2] / 2 - 1
    without, with_it = expit(odds), expit(odds + 1 + X[:, 1])
    y = rng.random(n) < np.where(treated, with_it, without)
    return _study(X, y.astype(float), treated.astype(float), with_it - without)


def survey_answers(rng, n):
    """Few distinct values, and an effect in one cell only."""
    X = rng.integers([2, 2, 3, 4, 5, 5, 7, 10], size=(n, 8)).astype(float)
    effect = 0.3 + 1.2 * (X[:, 0] == 1) * (X[:, 4] >= 3)
    return _coin(rng, X, 0.3 + 0.1 * X[:, 3], X[:, 3] / 2 + X[:, 1] * (X[:, 6] > 2), effect)


def pure_interaction(rng, n):
    """No column matters on its own."""
    X = rng.uniform(-1, 1, (n, 5))
    return _coin(rng, X, 0.5, X[:, 2], 1.0 * (X[:, 0] * X[:, 1] > 0))


def fifty_clusters(rng, n):
    """Villages of 20 are randomised as wholes, two columns describe them, and the effect is constant."""
    village = np.arange(n) // 20
    X = np.hstack([rng.normal(size=(n, 3)), rng.normal(size=(n, 2))[village]])
    treated = rng.integers(2, size=n)[village].astype(float)
    y = X[:, 1] + X[:, 3] / 2 + treated + rng.normal(size=n)[village] + rng.normal(size=n)
    return _study(X, y, treated, np.ones(n), groups=village)


def confounded(rng, n):
    X = rng.uniform(size=(n, 4))
    return _coin(rng, X, 0.2 + 0.6 * X[:, 0], 5 * X[:, 0], X[:, 0] + 1.5 * X[:, 1])


DESIGNS = {
    "Nie and Wager's A": nie_wager_a,
    "Nie and Wager's B": nie_wager_b,
    "Nie and Wager's C": nie_wager_c,
    "Nie and Wager's D": nie_wager_d,
    "Wager and Athey's, no effect": wager_athey_no_effect,
    "Wager and Athey's, a rise": wager_athey_rise,
    "Wager and Athey's, a corner": wager_athey_corner,
    "poor overlap": poor_overlap,
    "rare treatment": rare_treatment,
    "continuous dose": continuous_dose,
    "clustered": clustered,
    "50 columns": noise_columns,
    "weighted": weighted,
    "binary outcome": binary_outcome,
    "survey answers": survey_answers,
    "pure interaction": pure_interaction,
}


def draw(design, seed, n=2000):
    return design(np.random.default_rng([seed, *design.__name__.encode()]), n + N_QUERIES)
