"""Does `tune` lower the loss on a split that it never saw? Run: python benchmarks/tune.py [--plot FILE]

The model is a wide MLP on 500 of scikit-learn's digits, a fifth of all labels made wrong, so it overfits.
"""

import argparse
import time

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import denge


def noisy_digits():
    images, labels = (torch.as_tensor(array) for array in load_digits(return_X_y=True))
    labels = torch.where(torch.rand(len(labels)) < 0.2, torch.randint_like(labels, 10), labels)
    parts = torch.randperm(len(labels)).split([500, 400, len(labels) - 900])
    return [(images[rows].float() / 16, labels[rows]) for rows in parts]


def wide_mlp():
    hidden = [nn.Linear(64, 256), nn.ReLU(), nn.Dropout(0.5), nn.Linear(256, 256), nn.ReLU(), nn.Dropout(0.5)]
    return nn.Sequential(nn.Dropout(0.2), *hidden, nn.Linear(256, 10))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", help="save the first seed's picture here")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print("| Seed | Baseline | Tuned | Change | Trials pruned | CPU time, in baselines |")
    print("|---" * 6 + "|")
    for seed in range(3):
        torch.manual_seed(seed)
        train, validation, (images, labels) = noisy_digits()
        model, loader = wide_mlp(), DataLoader(TensorDataset(*train), batch_size=64, shuffle=True)
        losses, seconds = [], []
        for trials in (20, 1):
            start = time.process_time()
            found = denge.tune(
                model, loader, [validation], loss=F.cross_entropy, trials=trials, seed=seed, progress=False
            )
            seconds.append(time.process_time() - start)
            losses.append(F.cross_entropy(found.model(images), labels).item())
            if trials > 1:
                tuned = found
        pruned = sum(trial.state == "pruned" for trial in tuned.trials)
        print(
            f"| {seed} | {losses[1]:.3f} | {losses[0]:.3f} | {losses[0] / losses[1] - 1:+.1%} "
            f"| {pruned} of 20 | {seconds[0] / seconds[1]:.0f} |"
        )
        if arguments.plot and seed == 0:
            tuned.plot().savefig(arguments.plot, dpi=90)
            summary = str(tuned)
    if arguments.plot:
        print(summary)


if __name__ == "__main__":
    main()
