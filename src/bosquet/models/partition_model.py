"""A fitted partition tree or forest, and how one is fitted."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bosquet.data.bins import Bins, sample_rows
from bosquet.data.grid import Grid, grid_of_levels, make_grid
from bosquet.data.outcomes import (
    Categorical,
    Outcome,
    numbers_of,
    settle_labels,
    settle_numbers,
)
from bosquet.data.stored import Floats, FloatTable, Stored
from bosquet.data.targets import Target, codes_among
from bosquet.distributions import (
    CategoricalDistribution,
    Distribution,
    Floor,
    NumericDistribution,
)
from bosquet.engine.cell_masses import Finish, masses_by_cell, write_masses
from bosquet.engine.growth.partition import OutcomeWorth
from bosquet.engine.growth.state import Limits
from bosquet.engine.partition_tree import (
    PartitionFit,
    Recipe,
    Shrinkage,
    fit_partition_tree,
    make_outcomes,
)
from bosquet.engine.pooling import pool_densities
from bosquet.engine.threads import even_blocks, map_in_threads
from bosquet.engine.trees import Trees, join_trees
from bosquet.models.bagging import Bag, Bagging
from bosquet.models.smoothing import Smoothing, Unseen, choose_smoothing
from bosquet.models.training import Encoder, Rows

_N_CELLS = 128
_POOLED_VALUES = 1 << 20  # Rows times cells pooled at once.
_TUNING_ROWS = 4_096
# Without unseen rows, the blur only rounds off the steps between leaves. It grows with the
# root of their typical width, or a few wide leaves would wash out the narrow ones.
BLUR_PER_ROOT_SPAN = 0.8


@dataclass(frozen=True, eq=False)
class OutcomeCells(Stored):
    """One outcome column as the trees see it."""

    outcome: Outcome
    grid: Grid
    classes: Any = None  # For a label: an array with the level of each cell.

    def is_sound(self) -> Any:
        if not isinstance(self.grid, Grid):
            return False
        if isinstance(self.outcome, Categorical):
            shapes = {self.classes.shape, self.grid.measure.shape, self.grid.cell_of_piece.shape}
            return len(shapes) == 1 and tuple(self.classes.tolist()) == self.outcome.levels
        is_numeric = isinstance(self.outcome, Outcome) and self.classes is None
        return is_numeric and self.grid.is_sound_for(self.outcome)

    @property
    def is_ordered(self) -> bool:
        return self.classes is None

    def cells_of(self, target: Target) -> NDArray[np.int64]:
        """Each row's cell; -1 for a level that has none."""
        if self.is_ordered:
            return self.grid.cells_of(numbers_of(target))
        return codes_among(self.classes, target)


def settle_outcome(declared: Outcome, rows: Rows, plain: bool) -> tuple[OutcomeCells, NDArray[Any]]:
    """The outcome's cells, and the cell of each row."""
    if isinstance(declared, Categorical):
        labels, classes, codes = settle_labels(declared, rows.target)
        counts = np.bincount(codes, rows.row_weights, len(classes))
        return OutcomeCells(labels, grid_of_levels(counts, plain), classes), codes
    numbers = settle_numbers(declared, rows.target, rows.repeats, plain)
    weights = None if rows.weights is None else rows.row_weights
    cells = OutcomeCells(
        numbers, make_grid(numbers_of(rows.target), weights, numbers, _N_CELLS, plain)
    )
    return cells, cells.cells_of(rows.target)


