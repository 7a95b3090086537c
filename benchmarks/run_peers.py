"""Score and time the peers, and add the figures to a baselines file for quality.py.

python benchmarks/run_peers.py DATA OUT.json [--sets NAME ...] [--peers NAME ...]
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from distribution_peers import PEERS, cdf_of
from protocol import REGRESSION_SETS, cell_loss, crps, read_set, splits


def score_peer(peer, X, y):
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    rows, y = [], y.astype(float)
    for train, test in splits(len(y)):
        start = time.perf_counter()
        quantiles, unseen = peer(X[train], y[train], X[test])
        seconds = time.perf_counter() - start
        loss = cell_loss(cdf_of(quantiles, unseen, y), y[test], y)
        rows.append((crps(quantiles, y[test]), loss, seconds))
    return dict(zip(("crps", "cell_loss", "seconds"), np.mean(rows, axis=0).tolist(), strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="+", default=REGRESSION_SETS)
    parser.add_argument("--peers", nargs="+", default=list(PEERS), choices=PEERS)
    given = parser.parse_args()
    figures = json.loads(given.out.read_text()) if given.out.exists() else {}
    for name in given.sets:
        for peer in given.peers:
            own = figures.setdefault(name, {})[peer] = score_peer(
                PEERS[peer], *read_set(given.data, name)
            )
            print(name, peer, *(f"{key} {value:.5g}" for key, value in own.items()), flush=True)
            given.out.write_text(json.dumps(figures, indent=1))
