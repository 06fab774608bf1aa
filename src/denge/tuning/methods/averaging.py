"""Scores and returns a moving average of the weights. The level is the number of epochs that it spans."""

from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from denge.training.copies import copy_model
from denge.tuning.method import Example, Lines, Method, Training


def why_not(example: Example) -> str | None:
    lazy = any(map(nn.parameter.is_lazy, example.model.parameters()))
    return "the model has lazy layers that are not yet filled" if lazy else None


def apply(epochs: float, training: Training) -> None:
    assert training.example is not None
    kept = 1 - 1 / (epochs * training.example.batches)
    average = AveragedModel(copy_model(training.model), None, None, get_ema_multi_avg_fn(kept), True)
    training.evaluated = average.module
    training.after_step.append(lambda: average.update_parameters(training.model))


def lines(epochs: float, _: Example) -> Lines:
    return Lines(
        setup=(
            f"blend = torch.optim.swa_utils.get_ema_multi_avg_fn(1 - 1 / ({epochs:g} * len(train)))",
            "average = torch.optim.swa_utils.AveragedModel(model, multi_avg_fn=blend, use_buffers=True)",
        ),
        after_step=("average.update_parameters(model)",),
        ending=("model = average.module",),
    )


METHOD = Method("averaging", (3.0,), why_not, apply, lines)
