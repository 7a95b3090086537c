"""Seconds for each way of inspecting the default model, by the number of rows inspected.

python benchmarks/inspection_calls.py
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from protocol import as_numbers, best_time

import bosquet as bq


def calls(model, X, y, folder):
    """The calls to time, by name."""
    model.save(folder / "model")
    X.assign(minutes=y).to_csv(folder / "rows.csv", index=False)

    def command(name, *options):
        line = [sys.executable, "-m", "bosquet.cli", name, "model", "rows.csv", *options]
        return partial(subprocess.run, line, cwd=folder, check=True, capture_output=True)

    return {
        "evaluate": partial(bq.evaluate, model, X, y),
        "permutation_importance, 1 repeat": partial(
            bq.permutation_importance, model, X, y, n_repeats=1
        ),
        "correlated_groups": partial(bq.correlated_groups, X),
        "correlated_groups, array": partial(bq.correlated_groups, as_numbers(X)),
        "feature_effect": partial(bq.feature_effect, model, X, "hour"),
        "write_report": partial(bq.write_report, model, X, y, folder / "page.html"),
        "bosquet explain --report": command("explain", "--report", "page.html"),
    }


if __name__ == "__main__":
    X, y = bq.datasets.make_deliveries(5_000, random_state=0)
    model = bq.DistributionRegressor(random_state=0).fit(X, y)
    with tempfile.TemporaryDirectory() as folder:
        bq.write_report(model, X[:100], y[:100], Path(folder) / "page.html")  # Loads the kernels.
        for n_rows in (100, 50_000):
            X, y = bq.datasets.make_deliveries(n_rows, random_state=1)
            for name, call in calls(model, X, y, Path(folder)).items():
                print(f"{n_rows:>7,} rows  {best_time(call, 1)[0]:7.3f} s  {name}", flush=True)
