"""The one bagging loop: draw rows, grow a tree, on as many threads as there are."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bosquet.engine.threads import map_in_threads
from bosquet.models.parameters import count_drawn
from bosquet.models.progress import progress_bar

Result = TypeVar("Result")

_AUTO_SHARE = 0.8


@dataclass(frozen=True)
class Bag:
    """The rows of one tree."""

    rows: NDArray[np.intp]
    weights: NDArray[np.float64]  # For every row of the table; 0 for those left out.
    seed: int


@dataclass(frozen=True)
class Bagging:
    n_trees: int
    bootstrap: Any
    max_samples: Any
    seed: int
    n_threads: int
    verbose: object

    def draw(self, tree: int, weights: NDArray[np.float64]) -> Bag:
        """Each tree has a random stream of its own, so threads cannot change the model."""
        generator, n_rows = np.random.default_rng([self.seed, tree]), len(weights)
        default = _AUTO_SHARE if self.bootstrap == "auto" else 1.0
        size = count_drawn(default if self.max_samples is None else self.max_samples, n_rows)
        if self.bootstrap and self.bootstrap != "auto":
            weights = weights * np.bincount(generator.integers(n_rows, size=size), minlength=n_rows)
        elif size < n_rows:
            ranks = generator.random(n_rows)
            weights = weights * (ranks < np.partition(ranks, size)[size])
        return Bag(np.flatnonzero(weights > 0), weights, int(generator.integers(2**63)))

    def run(self, grow: Callable[[Bag], Result], weights: NDArray[np.float64]) -> list[Result]:
        with progress_bar(self.verbose, "Growing trees", self.n_trees) as advance:

            def grow_one(tree: int) -> Result:
                result = grow(self.draw(tree, weights))
                advance(1)
                return result

            return map_in_threads(grow_one, range(self.n_trees), self.n_threads)
