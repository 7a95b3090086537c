"""Taking each row down to its one leaf."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bosquet.engine.jit import frozen, kernel
from bosquet.engine.trees import LEAF, Trees, goes_right


@kernel
def _find_leaves(nodes: Any, level_sets: NDArray[np.uint64], binned: Any, found: Any) -> None:
    for row in range(len(binned)):
        index = 0
        while nodes[index].kind != LEAF:
            node = nodes[index]
            index += node.child + goes_right(node, level_sets, binned[row, node.column])
        found[row] = index


def find_leaves(trees: Trees, tree: int, binned: NDArray[Any]) -> NDArray[np.int64]:
    """The index, among the nodes of one tree, of each row's leaf."""
    found = np.empty(len(binned), np.int64)
    _find_leaves(trees.nodes_of(tree), trees.level_sets, frozen(binned), found)
    return found
