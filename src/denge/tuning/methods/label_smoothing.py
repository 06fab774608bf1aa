"""Moves a share of each target's probability to all classes alike."""

from typing import Any

from torch import Tensor

from denge.tuning.method import Example, Lines, Method, Training


def why_not(example: Example) -> str | None:
    return None if example.cross_entropy else "the loss is not a cross-entropy of class numbers"


def apply(share: float, training: Training) -> None:
    def smooth(value: Tensor, output: Tensor, _: Any) -> Tensor:
        return (1 - share) * value - share * output.log_softmax(1).mean()

    training.on_batch.append(lambda inputs: (inputs, smooth))


def lines(share: float, _: Example) -> Lines:
    return Lines(after_loss=(f"value = {1 - share:g} * value - {share:g} * output.log_softmax(1).mean()",))


METHOD = Method("label_smoothing", (0.1,), why_not, apply, lines)
