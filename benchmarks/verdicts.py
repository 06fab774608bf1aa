"""Score `check` against real training outcomes.

    python benchmarks/verdicts.py [architectures] [one-rate] [--fitted] [--wrong]

A network counts where its outcome is clear. `--fitted` scores the seeds that the thresholds were fitted on,
and `--wrong` lists the wrong verdicts.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import architectures
import torch
from outcomes import FAILS, TRAINS, read_outcomes
from population import OPTIMIZERS, build, digits

import denge

LABELS = Path(__file__).with_name("labels")
ROWS = 128


def with_own_rates(seeds):
    for spec, accuracy in architectures.read_outcomes(LABELS / f"architectures-{seeds}.csv"):
        model, optimizer, _ = architectures.build(spec)
        yield spec.family, spec, accuracy, model, architectures.shaped(spec, digits()[0][:ROWS]), optimizer


def at_one_rate(seeds):
    for spec, accuracies in read_outcomes(LABELS / f"{seeds}.csv"):
        for name, accuracy in accuracies.items():
            yield f"{spec.family}, {name}", spec, accuracy, build(spec), digits()[0][:ROWS], OPTIMIZERS[name]


POPULATIONS = {"architectures": with_own_rates, "one-rate": at_one_rate}


def score(networks, list_wrong):
    counts = defaultdict(Counter)
    for group, spec, accuracy, model, inputs, optimizer in networks:
        if not FAILS < accuracy < TRAINS:
            loss, targets = torch.nn.CrossEntropyLoss(), digits()[1][:ROWS]
            report = denge.check(model, inputs, targets, loss=loss, optimizer=optimizer)
            counts[group][accuracy >= TRAINS, report.ok] += 1
            if list_wrong and report.ok != (accuracy >= TRAINS):
                print(
                    group,
                    *vars(spec).values(),
                    accuracy,
                    [f.rule for f in report.findings if f.severity != "note"],
                )
    print("| Networks | Failures flagged | Successes passed |\n|---|---|---|")
    for group, count in [*sorted(counts.items()), ("all", sum(counts.values(), Counter()))]:
        shares = [
            (count[trains, trains], count[trains, True] + count[trains, False]) for trains in (False, True)
        ]
        cells = (f"{right}/{total} ({right / max(total, 1):.0%})" for right, total in shares)
        print(f"| {group} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("populations", nargs="*", default=list(POPULATIONS))
    parser.add_argument("--fitted", action="store_true")
    parser.add_argument("--wrong", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.populations:
        score(POPULATIONS[name]("fitted" if options.fitted else "held-out"), options.wrong)


if __name__ == "__main__":
    main()
