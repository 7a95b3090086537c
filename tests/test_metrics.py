import numpy as np
import pytest
import scoringrules
from distributions.oracles import continuous
from sklearn.base import BaseEstimator
from sklearn.metrics import mean_pinball_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from bosquet.metrics import coverage, crps_scorer, log_density_scorer, pinball_loss

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 1))
Y = X[:, 0] + RNG.uniform(-0.9, 0.9, 60)
WEIGHTS = RNG.random(60)


class Band(BaseEstimator):
    """Predicts a uniform distribution around the first feature."""

    def __init__(self, reach=1.0):
        self.reach = reach

    def fit(self, X, y):
        self.fitted_ = True
        return self

    def predict_distribution(self, X):
        return continuous(X + np.array([-self.reach, self.reach]), np.ones((len(X), 1)))


BAND = Band().fit(X, Y)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_scorers_are_mean_scores_with_greater_better(weights):
    crps = scoringrules.crps_uniform(Y, X[:, 0] - 1, X[:, 0] + 1)
    assert crps_scorer(BAND, X, Y, weights) == pytest.approx(-np.average(crps, weights=weights))
    assert log_density_scorer(BAND, X, Y, weights) == pytest.approx(np.log(0.5))


@pytest.mark.parametrize("scorer", [crps_scorer, log_density_scorer])
def test_scorers_drive_a_search_and_see_through_it(scorer):
    pipeline = make_pipeline(FunctionTransformer(np.negative), Band())
    search = GridSearchCV(pipeline, {"band__reach": [9.0, 1.0, 3.0]}, scoring=scorer, cv=2)
    assert search.fit(-X, Y).best_params_ == {"band__reach": 1.0}
    assert scorer(search, -X, Y) == scorer(BAND, X, Y)


def test_a_row_of_no_weight_cannot_ruin_a_score():
    assert log_density_scorer(BAND, X[:2], [Y[0], 99], [1, 0]) == np.log(0.5)


def test_coverage_includes_the_ends():
    y, intervals = [0, 1, 2, 3], [[0, 1], [0, 1], [0, 1], [3, 3]]
    assert coverage(y, intervals) == 0.75
    assert coverage(y, intervals, [1, 1, 6, 2]) == 0.4


def test_coverage_takes_a_distribution():
    d, miss = BAND.predict_distribution(X), abs(Y - X[:, 0])
    assert coverage(Y, d) == 1
    assert coverage(Y, d, level=0.5) == np.mean(miss <= 0.5)


def test_pinball_loss_matches_scikit_learn():
    d, levels = BAND.predict_distribution(X), [0.1, 0.75]
    each = [mean_pinball_loss(Y, d.ppf(q), alpha=q, sample_weight=WEIGHTS) for q in levels]
    assert pinball_loss(Y, d.ppf(0.1), 0.1, WEIGHTS) == pytest.approx(each[0])
    assert pinball_loss(Y, d.quantile(levels), levels, WEIGHTS) == pytest.approx(np.mean(each))
    assert pinball_loss(Y, d, levels, WEIGHTS) == pytest.approx(np.mean(each))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: coverage([1, 2], [[0, 1]]), r"shape \(2, 2\)"),
        (lambda: coverage([1], [[0, 1]], level=0.5), "applies to a Distribution"),
        (lambda: coverage(Y, BAND.predict_distribution(X), 0.5), "level=0.5"),
        (lambda: coverage([np.nan], [[0, 1]]), "missing"),
        (lambda: coverage([1], [[0, 1]], [-1]), "negative"),
        (lambda: coverage([], np.empty((0, 2))), "no rows"),
        (lambda: pinball_loss([1, 2], [1, 2], [0.1, 0.9]), r"shape \(2, 2\)"),
        (lambda: pinball_loss([1], [1], 90), "between 0 and 1"),
        (lambda: pinball_loss([1], [1], []), "at least one level"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
