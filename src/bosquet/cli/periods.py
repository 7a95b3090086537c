"""What `--time` does: it puts rows in order, and cuts them into periods."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from bosquet.cli.reading.names import find_columns
from bosquet.cli.training import Rows

_LATEST_FIFTH = (0.8,)


class Timeline:
    """Rows in time order. Those of one time always stay in one period."""

    def __init__(self, rows: Rows, time: str, is_feature: bool) -> None:
        times = rows.X.iloc[:, find_columns([time], list(rows.X.columns), "--time")[0]]
        if times.dtype == "category" or times.isna().any():
            raise ValueError(f"--time {time} must hold a number or a date in every row.")
        if not is_feature:
            rows = Rows(rows.X.drop(columns=times.name), rows.y, rows.weights)
            if rows.X.columns.empty:
                raise ValueError(f"There is no column but --time {time} to predict from.")
        places = times.rank(method="min").to_numpy() - 1
        order = np.argsort(places, kind="stable")
        self.rows, self._places, self._time = rows.take(order), places[order], time

    def periods(self, shares: Sequence[float], n_rows: int | None = None) -> list[Rows]:
        """The first `n_rows`, or all, cut where the given shares of them have passed."""
        places = self._places[:n_rows]
        cuts = [0, *np.searchsorted(places, np.multiply(shares, len(places))), len(places)]
        if np.diff(cuts).min() < 2:
            raise ValueError(
                f"--time {self._time} has too few distinct values to make three periods."
            )
        return [self.rows.take(np.arange(*ends)) for ends in pairwise(cuts)]

    def hold_out(self) -> tuple[Rows, Rows]:
        earlier, latest = self.periods(_LATEST_FIFTH)
        return earlier, latest

    def fit(self, model: Any, n_rows: int) -> int:
        """Fit to the first `n_rows`, validating on their latest fifth if the model can.

        Returns the number of rows that it validated on.
        """
        if not has_fit_parameter(model, "X_val"):
            train = self.rows.take(np.arange(n_rows))
            model.fit(train.X, train.y, sample_weight=train.weights)
            return 0
        train, latest = self.periods(_LATEST_FIFTH, n_rows)
        given = {"X_val": latest.X, "y_val": latest.y}
        if has_fit_parameter(model, "sample_weight_val"):
            given["sample_weight_val"] = latest.weights
        model.fit(train.X, train.y, sample_weight=train.weights, **given)
        return len(latest.y)
