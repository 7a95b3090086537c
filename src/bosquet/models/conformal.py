"""Split-conformal intervals from any distribution model."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bosquet.data.outcomes import numbers_of
from bosquet.data.targets import read_target
from bosquet.distributions import NumericDistribution
from bosquet.models.wrapped import predict_distribution


@dataclass(frozen=True, eq=False)
class Conformal:
    """Intervals that hold a new row's outcome with at least the probability asked for.

    The guarantee needs only that the calibration rows and the new row are exchangeable, and that
    the model saw none of them. It holds on average over rows, not for each kind of row.
    """

    model: Any
    # For each calibration row, hardest last: minus the larger tail that a central interval can
    # leave out and still hold the outcome, and how far the outcome lies beyond all the mass.
    scores: NDArray[np.float64]
    overshoots: NDArray[np.float64]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> NDArray[np.float64]:
        """(rows, 2): the ends, both included. They are infinite if calibration rows are too few."""
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must lie between 0 and 1 (0.9 for 90%), not {coverage!r}.")
        predicted = _numeric(self.model, X)
        rank = math.ceil((len(self.scores) + 1) * coverage - 1e-9)
        lowest, highest = (
            (-np.inf, np.inf) if predicted.support.inferred else predicted.support.bounds
        )
        if rank > len(self.scores):
            return np.tile(np.array([lowest, highest]), (len(predicted), 1))
        # Stepping just outward keeps an outcome whose score ties with this one.
        tail = min(max(-self.scores[rank - 1] - 1e-12, 0.0), 0.5)
        ends = predicted.quantile([tail, 1 - tail]) + self.overshoots[rank - 1] * np.array([-1, 1])
        return np.clip(ends, lowest, highest)


def _numeric(model: Any, X: Any) -> NumericDistribution:
    predicted = predict_distribution(model, X)
    if not isinstance(predicted, NumericDistribution):
        raise TypeError("Conformal intervals need a model of one numeric outcome.")
    return predicted


def conformalize(model: Any, X: Any, y: Any) -> Conformal:
    """Calibrate a fitted model's intervals on rows that it has not seen."""
    predicted = _numeric(model, X)
    values = numbers_of(read_target(y, len(predicted)))
    tails = np.minimum(predicted.cdf(values), predicted.sf(values) + predicted.pmf(values))
    first, last = predicted.quantile([0, 1]).T
    overshoots = np.maximum(np.maximum(first - values, values - last), 0.0)
    order = np.lexsort([overshoots, -tails])
    return Conformal(model, -tails[order], overshoots[order])
