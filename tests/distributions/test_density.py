import numpy as np
import pytest
from distributions.oracles import continuous, distributions, integer, parts, quick
from hypothesis import given
from numpy.testing import assert_allclose
from scipy import stats

from bosquet.distributions import Floor

FLOOR = Floor(center=1.0, scale=2.0)


def test_an_atom_has_its_probability_as_density():
    d = continuous([0, 0, 2, 2, 2, 4, 4, 8], [0.3, 0.2, 0.1, 0.05, 0.1, 0, 0.25])
    values = [0, 1, 2, 3, 4, 8, 8.1]
    assert_allclose(d.pdf_grid(values)[0], [0.3, 0.1, 0.15, 0.05, 0.0625, 0.0625, 0])
    assert_allclose([d.pmf(y)[0] for y in values], [0.3, 0, 0.15, 0, 0, 0, 0])


def test_both_ends_of_the_cells_with_mass_have_density():
    d = continuous([0, 1, 1, 3, 3, 4], [0, 0, 1, 0, 0])
    assert d.pdf_grid([0.5, 1, 3, 3.5]).tolist() == [[0, 0.5, 0.5, 0]]


@quick
@given(distributions(whole=True, wild=False))
def test_integers_hold_all_the_mass(d):
    values, _, expected = np.float64(parts(d[0])).T
    assert_allclose(d.pdf_grid(values)[0], expected)
    assert_allclose(d.pdf_grid(np.arange(-50, 50)).sum(axis=1), 1)
    assert_allclose(d.logpdf(values[0])[0], np.log(expected[0]))
    assert d.pmf(values[0])[0] == pytest.approx(expected[0])
    assert not d.pmf(2.5).any()


@pytest.mark.parametrize("y", [2.5, -1, 4, 1e6])
def test_an_odd_value_gets_a_billionth_of_a_cauchy_density(y):
    d = integer([-0.5, 3.5, 4.5], [1, 0], FLOOR, lower=0, inferred=True)
    assert_allclose(d.logpdf(y), np.log(1e-9) + stats.cauchy(1, 2).logpdf(y))
    assert d.pdf(y) == d.pmf(y) == 0


@pytest.mark.parametrize("scale", [2.0**-30, 1, 2.0**30])
def test_the_floor_is_finite_for_any_finite_value(scale):
    d = continuous([0, 1], [[1]] * 3, Floor(0.5, scale))
    assert np.isfinite(d.logpdf([1e300, -1.79e308, 1.79e308])).all()


def test_without_a_floor_no_mass_is_minus_infinity():
    assert continuous([0, 1], [[1], [1]], inferred=True).logpdf([1, 2]).tolist() == [0, -np.inf]


def test_only_declared_support_is_hard():
    d = integer([-0.5, 3.5], [[1]] * 5, FLOOR, lower=0, upper=9)
    assert np.isfinite(d.logpdf([-1, 2.5, 10, 9, 0])).tolist() == [False, False, False, True, True]
    d = continuous([0, 3], [[1]] * 2, FLOOR, lower=0)
    assert np.isfinite(d.logpdf([-0.1, 7.5])).tolist() == [False, True]


@pytest.mark.parametrize(("center", "scale"), [(0, 0), (0, np.inf), (np.nan, 1)])
def test_a_floor_that_could_not_be_finite_is_refused(center, scale):
    with pytest.raises(ValueError, match="positive scale"):
        Floor(center, scale)
