"""Trains on blends of two samples, and blends their losses alike (Zhang et al., 2018). The level is α."""

import torch
from torch import Tensor

from denge.tuning.method import Adjustment, Example, Lines, Method, Training, needs_numbers


def why_not(example: Example) -> str | None:
    if reason := needs_numbers(example):
        return reason
    paired = isinstance(example.targets, Tensor) and example.targets.shape[:1] == example.inputs.shape[:1]
    return None if paired else "the targets are not one tensor with a row for each sample"


def apply(alpha: float, training: Training) -> None:
    loss = training.loss
    assert loss is not None

    def blend(inputs: Tensor) -> tuple[Tensor, Adjustment]:
        share, order = torch.distributions.Beta(alpha, alpha).sample().item(), torch.randperm(len(inputs))

        def both(value: Tensor, output: Tensor, targets: Tensor) -> Tensor:
            return share * value + (1 - share) * loss(output, targets[order])

        return share * inputs + (1 - share) * inputs[order], both

    training.on_batch.append(blend)


def lines(alpha: float, _: Example) -> Lines:
    return Lines(
        before_model=(
            f"share = torch.distributions.Beta({alpha:g}, {alpha:g}).sample().item()",
            "order = torch.randperm(len(inputs))",
            "inputs = share * inputs + (1 - share) * inputs[order]",
        ),
        after_loss=("value = share * value + (1 - share) * loss(output, targets[order])",),
    )


METHOD = Method("mixup", (0.2, 1.0), why_not, apply, lines)
