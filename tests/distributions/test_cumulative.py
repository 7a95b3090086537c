import numpy as np
import pytest
from distributions.oracles import (
    continuous,
    distributions,
    exact_cdf,
    integer,
    parts,
    probes,
    quick,
    random_rows,
)
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats


def awkward_levels(d):
    """A sorted grid, the levels at the first row's edges, and the floats next to them all."""
    levels = np.r_[np.linspace(0, 1, 41), d[0].cdf_grid(probes(d))[0], 1e-300]
    return np.sort(np.r_[levels, np.nextafter(levels, 0), np.nextafter(levels, 1)])


@quick
@given(distributions(wild=False))
def test_cdf_and_sf_match_exact_fractions(d):
    mixture, values = parts(d[0]), probes(d)
    expected = [exact_cdf(mixture, y) for y in values]
    assert_allclose(d.cdf_grid(values)[0], np.float64(expected), atol=1e-14)
    assert_allclose([d.sf(y)[0] for y in values], [float(1 - p) for p in expected], rtol=1e-12)


@quick
@given(distributions())
def test_cdf_of_a_quantile_reaches_its_level_exactly(d):
    levels = awkward_levels(d)
    for row, quantiles in zip(d, d.quantile(levels), strict=True):
        assert (row.cdf_grid(quantiles)[0] >= levels).all()


@quick
@given(distributions())
def test_quantiles_never_cross_and_keep_the_order_asked(d):
    levels = awkward_levels(d)
    quantiles = d.quantile(levels)
    assert (np.diff(quantiles) >= 0).all()
    order = np.random.default_rng(0).permutation(len(levels))
    assert_array_equal(d.quantile(levels[order]), quantiles[:, order])
    assert_array_equal(d.ppf(levels[order[:3]]), quantiles[range(3), order[:3]])


@quick
@given(distributions(wild=False))
def test_nothing_smaller_than_a_quantile_reaches_its_level(d):
    levels = awkward_levels(d)
    levels = levels[levels > 0]
    quantiles = d.quantile(levels)[0]
    step = 1 if quantiles.dtype == np.int64 else 1e-9
    assert (d.cdf_grid(quantiles - step)[0] < levels).all()


def test_quantiles_stay_in_order_where_floats_are_coarse():
    d = continuous(1e9 + np.arange(4) * 1e-6, [0.2, 0.5, 0.3])
    levels = np.linspace(0, 1, 1001)
    quantiles = d.quantile(levels)[0]
    assert (np.diff(quantiles) >= 0).all()
    assert (d.cdf_grid(quantiles)[0] >= levels).all()


@pytest.mark.parametrize(("make", "ends"), [(continuous, [0.5, 8.5]), (integer, [1, 8])])
def test_levels_0_and_1_are_the_ends_of_the_cells_with_mass(make, ends):
    d = make([-3.5, 0.5, 2.5, 4.5, 8.5, 9.5], [0, 1e-30, 1, 1e-30, 0])
    assert d.quantile([0, 1]).tolist() == d.interval(1).tolist() == [ends]


def test_a_uniform_has_its_textbook_quantiles():
    d = continuous([-1, 1], [1])
    assert d.median() == 0
    assert_allclose(d.interval(), [[-0.9, 0.9]])
    assert_array_equal(d.interval(0.9), d.quantile([0.05, 0.95]))


def test_a_cell_may_hold_a_trillion_integers():
    d = integer([-0.5, 1e12 - 0.5], [1])
    assert d.quantile([0, 0.25, 1]).tolist() == [[0, 249_999_999_999, 999_999_999_999]]
    assert d.cdf(2.5) == pytest.approx(3e-12, abs=0)


def test_integers_too_large_for_int64_stay_floats():
    assert integer([-0.5, 1e20], [1]).ppf(1).tolist() == [1e20]


def test_sf_keeps_a_tail_that_one_minus_cdf_would_lose():
    assert continuous([0, 1, 3], [1, 1e-40]).sf(2) == pytest.approx(5e-41, abs=0)


@pytest.mark.parametrize("whole", [False, True])
def test_infinite_values_lie_beyond_everything(whole):
    d, y = random_rows(0, whole, shared=True, n_rows=2), [-np.inf, np.inf]
    assert d.cdf(y).tolist() == [0, 1]
    assert d.sf(y).tolist() == [1, 0]
    assert d.pdf(y).tolist() == [0, 0]
    assert d.crps(y).tolist() == [np.inf, np.inf]


@pytest.mark.parametrize("whole", [False, True])
def test_samples_follow_the_cdf_and_their_pit_is_uniform(whole):
    row = random_rows(3, whole, shared=True)[0]
    draws = row.sample(5000, random_state=0)[0]
    assert draws.dtype == (np.int64 if whole else np.float64)
    values = probes(row)
    assert_allclose((draws[:, None] <= values).mean(axis=0), row.cdf_grid(values)[0], atol=0.025)
    pit = row[[0] * len(draws)].pit(draws, random_state=1)
    assert stats.kstest(pit, "uniform").pvalue > 0.01
