"""From costs to decisions, and from many models to the one worth shipping."""

from bosquet.selection.comparison import Comparison, compare
from bosquet.selection.costs import best_threshold, decide, mean_cost
from bosquet.selection.smallest import Selection, smallest_model
from bosquet.selection.time_split import PurgedTimeSplit

__all__ = [
    "Comparison",
    "PurgedTimeSplit",
    "Selection",
    "best_threshold",
    "compare",
    "decide",
    "mean_cost",
    "smallest_model",
]
