import math

import numpy as np
import pytest
from distributions.oracles import continuous, distributions, integer, parts, quick
from hypothesis import given
from numpy.testing import assert_allclose


@quick
@given(distributions())
def test_polynomials_give_the_moments(d):
    second = d.var() + d.mean() ** 2
    assert_allclose(d.expect(np.square), second, rtol=1e-9)
    assert (abs(d.expect(lambda y: y) - d.mean()) <= 1e-9 * np.sqrt(second)).all()


@quick
@given(distributions(whole=True, wild=False))
def test_narrow_integer_cells_are_summed_exactly(d):
    odd = [float(sum(p for value, _, p in parts(row) if value % 2)) for row in d]
    assert_allclose(d.expect(lambda y: y % 2), odd)


def test_values_that_cannot_happen_do_not_count():
    d = continuous([-1, 1, 2, 3], [[0, 1, 0], [0, 0.5, 0.5]])
    assert_allclose(d.expect(np.log)[0], 2 * np.log(2) - 1)
    assert_allclose(d.expect(lambda y: np.where(y > 2, np.inf, 1)), [1, np.inf])


@pytest.mark.parametrize(
    ("function", "expected"),
    [(math.exp, math.e - 1), (lambda y: 1 if y > 0.5 else 0, 0.5), (lambda y: 3, 3)],
)
def test_a_function_of_one_number_works_too(function, expected):
    assert_allclose(continuous([0, 1], [1]).expect(function), expected)


def test_a_function_must_give_one_number_a_value():
    with pytest.raises(ValueError, match="one number for each value"):
        continuous([0, 1], [1]).expect(lambda y: [y, y])


def test_the_newsvendor_stocks_the_critical_quantile():
    d = integer(np.arange(31) - 0.5, np.random.default_rng(0).dirichlet(np.ones(30), 20))
    stock = d.best_action(lambda a, y: np.maximum(3 * (y - a), a - y), range(30))
    assert stock.tolist() == d.ppf(0.75).tolist()


def test_actions_may_be_anything_and_ties_go_to_the_first():
    d = continuous([0, 1, 9], [[1, 0], [0, 1]])
    prices = {"walk": lambda y: y, (2, "taxis"): lambda y: 2 + 0 * y, 7: lambda y: y}
    assert d.best_action(lambda a, y: prices[a](y), prices).tolist() == ["walk", (2, "taxis")]


def test_no_actions_or_an_undefined_cost_is_an_error():
    d = continuous([0, 1], [1])
    with pytest.raises(ValueError, match="at least one action"):
        d.best_action(lambda a, y: y, [])
    with pytest.raises(ValueError, match="action 2 is not a number"):
        d.best_action(lambda a, y: y * np.nan, [2])
