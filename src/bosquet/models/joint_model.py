"""A fitted partition tree or forest of several outcomes, and how one is fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bosquet.data.bins import Bins
from bosquet.data.outcomes import Outcome, declared_outcome
from bosquet.data.stored import Floats, FloatTable, Stored
from bosquet.data.tables import quote_names
from bosquet.data.targets import MAX_OUTCOMES, Target
from bosquet.distributions.joint import JointDistribution
from bosquet.distributions.joint_axis import Axis
from bosquet.distributions.joint_mixture import Mixture
from bosquet.engine.growth.partition import OutcomeWorth
from bosquet.engine.partition_tree import (
    PartitionFit,
    Recipe,
    fit_partition_tree,
    make_outcomes,
)
from bosquet.engine.trees import Trees, join_trees
from bosquet.models.bagging import Bag, Bagging
from bosquet.models.joint_smoothing import UnseenRows, choose_joint_smoothing
from bosquet.models.parameters import count_rows
from bosquet.models.partition_model import (
    BLUR_PER_ROOT_SPAN,
    OutcomeCells,
    PartitionModel,
    PartitionPlan,
    settle_outcome,
    tuning_rows,
)
from bosquet.models.smoothing import Smoothing
from bosquet.models.training import Encoder, Rows

# Both sides of an outcome split keep every row, so a tree costs about its rows times its boxes.
# These bound the two. For the same time, fewer rows in finer boxes scored better than all in few.
_MOST_ROWS_PER_TREE = 20_000
_ROWS_PER_UNIT_OF_BOX = 10_000


@dataclass(frozen=True, eq=False)
class JointModel(Stored):
    names: tuple[str, ...]
    columns: tuple[OutcomeCells, ...]
    trees: Trees
    densities: Floats  # By leaf, relative to the product of the outcomes' measures.
    widths: Floats  # By outcome, as are the powers: see `Mixture`.
    powers: Floats
    base_share: float
    notes: FloatTable  # As in `PartitionModel`.

    def is_sound(self) -> Any:
        # `Smoothing` and `PartitionModel` raise unless the parts that they share with this fit.
        sizes = {len(each) for each in (set(self.names), self.columns, self.widths, self.powers)}
        return (
            isinstance(self.names, tuple)
            and sizes == {len(self.names)}
            and 2 <= len(self.names) <= MAX_OUTCOMES
            and all(isinstance(name, str) for name in self.names)
            and all(isinstance(cells, OutcomeCells) for cells in self.columns)
            and all(
                Smoothing(width, power, self.base_share) and (cells.is_ordered or width == 0)
                for cells, width, power in zip(self.columns, self.widths, self.powers, strict=True)
            )
            and PartitionModel(self.columns[0], self.trees, self.densities, Smoothing(), self.notes)
        )

    def check(self, bins: Bins) -> None:
        counts = np.r_[bins.counts, [len(cells.grid.measure) for cells in self.columns]]
        is_label = [not cells.is_ordered for cells in self.columns]
        self.trees.check(counts, np.r_[bins.is_category, is_label])

    @property
    def outcome(self) -> dict[str, Outcome]:
        return {name: cells.outcome for name, cells in zip(self.names, self.columns, strict=True)}

    @property
    def n_nodes(self) -> int:
        return len(self.trees.nodes)

    @cached_property
    def mixture(self) -> Mixture:
        axes = tuple(
            Axis(name, cells.outcome, cells.grid, cells.classes, floored=self.base_share > 0)
            for name, cells in zip(self.names, self.columns, strict=True)
        )
        return Mixture(self.trees, self.densities, axes, self.widths, self.powers, self.base_share)

    def cells_of(self, targets: Sequence[Target]) -> NDArray[np.int64]:
        """(rows, outcomes): each value's cell; -1 for a level that has none."""
        pairs = zip(self.columns, targets, strict=True)
        return np.column_stack([cells.cells_of(target) for cells, target in pairs])

    def distribution(self, encoder: Encoder, table: Any, n_threads: int) -> JointDistribution:
        return JointDistribution(self.mixture, encoder.bin(table, np.uint16, n_threads), n_threads)


def declared_outcomes(outcome: Any, targets: Sequence[Target]) -> list[Outcome]:
    """Read the `outcome` parameter: a dict by name, or one setting for every column."""
    if not isinstance(outcome, Mapping):
        return [declared_outcome(outcome, target) for target in targets]
    names = [target.name for target in targets]
    if unknown := [name for name in outcome if str(name) not in names]:
        raise ValueError(f"outcome names {unknown[0]!r}, but the targets are {quote_names(names)}.")
    by_name = {str(name): each for name, each in outcome.items()}
    return [declared_outcome(by_name.get(target.name, "auto"), target) for target in targets]


