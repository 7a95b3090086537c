"""Permutation importance against scikit-learn's, each on its own model of equal size.

python benchmarks/importance_speed.py FOLDER [--sets protein adult] [--models forest booster]
"""

import argparse

from protocol import as_numbers, best_time, read_set, splits
from sklearn import ensemble, inspection

import bosquet as bq


def make_models(family, is_label, n_trees):
    """Ours and the peer's, with the same limits on their trees."""
    role = "Classifier" if is_label else "Regressor"
    if family == "forest":
        shared = {"n_estimators": n_trees, "min_samples_leaf": 1, "max_features": "sqrt"}
        shared |= {"bootstrap": True, "random_state": 0, "n_jobs": 1}
        peer = getattr(ensemble, f"RandomForest{role}")(**shared)
        return getattr(bq, f"Forest{role}")(**shared), peer
    shared = {"max_leaf_nodes": 31, "learning_rate": 0.1, "early_stopping": False}
    shared |= {"min_samples_leaf": 20, "random_state": 0}
    peer = getattr(ensemble, f"HistGradientBoosting{role}")(max_iter=n_trees, **shared)
    return getattr(bq, f"Boosting{role}")(n_estimators=n_trees, **shared), peer


def count_nodes(peer):
    if hasattr(peer, "estimators_"):
        return sum(tree.tree_.node_count for tree in peer.estimators_)
    return sum(len(tree.nodes) for trees in peer._predictors for tree in trees)


def run(name, family, options):
    frame, y = read_set(options.folder, name)
    X, is_label, (train, test) = as_numbers(frame), name == "adult", splits(len(y))[0]
    y = y == y[0] if is_label else y  # Text labels would slow the peer's scorer.
    ours, peer = (m.fit(X[train], y[train]) for m in make_models(family, is_label, options.trees))
    X, y = X[test], y[test]
    print(f"{name}, {family}: {X.shape}, {ours.n_nodes_:,} nodes against {count_nodes(peer):,}")
    for n_repeats in options.repeats:
        shared = {"scoring": "neg_log_loss" if is_label else "r2", "n_repeats": n_repeats}
        shared |= {"n_jobs": options.jobs, "random_state": 0}
        own = best_time(lambda s=shared: bq.permutation_importance(ours, X, y, **s))[0]
        line = f"  {n_repeats} repeats: {own:.3f} s"
        if not options.no_peer:
            theirs = best_time(
                lambda s=shared: inspection.permutation_importance(peer, X, y, **s), 1
            )
            line += f", scikit-learn {theirs[0]:.2f} s, {theirs[0] / own:.1f}x"
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--sets", nargs="+", default=["protein", "adult"])
    parser.add_argument("--models", nargs="+", default=["forest", "booster"])
    parser.add_argument("--repeats", nargs="+", type=int, default=[5, 30])
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=1, help="With 1, set OMP_NUM_THREADS=1 too.")
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    for name in options.sets:
        for family in options.models:
            run(name, family, options)
