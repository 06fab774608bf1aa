"""Dropout before the last dense layers of a model that has none. Hooks add it, so no key changes."""

import torch.nn.functional as F

from denge.rule_support.advice import path_list
from denge.tuning.method import Example, Lines, Method, Training

MOST_LAYERS = 3  # the noise of dropouts in a row multiplies


def why_not(example: Example) -> str | None:
    if example.has_dropout:
        return "the model has its own, whose rates are searched"
    return None if example.later_layers else "no nn.Linear follows another layer"


def apply(rate: float, training: Training) -> None:
    assert training.example is not None
    for path in training.example.later_layers[-MOST_LAYERS:]:
        layer = training.model.get_submodule(path)
        hook = layer.register_forward_pre_hook(lambda each, args: F.dropout(args[0], rate, each.training))
        training.at_the_end.append(hook.remove)


def lines(rate: float, example: Example) -> Lines:
    return Lines(
        (
            f"drop = lambda layer, args: torch.nn.functional.dropout(args[0], {rate:g}, layer.training)",
            f"for path in {path_list(list(example.later_layers[-MOST_LAYERS:]))}:",
            "    model.get_submodule(path).register_forward_pre_hook(drop)",
        )
    )


METHOD = Method("dropout", (0.1, 0.3, 0.5), why_not, apply, lines)
