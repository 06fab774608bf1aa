"""Score `check` against real training outcomes.

    python benchmarks/verdicts.py [benchmarks/labels/held-out.csv] [--wrong]

A network counts where its outcome is clear. `--wrong` lists the wrong verdicts.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import torch
from outcomes import FAILS, TRAINS, read_outcomes
from population import OPTIMIZERS, build, digits

import denge


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=Path(__file__).parent / "labels/held-out.csv")
    parser.add_argument("--wrong", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    x, y = (tensor[:128] for tensor in digits()[:2])
    counts: dict[tuple[str, str], Counter[tuple[bool, bool]]] = defaultdict(Counter)
    for spec, accuracies in read_outcomes(options.file):
        for name, accuracy in accuracies.items():
            if FAILS < accuracy < TRAINS:
                continue
            report = denge.check(
                build(spec), x, y, loss=torch.nn.CrossEntropyLoss(), optimizer=OPTIMIZERS[name]
            )
            counts[spec.family, name][accuracy >= TRAINS, report.ok] += 1
            if options.wrong and report.ok != (accuracy >= TRAINS):
                print(spec, name, accuracy, [finding.rule for finding in report.findings])
    print("| Networks | Optimiser | Failures flagged | Successes passed |\n|---|---|---|---|")
    for (family, name), count in sorted(counts.items()):
        shares = [
            (count[trains, trains], count[trains, True] + count[trains, False]) for trains in (False, True)
        ]
        cells = [f"{right}/{total} ({right / max(total, 1):.0%})" for right, total in shares]
        print(f"| {family} | {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
