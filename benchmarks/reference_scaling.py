"""Time and peak memory of the NumPy methods at ten times the rows. Linear growth is a ratio near 10.

OMP_NUM_THREADS=1 python benchmarks/reference_scaling.py
"""

import time
import timeit
import tracemalloc

import numpy as np

from denge import reference as ref

ROWS, COLUMNS = 20_000, 64
ONES = np.ones(COLUMNS)
METHODS = {
    "batchnorm_forward": lambda X: ref.batchnorm_forward(X, ONES, ONES),
    "batchnorm_backward": lambda X: ref.batchnorm_backward(X, X, ONES),
    "layernorm_forward": lambda X: ref.layernorm_forward(X, ONES, ONES),
    "rmsnorm_forward": lambda X: ref.rmsnorm_forward(X, ONES),
    "groupnorm_forward": lambda X: ref.groupnorm_forward(X, ONES, ONES, 8),
    "dropout": lambda X: ref.dropout(X, 0.5, True),
    "l2_penalty": lambda X: ref.l2_penalty(X, 0.1),
    "fit_ridge": lambda X: ref.fit_ridge(X[:, 0], X[:, 1], 9, 0.1),
}


def cost(method, rows: int) -> np.ndarray:
    X = np.random.default_rng(0).normal(size=(rows, COLUMNS))
    seconds = min(timeit.repeat(lambda: method(X), timer=time.process_time, number=1, repeat=3))
    tracemalloc.start()
    method(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return np.array([seconds, peak])


if __name__ == "__main__":
    print(f"{f'{10 * ROWS:,} rows against {ROWS:,}':30}{'time':>8}{'memory':>8}")
    for name, method in METHODS.items():
        time_ratio, memory_ratio = cost(method, 10 * ROWS) / cost(method, ROWS)
        print(f"{name:30}{time_ratio:7.1f}×{memory_ratio:7.1f}×")