def _capped(bagging: Bagging, n_rows: int) -> Bagging:
    """The bagging, with a limit on each tree's rows unless the user has chosen how to draw them."""
    is_default = bagging.bootstrap == "auto" and bagging.max_samples is None
    is_large = 0.8 * n_rows > _MOST_ROWS_PER_TREE
    return replace(bagging, max_samples=_MOST_ROWS_PER_TREE) if is_default and is_large else bagging


def _recipe(plan: PartitionPlan, encoder: Encoder, rows: Rows, settled: Sequence[Any]) -> Recipe:
    """The recipe of one outcome, a number if there is any, with all the outcomes in its place."""
    columns, row_cells = zip(*settled, strict=True)
    recipe = plan.recipe(encoder, rows, *max(settled, key=lambda pair: pair[0].is_ordered))
    measures = [cells.grid.measure / cells.grid.measure.sum() for cells in columns]
    outcomes = make_outcomes(row_cells, measures, [not cells.is_ordered for cells in columns])
    recipe = recipe._replace(outcomes=outcomes)
    if plan.smoothing == 0:
        return recipe
    if plan.min_samples_split == "auto":
        size = plan.bagging.max_samples
        share = 1.0 if size is None else count_rows(size, len(rows)) / len(rows)
        weight = share * float(rows.row_weights.sum())
        least = weight * (len(columns) - 1) / _ROWS_PER_UNIT_OF_BOX
        recipe = recipe._replace(
            min_inside=max(recipe.min_inside if plan.is_single else 1.5, least)
        )
    # Only splits of the outcomes can show how they go together, so these come before features.
    if plan.is_single:
        return recipe._replace(worth=OutcomeWorth(1.0, 0.1))
    # The boxes then hold few rows, so even a forest's trees are averaged with their prunings.
    shrinkage = recipe.shrinkage._replace(split_cost=4.0 * float(plan.smoothing))
    return recipe._replace(worth=OutcomeWorth(2.0, 0.05), shrinkage=shrinkage)


def fit_joint_model(
    plan: PartitionPlan,
    encoder: Encoder,
    rows: Rows,
    targets: Sequence[Target],
    outcome: Any,
    validation: tuple[NDArray[Any], Sequence[Target]] | None,
) -> tuple[JointModel, NDArray[np.float64]]:
    """The model, and the gain of each feature. `validation` is encoded features and targets."""
    plan = replace(plan, bagging=_capped(plan.bagging, len(rows)))
    settled = [
        settle_outcome(declared, replace(rows, target=target), plain=plan.smoothing == 0)
        for declared, target in zip(declared_outcomes(outcome, targets), targets, strict=True)
    ]
    recipe, weights = _recipe(plan, encoder, rows, settled), rows.row_weights
    n_threads, tuning = plan.bagging.n_threads, tuning_rows(len(rows), settled[0][0])

    def grow(bag: Bag) -> tuple[PartitionFit, NDArray[np.bool_]]:
        fit = fit_partition_tree(recipe, bag.rows, bag.weights, bag.seed, plan.bagging.n_trees == 1)
        return fit, bag.weights[tuning] == 0

    fits, out_of_bag = zip(*plan.bagging.run(grow, weights), strict=True)
    gains = np.sum([fit.feature_gains for fit in fits], axis=0)
    span = float(np.mean([fit.typical_span for fit in fits]))
    is_ordered = ~recipe.outcomes.is_category
    width = BLUR_PER_ROOT_SPAN * max(span ** (1 / len(targets)) - 1, 0.0) ** 0.5
    model = JointModel(
        tuple(target.name for target in targets),
        tuple(cells for cells, _ in settled),
        join_trees([fit.tree for fit in fits], n_threads),
        np.concatenate([fit.densities for fit in fits]),
        is_ordered * (width if plan.smoothing else 0.0),
        np.ones(len(targets)),
        min(1e-3, 0.1 / float(weights.sum())) if plan.smoothing else 0.0,
        fits[0].notes,
    )
    del fits  # They are as large as the model.
    if plan.smoothing == 0:
        return model, gains

    if validation is None:
        cells = recipe.outcomes.cells[tuning].astype(np.int64)
        unseen = UnseenRows(recipe.binned[tuning], cells, weights[tuning], np.array(out_of_bag))
    else:
        tuning = tuning_rows(len(validation[0]), settled[0][0])
        binned = encoder.bin(validation[0][tuning], np.uint16)
        asked = np.ones((len(model.trees), len(binned)), np.bool_)
        cells = model.cells_of(validation[1])[tuning]
        unseen = UnseenRows(binned, cells, np.ones(len(binned)), asked)
    chosen = choose_joint_smoothing(model.mixture, unseen, n_threads)
    return replace(model, widths=chosen.widths, powers=chosen.powers), gains
