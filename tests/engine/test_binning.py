import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bosquet.data.bins import MAX_BINS, Bins
from bosquet.engine.binning import bin_table, index_cuts


@pytest.mark.parametrize("n_cuts", [0, 1, 15, 16, 17, 254, 255, 256, 4095, 4096, MAX_BINS - 1])
@pytest.mark.parametrize("order", "CF")
def test_bins_agree_with_searchsorted(n_cuts, order):
    rng = np.random.default_rng(n_cuts)
    cuts = [np.sort(rng.normal(size=n_cuts)), np.array([-1.0, 0.0, 2.0])]
    near = np.concatenate(cuts)
    odd = [np.nan, np.inf, -np.inf, 1e308, -1e308, -0.0, 5e-324]
    values = np.r_[near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf), odd]
    table = np.array(np.c_[values, values[::-1]], order=order)
    binned = bin_table(table, index_cuts(Bins.of_columns(cuts, [False, False])), np.uint16, 2)
    for own, column, found in zip(cuts, table.T, binned.T, strict=True):
        assert_array_equal(found, (np.searchsorted(own, column) + 1) * np.isfinite(column))
