"""Questions put to a fitted model: how good it is, and what it relies on."""

from bosquet.inspection.association import correlated_groups
from bosquet.inspection.effects import Effect, feature_effect
from bosquet.inspection.evaluation import Evaluation, evaluate
from bosquet.inspection.importance import Importance
from bosquet.inspection.permutation import permutation_importance
from bosquet.inspection.refit import refit_importance

__all__ = [
    "Effect",
    "Evaluation",
    "Importance",
    "correlated_groups",
    "evaluate",
    "feature_effect",
    "permutation_importance",
    "refit_importance",
]
