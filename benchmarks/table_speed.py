"""Time and memory of `denge train`. Run: python benchmarks/table_speed.py --data DIR

Everything runs in a process of its own on one thread, and is timed in CPU seconds, start-up included.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

# The same rows, layers, folds, ranges and patience as denge's, as far as scikit-learn's MLP has them.
SEARCH = """
import sys, warnings
import pandas as pd
from scipy.stats import loguniform
from sklearn import model_selection, neural_network, preprocessing

warnings.simplefilter("ignore")
x = pd.read_csv(sys.argv[1]).sample(frac=0.8, random_state=0)
y = x.pop("y")
kind, scoring = neural_network.MLPClassifier, "neg_log_loss"
if y.nunique() > 2:
    kind, scoring, y = neural_network.MLPRegressor, None, preprocessing.scale(y)
stopping = {"max_iter": 150, "early_stopping": True, "n_iter_no_change": 15}
mlp = kind(hidden_layer_sizes=(64, 64), batch_size=80, random_state=0, **stopping)
ranges = {"learning_rate_init": loguniform(0.002, 0.03), "alpha": loguniform(1e-5, 1)}
search = model_selection.RandomizedSearchCV(mlp, ranges, n_iter=32, scoring=scoring, random_state=0)
search.fit(preprocessing.scale(pd.get_dummies(x)), y)
"""
TRAIN = "-m", "denge", "train", "table.csv", "--target", "y", "--device", "cpu"


def cost(table, *arguments):
    """CPU seconds, and peak memory in the system's unit."""
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder, "table.csv"), index=False)
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, *arguments]
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"A run failed: {arguments[:3]}")
    return np.array([usage.ru_utime + usage.ru_stime, usage.ru_maxrss])


def public(path):
    table = pd.read_csv(path, header=None).sample(frac=1, random_state=0)
    return table.set_axis([*(f"x{place}" for place in table.columns[:-1]), "y"], axis=1)


def generated(rows):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 10)).round(4)).add_prefix("x")
    return table.assign(y=table["x0"] * table["x1"] + table["x2"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    folder = parser.parse_args().data
    tables = {name: public(folder / f"{name}.csv") for name in ("abalone", "phoneme")}
    print("| 2,000 rows of | denge | scikit-learn's search | Ratio |\n|---|---|---|---|")
    for name, table in tables.items():
        ours, theirs = cost(table[:2000], *TRAIN)[0], cost(table[:2000], "-c", SEARCH, "table.csv")[0]
        print(f"| {name} | {ours:.0f} s | {theirs:.0f} s | {ours / theirs:.2f} |", flush=True)
    print("\n| Table | Rows | Time | Memory |\n|---|---|---|---|")
    runs = [(name, table, ()) for name, table in tables.items()]
    runs.append(("generated, 2 epochs", generated(500_000), ("--epochs", "2")))
    for name, table, options in runs:
        tenth = len(table) // 10
        small, large = (cost(table[:rows], *TRAIN, *options) for rows in (tenth, 10 * tenth))
        time, memory = large / small
        print(f"| {name} | {tenth:,} to {10 * tenth:,} | {time:.1f}× | {memory:.1f}× |", flush=True)


if __name__ == "__main__":
    main()
