import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bosquet.data.bins import cuts_for_numbers, sample_rows


@given(st.lists(st.floats(), min_size=1, max_size=30))
def test_few_values_get_a_bin_each(values):
    column = np.array(values)
    distinct = np.unique(column[np.isfinite(column)])
    cuts = cuts_for_numbers(column, None, 30, None)
    assert len(cuts) == max(len(distinct) - 1, 0)
    assert_array_equal(np.searchsorted(cuts, distinct), np.arange(len(distinct)))


def test_cuts_fit_in_float32_where_they_can():
    cuts = cuts_for_numbers(np.arange(50) / 7, None, 255, None)
    assert_array_equal(cuts, cuts.astype(np.float32))


def test_a_heavy_value_leaves_the_other_bins_to_the_rest():
    column = np.r_[np.zeros(9000), np.arange(1, 991)]
    sizes = np.bincount(np.searchsorted(cuts_for_numbers(column, None, 10, None), column))
    assert sizes.tolist() == [9000] + [110] * 9


def test_weights_act_as_copies():
    rng = np.random.default_rng(0)
    column, weights = rng.normal(size=500), rng.integers(1, 6, 500)
    copied = cuts_for_numbers(np.repeat(column, weights), None, 20, None)
    assert_array_equal(cuts_for_numbers(column, weights.astype(float), 20, None), copied)


def test_a_sample_does_not_hide_a_rare_value():
    sample, column = sample_rows(10_000, 100), np.zeros(10_000)
    assert_array_equal(sample // 100, np.arange(100))
    column[np.setdiff1d(np.arange(3), sample)[0]] = 1
    assert cuts_for_numbers(column, None, 255, sample).tolist() == [0.5]
