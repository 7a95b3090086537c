"""Fitting the stages in turn. Each sees only what earlier ones said of rows that they missed."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bosquet.data.bins import Bins
from bosquet.data.outcomes import Integer
from bosquet.engine.boosting import losses
from bosquet.engine.laying import Shapes
from bosquet.models.partition_model import OutcomeCells
from bosquet.models.stages.cross_fit import HELD_OUT, Columns, CrossFit, Floats, Workshop
from bosquet.models.stages.location import fit_location
from bosquet.models.stages.model import LEAST_SPREAD, Body, BoostedModel, Forecast, make_shapes
from bosquet.models.stages.shape import fit_shape
from bosquet.models.stages.warp import choose_warp, warped

_LEAST_ROWS = 12  # With fewer, nothing can be learned from the features.
_MAIN_ATOM_SHARE = 0.02
_MOST_MAIN_ATOMS = 4
_LESSER_FOLDS = 4  # For atoms and spread.
_CLEAN = 0.08  # Where a quick booster leaves less of the variance, coarse bins are the limit.


@dataclass(frozen=True)
class Lesson:
    """The training rows, followed by any validation rows."""

    table: NDArray[Any]
    y: Floats
    weights: Floats
    cells: OutcomeCells
    coarse_bins: Bins
    fine_bins: Bins
    judges: NDArray[np.intp]  # The rows on which the last choices are made.


@dataclass
class Credit:
    """The nats that each feature has gained, summed over the stages."""

    nats: Floats
    location_shares: Any = field(default=0.0)

    def add(self, gains: Floats, nats: float) -> None:
        """Share out a stage's nats. What the earlier predictions gained goes to their features."""
        own, derived = gains[: len(self.nats)], gains[len(self.nats) :].sum()
        self.nats += max(nats, 0.0) * (own + derived * self.location_shares) / (gains.sum() or 1.0)


@dataclass(frozen=True)
class BoostedFit:
    model: BoostedModel
    gains: Floats  # By feature, in nats.
    unseen: Floats | None  # (judges, cells), from stages that missed them; None with no stages.


def _main_atoms(lesson: Lesson) -> NDArray[np.int64]:
    """The cells of the atoms common enough for a classifier of their own, heaviest first."""
    grid = lesson.cells.grid
    atoms = np.flatnonzero(grid.is_atom & (grid.measure > _MAIN_ATOM_SHARE))
    heaviest = atoms[np.argsort(-grid.measure[atoms], kind="stable")]
    return heaviest[: min(_MOST_MAIN_ATOMS, len(grid.measure) - 1)]


def _fit_atoms(
    workshop: Workshop, columns: Columns, lesson: Lesson, atoms: Any, credit: Credit
) -> list[CrossFit]:
    fits, weights, cells = [], lesson.weights, lesson.cells.grid.cells_of(lesson.y)
    workshop, trainer = workshop.with_folds(_LESSER_FOLDS), workshop.effort.spread
    for atom in atoms:
        is_atom = (cells == atom).astype(np.float64)
        fits.append(
            workshop.cross_fit(columns, trainer, losses.BINARY, is_atom, weights, int(atom))
        )
        credit.add(fits[-1].gains, fits[-1].nats * weights.sum() / lesson.weights.sum())
        weights = weights * (1 - is_atom)
    return fits


def _widening_on_validation(z: Floats, weights: Floats, is_held_out: Any) -> float:
    """The factor that gives the validation rows' z the same 90% range as the training rows'."""
    sizes = [np.abs(z[(weights > 0) & rows]) for rows in (is_held_out, ~is_held_out)]
    if not len(sizes[0]):
        return 1.0
    held_out, training = (np.quantile(each, 0.9) + 1e-9 for each in sizes)
    return float(np.clip(held_out / training, 0.1, 100) ** (len(sizes[0]) / (len(sizes[0]) + 20)))


