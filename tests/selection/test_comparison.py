import numpy as np
import pytest
from scipy import stats

import bosquet as bq


@pytest.mark.parametrize("n_groups", [5, 20, 100])
def test_the_interval_holds_a_true_zero_95_times_in_100(n_groups):
    rng, held, held_by_rows = np.random.default_rng(n_groups), [], []
    for _ in range(500):  # The standard error of the share is 0.01.
        groups = np.repeat(np.arange(n_groups), rng.integers(3, 20, n_groups))
        a, b = (rng.normal(size=n_groups)[groups] + rng.normal(size=len(groups)) for _ in "ab")
        held.append(not bq.compare(a, b, groups, 500, rng).significant)
        held_by_rows.append(stats.ttest_rel(a, b).pvalue > 0.05)
    assert 0.92 <= np.mean(held) <= 0.98
    assert np.mean(held_by_rows) < 0.75


@pytest.mark.parametrize("n_rows", [30, 50_000])
def test_normal_rows_give_students_interval(n_rows):
    a, b = np.random.default_rng(0).normal([[0], [1]], 1, (2, n_rows))
    found, exact = bq.compare(a, b, random_state=0), stats.ttest_rel(a, b).confidence_interval()
    assert found.difference == pytest.approx(np.mean(a - b))
    assert (found.low, found.high) == pytest.approx(exact, abs=0.06 * (exact.high - exact.low))
    assert found.significant
    assert found == bq.compare(a, b, random_state=0)


def test_a_weight_is_as_many_copies_within_the_group():
    rng = np.random.default_rng(0)
    (a, b), weights, groups = (
        rng.random((2, 60)),
        rng.integers(0, 4, 60),
        np.repeat([*"abcdef"], 10),
    )
    a[weights == 0] = np.inf
    weighted = bq.compare(a, b, groups, random_state=1, sample_weight=weights)
    copied = bq.compare(*(np.repeat(each, weights) for each in (a, b, groups)), random_state=1)
    assert vars(weighted) == pytest.approx(vars(copied))


def test_equal_losses_and_large_ids():
    same = bq.compare([1, 2, 3], [1, 2, 3], groups=2**62 + np.arange(3))
    assert (same.low, same.high, same.significant, same.n_groups) == (0, 0, False, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1]), "loss_b has 1"),
        (([1, np.nan], [1, 2]), "loss_a has missing"),
        (([1, np.inf], [1, 2]), "infinite in 1"),
        (([1, 2], [1, 2], ["a", "a"]), "at least 2 groups"),
        (([1, 2], [1, 2], ["a", None]), "groups has missing"),
        (([1, 2], [1, 2], None, 0), "n_resamples"),
        (([], []), "at least 2 rows"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        bq.compare(*arguments)
