import numpy as np
import pandas as pd
import pytest
import sklearn
from estimators import numeric_table
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import TimeSeriesSplit, cross_val_score

import bosquet as bq


def splits(times, *arguments):
    pairs = bq.PurgedTimeSplit(*arguments).split(groups=times)
    return [(train.tolist(), test.tolist()) for train, test in pairs]


@given(st.integers(30, 60), st.integers(2, 5), st.integers(0, 4), st.randoms())
def test_it_is_scikit_learns_split_of_the_distinct_times(n_times, n_splits, gap, random):
    times = np.array([t for t in range(n_times) for _ in range(random.randint(1, 3))])
    random.shuffle(times)
    expected = [
        tuple(np.flatnonzero(np.isin(times, side)).tolist() for side in pair)
        for pair in TimeSeriesSplit(n_splits, gap=gap).split(range(n_times))
    ]
    assert splits(times, n_splits, gap) == expected


def test_the_gap_is_time_and_not_rows():
    times = np.array([0, 1, 8, 10, 50, 51])
    expected = [([0, 1, 2], [3]), ([0, 1, 2, 3], [4]), ([0, 1, 2, 3], [5])]
    assert splits(times, 3, 1) == splits(times + 2**60, 3, 1) == expected
    for zone in (None, "Europe/Paris"):
        dates = pd.Series(pd.Timestamp("2024-01-01", tz=zone) + pd.to_timedelta(times, "h"))
        assert splits(dates, 3, pd.Timedelta("1h")) == expected
        with pytest.raises(ValueError, match="gap must be a timedelta"):
            splits(dates, 3, 1)


def test_scikit_learn_hands_it_the_times():
    (X, y), times = numeric_table(), np.arange(400) // 4
    model, cv = bq.TreeRegressor(max_depth=4), bq.PurgedTimeSplit(3, 5)
    scores = cross_val_score(model, X, y, groups=times, cv=cv)
    assert scores.shape == (3,)
    assert scores.min() > 0.5
    with sklearn.config_context(enable_metadata_routing=True):
        assert (cross_val_score(model, X, y, params={"groups": times}, cv=cv) == scores).all()


@pytest.mark.parametrize(
    ("times", "gap", "message"),
    [
        (None, 0, "pass it as groups"),
        ([1, 1, 2], 0, "3 distinct times"),
        ([1, 2, 3], 1, "no rows to train on"),
        ([1, 2, np.nan], 0, "missing times"),
        (["a", "b", "c"], 0, "numbers or dates"),
        ([1, 2, 3], -1, "not negative"),
    ],
)
def test_bad_input_is_named(times, gap, message):
    with pytest.raises(ValueError, match=message):
        splits(times, 2, gap)