def _fit_body(
    workshop: Workshop, coarse: Columns, lesson: Lesson, atoms: Any, weights: Floats, credit: Credit
) -> tuple[Body, Columns, Shapes]:
    """The body, the columns with the location, and what the body says of the judges."""
    grid, y, judges, n_threads = lesson.cells.grid, lesson.y, lesson.judges, workshop.n_threads
    is_apart, share = (
        np.isin(np.arange(len(grid.measure)), atoms),
        weights.sum() / lesson.weights.sum(),
    )
    warp, unexplained = choose_warp(workshop, coarse, grid, y, weights, is_apart)
    is_finer = unexplained < _CLEAN and len(lesson.fine_bins.cuts) > 1.5 * len(
        lesson.coarse_bins.cuts
    )
    fine = Columns.of(lesson.table, lesson.fine_bins, n_threads) if is_finer else coarse
    location = fit_location(workshop, coarse, fine, warped(grid, warp, y), weights)
    center, pairs = location.unseen, list(zip(location.shares, location.fits, strict=True))
    for own_share, fit in pairs:
        credit.add(fit.gains, share * own_share * fit.nats)
    credit.location_shares = credit.nats / (credit.nats.sum() or 1.0)

    if isinstance(lesson.cells.outcome, Integer):  # A whole number stands for the unit around it.
        y = y + np.random.default_rng(workshop.seed).uniform(-0.5, 0.5, len(y))
    t = np.interp(y, grid.edges, warp)
    errors = np.abs(warped(grid, warp, y) - center)
    errors += 1e-3 * np.average(errors, weights=weights) + LEAST_SPREAD
    located = coarse.extended(center, n_threads)
    trainer, lesser = workshop.effort.spread, workshop.with_folds(_LESSER_FOLDS)
    spread = lesser.cross_fit(located, trainer, losses.GAMMA, errors, weights, salt=0)
    credit.add(spread.gains, share * spread.nats)

    z, widening, judged_widening = (t - center) / spread.unseen, 1.0, 1.0
    if workshop.has_validation:
        is_held_out = workshop.folds == HELD_OUT
        widening = judged_widening = _widening_on_validation(z, weights, is_held_out)
        z = np.where(is_held_out, z / widening, z)
    else:
        widening = location.narrowing(t, spread.unseen, weights)
    shape = fit_shape(workshop, located.extended(spread.unseen, n_threads), z, weights, judges)
    credit.add(shape.gains, share * shape.nats)
    stages = tuple(fit.averaged(own_share) for own_share, fit in pairs)
    body = Body(warp, stages, spread.averaged(), widening, shape.shape)
    judged_spread = spread.unseen[judges] * judged_widening
    return body, located, make_shapes(center[judges], judged_spread, body.shape, shape.unseen)


def _cell_factors(model: BoostedModel, masses: Floats, cells: Any, weights: Floats) -> Floats:
    """Observed over expected in each cell, believed as far as cells differ by more than chance."""
    is_atom = model.cells.grid.is_atom
    observed = np.bincount(cells, weights / weights.mean(), len(is_atom))
    expected = np.einsum("r,rc->c", weights / weights.mean(), masses)
    usual = ~is_atom & (expected > 1)
    excess = ((observed - expected)[usual] ** 2 / expected[usual] - 1).sum()
    excess -= 2 * np.sqrt(2 * usual.sum())  # Two standard deviations of what chance gives.
    prior = expected[usual].sum() / excess if excess > 0 else 1e12
    factors = np.where(
        is_atom, (observed + 0.5) / (expected + 1e-3), (observed + prior) / (expected + prior)
    )
    factors[model.atom_cells] = 1
    return factors


def fit_boosted(workshop: Workshop, lesson: Lesson) -> BoostedFit:
    grid, is_training = lesson.cells.grid, workshop.folds != HELD_OUT
    credit, ones = Credit(np.zeros(lesson.table.shape[1])), np.ones(len(grid.measure))
    atoms = _main_atoms(lesson)
    if is_training.sum() < _LEAST_ROWS or len(grid.measure) == 1:
        return BoostedFit(
            BoostedModel(lesson.cells, None, atoms[:0], (), ones, 1.0), credit.nats, None
        )

    columns, judges = (
        Columns.of(lesson.table, lesson.coarse_bins, workshop.n_threads),
        lesson.judges,
    )
    cells = grid.cells_of(lesson.y)
    weights = lesson.weights * ~np.isin(cells, atoms)
    body = None
    if (
        len(np.unique(lesson.y[is_training & (weights > 0)])) > 1
        and np.count_nonzero(weights[is_training]) >= _LEAST_ROWS
    ):
        body, columns, shapes = _fit_body(workshop, columns, lesson, atoms, weights, credit)
    fits = _fit_atoms(workshop, columns, lesson, atoms, credit)
    base_share = min(1e-3, 0.3 / float(lesson.weights.sum()))
    model = BoostedModel(
        lesson.cells, body, atoms, tuple(fit.averaged() for fit in fits), ones, base_share
    )

    if body is None:
        shapes = model.forecast(lesson.table[judges]).shapes
    forecast = Forecast(shapes, [fit.unseen[judges] for fit in fits])
    if body is not None:
        judged = model.cell_masses(forecast), cells[judges], lesson.weights[judges]
        model = replace(model, factors=_cell_factors(model, *judged))
    return BoostedFit(model, credit.nats, model.cell_masses(forecast))
