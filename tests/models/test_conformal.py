import numpy as np
import pytest
from estimators import DISTRIBUTION_MODELS, numeric_table, over
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bosquet as bq


def share_covered(conformal, X, y, coverage):
    return bq.metrics.coverage(y, conformal.predict_interval(X, coverage))


@over(DISTRIBUTION_MODELS)
@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_a_wrong_model_is_made_to_cover(make, coverage):
    X, y = numeric_table(6300)
    y[300:] += np.random.default_rng(1).normal(0.3, 0.6, 6000)
    conformal = bq.conformalize(make().fit(X[:300], y[:300]), X[300:3300], y[300:3300])
    assert share_covered(conformal, X[3300:], y[3300:], coverage) == pytest.approx(
        coverage, abs=0.035
    )


@pytest.mark.parametrize("kind", ["continuous", "counts", "zeros", "beyond all the mass"])
def test_leaving_each_row_out_in_turn_covers_as_promised(kind):
    """Among n + 1 exchangeable rows, at least the promised share must be covered by the others."""
    X, y = numeric_table(330)
    y = {"counts": np.rint(np.exp(y / 2)), "zeros": np.maximum(y, 0)}.get(kind, y)
    model = bq.PartitionForest(10, random_state=0).fit(X[:300], y[:300])
    X, y = X[300:], y[300:] * (1e6 if kind == "beyond all the mass" else 1)
    covered = [
        share_covered(bq.conformalize(model, X[others], y[others]), X[~others], y[~others], 0.8)
        for others in ~np.eye(30, dtype=bool)
    ]
    assert sum(covered) >= 24
    assert sum(covered) == 24 or kind in ("counts", "zeros")


def test_too_few_rows_give_the_whole_support():
    X, y = numeric_table(108)
    for outcome, ends in (("auto", [-np.inf, np.inf]), (bq.Continuous(-9, 9), [-9, 9])):
        conformal = bq.conformalize(
            bq.PartitionTree(outcome=outcome).fit(X[:100], y[:100]), X[100:], y[100:]
        )
        assert conformal.predict_interval(X[:1], 0.9).tolist() == [ends]
        assert np.isfinite(conformal.predict_interval(X, 0.8)).all()


def test_it_sees_through_a_pipeline_and_refuses_what_it_cannot_do():
    X, y = numeric_table(900)
    model = make_pipeline(StandardScaler(), bq.PartitionTree()).fit(X[:300], y[:300])
    conformal = bq.conformalize(model, X[300:600], y[300:600])
    assert share_covered(conformal, X[600:], y[600:], 0.9) == pytest.approx(0.9, abs=0.06)
    with pytest.raises(ValueError, match="coverage must lie between 0 and 1"):
        conformal.predict_interval(X, 90)
    with pytest.raises(TypeError, match="one numeric outcome"):
        bq.conformalize(bq.TreeClassifier().fit(X, y > 0), X, y > 0)
