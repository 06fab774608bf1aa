"""Finds a learning rate by raising it step by step until training breaks down."""

import math
from statistics import fmean

from torch import nn

from denge.repair.trials import TrialRunner

LOWEST, HIGHEST = 1e-6, 10.0  # every common optimiser has its best rate between these
WINDOW = 5
BROKEN_DOWN = 2.0  # times the first losses
# The loss answers to a rate some steps late, and a rate that lasts ten steps does not last a thousand.
MARGIN = 10.0


def measure_rate(runner: TrialRunner, model: nn.Module, steps: int) -> float | None:
    """The advised rate, or `None` if no rate lowered the loss."""

    def rate(step: int) -> float:
        return float(LOWEST * (HIGHEST / LOWEST) ** (step / steps))

    def broke_down(losses: list[float]) -> bool:
        first = fmean(losses[:WINDOW])
        return len(losses) > 2 * WINDOW and fmean(losses[-WINDOW:]) - first > (BROKEN_DOWN - 1) * abs(first)

    losses = [loss for loss in runner.run(model, steps, rate, broke_down) if math.isfinite(loss)]
    means = [fmean(losses[start : start + WINDOW]) for start in range(len(losses) - WINDOW + 1)]
    lowest = min(range(len(means)), key=means.__getitem__, default=0)
    return float(f"{rate(lowest) / MARGIN:.1g}") if lowest >= WINDOW else None
