"""Taking rows down trees of any size, each to its one leaf.

Many walks advance together, a step at a time, and finished ones drop out. No step has a branch,
and the cache misses of different walks overlap.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bosquet.engine.jit import frozen, inner, kernel
from bosquet.engine.trees import LEAF, LEVELS, Trees, has_bit, is_past_cut

WALKS_AT_ONCE = 512


class Leaves(NamedTuple):
    """What leaves hold: one value each, or if there are `starts`, a run of values for outputs."""

    values: NDArray[np.float64]
    starts: NDArray[np.int64]
    outputs: NDArray[np.uint16]


def make_walks() -> NDArray[np.uint32]:
    """Work space: each walk's row and the node that it has reached, and the unfinished walks."""
    return np.empty((3, WALKS_AT_ONCE), np.uint32)


@inner
def finish_walks(nodes: Any, level_sets: Any, binned: Any, walks: Any, n_walks: int) -> None:
    """Advance the first `n_walks` walks to their leaves."""
    rows, places, unfinished = walks[0], walks[1], walks[2]
    for walk in range(n_walks):
        unfinished[walk] = walk
    n_left = np.uint64(n_walks)
    while n_left:
        n_stepping, n_left = n_left, np.uint64(0)
        for walk in unfinished[:n_stepping]:
            node = nodes[places[walk]]
            bin_, kind, cut = binned[rows[walk], node.column], node.kind, node.cut
            right = is_past_cut(bin_, kind, cut)
            if len(level_sets):
                by_levels = kind == LEVELS
                in_set = has_bit(level_sets, cut * by_levels, bin_ * by_levels)
                right = (in_set & by_levels) | (right & (not by_levels))
            places[walk] += node.child + (right & (kind != LEAF))
            unfinished[n_left] = walk
            n_left += np.uint64(kind != LEAF)


@inner
def _add_leaf(leaves: Leaves, leaf: int, output: int, sums: NDArray[np.float64]) -> None:
    if len(leaves.starts) == 0:
        sums[output] += leaves.values[leaf]
    else:
        for place in range(leaves.starts[leaf], leaves.starts[leaf + 1]):
            sums[leaves.outputs[place]] += leaves.values[place]


@kernel
def _add_trees(
    nodes: Any, starts: Any, level_sets: Any, leaves: Leaves, binned: Any, walks: Any, sums: Any
) -> None:
    # With few rows, several trees are walked at once.
    n_rows, n_trees = len(binned), len(starts) - 1
    group = max(1, WALKS_AT_ONCE // n_rows)
    for first_tree in range(0, n_trees, group):
        tree_stop = min(first_tree + group, n_trees)
        for first_row in range(0, n_rows, WALKS_AT_ONCE):
            row_stop, walk = min(first_row + WALKS_AT_ONCE, n_rows), np.uint64(0)
            for tree in range(first_tree, tree_stop):
                for row in range(first_row, row_stop):
                    walks[0, walk], walks[1, walk] = row, starts[tree]
                    walk += np.uint64(1)
            finish_walks(nodes, level_sets, binned, walks, np.int64(walk))
            walk = np.uint64(0)
            for tree in range(first_tree, tree_stop):
                output = tree % sums.shape[1]
                for row in range(first_row, row_stop):
                    _add_leaf(leaves, nodes[walks[1, walk]].cut, output, sums[row])
                    walk += np.uint64(1)


def add_trees(
    trees: Trees, which: slice, leaves: Leaves, binned: NDArray[Any], sums: NDArray[np.float64]
) -> None:
    """Add each row's leaves to `sums`, (rows, outputs). Trees of single values take turns."""
    first, stop, _ = which.indices(len(trees))
    starts = trees.starts[first : stop + 1]
    if len(binned):
        _add_trees(
            trees.nodes, starts, trees.level_sets, leaves, frozen(binned), make_walks(), sums
        )


@inner
def walk_to_leaves(nodes: Any, level_sets: Any, binned: Any, walks: Any, found: Any) -> None:
    """Write the index of each row's leaf among `nodes`."""
    for first in range(0, len(binned), WALKS_AT_ONCE):
        n_walks = min(WALKS_AT_ONCE, len(binned) - first)
        for walk in range(n_walks):
            walks[0, walk], walks[1, walk] = first + walk, 0
        finish_walks(nodes, level_sets, binned, walks, n_walks)
        for walk in range(n_walks):
            found[first + walk] = walks[1, walk]


@kernel
def _find_leaves(nodes: Any, level_sets: Any, binned: Any, walks: Any, found: Any) -> None:
    walk_to_leaves(nodes, level_sets, binned, walks, found)


def find_leaves(trees: Trees, tree: int, binned: NDArray[Any]) -> NDArray[np.int64]:
    """The index, among the nodes of one tree, of each row's leaf."""
    found = np.empty(len(binned), np.int64)
    _find_leaves(trees.nodes_of(tree), trees.level_sets, frozen(binned), make_walks(), found)
    return found
