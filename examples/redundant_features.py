"""Two near copies of one signal share its importance. Shuffled together, they show all of it."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import train_test_split

import bosquet as bq


def make_rows():
    """Training and validation rows. A fifth is set aside as a test set, and not used here."""
    rng = np.random.default_rng(42)
    signal = rng.standard_normal(1800)
    copy = signal + 0.01 * rng.standard_normal(1800)
    noise = rng.standard_normal(1800)
    y = 3 * signal + np.sin(2 * signal) + 0.3 * rng.standard_normal(1800)
    X = pd.DataFrame({"signal": signal, "copy": copy, "noise": noise})
    X, _, y, _ = train_test_split(X, y, test_size=0.2, random_state=42)
    return train_test_split(X, y, test_size=0.25, random_state=42)


def experiment(forest_type, columns=("signal", "copy", "noise")):
    """The importances for a forest that is given these columns."""
    X, X_val, y, y_val = make_rows()
    forest = forest_type(120, min_samples_leaf=4, random_state=42).fit(X[list(columns)], y)
    return bq.permutation_importance(
        forest, X_val[list(columns)], y_val, groups="auto", n_repeats=30, random_state=100
    )


if __name__ == "__main__":
    for title, result in {
        "scikit-learn's forest": experiment(RandomForestRegressor),
        "Bosquet's forest": experiment(bq.ForestRegressor),
        "Bosquet's forest, without the copy": experiment(bq.ForestRegressor, ["signal", "noise"]),
    }.items():
        print(f"{title}: validation R² {result.baseline:.4f}\n{result}\n")
