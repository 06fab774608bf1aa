"""Label random networks by really training them.

    python benchmarks/outcomes.py FAMILY FIRST_SEED COUNT [--device cuda] > outcomes.csv

`sgd` and `adam` in the output are validation accuracies after 300 steps on batches of 64.
"""

import argparse
import csv
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from population import FAMILIES, OPTIMIZERS, Spec, build, digits, draw
from torch import nn

STEPS = 300
WARM_UP_STEPS = 3
TRAINS, FAILS = 0.9, 0.5  # accuracies between these are no clear outcome


def replayed(step: Callable[[], None]) -> Callable[[], None]:
    """`step` as a CUDA graph: these networks are so small that launching kernels is the whole cost."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def accuracy_after_training(model: nn.Module, optimizer_name: str, device: str = "cpu") -> float:
    x, y, x_val, y_val = (tensor.to(device) for tensor in digits())
    optimizer = OPTIMIZERS[optimizer_name](model.to(device).train().parameters())
    rng = torch.Generator().manual_seed(0)
    batches = torch.stack([torch.randint(len(x), (64,), generator=rng) for _ in range(STEPS)]).to(device)
    rows = batches[0].clone()
    loss = torch.zeros((), device=device)

    def step() -> None:
        optimizer.zero_grad()
        value = nn.functional.cross_entropy(model(x[rows]), y[rows])
        value.backward()
        optimizer.step()
        loss.copy_(value.detach())

    run = step
    for number, batch in enumerate(batches):
        if device == "cuda" and number == WARM_UP_STEPS:
            optimizer.param_groups[0]["capturable"] = True
            run = replayed(step)
        rows.copy_(batch)
        run()
        if number % 20 == 0 and not loss.isfinite():
            return 0.0
    with torch.no_grad():
        logits = model.eval()(x_val)
    return (logits.argmax(1) == y_val).float().mean().item() if logits.isfinite().all() else 0.0


def read_outcomes(path: Path) -> Iterator[tuple[Spec, dict[str, float]]]:
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            yield draw(row["family"], int(row["seed"])), {name: float(row[name]) for name in OPTIMIZERS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    print("family", "seed", *OPTIMIZERS, sep=",")
    for seed in range(options.first_seed, options.first_seed + options.count):
        spec = draw(options.family, seed)
        scores = [accuracy_after_training(build(spec), name, options.device) for name in OPTIMIZERS]
        print(spec.family, seed, *(f"{score:.3f}" for score in scores), sep=",", flush=True)


if __name__ == "__main__":
    main()