@dataclass(frozen=True, eq=False)
class PartitionModel(Stored):
    cells: OutcomeCells
    trees: Trees
    densities: Floats  # By leaf, relative to the measure.
    smoothing: Smoothing
    # A single tree keeps, by node, what `to_text` shows: the gain per row, n_XY and n_X.
    notes: FloatTable

    def is_sound(self) -> Any:
        return (
            len(self.trees) > 0
            and len(self.densities) == self.trees.n_leaves
            and 0 <= self.densities.min() <= self.densities.max() < 1e300 / len(self.trees)
            and self.notes.shape == (len(self.trees.nodes) * (len(self.trees) == 1), 3)
            and (self.notes[:, 2] > 1e-200).all()
            and ((self.notes >= 0) & (self.notes < 1e100)).all()
            and isinstance(self.smoothing, Smoothing)
            and (self.cells.is_ordered or self.smoothing.width == 0)
        )

    def check(self, bins: Bins) -> None:
        counts = np.r_[bins.counts, len(self.cells.grid.measure)]
        self.trees.check(counts, np.r_[bins.is_category, not self.cells.is_ordered])

    @property
    def outcome(self) -> Outcome:
        return self.cells.outcome

    @property
    def classes(self) -> NDArray[Any]:
        return self.cells.classes

    @property
    def n_nodes(self) -> int:
        return len(self.trees.nodes)

    @cached_property
    def _finish(self) -> Finish:
        return self.smoothing.finish(self.cells.grid)

    def _blocks(self, n_rows: int, n_threads: int) -> list[slice]:
        """Large blocks share the cost of visiting a node; each thread needs one all the same."""
        most = _POOLED_VALUES // max(len(self.cells.grid.measure), 64)
        return even_blocks(n_rows, most, min(n_threads, 1 + n_rows // 64))

    def _pool(self, binned: NDArray[np.uint16], asked: Any = None) -> NDArray[np.float64]:
        n_cells, is_ordered = len(self.cells.grid.measure), self.cells.is_ordered
        return pool_densities(self.trees, self.densities, binned, n_cells, is_ordered, asked)

    def pool_unseen(self, binned: Any, asked: Any, n_threads: int) -> NDArray[np.float64]:
        def pool(rows: slice) -> NDArray[np.float64]:
            return self._pool(binned[rows], asked[:, rows])

        return np.concatenate(map_in_threads(pool, self._blocks(len(binned), n_threads), n_threads))

    def cell_masses(self, binned: NDArray[np.uint16], asked: Any = None) -> NDArray[np.float64]:
        """(rows, cells): the probabilities by all trees, or those where `asked[tree, row]`."""
        return masses_by_cell(self._pool(binned, asked), self._finish, len(self.cells.grid.measure))

    def masses(self, encoder: Encoder, table: NDArray[Any], n_threads: int) -> NDArray[np.float64]:
        """(rows, pieces): the probability of each piece of the outcome's grid."""
        grid, finish = self.cells.grid, self._finish
        masses = np.empty((len(table), len(grid.cell_of_piece)))

        def fill(rows: slice) -> None:
            pooled = self._pool(encoder.bin(table[rows], np.uint16))
            write_masses(pooled, finish, grid.cell_of_piece, grid.share_of_cell, masses[rows])

        map_in_threads(fill, self._blocks(len(table), n_threads), n_threads)
        return masses

    def distribution(self, encoder: Encoder, table: NDArray[Any], n_threads: int) -> Distribution:
        masses, grid = self.masses(encoder, table, n_threads), self.cells.grid
        is_floored = self.smoothing.base_share > 0
        if isinstance(self.outcome, Categorical):
            return CategoricalDistribution(
                self.classes, masses, is_floored and self.outcome.inferred
            )
        floor = Floor(grid.center, grid.scale) if is_floored else None
        return NumericDistribution(grid.edges[None], masses, self.outcome, floor)


@dataclass(frozen=True)
class PartitionPlan:
    """Everything but the data that decides a fit."""

    bagging: Bagging
    limits: Limits
    max_features: int
    min_samples_split: Any
    smoothing: float
    is_single: bool

    def recipe(self, encoder: Encoder, rows: Rows, cells: OutcomeCells, row_cells: Any) -> Recipe:
        if self.smoothing == 0:
            worth, shrinkage = OutcomeWorth(1.0, 0.0), Shrinkage(0.0, 0.0)
        elif self.is_single:
            # With no other trees to average its noise away, it is averaged with its own prunings.
            worth = OutcomeWorth(0.6 if cells.is_ordered else 1.0, 0.015)
            shrinkage = Shrinkage(0.5, 0.5, split_cost=4.5)
        else:
            # Splitting features first, and the outcome where chance has it, keeps trees apart.
            worth, shrinkage = OutcomeWorth(0.1, 0.0), Shrinkage(0.5, 0.25)
        return Recipe(
            encoder.bin(rows.table, np.uint16, self.bagging.n_threads),
            encoder.bins,
            make_outcomes([row_cells], [cells.grid.measure], [not cells.is_ordered]),
            self.limits,
            self.max_features,
            self._min_inside(rows.row_weights.sum(), cells.is_ordered),
            worth,
            Shrinkage(*(float(self.smoothing) * prior for prior in shrinkage)),
        )

    def _min_inside(self, n_rows: float, is_ordered: bool) -> float:
        if self.min_samples_split != "auto":
            return self.min_samples_split - 0.5 if self.min_samples_split > 1 else 0.0
        if self.smoothing == 0:
            return 0.0
        if not is_ordered:  # A limit that grew with the table would hide a rare class.
            return 1.5
        if self.is_single:
            return max(1.5, (n_rows / 1_000) ** 0.5)
        # This holds a tree near 100,000 nodes, where a full one has two or three for each row.
        return max(1.5, (n_rows / 12_000) ** 0.75)


def fit_partition_model(
    plan: PartitionPlan, encoder: Encoder, rows: Rows, declared: Outcome, validation: Rows | None
) -> tuple[PartitionModel, NDArray[np.float64]]:
    """The model, and the gain of each feature."""
    cells, row_cells = settle_outcome(declared, rows, plain=plan.smoothing == 0)
    recipe, weights = plan.recipe(encoder, rows, cells, row_cells), rows.row_weights
    n_threads, tuning = plan.bagging.n_threads, tuning_rows(len(rows), cells)
    has_notes = plan.bagging.n_trees == 1

    def grow(bag: Bag) -> tuple[PartitionFit, NDArray[np.bool_]]:
        fit = fit_partition_tree(recipe, bag.rows, bag.weights, bag.seed, has_notes)
        return fit, bag.weights[tuning] == 0

    fits, out_of_bag = zip(*plan.bagging.run(grow, weights), strict=True)
    gains = np.sum([fit.feature_gains for fit in fits], axis=0)
    trees = join_trees([fit.tree for fit in fits], n_threads)
    densities = np.concatenate([fit.densities for fit in fits])
    model = PartitionModel(cells, trees, densities, Smoothing(), fits[0].notes)
    if plan.smoothing == 0:
        return model, gains

    span = float(np.mean([fit.typical_span for fit in fits])) if cells.is_ordered else 1.0
    base_share = min(1e-3, 0.1 / float(weights.sum()))
    smoothing = Smoothing(BLUR_PER_ROOT_SPAN * max(span - 1, 0.0) ** 0.5, 1.0, base_share)
    if validation is None:
        binned, row_cells, weights = recipe.binned[tuning], row_cells[tuning], weights[tuning]
        asked = np.array(out_of_bag)
    else:
        validation = validation[tuning_rows(len(validation), cells)]
        binned, weights = encoder.bin(validation.table, np.uint16), validation.row_weights
        row_cells = cells.cells_of(validation.target)
        asked = np.broadcast_to(row_cells >= 0, (len(trees), len(binned)))
    known = np.flatnonzero(asked.any(axis=0))
    if len(known) and len(cells.grid.measure) > 1:
        pooled = model.pool_unseen(binned[known], asked[:, known], n_threads)
        unseen = Unseen(pooled, row_cells[known], weights[known])
        smoothing = choose_smoothing(cells.grid, unseen, smoothing, cells.is_ordered, n_threads)
    return replace(model, smoothing=smoothing), gains


def tuning_rows(n_rows: int, cells: OutcomeCells) -> NDArray[np.intp]:
    """Enough rows to choose two numbers. Few cells are cheap, and a rare class needs more rows."""
    wanted = max(_TUNING_ROWS, _TUNING_ROWS * 64 // max(len(cells.grid.measure), 4))
    sample = sample_rows(n_rows, wanted)
    return np.arange(n_rows) if sample is None else sample
