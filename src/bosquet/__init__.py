"""Tree models that predict the whole distribution of an outcome."""

from bosquet import datasets, metrics
from bosquet.data.outcomes import Categorical, Continuous, Integer
from bosquet.distributions import Distribution
from bosquet.models.boosting import BoostingClassifier, BoostingRegressor
from bosquet.models.cart import ForestClassifier, ForestRegressor, TreeClassifier, TreeRegressor
from bosquet.models.model_file import load
from bosquet.models.partition import (
    PartitionForest,
    PartitionForestClassifier,
    PartitionTree,
    PartitionTreeClassifier,
)
from bosquet.models.wrapped import predict_distribution

__version__ = "0.1.0"

__all__ = [
    "BoostingClassifier",
    "BoostingRegressor",
    "Categorical",
    "Continuous",
    "Distribution",
    "ForestClassifier",
    "ForestRegressor",
    "Integer",
    "PartitionForest",
    "PartitionForestClassifier",
    "PartitionTree",
    "PartitionTreeClassifier",
    "TreeClassifier",
    "TreeRegressor",
    "datasets",
    "load",
    "metrics",
    "predict_distribution",
]
