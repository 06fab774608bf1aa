"""Do networks that fail as they come train after `fix`, and is its claim true?

    python benchmarks/repair_claims.py rescue [--fitted] [--every N] [--start I] [--verbose]
    python benchmarks/repair_claims.py learns [--fitted] [--every N] [--start I] [--verbose]

`rescue` trains each failing architecture for 300 steps with the repaired weights and the advised rate, and
counts a validation accuracy of 90%. `learns` draws a weight decay and a dropout rate for each failing network
of both populations, and sets `.learns` against a run four times as long as the trial that it rests on.
"""

import argparse
import random
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import architectures
import outcomes
import population
import torch
import torch.nn.functional as F
from torch import nn

import denge

LABELS = Path(__file__).with_name("labels")
LEARNT = 0.95 * 2.30  # a clear gain on guessing among ten classes


def failing_architectures(seeds):
    labelled = architectures.read_outcomes(LABELS / f"architectures-{seeds}.csv")
    return [spec for spec, accuracy in labelled if accuracy <= outcomes.FAILS]


def failing_networks(seeds):
    dense = outcomes.read_outcomes(LABELS / f"{seeds}.csv")
    failing = [spec for spec, scores in dense if spec.family == "dense" and scores["sgd"] <= outcomes.FAILS]
    return failing_architectures(seeds) + failing


def batches(inputs):
    return list(zip(inputs.split(32), population.digits()[1].split(32), strict=True))


def is_rescued(spec):
    model, optimizer, _ = architectures.build(replace(spec, warmup=0))
    data = batches(architectures.shaped(spec, population.digits()[0]))
    repair = denge.fix(model, data, loss=F.cross_entropy, optimizer=optimizer, progress=False)
    advised = replace(spec, rate=repair.learning_rate)
    accuracy = architectures.accuracy_after_training(advised, weights=repair.model.state_dict())
    return accuracy >= outcomes.TRAINS, repair, f"accuracy {accuracy:.2f}"


def claim_holds(spec):
    rng, (x, _, x_val, y_val) = random.Random(spec.seed), population.digits()
    if isinstance(spec, architectures.Spec):
        model, optimizer, _ = architectures.build(replace(spec, warmup=0))
        x, x_val = (architectures.shaped(spec, rows) for rows in (x, x_val))
        model.head = nn.Sequential(nn.Dropout(rng.choice([0, 0, 0.2, 0.5, 0.9])), model.head)
    else:
        rate = rng.choice([0, 0, 0.1, 0.3, 0.5])
        *blocks, head = population.build(spec)
        model = nn.Sequential(*(part for block in blocks for part in (block, nn.Dropout(rate))), head)
        optimizer = population.OPTIMIZERS["sgd"](model.parameters())
    optimizer.param_groups[0]["weight_decay"] = rng.choice([0, 0, 1e-4, 1e-3, 1e-2, 0.1, 1])
    data = batches(x)
    repair = denge.fix(model, data, loss=F.cross_entropy, optimizer=optimizer, progress=False)

    model = repair.model
    advice = {
        "params": list(model.parameters()),
        "lr": repair.learning_rate,
        "weight_decay": repair.weight_decay,
    }
    optimizer, losses = type(optimizer)([optimizer.param_groups[0] | advice], fused=True), []
    for step in range(steps := 4 * len(repair.chosen.losses)):
        optimizer.zero_grad()
        inputs, targets = rng.choice(data)
        F.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
        if step >= 0.9 * steps and step % 10 == 0:
            with torch.no_grad():
                losses.append(F.cross_entropy(model(x_val), y_val).item())
    loss = fmean(losses or [float("inf")])
    return repair.learns == (loss < LEARNT), repair, f"validation loss {loss:.3g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["rescue", "learns"])
    parser.add_argument("--fitted", action="store_true", help="use the seeds that fix was developed on")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth network")
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="print the trials of each miss")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    specs, judge = (
        (failing_architectures, is_rescued)
        if options.measure == "rescue"
        else (failing_networks, claim_holds)
    )
    results = []
    for spec in specs("fitted" if options.fitted else "held-out")[options.start :: options.every]:
        right, repair, outcome = judge(spec)
        results.append(right)
        if not right:
            print(*vars(spec).values(), f"learns={repair.learns}", outcome, flush=True)
        for trial in repair.trials if options.verbose and not right else ():
            print(
                f"   {trial.recipe} {trial.learning_rate:g} {trial.weight_decay:g}: {trial.final_loss:.3g}",
                "*" * (trial is repair.chosen),
            )
    print(f"{sum(results)}/{len(results)} ({fmean(results):.0%})")


if __name__ == "__main__":
    main()
