"""The size and speed of exported C, beside tl2cgen's library for a LightGBM model of that size.

    python benchmarks/c_speed.py DATA_FOLDER [--peer PYTHON] [--set NAME] [--trees 10 --leaves 63]

PYTHON is an interpreter that has tl2cgen. Both sides are built with -O2 -march=native and timed by
c_speed.c. The peer gets its rows already in its own format, and quantised if that is quicker.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import lightgbm
from protocol import as_numbers, log_loss, read_set, splits

import bosquet as bq

GENERATE = """
import sys, tl2cgen, treelite
model = treelite.frontend.load_lightgbm_model("peer.txt")
for quantize in (0, 1):
    tl2cgen.generate_c_code(model, f"peer{quantize}", {"quantize": quantize})
"""
BUILD = ["cc", "-O2", "-march=native"]


def run(command, folder):
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def object_bytes(folder):
    """The sizes of the tables and of the code in the header's own object file."""
    run([*BUILD, "-c", "-x", "c", "model.h", "-o", "model.o"], folder)
    symbols = [line.split() for line in run(["nm", "-S", "model.o"], folder).splitlines()]
    sized = [(int(fields[1], 16), fields[2].lower()) for fields in symbols if len(fields) == 4]
    return [sum(size for size, kind in sized if kind == wanted) for wanted in "rt"]


def time_in_c(folder, n_rows, *sources):
    """Nanoseconds a row by batch size: for fresh rows, and for one batch over and over."""
    driver = Path(__file__).with_suffix(".c").absolute()
    run([*BUILD, "-I.", driver, *sources, "-o", "timer", "-lm"], folder)
    lines = run(["./timer", str(n_rows)], folder).splitlines()
    return {int(size): (float(a), float(b)) for size, a, b in map(str.split, lines)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--set", default="protein")
    parser.add_argument("--trees", type=int, default=10)
    parser.add_argument("--leaves", type=int, default=63)
    given = parser.parse_args()
    X, y = read_set(given.data, given.set)
    y = y > 5 if given.set == "protein" else y == y[0]
    text = [at for at, name in enumerate(X) if name not in X.select_dtypes("number")]
    X, (train, test) = as_numbers(X), splits(len(y))[0]
    ours = bq.BoostingClassifier(
        given.trees,
        max_leaf_nodes=given.leaves,
        learning_rate=0.05,
        max_features=None,
        categorical_features=text,
        random_state=0,
    ).fit(X[train], y[train])
    peer = lightgbm.LGBMClassifier(
        n_estimators=given.trees, num_leaves=given.leaves, learning_rate=0.05, verbose=-1
    ).fit(X[train], y[train], categorical_feature=text)
    peer_nodes = sum(2 * tree["num_leaves"] - 1 for tree in peer.booster_.dump_model()["tree_info"])
    for name, model, n_nodes in (("bosquet", ours, ours.n_nodes_), ("LightGBM", peer, peer_nodes)):
        loss = log_loss(model.predict_proba(X[test]), model.classes_, y[test])
        print(f"{name}: {n_nodes:,} nodes, test log loss {loss:.4f}")

    with tempfile.TemporaryDirectory() as name:
        folder, times = Path(name), {}
        X[test].tofile(folder / "rows")
        styles = {"default": {}, "16 bits": {"leaf_bits": 16}, "one by one": {"batched": False}}
        for label, options in styles.items():
            header = bq.export_c(ours, folder / "model.h", **options)
            tables, code = object_bytes(folder)
            print(
                f"{label}: footprint {bq.footprint(ours, **options).n_bytes:,}, object file "
                f"{tables:,} of tables and {code:,} of code; error at most {header.max_error:.1e}, "
                f"seen {bq.check_c(ours, header, X[test]).error:.1e}"
            )
            times[label] = time_in_c(folder, test.sum(), "model.o", f"-DWIDTH={X.shape[1]}")
        peer.booster_.save_model(folder / "peer.txt")
        run([given.peer, "-c", GENERATE], folder)
        for variant, label in (("peer0", "tl2cgen"), ("peer1", "quantised")):
            sources = [*(folder / variant).glob("*.c"), f"-I{variant}", "-DPEER"]
            times[label] = time_in_c(folder, test.sum(), *sources, f"-DWIDTH={X.shape[1]}")

    for which, title in enumerate(("fresh rows", "the same batch repeated")):
        print(f"\nns a row, {title}\n batch" + "".join(f"{label:>12}" for label in times))
        for size in times["default"]:
            cells = [each[size][which] for each in times.values()]
            ratio = min(cells[-2:]) / cells[0]
            print(f"{size:6}" + "".join(f"{cell:12.1f}" for cell in cells) + f"{ratio:8.1f}x")


if __name__ == "__main__":
    main()
