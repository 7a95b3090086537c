"""Reaching a model inside a pipeline or a search."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from bosquet.distributions import Distribution


def unwrap(estimator: Any, X: Any) -> tuple[Any, Any]:
    """The model at the end of fitted pipelines and searches, and X as that model sees it."""
    while True:
        if hasattr(estimator, "steps"):
            X = estimator[:-1].transform(X) if len(estimator.steps) > 1 else X
            estimator = estimator[-1]
        elif hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        else:
            return estimator, X


def predict_distribution(estimator: Any, X: Any) -> Distribution:
    """`predict_distribution` of a model, or of the one inside a fitted `Pipeline` or search."""
    model, X = unwrap(estimator, X)
    if not hasattr(model, "predict_distribution"):
        check_is_fitted(model)
        advice = " Fit it with refit=True." if getattr(model, "refit", True) is False else ""
        raise TypeError(f"{type(model).__name__} does not predict distributions.{advice}")
    return model.predict_distribution(X)
