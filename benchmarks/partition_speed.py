"""The speed of partition models on protein, beside the authors' `partition-tree` package.

python benchmarks/partition_speed.py DATA PEER_PYTHON [tree] [threads] [start]

PEER_PYTHON is the interpreter of an environment with partition-tree, skpro and pyarrow.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from protocol import best_time, read_set, splits

ONE_THREAD = dict.fromkeys(("RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "OMP_NUM_THREADS"), "1")
# The peer's gain depends on the units of y, and these suit it.
PEER_SCALE = 1e4


def protein(folder):
    X, y = read_set(folder, "protein")
    [(train, test)] = splits(len(y))
    return X[train], y[train], X[test], y[test]


def run(python, *arguments, **variables):
    """What a new process prints."""
    command = [python, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | variables)


def time_peer(folder):
    """This runs in the peer's environment, which has no Bosquet."""
    import pandas as pd
    from partition_tree.skpro import PartitionTreeRegressor

    X, y, X_test, y_test = protein(folder)
    y = pd.DataFrame({"y": y * PEER_SCALE}, X.index)
    y_test = pd.DataFrame({"y": y_test * PEER_SCALE}, X_test.index)
    model = PartitionTreeRegressor(max_leaves=1000, min_volume_fraction=0.01, min_samples_x=20)
    fit, _ = best_time(lambda: model.fit(X, y))
    predict, scores = best_time(lambda: np.asarray(model.predict_proba(X_test).log_pdf(y_test)))
    # Leaving out the rows to which it gives no density favours the peer.
    return fit, predict, -scores[np.isfinite(scores)].mean() - np.log(PEER_SCALE)


def tree(folder, peer_python):
    import bosquet as bq

    X, y, X_test, y_test = protein(folder)
    model = bq.PartitionTree(max_leaf_nodes=1000, random_state=0)
    model.fit(X, y).score(X_test, y_test)
    fit, _ = best_time(lambda: model.fit(X, y))
    predict, scores = best_time(lambda: model.predict_distribution(X_test).logpdf(y_test))
    peer = json.loads(run(peer_python, __file__, folder, "--as-peer", **ONE_THREAD))
    print("| 1,000 leaves, one thread | Bosquet | partition-tree | Ratio |")
    print(f"| Fit | {fit:.4f} s | {peer[0]:.2f} s | {peer[0] / fit:.0f}x |")
    print(f"| Test log densities | {predict:.4f} s | {peer[1]:.2f} s | {peer[1] / predict:.0f}x |")
    print(f"| Log loss | {-scores.mean():.3f} | {peer[2]:.3f} | |")


def threads(folder, _):
    import bosquet as bq

    X, y, *_ = protein(folder)
    bq.PartitionForest(2).fit(X, y)
    one, two = (
        best_time(lambda n=n_jobs: bq.PartitionForest(random_state=0, n_jobs=n).fit(X, y))[0]
        for n_jobs in (1, 2)
    )
    print(f"Forest fit: {one:.2f} s on one thread, {two:.2f} s on two, {one / two:.2f}x")


FIRST_FIT = """
import sys, numpy as np, bosquet as bq
rows = np.load(sys.argv[1])
bq.PartitionForest(random_state=0).fit(rows[:, 1:], rows[:, 0])
"""
LOAD_AND_PREDICT = """
import sys, numpy as np, bosquet as bq
bq.load(sys.argv[2]).predict(np.load(sys.argv[1])[:, 1:], quantiles=[0.05, 0.5, 0.95])
"""


def start(folder, _):
    import bosquet as bq

    X, y, X_test, y_test = protein(folder)
    with tempfile.TemporaryDirectory() as scratch:
        train, test, saved = (Path(scratch) / name for name in ("train.npy", "test.npy", "model"))
        np.save(train, np.c_[y, X])
        np.save(test, np.c_[y_test, X_test][:1000])
        seconds, _ = best_time(
            lambda: run(sys.executable, "-c", FIRST_FIT, train, NUMBA_CACHE_DIR=scratch), 1
        )
        print(f"Import and first forest fit, empty compile cache: {seconds:.1f} s")
        for model in (bq.PartitionTree(max_leaf_nodes=1000), bq.PartitionForest(random_state=0)):
            model.fit(X, y).save(saved)
            seconds, _ = best_time(lambda: run(sys.executable, "-c", LOAD_AND_PREDICT, test, saved))
            size = f"{type(model).__name__} ({saved.stat().st_size / 1e6:.2f} MB)"
            print(f"Import, load and predict 1,000 rows, {size}: {seconds:.2f} s")


if __name__ == "__main__":
    folder, peer_python, *chosen = sys.argv[1:]
    if peer_python == "--as-peer":
        print(json.dumps(time_peer(folder)))
    else:
        parts = {part.__name__: part for part in (tree, threads, start)}
        for name in chosen or parts:
            parts[name](folder, peer_python)
