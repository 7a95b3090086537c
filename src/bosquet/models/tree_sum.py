"""A fitted model that adds up its trees' leaves: one tree, a forest or a booster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from bosquet.data.bins import Bins
from bosquet.data.stored import ArrayOf, Floats, Stored, frozen
from bosquet.engine import links
from bosquet.engine.binning import flatten
from bosquet.engine.replay import BLOCK, MOST_LEAVES, predict_rows, write_script
from bosquet.engine.threads import count_threads, even_blocks, map_in_threads
from bosquet.engine.trees import LEAF, Trees
from bosquet.engine.walk import Leaves, add_trees
from bosquet.models.training import Encoder

Shorts = Annotated[NDArray[np.uint16], ArrayOf(np.uint16)]

_BLOCK_ROWS = 1 << 14
_BLOCK_VALUES = 1 << 20
_INLINE_WORK = 400_000  # Rows times trees that take less time than waking a thread is worth.


def _no_shorts() -> NDArray[np.uint16]:
    return np.zeros(0, np.uint16)


@dataclass(frozen=True, eq=False)
class TreeSum(Stored):
    """link(baseline + the sum of the leaves reached).

    A leaf has one value, and the trees take the outputs in turn. Or, if there are `counts`, leaf i
    has `counts[i]` values, for the `outputs` beside them: the classes that it saw.
    """

    trees: Trees
    values: Floats
    baseline: Floats  # By output.
    link: int
    counts: Shorts = field(default_factory=_no_shorts)
    outputs: Shorts = field(default_factory=_no_shorts)

    def is_sound(self) -> Any:
        n_outputs, n_values = len(self.baseline), len(self.values)
        if len(self.counts):
            fits = len(self.counts) == self.trees.n_leaves and self.outputs.max() < n_outputs
            fits = fits and self.counts.sum(dtype=np.int64) == n_values == len(self.outputs)
        else:
            fits = n_values == self.trees.n_leaves and len(self.trees) % n_outputs == 0
        is_link = type(self.link) is int and links.IDENTITY <= self.link <= links.SECOND_SHARE
        has_outputs = n_outputs == 1 or self.link in (links.IDENTITY, links.SOFTMAX)
        is_finite = np.isfinite(self.values).all() and np.isfinite(self.baseline).all()
        return fits and is_link and has_outputs and is_finite

    def check(self, bins: Bins) -> None:
        self.trees.check(bins.counts, bins.is_category)

    @property
    def n_nodes(self) -> int:
        return len(self.trees.nodes)

    @cached_property
    def n_columns(self) -> int:
        """The width of a prediction."""
        return links.count_columns(self.link, len(self.baseline))

    @cached_property
    def leaves(self) -> Leaves:
        starts = np.r_[0, self.counts.cumsum(dtype=np.int64)] if len(self.counts) else []
        return Leaves(self.values, frozen(starts, np.int64), self.outputs)

    def first_rounds(self, n_rounds: int) -> "TreeSum":
        """A booster as it was after `n_rounds`."""
        trees = self.trees.first(n_rounds * len(self.baseline))
        return replace(self, trees=trees, values=self.values[: trees.n_leaves])

    def add(self, binned: NDArray[Any], which: slice, sums: NDArray[np.float64]) -> None:
        """Add the leaves of some trees to `sums`, (rows, outputs)."""
        add_trees(self.trees, which, self.leaves, binned, sums)

    def stages(self, binned: NDArray[Any]) -> Iterator[NDArray[np.float64]]:
        """A booster's predictions after each round."""
        sums, step = np.tile(self.baseline, (len(binned), 1)), len(self.baseline)
        for first in range(0, len(self.trees), step):
            self.add(binned, slice(first, first + step), sums)
            yield links.linked(self.link, sums)


class Predictor:
    """Predicts with a `TreeSum` in the quickest way that its trees allow."""

    def __init__(self, model: TreeSum, encoder: Encoder) -> None:
        self._model, self._encoder, trees = model, encoder, model.trees
        self._fill: Callable[[NDArray[Any], NDArray[np.float64]], None] = self._walk
        n_features = len(encoder.bins.counts)
        self._block_rows = max(BLOCK, min(_BLOCK_ROWS, _BLOCK_VALUES // n_features))
        self._inline_rows = _INLINE_WORK // (10 * len(trees) + n_features)
        if trees.largest < 2 * MOST_LEAVES and not len(model.counts):
            used = np.unique(trees.nodes["column"][trees.nodes["kind"] != LEAF])
            script = write_script(trees, model.values, encoder.bins.counts)
            self._tables = (
                *encoder.index,
                frozen(used, np.int64),
                *script,
                model.baseline,
                model.link,
            )
            self._columns = (n_features, BLOCK), encoder.bins.dtype
            self._fill, self._inline_rows = (
                self._replay,
                _INLINE_WORK // (len(trees) + 4 * n_features),
            )
        self._inline_rows = min(self._inline_rows, self._block_rows)

    def _replay(self, table: NDArray[Any], out: NDArray[np.float64]) -> None:
        columns, numbers = np.empty(*self._columns), np.empty(BLOCK, np.uint8)
        sums = np.empty((len(self._model.baseline), BLOCK))
        predict_rows(*flatten(table), *self._tables, columns, numbers, sums, out)

    def _walk(self, table: NDArray[Any], out: NDArray[np.float64]) -> None:
        sums = np.tile(self._model.baseline, (len(table), 1))
        self._model.add(self._encoder.bin(table, np.uint16), slice(None), sums)
        out[:] = links.linked(self._model.link, sums)

    def __call__(self, table: NDArray[Any], n_jobs: int | None) -> NDArray[np.float64]:
        """(rows, columns): the predictions for an encoded table."""
        out = np.empty((len(table), self._model.n_columns))
        if len(table) <= self._inline_rows:
            self._fill(table, out)
            return out
        n_threads = count_threads(n_jobs)
        blocks = even_blocks(len(table), self._block_rows, n_threads)
        map_in_threads(lambda rows: self._fill(table[rows], out[rows]), blocks, n_threads)
        return out
