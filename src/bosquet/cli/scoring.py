"""Held-out scores of a model, beside those of the same model without features."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from bosquet.cli.console import count, say, show_table
from bosquet.cli.training import Rows

_FEWEST_ROWS = 10
_MOST_HELD_OUT = 20_000
# A class that training never showed has probability 0; one such row must not hide the rest.
_LEAST_PROBABILITY = 1e-15


def hold_out(rows: Rows, seed: int) -> tuple[Rows, Rows] | None:
    """Training rows and a random fifth to test on, or None if there are too few."""
    n_rows = len(rows.y)
    if n_rows < _FEWEST_ROWS:
        return None
    held = np.random.default_rng(seed).permutation(n_rows) < min(n_rows // 5, _MOST_HELD_OUT)
    return rows.take(~held), rows.take(held)


def show_scores(model: Any, train: Rows, test: Rows) -> None:
    """Print the scores on `test` of a model that was fitted on `train`."""
    baseline = clone(model)
    if "outcome" in model.get_params():
        baseline.set_params(outcome=model.outcome_)  # Log losses compare only on one measure.
    baseline.fit(np.zeros((len(train.y), 1)), train.y, sample_weight=train.weights)
    score = _joint_scores if test.y.ndim > 1 else _label_scores if test.is_label else _number_scores
    ours, theirs = score(model, test.X, test), score(baseline, np.zeros((len(test.y), 1)), test)
    say(f"Scores on {count(len(test.y), 'held-out row')}", "bold")
    show_table(["", "Model", "No features"], [[name, ours[name], theirs[name]] for name in ours])


def _mean(values: np.ndarray, rows: Rows) -> float:
    return float(np.average(values, weights=rows.weights))


def _size(error: float) -> str:
    return f"{error:,.0f}" if 1e3 <= error < 1e15 else f"{error:#.4g}"


def _point_scores(model: Any, X: Any, rows: Rows) -> dict[str, str]:
    errors = model.predict(X) - rows.y.to_numpy()
    return {
        "Root mean squared error": _size(np.sqrt(_mean(errors**2, rows))),
        "Mean absolute error": _size(_mean(np.abs(errors), rows)),
    }


def _number_scores(model: Any, X: Any, rows: Rows) -> dict[str, str]:
    if not hasattr(model, "predict_distribution"):
        return _point_scores(model, X, rows)
    return _scores_of_numbers(model.predict_distribution(X), rows)


def _scores_of_numbers(predicted: Any, rows: Rows) -> dict[str, str]:
    y, (low, high) = rows.y.to_numpy(), predicted.interval(0.9).T
    return {
        "CRPS (lower is better)": _size(_mean(predicted.crps(y), rows)),
        "Log loss (lower is better)": f"{-_mean(predicted.logpdf(y), rows):.3f}",
        "Inside the 90% interval": f"{_mean((low <= y) & (y <= high), rows):.1%}",
    }


def _label_scores(model: Any, X: Any, rows: Rows) -> dict[str, str]:
    return _scores_of_labels(model.predict_distribution(X), rows)


def _scores_of_labels(predicted: Any, rows: Rows) -> dict[str, str]:
    probabilities = predicted.probabilities
    truth = pd.Index(predicted.levels).get_indexer(rows.y.to_numpy())
    given = np.where(truth >= 0, probabilities[np.arange(len(truth)), truth], 0)
    loss = -np.log(np.maximum(given, _LEAST_PROBABILITY))
    return {
        "Log loss (lower is better)": f"{_mean(loss, rows):.3f}",
        "Accuracy": f"{_mean(probabilities.argmax(axis=1) == truth, rows):.1%}",
    }


def _joint_scores(model: Any, X: Any, rows: Rows) -> dict[str, str]:
    """The joint log loss, and then each outcome's own scores."""
    joint = model.predict_distribution(X)
    scores = {"Joint log loss (lower is better)": f"{-_mean(joint.logpdf(rows.y), rows):.3f}"}
    for (name, marginal), own in zip(joint.marginals().items(), rows.each_target, strict=True):
        score = _scores_of_labels if own.is_label else _scores_of_numbers
        scores |= {f"{name}: {label}": value for label, value in score(marginal, own).items()}
    return scores
