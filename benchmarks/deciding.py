"""How often `compare` holds a true zero, and what the calls for deciding and shipping take.

python benchmarks/deciding.py
"""

import tempfile
from functools import partial

import numpy as np
from protocol import best_time

import bosquet as bq

COSTS = [[0, 1], [10, 0]]
N_DRAWS = 1000


def coverage(n_groups, is_skewed, rng):
    """Groups of unequal size, each with an effect on each loss that its rows share."""
    held = 0
    for _ in range(N_DRAWS):
        groups = np.repeat(np.arange(n_groups), rng.integers(5, 60, n_groups))
        a, b = (rng.normal(size=n_groups)[groups] + rng.normal(size=len(groups)) for _ in "ab")
        a, b = (10.0 * (a > 2), 10.0 * (b > 2)) if is_skewed else (a, b)
        held += not bq.compare(a, b, groups, random_state=rng).significant
    return held / N_DRAWS


def calls(n_rows, rng, folder):
    X, y = bq.datasets.make_deliveries(n_rows, random_state=0)
    late, p, groups = y > np.quantile(y, 0.8), rng.random(n_rows), np.arange(n_rows) // 10
    model = bq.BoostingClassifier(100, max_leaf_nodes=31, random_state=0).fit(X, late)
    half = n_rows // 2
    search = partial(bq.smallest_model, bq.BoostingClassifier(random_state=0), costs=COSTS)
    return {
        "decide": lambda: bq.decide(p, COSTS),
        "mean_cost": lambda: bq.mean_cost(late, p > 0.5, COSTS),
        "best_threshold": lambda: bq.best_threshold(late, p, COSTS),
        "compare": lambda: bq.compare(p, late, groups),
        "PurgedTimeSplit": lambda: list(bq.PurgedTimeSplit(3, 1).split(X, groups=groups)),
        "footprint": lambda: bq.footprint(model),
        "export_c": lambda: bq.export_c(model, f"{folder}/model.h"),
        "smallest_model": lambda: search(X[:half], late[:half], X[half:], late[half:]),
    }


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for n_groups in (10, 30, 100):
        shares = [coverage(n_groups, is_skewed, rng) for is_skewed in (False, True)]
        print(f"{n_groups} groups: {shares[0]:.1%} with normal losses, {shares[1]:.1%} rare costs")
    with tempfile.TemporaryDirectory() as folder:
        for n_rows in (100, 10_000, 1_000_000):
            repeats = 3 if n_rows < 1e6 else 1
            times = {
                name: best_time(work, repeats)[0]
                for name, work in calls(n_rows, rng, folder).items()
            }
            print(
                f"{n_rows:,} rows, ms:", ", ".join(f"{k} {1e3 * v:.2f}" for k, v in times.items())
            )
