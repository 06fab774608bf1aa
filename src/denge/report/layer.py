"""One row of the report's table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layer:
    """A layer with weights, measured at its own output. What was not measured is `None`."""

    path: str
    type: str
    units: int
    activation: str | None  # the one that it feeds
    weight_std: float
    std: float | None
    signal: float | None  # the part of the std that depends on the input
    gradient: float | None  # the norm of its weight's gradient
    dead: float | None  # shares, in that activation
    saturated: float | None
    update: float | None = None  # in a watched run, the size of a step as a share of the weights
