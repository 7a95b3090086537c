"""Looking up the bin of every value of a table."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bosquet.data.bins import Bins
from bosquet.engine import simd
from bosquet.engine.jit import frozen, inner, kernel
from bosquet.engine.threads import map_in_threads, row_blocks

_FAN_OUT = 16
_BLOCK_VALUES = 1 << 17
_CHUNK_ROWS = 128


class CutIndex(NamedTuple):
    """Each column's cuts as a 16-way search tree: two vector comparisons find one of 255 bins."""

    keys: NDArray[np.float64]
    starts: NDArray[np.int64]  # (columns, tiers): where each tier of keys begins, coarsest first


def index_cuts(bins: Bins) -> CutIndex:
    n_tiers = 2 + int((bins.counts.max() > 16 ** np.arange(2, 4) + 1).sum())
    tiers: list[NDArray[np.float64]] = []
    for column in range(len(bins.counts)):
        keys, first = bins.of(column), len(tiers)
        for _ in range(n_tiers):
            # Every tier ends in an infinite key, so no search can run off its end.
            padding = np.full(_FAN_OUT - len(keys) % _FAN_OUT, np.inf)
            tiers.insert(first, np.concatenate([keys, padding]))
            keys = keys[_FAN_OUT - 1 :: _FAN_OUT]
    starts = np.cumsum([0, *map(len, tiers)], dtype=np.int64)[:-1]
    return CutIndex(frozen(np.concatenate(tiers)), frozen(starts.reshape(-1, n_tiers)))


@inner
def _descend(keys: NDArray[np.float64], tier: int, place: int, value: float) -> int:
    below = simd.load(keys, tier + place * _FAN_OUT, _FAN_OUT) < value
    return place * _FAN_OUT + simd.count_bits(simd.bits_of(below))


@inner
def bin_column(
    values: NDArray[np.float64], step: int, index: CutIndex, column: int, out: Any, n_rows: int
) -> None:
    """Write the bins of `values[0], values[step], ...` to `out[0], out[1], ...`."""
    tiers = index.starts[column]
    coarse, fine = tiers[-2], tiers[-1]
    for row in range(n_rows):
        value = values[np.uint64(row * step)]
        place = 0
        for tier in range(len(tiers) - 2):
            place = _descend(index.keys, tiers[tier], place, value)
        place = _descend(index.keys, fine, _descend(index.keys, coarse, place, value), value)
        out[row] = (place + 1) * np.isfinite(value)


@inner
def bin_rows(
    values: NDArray[np.float64], row_step: int, column_step: int, index: CutIndex, binned: Any
) -> None:
    n_rows, n_columns = binned.shape
    # A few rows at a time, so that both the rows and one column's keys stay in the cache.
    for first in range(0, n_rows, _CHUNK_ROWS):
        count = min(_CHUNK_ROWS, n_rows - first)
        for column in range(n_columns):
            start = first * row_step + column * column_step
            bin_column(values[start:], row_step, index, column, binned[first:, column], count)


@kernel
def _bin_block(values: Any, row_step: int, column_step: int, index: CutIndex, binned: Any) -> None:
    bin_rows(values, row_step, column_step, index, binned)


def flatten(block: NDArray[Any]) -> tuple[NDArray[np.float64], int, int]:
    """A block of rows as flat float64 in its own order, and the steps to a next row and column."""
    if block.strides[0] < block.strides[1]:
        return frozen(block.T, np.float64).reshape(-1), 1, len(block)
    return frozen(block, np.float64).reshape(-1), block.shape[1], 1


def bin_table(table: NDArray[Any], index: CutIndex, dtype: Any, n_threads: int) -> NDArray[Any]:
    """The bins, row-major, of a (rows, columns) array of any real type and layout."""
    binned = np.empty(table.shape, dtype)

    def bin_block(rows: slice) -> None:
        _bin_block(*flatten(table[rows]), index, binned[rows])

    block_rows = max(_CHUNK_ROWS, _BLOCK_VALUES // table.shape[1])
    map_in_threads(bin_block, row_blocks(len(table), block_rows), n_threads)
    return frozen(binned)
