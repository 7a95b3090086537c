import numpy as np
import pytest
import scoringrules
from distributions.oracles import (
    continuous,
    distributions,
    exact_crps,
    exact_moments,
    integer,
    parts,
    probes,
    quick,
    random_rows,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from bosquet.distributions import Floor

# Wild integer rows hold too many integers to list.
listable = distributions(wild=False) | distributions(whole=False, wild=True)


@quick
@given(listable, st.integers(0, 1000))
def test_crps_matches_exact_integration(d, pick):
    y = np.take(probes(d), pick, mode="wrap")
    assert_allclose(d.crps(y)[0], exact_crps(parts(d[0]), y), rtol=1e-11, atol=1e-14)


@quick
@given(listable)
def test_moments_match_exact_fractions(d):
    mean, variance = np.float64([exact_moments(parts(row)) for row in d]).T
    assert_allclose(d.mean(), mean, rtol=1e-11, atol=1e-13)
    assert_allclose(d.var(), variance, rtol=1e-11)
    assert_allclose(d.std(), np.sqrt(variance), rtol=1e-11)


def test_a_fine_grid_agrees_with_the_normal():
    edges, y = np.linspace(-8, 8, 4001), np.array([-20, -1.3, 0, 2.2])
    d = continuous(edges, [np.diff(stats.norm.cdf(edges))] * 4)
    assert_allclose(d.crps(y), scoringrules.crps_normal(y, 0.0, 1.0), rtol=1e-5)
    assert_allclose(d.entropy(), stats.norm.entropy(), rtol=1e-5)


def test_counts_agree_with_the_poisson():
    y = np.array([0, 2.5, 4, 30])
    d = integer(np.arange(61) - 0.5, [stats.poisson(4).pmf(np.arange(60))] * 4)
    assert_allclose(d.crps(y), scoringrules.crps_poisson(y, 4.0))
    assert_allclose(d.entropy(), stats.poisson(4).entropy())
    assert_allclose([d.mean(), d.var()], 4)


def test_a_trillion_integers_have_closed_forms():
    n = 10**12
    d = integer([-0.5, n - 0.5], [1])
    assert d.mean() == (n - 1) / 2
    assert_allclose(d.var(), (n * n - 1) / 12, rtol=1e-14)
    assert_allclose(d.crps(0), (n - 1) * (2 * n - 1) / (6 * n), rtol=1e-14)
    assert_allclose(d.entropy(), np.log(n))


def test_entropy_counts_coinciding_atoms_once():
    d = continuous([0, 0, 0, 4, 4], [0.25, 0.25, 0.25, 0.25])
    assert_allclose(d.entropy(), -0.5 * np.log(0.5) - 0.25 * np.log(0.25 / 4) - 0.25 * np.log(0.25))


def test_a_constant_is_exact():
    d = continuous([-5, 0.1, 0.1, 7], [0, 1 - 2**-53, 0])
    assert d.mean() == d.median() == d.mode() == 0.1
    assert d.var() == d.crps(0.1) == 0


@pytest.mark.parametrize("factor", [2.0**-30, 2.0**30])
def test_answers_scale_with_the_units(factor):
    base, y = random_rows(1, whole=False, shared=False), np.array([0.3, -2, 1e3])
    d, scaled = (continuous(base.edges * k, base.mass, Floor(k, 2 * k)) for k in (1, factor))
    assert_array_equal(scaled.interval(), d.interval() * factor)
    assert_array_equal(scaled.crps(y * factor), d.crps(y) * factor)
    assert_array_equal(scaled.var(), d.var() * factor**2)
    assert_array_equal(scaled.mode(), d.mode() * factor)
    assert_allclose(scaled.logpdf(y * factor), d.logpdf(y) - np.log(factor))


def test_a_large_offset_moves_only_the_location():
    d = random_rows(1, whole=False, shared=True)
    moved = continuous(d.edges + 1e9, d.mass)
    assert_allclose(moved.mean() - 1e9, d.mean(), atol=1e-6)
    assert_allclose(moved.var(), d.var(), rtol=1e-6)
    assert_allclose(moved.crps(1e9), d.crps(0), rtol=1e-6)
