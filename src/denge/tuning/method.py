"""What a method is: where it applies, how it changes a trial, and the lines that do the same by hand."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from denge.training.stepper import Schedule

# Takes the loss, the output and the targets, and gives another loss.
Adjustment = Callable[[Tensor, Any, Any], Tensor]


@dataclass(frozen=True)
class Example:
    """What one training batch shows of the task."""

    model: nn.Module
    inputs: Any
    targets: Any
    real_inputs: bool  # one dense tensor of floats, none of which the model turns into an index
    has_loss: bool  # loss(output, targets) is known apart from the model
    cross_entropy: bool  # and is that of class numbers
    later_layers: tuple[str, ...]  # the dense layers that run after a first layer, in that order
    has_dropout: bool
    has_schedule: bool
    batches: int  # in one epoch


@dataclass
class Training:
    """One trial, for a method to change before it starts."""

    model: nn.Module
    evaluated: nn.Module
    example: Example | None
    loss: Callable[[Any, Any], Tensor] | None
    epochs: int
    schedule: Schedule | None
    stops_early: bool = True
    # Each takes the inputs, and gives others and what that does to the loss.
    on_batch: list[Callable[[Any], tuple[Any, Adjustment | None]]] = field(default_factory=list)
    after_step: list[Callable[[], object]] = field(default_factory=list)
    at_the_end: list[Callable[[], object]] = field(default_factory=list)


@dataclass(frozen=True)
class Lines:
    """Code for the printed loop, by where it goes."""

    setup: tuple[str, ...] = ()
    before_model: tuple[str, ...] = ()
    after_loss: tuple[str, ...] = ()
    after_step: tuple[str, ...] = ()
    ending: tuple[str, ...] = ()


@dataclass(frozen=True)
class Method:
    name: str
    levels: tuple[float, ...]  # from mild to strong; zero is off
    why_not: Callable[[Example], str | None]
    apply: Callable[[float, Training], None]
    lines: Callable[[float, Example], Lines]


def needs_numbers(example: Example) -> str | None:
    if not example.has_loss:
        return "it needs loss=, apart from the model"
    return None if example.real_inputs else "the inputs are not one tensor of real numbers"
