"""Synthetic tables whose conditional distribution is known. Each has 6,250 rows and 6 features."""

import numpy as np
import pandas as pd
from scipy import stats

KNOWN_SETS = ["two_modes", "skew", "changing_spread", "heavy_tails", "zeros", "magnitudes"]


def make_known(name, n_rows=6_250):
    """The features, the outcome, and a function from one value for each row to the true CDF."""
    generator = np.random.default_rng(1)
    X = generator.uniform(size=(n_rows, 6))
    center, dial = 2 * np.sin(3 * X[:, 0]) + 2 * X[:, 1] * X[:, 2], X[:, 3]
    if name == "two_modes":
        parts = [stats.norm(center + side * (1 + X[:, 4]), 0.35) for side in (1, -1)]
        share = 0.2 + 0.6 * dial
    elif name == "zeros":
        parts = [stats.randint(0, 1), stats.lognorm(0.5, scale=np.exp(center / 2))]
        share = 0.1 + 0.7 * dial
    else:
        shapes = {
            "magnitudes": stats.lognorm(0.3, scale=np.exp(2 * center)),
            "skew": stats.gamma(1 + 4 * dial, center, (1 + 4 * dial) ** -0.5),
            "changing_spread": stats.norm(center, 0.1 + 1.5 * dial),
            "heavy_tails": stats.t(2.2, center, 0.2 + 0.3 * dial),
        }
        parts, share = [shapes[name]] * 2, 1.0
    draws = [part.rvs(n_rows, random_state=generator) for part in parts]
    y = np.where(generator.random(n_rows) < share, *draws)
    frame = pd.DataFrame(X).add_prefix("x")
    return (
        frame,
        y,
        lambda values: share * parts[0].cdf(values) + (1 - share) * parts[1].cdf(values),
    )
