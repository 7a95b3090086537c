"""Fitting classification and regression trees, alone or bagged."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bosquet.data.bins import Bins
from bosquet.data.stored import frozen
from bosquet.engine import links
from bosquet.engine.cart_tree import CartRecipe, fit_cart_tree
from bosquet.engine.growth.state import Limits
from bosquet.engine.threads import map_in_threads, row_blocks
from bosquet.engine.trees import join_trees
from bosquet.models.bagging import Bagging
from bosquet.models.parameters import count_features
from bosquet.models.training import Encoder, power_of_two_above
from bosquet.models.tree_sum import TreeSum


@dataclass(frozen=True)
class CartPlan:
    """Everything but the data that decides a fit."""

    bagging: Bagging
    limits: Limits
    max_features: Any  # As the user gave it.
    is_entropy: bool
    is_single: bool
    min_split: int
    min_weight_share: float


@dataclass(frozen=True)
class CartResult:
    total: TreeSum
    gains: NDArray[np.float64]  # By feature.
    node_rows: NDArray[np.int64]  # For a single tree.


def _varying_columns(binned: NDArray[np.uint16], bins: Bins) -> NDArray[np.int64]:
    """The features that could split, so that a constant or an id takes no place in a draw."""
    varies = bins.counts > 2
    varies[~varies] = np.ptp(binned[:, ~varies], axis=0) > 0  # Gaps beside a single value.
    return np.flatnonzero(varies if varies.any() else ~varies).astype(np.int64)


def fit_cart(
    plan: CartPlan,
    encoder: Encoder,
    binned: NDArray[np.uint16],
    y: NDArray[Any],
    n_classes: int,
    weights: NDArray[np.float64],
) -> CartResult:
    """`y` is numbers if `n_classes` is 0, else the index of each row's class."""
    is_number = n_classes == 0 or (n_classes == 2 and not plan.is_entropy)
    # Scaled by a power of two, squares neither overflow nor vanish, and no value is rounded.
    scale = power_of_two_above(np.abs(y).max()) if n_classes == 0 else 1.0
    columns = _varying_columns(binned, encoder.bins)
    recipe = CartRecipe(
        binned,
        encoder.bins,
        frozen(y / scale, np.float64) if is_number else frozen(y, np.uint16),
        0 if is_number else n_classes,
        plan.is_entropy,
        is_number and n_classes == 2 and bool((weights == np.rint(weights)).all()),
        plan.limits,
        columns,
        count_features(plan.max_features, len(columns)),
        is_shuffled=not plan.is_single,
        min_split=plan.min_split,
        min_weight_share=plan.min_weight_share,
    )
    fits = plan.bagging.run(
        lambda bag: fit_cart_tree(recipe, bag.rows, bag.weights, bag.seed), weights
    )
    trees = join_trees([fit.tree for fit in fits], plan.bagging.n_threads)
    values = np.concatenate([fit.values for fit in fits])
    # Measured from the value nearest 0, leaves add up to a constant outcome exactly, and rounding
    # cannot take a prediction across 0.
    origin = 0.0 if plan.is_single or n_classes else float(np.clip(0, values.min(), values.max()))
    values -= origin
    values *= scale / len(fits)
    if is_number:
        link = links.SECOND_SHARE if n_classes else links.IDENTITY
        total = TreeSum(trees, values, np.array([origin * scale]), link)
    else:
        counts = np.concatenate([fit.counts for fit in fits])
        outputs = np.concatenate([fit.classes for fit in fits])
        total = TreeSum(trees, values, np.zeros(n_classes), links.IDENTITY, counts, outputs)
    return CartResult(total, np.sum([fit.gains for fit in fits], axis=0), fits[0].node_rows)


def predict_out_of_bag(
    total: TreeSum, bagging: Bagging, binned: NDArray[np.uint16], weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """(rows, columns): each row's prediction by the trees that did not see it; NaN if all did."""
    sums, n_trees = np.zeros((len(total.baseline), len(binned))), np.zeros(len(binned))

    def leaves_of(tree: int) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        rows = np.flatnonzero(bagging.draw(tree, weights).weights == 0)
        own = np.zeros((len(sums), len(rows)))
        total.add(binned.take(rows, axis=0), slice(tree, tree + 1), own)
        return rows, own

    # A few trees at a time, added in order: threads change neither the sums nor the memory much.
    for group in row_blocks(bagging.n_trees, 4 * bagging.n_threads):
        for rows, own in map_in_threads(
            leaves_of, range(group.start, group.stop), bagging.n_threads
        ):
            sums[:, rows] += own
            n_trees[rows] += 1
    means = total.baseline[:, None] + sums * (bagging.n_trees / np.maximum(n_trees, 1))
    predicted = total.cap_shares(links.linked(total.link, means))
    return np.where(n_trees[:, None] > 0, predicted, np.nan)
