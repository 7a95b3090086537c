import io

import numpy as np
import pytest
from distributions.oracles import continuous, integer
from matplotlib import pyplot
from matplotlib.figure import Figure

from bosquet.distributions import CategoricalDistribution


def drawn(d):
    figure = Figure()
    ax = d.plot(figure.subplots())
    figure.savefig(io.BytesIO(), format="raw", dpi=20)
    return ax


def test_the_view_is_where_the_mass_is():
    ax = drawn(continuous([-1e12, 10, 20, 1e12], [0.01, 0.98, 0.01]))
    left, right = ax.get_xlim()
    assert -5 < left < 10 < 20 < right < 35
    assert np.trapezoid(*ax.lines[0].get_data()[::-1]) == pytest.approx(1)


def test_an_atom_is_a_stem_with_its_probability():
    ax = drawn(continuous([0, 0, 0, 5], [0.3, 0.4, 0.3]))
    assert [text.get_text() for text in ax.texts] == ["70%"]


def test_a_constant_is_in_view():
    left, right = drawn(continuous([0, 0], [1])).get_xlim()
    assert left < 0 < right


def test_only_the_first_rows_are_drawn_and_the_legend_says_so():
    ax = drawn(integer([-0.5, 2.5], [[1]] * 1000))
    assert len(ax.lines) == 5
    assert ax.get_legend().get_title().get_text() == "First 5 of 1,000 rows"
    assert ax.get_ylabel() == "probability"


def test_a_second_plot_keeps_the_first_in_view():
    ax = continuous([10, 20], [1]).plot(drawn(continuous([0, 1], [1])))
    assert ax.get_xlim()[0] < 0 < 20 < ax.get_xlim()[1]
    assert ax.get_ylim()[1] > 1


def test_the_likeliest_levels_are_bars_labelled_as_spelt():
    levels, chances = [f"$^{k}^$" for k in range(30)], np.arange(30) / 435
    ax = drawn(CategoricalDistribution(levels, [chances]))
    assert [label.get_text() for label in ax.get_yticklabels()] == levels[10:]
    assert [bar.get_width() for bar in ax.patches] == chances[10:].tolist()


def test_without_axes_a_figure_is_made():
    pyplot.switch_backend("agg")
    ax = continuous([0, 1], [1]).plot()
    assert pyplot.gcf() is ax.figure
    pyplot.close(ax.figure)


def test_no_rows_is_an_error():
    with pytest.raises(ValueError, match="no rows"):
        continuous([0, 1], [1])[:0].plot()
