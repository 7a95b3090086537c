"""Fitting boosters: their starting point, their held-out rows, and gathering their trees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bosquet.engine import links
from bosquet.engine.boosting import losses
from bosquet.engine.boosting.booster import BinnedTable, Booster, Objective, Rounds
from bosquet.engine.boosting.rounds import Rules
from bosquet.engine.growth.state import Limits
from bosquet.engine.trees import join_trees
from bosquet.models.boosting_loop import Run, boost
from bosquet.models.training import power_of_two_above
from bosquet.models.tree_sum import TreeSum

_LINKS = {
    losses.SQUARED: links.IDENTITY,
    losses.PINBALL: links.IDENTITY,
    losses.POISSON: links.EXPONENTIAL,
    losses.GAMMA: links.EXPONENTIAL,
    losses.BINARY: links.LOGISTIC,
    losses.MULTICLASS: links.SOFTMAX,
}
_MIN_HESSIAN = 1e-3
_LEVEL_PRIOR = 10.0
_LEVEL_COST = 0.8  # Sorting levels that mean nothing gains about 2 / π for each.


@dataclass(frozen=True)
class Problem:
    """What to learn, on a table that holds the training rows and any held-out ones."""

    table: BinnedTable
    loss: int
    level: float  # The quantile's; for several classes, their number.
    y: NDArray[Any]

    @cached_property
    def scale(self) -> float:
        """What y is divided by, so that its derivatives fit single precision."""
        if self.loss in (losses.BINARY, losses.MULTICLASS):
            return 1.0
        # The scale sets how Poisson derivatives are rounded, so copies of a row must not move it.
        sizes = np.abs(np.unique(self.y) if self.loss == losses.POISSON else self.y)
        return power_of_two_above(sizes.max() if self.loss == losses.SQUARED else sizes.mean())

    def objective(self, weights: NDArray[np.float64]) -> Objective:
        """The scaled problem, starting from the best constant for the rows with `weights`."""
        y = self.y if self.scale == 1 else self.y / self.scale
        if self.loss == losses.MULTICLASS:
            totals = np.bincount(y.astype(np.intp), weights, int(self.level))
            baseline = np.log(np.maximum(totals / totals.sum(), 1e-12))
        elif self.loss == losses.PINBALL:
            baseline = np.quantile(y, [self.level], weights=weights, method="inverted_cdf")
        else:
            origin = y[weights.argmax()]  # Makes the mean of a constant exact.
            baseline = np.array([origin + np.average(y - origin, weights=weights)])
        if self.loss == losses.BINARY:
            baseline = np.log(np.maximum(baseline, 1e-12) / np.maximum(1 - baseline, 1e-12))
        elif _LINKS[self.loss] == links.EXPONENTIAL:
            baseline = np.log(np.maximum(baseline, 1e-12))
        return Objective(self.loss, self.level, y, baseline)

    def gather(self, objective: Objective, batches: Sequence[Rounds], n_rounds: int) -> "Boosted":
        """The first `n_rounds` as a model in the units of y."""
        link, baseline = _LINKS[self.loss], objective.baseline
        values = np.concatenate([batch.values for batch in batches])
        if link == links.EXPONENTIAL:
            baseline = baseline + np.log(self.scale)
        else:
            baseline, values = baseline * self.scale, values * self.scale
        total = TreeSum(join_trees([batch.trees for batch in batches]), values, baseline, link)
        gains = np.concatenate([batch.gains for batch in batches])[:n_rounds].sum(axis=0)
        return Boosted(total.first_rounds(n_rounds), gains)

    def in_own_units(self, scaled_losses: NDArray[np.float64], y_mean: float) -> NDArray[Any]:
        """Held-out losses as they are for y itself, whose held-out mean is `y_mean`."""
        if self.loss == losses.POISSON:
            return scaled_losses * self.scale - y_mean * np.log(self.scale)
        if self.loss == losses.GAMMA:
            return scaled_losses + np.log(self.scale)
        return scaled_losses * self.scale ** (2 if self.loss == losses.SQUARED else 1)


@dataclass(frozen=True)
class Boosted:
    total: TreeSum
    gains: NDArray[np.float64]  # By feature.


@dataclass(frozen=True)
class BoostingPlan:
    """Everything but the data and the number of rounds that decides a fit."""

    limits: Limits
    learning_rate: float
    l2: float
    row_share: float
    max_features: int
    directions: NDArray[np.float64] | None
    seed: int
    random_cuts: bool = False

    def run(
        self,
        problem: Problem,
        folds: Sequence[tuple[NDArray[np.float64], NDArray[np.float64] | None]],
        max_rounds: int,
        patience: int | None,
        n_threads: int,
        report: Callable[[int], None] = lambda n_rounds: None,
        tolerance: float = 1e-4,
    ) -> tuple[list[Boosted], Run]:
        """A booster for each pair of training and held-out weights, all stopped together."""
        hessian_unit = problem.scale if problem.loss == losses.POISSON else 1.0
        rules = Rules(
            self.limits,
            float(self.learning_rate),
            float(self.l2) / hessian_unit,
            _MIN_HESSIAN,
            _LEVEL_PRIOR,
            _LEVEL_COST,
            float(self.row_share),
            self.random_cuts,
        )
        n_features = problem.table.by_row.shape[1]
        directions = np.zeros(n_features) if self.directions is None else self.directions
        objectives = [problem.objective(weights) for weights, _ in folds]
        seeds = np.random.default_rng(self.seed).integers(2**63, size=len(folds)).tolist()
        inside = max(1, n_threads // len(folds))
        boosters = [
            Booster(
                problem.table, objective, *fold, rules, directions, self.max_features, seed, inside
            )
            for objective, fold, seed in zip(objectives, folds, seeds, strict=True)
        ]
        run = boost(boosters, max_rounds, patience, n_threads, report, tolerance)
        pairs = zip(objectives, run.batches, strict=True)
        return [problem.gather(objective, own, run.n_rounds) for objective, own in pairs], run


def assign_folds(y: NDArray[Any], n_folds: int, seed: int) -> NDArray[np.intp]:
    """A fold for each row, at random, with every fold getting its share of each range of y."""
    generator = np.random.default_rng([seed, n_folds])
    shuffled = generator.permutation(len(y))
    ranked = shuffled[np.argsort(y[shuffled], kind="stable")]
    deals = generator.permuted(np.tile(np.arange(n_folds), (-(-len(y) // n_folds), 1)), axis=1)
    folds = np.empty(len(y), np.intp)
    folds[ranked] = deals.reshape(-1)[: len(y)]
    return folds
