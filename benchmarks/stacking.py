"""32 candidates as one stack, against the same 32 in turn in plain PyTorch."""

import sys
import time
from pathlib import Path

import torch

from denge.tabular.candidates import spread_candidates
from denge.tabular.network import HIDDEN, initial_parameters
from denge.tabular.stack import Stack

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from tabular.in_turn import train_alone

STEPS = 100
COLUMNS = 8


def compare(batch_size):
    candidates, inputs = spread_candidates(32, seed=0), 9 * COLUMNS  # each column and its eight bins
    start = initial_parameters(inputs, COLUMNS, torch.zeros(2), torch.Generator().manual_seed(0))
    features = torch.randn(STEPS, batch_size, inputs)
    batches = [(x, (x[:, 0] * x[:, 1] > 0).long(), torch.rand(2, HIDDEN[0], batch_size)) for x in features]
    began = time.process_time()
    stack = Stack(start, candidates, COLUMNS)
    stacked = torch.stack([stack.step(*batch) for batch in batches], dim=1)
    between = time.process_time()
    in_turn = torch.tensor([train_alone(start, candidate, COLUMNS, batches)[0] for candidate in candidates])
    ratio = (time.process_time() - between) / (between - began)
    return ratio, (between - began) / STEPS, (stacked - in_turn).abs().amax(1).median().item()


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("| Batch | Speed-up | Stacked step | Largest gap in loss (median candidate) |\n|---|---|---|---|")
    for batch_size in (32, 100, 256):
        ratio, seconds, gap = sorted(compare(batch_size) for _ in range(3))[1]
        print(f"| {batch_size} | {ratio:.1f}× | {1000 * seconds:.1f} ms | {gap:.0e} |")


if __name__ == "__main__":
    main()
