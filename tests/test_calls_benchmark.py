"""The benchmark of growth leaves out no public call."""

import pytest

from benchmarks import calls
from treeweights_nb import RandomForest

pytestmark = pytest.mark.filterwarnings("ignore:.*every tree's sample")


@pytest.fixture(scope="module")
def case():
    return calls.Case("continuous", 300, n_trees=10)


def test_every_public_call_is_timed(case):
    assert calls.missing(case) == []


def test_a_new_method_would_be_noticed(case, monkeypatch):
    monkeypatch.setattr(RandomForest, "predict_weather", lambda self: None, raising=False)
    assert "RandomForest.predict_weather" in calls.missing(case)
