"""What Python predicts for rows that are already encoded, whatever the kind of model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bosquet.models.base import Estimator
from bosquet.models.point import PointModel


def classes_of(model: Estimator) -> NDArray[Any] | None:
    """The classes of a classifier, or of a distribution model of a label."""
    return getattr(model.fitted_.model, "classes", None)


def cuts_of(model: Estimator) -> list[NDArray[np.float64]]:
    """Each feature's cuts. A boosted distribution's location may have finer ones of its own."""
    record, every = model.fitted_.model, [model.fitted_.encoder.bins]
    if body := getattr(getattr(record, "boosted", record), "body", None):
        every += [stage.inputs.bins for stage in body.location]
    columns = range(model.n_features_in_)
    return [np.unique(np.concatenate([bins.of(each) for bins in every])) for each in columns]


def predict_encoded(model: Estimator, table: NDArray[Any]) -> Any:
    """Probabilities or a number as (rows, columns), or else a numeric `Distribution`."""
    encoder, record = model.fitted_.encoder, model.fitted_.model
    if isinstance(record, PointModel):
        return record.predictor(encoder)(table, getattr(model, "n_jobs", 1))
    predicted = record.distribution(encoder, table, model._n_threads)
    return predicted if classes_of(model) is None else predicted.probabilities
