import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bosquet as bq

COSTS = [[0, 1], [10, 0]]
SCORES = st.sampled_from([-2, 0, 0.1, 0.3, np.nextafter(0.3, 1), 0.9, 1])
ROWS = st.tuples(st.integers(0, 1), SCORES, st.sampled_from([0, 0.5, 1, 3]))


@given(st.lists(ROWS, max_size=20), st.lists(st.integers(-3, 10), min_size=4, max_size=4))
def test_no_threshold_is_cheaper_than_the_best(rows, entries):
    y, p, weights = map(np.array, zip(*rows, (1, 0.3, 1), strict=True))
    costs = np.reshape(entries, (2, 2))

    def cost(threshold):
        return sum(w * costs[t, int(s >= threshold)] for t, s, w in zip(y, p, weights, strict=True))

    best = bq.best_threshold(y, p, costs, sample_weight=weights)
    assert cost(best) == min(map(cost, [*p, np.inf]))
    assert bq.mean_cost(y, p >= best, costs, weights) == pytest.approx(cost(best) / weights.sum())


def test_a_threshold_lies_midway_and_labels_go_in_sorted_order():
    y, p = pd.Series(["cold", "hot", "cold", "hot"], index=[3, 2, 1, 0]), [0.1, 0.4, 0.2, 0.8]
    assert bq.best_threshold(y, p, COSTS) == pytest.approx(0.3)
    assert bq.best_threshold(y, np.c_[np.subtract(1, p), p], COSTS) == pytest.approx(0.3)
    assert bq.best_threshold([0, 0], p[:2], COSTS) == np.inf
    assert bq.best_threshold([True, True], p[:2], COSTS) == 0
    assert bq.mean_cost(y, [1, 0, 0, 0], COSTS) == 21 / 4
    assert bq.mean_cost(["hot"], [0], COSTS, classes=["cold", "hot"]) == 10
    assert bq.mean_cost([1, 2], [0, 0], COSTS) == 5


def test_decide_takes_the_least_expected_cost():
    assert bq.decide([1 / 11 - 1e-9, 1 / 11 + 1e-9], COSTS).tolist() == [0, 1]
    with_review = [[0, 9, 1], [9, 0, 1]]
    assert bq.decide([[0.95, 0.05], [0.5, 0.5], [0, 1]], with_review).tolist() == [0, 2, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bq.decide([[0.2, 0.3, 0.5]], COSTS), "each of the 3 classes"),
        (lambda: bq.decide([1.5], COSTS), "between 0 and 1"),
        (lambda: bq.decide([0.5], [[0, np.inf], [1, 0]]), "finite"),
        (lambda: bq.mean_cost([0, 1], [0, -1], COSTS), "not -1"),
        (lambda: bq.mean_cost(["hot"], [0], COSTS), "Pass classes="),
        (lambda: bq.mean_cost(["a"], [0], COSTS, classes=["b", "c"]), "holds 'a'"),
        (lambda: bq.mean_cost([], [], COSTS), "no rows"),
        (lambda: bq.best_threshold([0, 1], [0.5, np.nan], COSTS), "p has missing"),
        (lambda: bq.best_threshold([0, 1, 1], [0.5, 0.1], COSTS), "inconsistent"),
        (lambda: bq.best_threshold([0, 1], [0.5, 0.1], [[0, 1, 2]] * 2), "2 actions"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
